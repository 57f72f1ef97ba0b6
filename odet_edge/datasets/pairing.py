"""Which label files, and which names in them, belong to which images."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path, PureWindowsPath

from odet_edge.datasets.layers import LAYER_SUFFIXES
from odet_edge.datasets.tree import Tree, is_result, place, shared_length
from odet_edge.datasets.yolo_config import is_class_list
from odet_edge.errors import DatasetError
from odet_edge.scenes.sources import RESULT_MARK

_LABEL_SUFFIXES = (".txt", ".xml", ".json", *LAYER_SUFFIXES)
# Imagery is often delivered with metadata under its own stem, so these are told by content.
_LABEL_MARKS = {
    ".json": re.compile(rb'"shapes"\s*:'),
    ".xml": re.compile(rb"<(\w+:)?(annotation|hrsc_image)[\s>/]", re.IGNORECASE),
}


class Pairing:
    """A label file has its image's stem. Where stems repeat, the folders tell them apart."""

    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self._images = _by_stem(tree.images)
        self._labels: dict[str, list[Path]] = defaultdict(list)
        for path in tree.files:
            if path.suffix.lower() in _LABEL_SUFFIXES and not is_class_list(path):
                self._labels[path.stem.removesuffix(RESULT_MARK)].append(path)
        self._images_by_place = _by_place(tree.images)
        self._labels_by_place = _by_place(p for paths in self._labels.values() for p in paths)

    def label_files(self, image: Path, split: str) -> list[Path]:
        """The files that label this image alone, our own results among them."""
        key = _key(image)
        found = [path for path in self._labels_by_place.get(key, ()) if _holds_labels(path)]
        rivals = self._images_by_place.get(key, [])
        if all(map(is_result, found)) and (elsewhere := self._elsewhere(image, split)):
            found += elsewhere
            rivals = [
                other
                for other in self._images[image.stem]
                if self._tree.split_of(other, split) == self._tree.split_of(image, split)
                and (other == image or _key(other) not in self._labels_by_place)
            ]
        if found and len(rivals) > 1:
            raise DatasetError(f"{rivals[0]} and {rivals[1]} share {found[0]}: rename one")
        return found

    def orphans(self, split: str) -> list[Path]:
        """The files in a split's label folders whose stem no image of that split has."""
        orphans = []
        for stem, paths in self._labels.items():
            homes = {self._tree.split_of(image, split) for image in self._images.get(stem, ())}
            for path in paths:
                if not self._tree.is_in_label_folder(path) or is_result(path):
                    continue
                named = self._tree.split_of(path, split)
                has_image = bool(homes) if named is None else bool(homes & {named, None})
                if (named or "train") == split and not has_image:
                    orphans.append(path)
        return orphans

    def images_with_stem(self, stem: str) -> list[Path]:
        return self._images.get(stem, [])

    def knows(self, name: str) -> bool:
        """Whether an image of any split could be the one that a file calls `name`."""
        return bool(self._namesakes(name))

    def image_named(self, name: str, source: Path, split: str) -> Path | None:
        """The image that the file `source` calls `name`, which may be another machine's path."""
        named = PureWindowsPath(name)
        candidates = [
            image
            for image in self._namesakes(name)
            if self._tree.split_of(image, split) in (None, split)
        ]

        def closeness(image: Path) -> tuple[int, int]:
            same_end = shared_length(named.parts[::-1], image.parts[::-1])
            return same_end, shared_length(place(source), place(image))

        candidates.sort(key=closeness, reverse=True)
        if len(candidates) > 1 and closeness(candidates[0]) == closeness(candidates[1]):
            raise DatasetError(
                f"{source} labels {name}, which could be {candidates[0]} or {candidates[1]}"
            )
        return candidates[0] if candidates else None

    def _namesakes(self, name: str) -> list[Path]:
        """By stem, as images are often converted after they are labelled."""
        named = PureWindowsPath(name)
        return self.images_with_stem(named.name) or self.images_with_stem(named.stem)

    def _elsewhere(self, image: Path, split: str) -> list[Path]:
        """Label files in a folder that mirrors no folder of images, such as one for all splits."""
        home = self._tree.split_of(image, split)
        found = [
            path
            for path in self._labels.get(image.stem, ())
            if _key(path) not in self._images_by_place
            and (self._tree.is_in_label_folder(path) or is_result(path))
            and self._tree.split_of(path, split) in (None, home or split)
            and _holds_labels(path)
        ]
        return [path for path in found if self._tree.split_of(path, split)] or found


def _holds_labels(path: Path) -> bool:
    mark = _LABEL_MARKS.get(path.suffix.lower())
    if mark is None or is_result(path):
        return True
    content = path.read_bytes().replace(b"\0", b"")  # so that UTF-16 is met with its own error
    return not content.strip() or bool(mark.search(content))


def _key(path: Path) -> tuple[tuple[str, ...], str]:
    return place(path), path.stem.removesuffix(RESULT_MARK)


def _by_place(paths: Iterable[Path]) -> dict[tuple[tuple[str, ...], str], list[Path]]:
    groups = defaultdict(list)
    for path in paths:
        groups[_key(path)].append(path)
    return groups


def _by_stem(paths: Sequence[Path]) -> dict[str, list[Path]]:
    groups = defaultdict(list)
    for path in paths:
        groups[path.stem].append(path)
    return groups
