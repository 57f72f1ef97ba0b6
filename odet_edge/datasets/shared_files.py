"""Labels that are kept in one file for many images: COCO's, CVAT's, or a vector layer."""

import logging
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from odet_edge.datasets.extents import read_extent
from odet_edge.datasets.json_labels import read_coco
from odet_edge.datasets.label_files import have_same_objects, share_an_object
from odet_edge.datasets.labels import LabelledImage, Outline
from odet_edge.datasets.layers import LAYER_SUFFIXES, LabelLayer, open_label_layers
from odet_edge.datasets.own_results import read_own_results
from odet_edge.datasets.pairing import Pairing
from odet_edge.datasets.tree import Tree, is_result
from odet_edge.datasets.xml_labels import read_cvat
from odet_edge.datasets.yolo_config import ClassNames
from odet_edge.errors import DatasetError

log = logging.getLogger(__name__)

_CATALOGUE_MARKS = {".json": (b'"file_name"', b'"annotations"'), ".xml": (b"<annotations>",)}


class Catalogues:
    """Files that list their images: COCO's, CVAT's, or our results.

    A word in a file's path names its split.
    """

    def __init__(self, files: list[Path], tree: Tree, pairing: Pairing) -> None:
        self.files = files
        self._tree = tree
        self._pairing = pairing

    def images(self, split: str) -> list[Path]:
        return [image for _, image, _ in self._entries(split, must_exist=False)]

    def read(self, split: str) -> list[LabelledImage]:
        labelled: dict[Path, list[Outline]] = {}
        for path, image, outlines in self._entries(split, must_exist=True):
            if labelled.setdefault(image, outlines) != outlines:
                raise DatasetError(f"{path} and another file label {image.name} differently")
        return [LabelledImage.from_outlines(*item) for item in labelled.items()]

    def _entries(self, split: str, must_exist: bool) -> list[tuple[Path, Path, list[Outline]]]:
        splits = {path: self._tree.splits_in_name(path, split) for path in self.files}
        # HRSID also has one file for train and test together.
        is_named = any(len(named) == 1 for named in splits.values())
        entries = []
        for path in self.files:
            if is_named and splits[path] != {split}:
                continue
            for name, outlines in _read_catalogue(path).items():
                image = self._pairing.image_named(name, path, split)
                if image and (is_named or (self._tree.split_of(image, split) or "train") == split):
                    entries.append((path, image, outlines))
                elif must_exist and not image and (is_named or not self._pairing.knows(name)):
                    raise DatasetError(f"{path} labels {name}, and there is no such image")
        return entries


class Layers:
    """The vector layers that do not belong to one scene."""

    def __init__(self, tree: Tree, pairing: Pairing, names: ClassNames) -> None:
        self._tree = tree
        self._names = names
        self._files = [
            path
            for path in tree.files
            if path.suffix.lower() in LAYER_SUFFIXES
            and not is_result(path)
            and not pairing.images_with_stem(path.stem)
        ]

    @cached_property
    def _layers(self) -> list[tuple[Path, LabelLayer]]:
        """Those most likely to be labels: a dataset may also hold zones, or a coastline."""
        layers = [
            (path, layer)
            for path in self._files
            for layer in open_label_layers(path, self._names.for_file(path))
            if layer.has_polygons
        ]
        sure = [(path, layer) for path, layer in layers if layer.is_surely_labels]
        return sure or [(path, layer) for path, layer in layers if layer.has_classes] or layers

    def __bool__(self) -> bool:
        return bool(self._layers)

    @property
    def are_surely_labels(self) -> bool:
        return any(layer.is_surely_labels for _, layer in self._layers)

    def read(self, images: Sequence[Path], split: str) -> list[LabelledImage]:
        """Gives none if every layer is in another split's folder."""
        layers = [
            layer
            for path, layer in self._layers
            if self._tree.split_of(path, split) in (None, split)
        ]
        if not layers:
            return []
        scenes = {image.name for image in self._tree.images}
        labelled = [_label(image, layers, scenes) for image in images]
        sources = ", ".join(layer.source for layer in layers)
        empty_count = sum(not len(image.boxes) for image in labelled)
        if empty_count == len(labelled) and not self._touch_any_image(layers):
            raise DatasetError(f"no feature of {sources} lies on an image: check the layer's CRS")
        log.info("%s labels are from %s", split, sources)
        if empty_count:
            log.info("%d of %d images have no feature, so no objects", empty_count, len(labelled))
        return labelled

    def _touch_any_image(self, layers: Sequence[LabelLayer]) -> bool:
        extents = (extent for extent in map(read_extent, self._tree.images) if extent.georeference)
        return any(layer.touches(extent) for extent in extents for layer in layers)


def _label(image: Path, layers: Sequence[LabelLayer], scenes: set[str]) -> LabelledImage:
    """Layers add up, as one for each class does, but an object is never counted twice."""
    extent = read_extent(image)
    outlines: list[Outline] = []
    earlier: dict[str, LabelledImage] = {}
    for layer in layers:
        own = layer.outlines(image, extent, scenes)
        labelled = LabelledImage.from_outlines(image, own)
        if any(have_same_objects(other, labelled) for other in earlier.values()):
            continue
        for source, other in earlier.items():
            if share_an_object(other, labelled):
                raise DatasetError(
                    f"{source} and {layer.source} label {image.name} differently: keep one"
                )
        earlier[layer.source] = labelled
        outlines += own
    return LabelledImage.from_outlines(image, outlines)


def _read_catalogue(path: Path) -> dict[str, list[Outline]]:
    if path.suffix.lower() == ".xml":
        return read_cvat(path)
    return read_coco(path) if is_catalogue(path) else read_own_results(path)


def is_catalogue(path: Path) -> bool:
    marks = _CATALOGUE_MARKS.get(path.suffix.lower())
    if marks is None or is_result(path):
        return False
    content = path.read_bytes().replace(b"\0", b"")  # so that UTF-16 is met with its own error
    return any(mark in content for mark in marks)
