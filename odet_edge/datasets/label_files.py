"""Labels that are kept in a file for each image."""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from odet_edge.datasets.extents import read_extent
from odet_edge.datasets.json_labels import read_labelme
from odet_edge.datasets.labels import LabelledImage, Outline
from odet_edge.datasets.layers import LAYER_SUFFIXES, open_label_layers
from odet_edge.datasets.own_results import is_ours, read_own_results
from odet_edge.datasets.text import TextLabels
from odet_edge.datasets.tree import is_result
from odet_edge.datasets.xml_labels import read_voc
from odet_edge.datasets.yolo_config import ClassNames
from odet_edge.errors import DatasetError
from odet_edge.geometry.iou import overlapping_pairs

log = logging.getLogger(__name__)

_SAME_IOU = 0.8  # a conversion between formats may round corners to whole pixels


def read_label_files(image: Path, files: Sequence[Path], names: ClassNames) -> LabelledImage:
    """An image's labels. Ours count only if it has no others, and several files must agree."""
    files = [path for path in files if not is_result(path)] or files
    first, *others = (_read(path, image, names) for path in files)
    for path, other in zip(files[1:], others, strict=True):
        if not have_same_objects(first, other):
            raise DatasetError(f"{files[0]} and {path} label {image.name} differently: keep one")
    return first


def have_same_objects(a: LabelledImage, b: LabelledImage) -> bool:
    rows, _, iou = overlapping_pairs(a.boxes, _keys(a), b.boxes, _keys(b))
    return len(a.boxes) == len(b.boxes) == len(set(rows[iou > _SAME_IOU]))


def share_an_object(a: LabelledImage, b: LabelledImage) -> bool:
    _, _, iou = overlapping_pairs(a.boxes, _keys(a), b.boxes, _keys(b))
    return bool((iou > 0.5).any())


def _keys(image: LabelledImage) -> np.ndarray:
    return np.char.lower(image.names)


def _read(path: Path, image: Path, names: ClassNames) -> LabelledImage:
    suffix = path.suffix.lower()
    if suffix == ".txt":
        return _read_text(path, image, names)
    if not path.stat().st_size:
        outlines = []
    elif suffix == ".xml":
        outlines = read_voc(path)
    elif suffix == ".json" and is_result(path):
        outlines = _read_own(path)
    elif suffix in LAYER_SUFFIXES:
        outlines = _read_layers(path, image, names)
    else:
        outlines = read_labelme(path)
    return LabelledImage.from_outlines(image, outlines)


def _read_text(path: Path, image: Path, names: ClassNames) -> LabelledImage:
    text = TextLabels(path)
    if not text.is_yolo:
        return LabelledImage.from_outlines(image, text.dota(), text.pixel_size)
    width, height, _ = read_extent(image)
    return LabelledImage.from_outlines(image, text.yolo((width, height), names.for_file(path)))


def _read_layers(path: Path, image: Path, names: ClassNames) -> list[Outline]:
    extent = read_extent(image)
    if extent.georeference is None and is_ours(path):
        return _read_own(path)
    layers = open_label_layers(path, names.for_file(path))
    layers = [layer for layer in layers if layer.is_surely_labels] or layers
    outlines = [outline for layer in layers for outline in layer.outlines(image, extent)]
    if not outlines and any(layer.has_polygons for layer in layers):
        log.warning("no feature of %s lies on %s, so it has no objects", path, image)
    return outlines


def _read_own(path: Path) -> list[Outline]:
    scenes = list(read_own_results(path).values())
    if len(scenes) != 1:
        raise DatasetError(f"{path} holds the results of {len(scenes)} scenes, not of one")
    return scenes[0]
