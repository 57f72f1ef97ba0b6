"""Finding a dataset's splits, images and label files from its folders.

Layouts differ in their folders' names and agree on the rest: a label file has its image's stem, and
a split is named by a folder, by a list under `ImageSets`, or in a COCO file's name.
"""

import re
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from odet_edge.datasets.labels import LabelledImage, Outline, read_text
from odet_edge.datasets.polygons import is_coco, read_coco, read_geojson, read_json
from odet_edge.datasets.text import is_yolo, read_dota, read_pixel_size, read_yolo
from odet_edge.datasets.voc import read_xml
from odet_edge.errors import DatasetError, MissingFileError, one_line
from odet_edge.files import StrPath
from odet_edge.scenes import open_scene
from odet_edge.scenes.sources import IMAGE_SUFFIXES, visible_files

_SPLITS = {"train": "train", "val": "val", "valid": "val", "validation": "val", "test": "test"}
_LABEL_FOLDERS = re.compile(r"labels?|label_?(txt|xml).*|annotations?|annfiles")
# Upright boxes and masks that datasets ship beside what we read.
_OTHER_FOLDERS = re.compile(r"horizontal bounding boxes|.*hbb|segmentations?|(land)?masks?")


def read_dataset(folder: StrPath, split: str) -> list[LabelledImage]:
    """The labelled images of one split, or none if the dataset has no such split.

    A dataset that is not divided into splits is all `train`.
    """
    if not Path(folder).is_dir():
        raise MissingFileError(f"{folder}: no such folder")
    return _Folder(Path(folder), _SPLITS.get(split.casefold(), split.casefold())).read()


def held_out_images(folder: StrPath) -> set[Path]:
    """The images under `folder` that are in a `val` or `test` split. They need no labels."""
    return {path for split in ("val", "test") for path in _Folder(Path(folder), split).members()}


