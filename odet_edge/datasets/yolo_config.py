"""YOLO's `data.yaml` and `classes.txt`: a dataset's splits, and the names of its class numbers."""

import os
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from odet_edge.datasets.parsing import located, parse_name, read_lines, read_text
from odet_edge.datasets.tree import is_image, standard_split, walk
from odet_edge.errors import DatasetError, one_line

YAML_SUFFIXES = (".yaml", ".yml")
_USUAL_STEMS = ("data", "dataset")
_NULLS = ("", "~", "null", "None")


class DataYaml:
    """Its paths are often another machine's, so what is not where it says is sought beside it."""

    def __init__(self, path: Path) -> None:
        import yaml  # slow to import, and every command would pay

        self.path = path
        try:  # as text alone, or a class called `no` would become False
            content = yaml.load(read_text(path), yaml.BaseLoader)
        except (yaml.YAMLError, RecursionError) as error:
            raise DatasetError(f"{path} is not valid YAML: {one_line(error)}") from None
        items = content.items() if isinstance(content, dict) else ()
        self._content: dict[str, Any] = {
            standard_split(key): value for key, value in items if value and value not in _NULLS
        }
        if not self._content.keys() & {"names", "nc", "train"}:
            raise DatasetError(f"{path} lists no class names and no train split")
        self._images: dict[str, list[Path]] = {}

    @cached_property
    def names(self) -> dict[int, str]:
        names = self._content.get("names", [])
        if isinstance(names, str):
            names = names.strip(", ").split(",")
        with located(f"{self.path}, names"):
            pairs = names.items() if isinstance(names, dict) else enumerate(names)
            parsed = {int(number): parse_name(name) for number, name in pairs}
            stated_count = int(self._content.get("nc", len(parsed)))
        if parsed and stated_count != len(parsed):
            raise DatasetError(f"{self.path} has nc: {stated_count}, but {len(parsed)} names")
        return parsed

    def has_split(self, split: str) -> bool:
        return split in self._content and split not in ("names", "nc", "path")

    def images(self, split: str) -> list[Path]:
        """The images of the folders and list files that it gives for a split."""
        if split not in self._images:
            entries = self._content[split] if self.has_split(split) else []
            with located(f"{self.path}, {split}"):
                found = [
                    image
                    for entry in ([entries] if isinstance(entries, str) else entries)
                    for image in self._entry_images(entry, split)
                ]
            self._images[split] = list(dict.fromkeys(found))
        return self._images[split]

    def _entry_images(self, entry: str, split: str) -> list[Path]:
        source = self._find(entry, self._bases)
        if source is None:
            raise DatasetError(
                f"{self.path} puts {split} in {entry}, which does not exist: correct or remove it"
            )
        if source.is_dir():
            return list(filter(is_image, walk(source)))
        if is_image(source):
            return [source]
        images = []
        for line in read_lines(source):
            image = self._find(line, [source.parent, *self._bases], is_file=True)
            if image is None:
                raise DatasetError(f"{source} lists {line}, which does not exist")
            images.append(image)
        return images

    @cached_property
    def _bases(self) -> list[Path]:
        stated = _as_path(self._content.get("path", "."))
        folder = self.path.parent
        return [folder / stated, folder, *([stated] if stated.parts else [])]

    def _find(self, text: str, bases: Sequence[Path], *, is_file: bool = False) -> Path | None:
        for candidate in self._candidates(_as_path(text), bases, is_file):
            if os.path.exists(candidate):
                return self._as_walked(Path(os.path.normpath(candidate)))
        return None

    def _candidates(self, path: Path, bases: Sequence[Path], is_file: bool) -> Iterator[Path]:
        folder = self.path.parent
        parts = path.parts
        if parts[:1] == ("..",) and "path" not in self._content:
            yield folder.joinpath(*parts[1:])  # Roboflow writes `../train` for `train`
        yield from (base / path for base in bases)
        # The end of a longer path. A bare `images` could be another split's, so it must be all.
        shortest = 1 if is_file or path.is_absolute() or ":" in str(path) else 2
        for start in range(1, len(parts) - shortest + 1):
            if parts[start:] != ("images",) or standard_split(parts[-2]) not in ("val", "test"):
                yield folder.joinpath(*parts[start:])

    def _as_walked(self, path: Path) -> Path:
        """One spelling for a file, whether the YAML or a walk of its folder finds it."""
        folder = self.path.parent
        for outer in (os.path.abspath(folder), os.path.realpath(folder)):
            absolute = Path(os.path.abspath(path))
            if absolute.is_relative_to(outer):
                return folder / absolute.relative_to(outer)
        return path


def find_data_yamls(root: Path, files: Iterable[Path]) -> list[DataYaml]:
    """The one in `root`, or else those of the datasets in its folders."""
    paths = [path for path in files if path.suffix.lower() in YAML_SUFFIXES]
    usual = [path for path in paths if path.stem.casefold() in _USUAL_STEMS]
    if in_root := [path for path in usual if path.parent == root]:
        return [DataYaml(in_root[0])]
    # Others are as likely to be a run's settings.
    others = [path for path in paths if path.parent == root and _lists_names(path)]
    if len(others) > 1:
        raise DatasetError(
            f"{others[0]} and {others[1]} both list classes: give one as the dataset"
        )
    one_per_folder = {path.parent: path for path in reversed(others or usual)}
    return [DataYaml(path) for path in sorted(one_per_folder.values())]


class ClassNames:
    """The names of class numbers, which may differ from folder to folder."""

    def __init__(self, yamls: Sequence[DataYaml], files: Iterable[Path]) -> None:
        self._yamls = yamls
        self._lists = {path.parent: path for path in files if is_class_list(path)}
        self._by_folder: dict[Path, dict[int, str]] = {}

    def for_file(self, path: Path) -> dict[int, str]:
        """A YAML's names, or else the nearest list's. With neither, there are none."""
        if path.parent not in self._by_folder:
            self._by_folder[path.parent] = self._choose(path)
        return self._by_folder[path.parent]

    def _choose(self, path: Path) -> dict[int, str]:
        named = {yaml.path.parent: yaml.names for yaml in self._yamls if yaml.names}
        for folder in path.parents:
            if folder in named:
                return named[folder]
        if len(self._yamls) == 1 and named and not self._lists:
            return self._yamls[0].names
        for folder in path.parents:
            if folder in self._lists:
                return _read_class_list(self._lists[folder])
        # labelImg leaves its list in one split's folder only.
        choices = [*named.values(), *map(_read_class_list, self._lists.values())]
        if any(choice != choices[0] for choice in choices):
            raise DatasetError(
                f"{path.parent} has no classes.txt, and those in other folders differ: give it one"
            )
        return choices[0] if choices else {}


def is_class_list(path: Path) -> bool:
    return path.name.casefold() in ("classes.txt", "_darknet.labels") or path.suffix == ".names"


def _read_class_list(path: Path) -> dict[int, str]:
    return dict(enumerate(map(parse_name, read_lines(path))))


def _lists_names(path: Path) -> bool:
    lines = path.read_bytes().removeprefix(b"\xef\xbb\xbf").splitlines()
    return any(line.startswith((b"names:", b"nc:")) for line in lines)


def _as_path(text: str) -> Path:
    return Path(os.path.expanduser(text.strip().replace("\\", "/")))
