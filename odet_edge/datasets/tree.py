"""A dataset's files, and what the names of their folders say."""

import os
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path

from odet_edge.scenes.sources import IMAGE_SUFFIXES, RESULT_MARK

_SPLITS = {
    "train": "train",
    "training": "train",
    "trainval": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "eval": "val",
    "test": "test",
    "testing": "test",
}
# As in `val_images`, `test-dev` or `obj_train_data`.
_WORDS_BESIDE_A_SPLIT = frozenset("data dev images imgs labels obj set split".split())
_LABEL_FOLDERS = re.compile(
    r"labels?|label_?(txt|xml).*|annotations?|annfiles|"
    r"oriented bounding boxes|(train|val|test)_labels"
)
_IMAGE_FOLDERS = re.compile(r"(all|jpeg|png)?images?|imgs?|(train|val|test)_images")
# Upright boxes and masks that datasets ship beside what we read.
_OTHER_FOLDERS = re.compile(r"horizontal bounding boxes|.*hbb|segmentations?|(land)?masks?")
# What marks a training run's folder: ours, ours before its first checkpoint, and Ultralytics'.
_RUN_MARKS = (
    {"checkpoint.pt", "recipe.json"},
    {"samples.png", "recipe.json"},
    {"args.yaml", "weights"},
)
_RUN_PICTURES = ("samples.png", "progress.png")


def walk(root: Path) -> Iterator[Path]:
    """The files at any depth and in order, through links too, but for those that are not data."""
    visited = set()
    for parent, folders, names in os.walk(root, followlinks=True):
        folder = Path(parent)
        real = os.path.realpath(parent)
        entries = {*folders, *names}
        is_run = any(marks <= entries for marks in _RUN_MARKS)
        if real in visited or (is_run and folder != root):
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(
            name
            for name in folders
            if not name.startswith(".") and not _OTHER_FOLDERS.fullmatch(name.casefold())
        )
        for name in sorted(names):
            if not name.startswith(".") and not (is_run and name in _RUN_PICTURES):
                yield folder / name


def is_image(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES and not is_result(path)


def is_result(path: Path) -> bool:
    """Whether it has the name that `detect` gives one scene's results or preview."""
    return path.stem.endswith(RESULT_MARK)


def standard_split(name: str) -> str:
    """One name for each split's spellings: `valid` is `val`."""
    return _SPLITS.get(name.casefold(), name.casefold())


class Tree:
    """The files under some folders. Only the names below those folders mean anything."""

    def __init__(self, roots: list[Path]) -> None:
        self.files: list[Path] = []
        self.images: list[Path] = []
        self._folders: dict[Path, tuple[str, ...]] = {}
        self.add(roots)

    def add(self, roots: list[Path]) -> None:
        for root in roots:
            for path in walk(root):
                if path not in self._folders:
                    self._folders[path] = path.parts[len(root.parts) : -1]
                    self.files.append(path)
                    if is_image(path):
                        self.images.append(path)

    def folders(self, path: Path) -> tuple[str, ...]:
        return self._folders.get(path, ())

    def is_in_label_folder(self, path: Path) -> bool:
        return _has_label_folder(self.folders(path))

    def split_of(self, path: Path, wanted: str) -> str | None:
        """The split that a folder above `path` names: a usual one, or the `wanted` one."""
        return _split_named_by(self.folders(path), wanted)

    def splits_in_name(self, path: Path, wanted: str) -> set[str]:
        """The splits among the words of a path, such as `annotations/instances_val2017.json`."""
        words = re.findall("[a-z]+", " ".join([*self.folders(path), path.stem]).casefold())
        return {standard_split(word) for word in words if word in _SPLITS or word == wanted}


def shared_length(*paths: Sequence[str]) -> int:
    """How many parts all these paths start with."""
    differing = (i for i, parts in enumerate(zip(*paths, strict=False)) if len(set(parts)) > 1)
    return next(differing, min(map(len, paths)))


def place(path: Path) -> tuple[str, ...]:
    """What an image's folder and its label file's have in common: `images/val` is `val/labels`."""
    return _place(path.parts[:-1])


@lru_cache(maxsize=1024)
def _place(folders: tuple[str, ...]) -> tuple[str, ...]:
    kept = []
    for name in folders:
        lower = name.casefold()
        if split := _split_named_by((name,), ""):
            kept.append(split + "".join(re.findall(r"\d+", name)))
        elif not (_LABEL_FOLDERS.fullmatch(lower) or _IMAGE_FOLDERS.fullmatch(lower)):
            kept.append(name)
    return tuple(kept)


@lru_cache(maxsize=1024)
def _has_label_folder(folders: tuple[str, ...]) -> bool:
    return any(_LABEL_FOLDERS.fullmatch(name.casefold()) for name in folders)


@lru_cache(maxsize=1024)
def _split_named_by(folders: tuple[str, ...], wanted: str) -> str | None:
    for name in map(str.casefold, folders):
        words = set(re.findall(r"[^\W\d_]+", name)) - _WORDS_BESIDE_A_SPLIT
        if name == wanted:
            return wanted
        if len(words) == 1 and (word := words.pop()) in _SPLITS:
            return _SPLITS[word]
    return None