class _Folder:
    def __init__(self, root: Path, split: str) -> None:
        self._root, self._split = root, split
        self._files = [
            path
            for path in sorted(visible_files(root))
            if not any(map(_OTHER_FOLDERS.fullmatch, self._folders(path)))
        ]
        self._images = [path for path in self._files if path.suffix.lower() in IMAGE_SUFFIXES]

    def members(self) -> list[Path]:
        """The images that a folder, a list or a COCO file puts in this split."""
        stems = set(self._listed_stems() or ())
        stems.update(stem for path, coco in self._coco_files() for stem in read_coco(coco, path))
        by_name = (p for p in self._images if p.stem in stems and not self._split_of(p))
        return [*self._in_split(self._images), *by_name]

    def read(self) -> list[LabelledImage]:
        images = self._images
        beside = {path.with_suffix("") for path in images}
        labels = [path for path in self._files if self._is_label_file(path, beside)]
        if not labels:
            return self._read_coco()
        if (stems := self._listed_stems()) is None:
            images, labels = self._in_split(images), self._in_split(labels)
            stems = sorted({path.stem for path in images + labels})
        image_of, label_of = _by_stem(images), _by_stem(labels)
        may_lack_labels = any(is_yolo(path) for path in labels[:100] if path.suffix == ".txt")
        found = []
        for stem in stems:
            image = self._image(stem, image_of)
            if stem not in label_of and not may_lack_labels:  # which to YOLO means "no objects"
                raise DatasetError(f"{image} has no label file: give it one, even if empty")
            outlines = self._outlines(label_of[stem], image) if stem in label_of else []
            is_text = stem in label_of and label_of[stem].suffix == ".txt"
            size = read_pixel_size(label_of[stem]) if is_text else None
            found.append(replace(LabelledImage.from_outlines(image, outlines), pixel_size=size))
        return found

    def _listed_stems(self) -> list[str] | None:
        lists = [p for p in self._files if "imagesets" in self._folders(p) and p.suffix == ".txt"]
        lines = (read_text(p).splitlines() for p in lists if self._names_split(p.stem))
        stems = dict.fromkeys(filter(None, (line.strip() for part in lines for line in part)))
        return list(stems) if lists else None

    def _outlines(self, path: Path, image: Path) -> list[Outline]:
        if path.suffix.lower() == ".xml":
            return read_xml(path)
        if path.suffix.lower() == ".geojson":
            return read_geojson(path, image)
        if not is_yolo(path):
            return read_dota(path)
        with open_scene(image) as scene:
            return read_yolo(path, (scene.width, scene.height), self._yolo_names)

    def _coco_files(self) -> list[tuple[Path, Any]]:
        candidates = [path for path in self._files if path.suffix.lower() == ".json"]
        # HRSID also has one file for train and test together, and others for parts of its test.
        if named := [path for path in candidates if len(self._splits_in(path)) == 1]:
            mine = [path for path in named if self._splits_in(path) == {self._split}]
        else:
            mine = candidates if self._split == "train" else []
        return [(path, content) for path in mine if is_coco(content := read_json(path))]

    def _read_coco(self) -> list[LabelledImage]:
        files, images = self._coco_files(), self._images
        jsons = [path for path in self._files if path.suffix.lower() == ".json"]
        is_elsewhere = any(self._split != "train" or len(self._splits_in(p)) == 1 for p in jsons)
        if not files and not is_elsewhere:
            raise DatasetError(
                f"{self._root} is not a dataset: it has no DOTA or YOLO text, XML, COCO JSON or "
                "GeoJSON labels"
            )
        outlines: dict[str, list[Outline]] = {}
        for path, content in files:
            for stem, objects in read_coco(content, path).items():
                if outlines.setdefault(stem, objects) != objects:
                    raise DatasetError(f"{path} and another file label {stem!r} differently")
        image_of = _by_stem(p for p in images if self._split_of(p) in (None, self._split))
        return [
            LabelledImage.from_outlines(self._image(s, image_of), o) for s, o in outlines.items()
        ]

    @cached_property
    def _yolo_names(self) -> dict[int, str]:
        import yaml  # slow to import, and every command would pay

        for path in self._files:
            if path.name == "classes.txt":
                return dict(enumerate(filter(None, map(str.strip, read_text(path).splitlines()))))
            if path.suffix in (".yaml", ".yml") and path.parent == self._root:
                try:
                    names = yaml.load(read_text(path), yaml.BaseLoader)["names"]
                    pairs = names.items() if isinstance(names, dict) else enumerate(names)
                    return {int(number): str(name) for number, name in pairs}
                except (yaml.YAMLError, KeyError, TypeError, ValueError) as error:
                    raise DatasetError(f"{path} lists no class names: {one_line(error)}") from None
        return {}

    def _image(self, stem: str, image_of: dict[str, Path]) -> Path:
        if stem not in image_of:
            raise DatasetError(f"{self._root}: {stem!r} has no image")
        return image_of[stem]

    def _is_label_file(self, path: Path, beside: set[Path]) -> bool:
        if path.suffix.lower() not in (".txt", ".xml", ".geojson") or path.name == "classes.txt":
            return False
        in_label_folder = any(map(_LABEL_FOLDERS.fullmatch, self._folders(path)))
        return in_label_folder or path.with_suffix("") in beside

    def _in_split(self, paths: list[Path]) -> list[Path]:
        return [path for path in paths if (self._split_of(path) or "train") == self._split]

    def _split_of(self, path: Path) -> str | None:
        for name in self._folders(path):
            if (word := name.rstrip("0123456789")) in _SPLITS or name == self._split:
                return _SPLITS.get(word, name)
        return None

    def _splits_in(self, path: Path) -> set[str]:
        words = re.findall("[a-z]+", str(path.relative_to(self._root)).casefold())
        return {_SPLITS.get(word, word) for word in words if word in _SPLITS or word == self._split}

    def _names_split(self, name: str) -> bool:
        return _SPLITS.get(name.casefold(), name.casefold()) == self._split

    def _folders(self, path: Path) -> list[str]:
        return [name.casefold() for name in path.parts[len(self._root.parts) : -1]]


def _by_stem(paths: Iterable[Path]) -> dict[str, Path]:
    files: dict[str, Path] = {}
    for path in paths:
        if files.setdefault(path.stem, path) != path:
            raise DatasetError(f"{path} and {files[path.stem]} share a name: keep one")
    return files
