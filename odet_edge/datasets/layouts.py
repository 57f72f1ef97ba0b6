"""A dataset: its splits, and the labels of each.

Labels are taken from the first of these that the dataset has: a file for each image, COCO or CVAT
files, vector layers, and our own results.
"""

import logging
from functools import cached_property
from pathlib import Path

import numpy as np

from odet_edge.datasets.extents import read_extent
from odet_edge.datasets.label_files import read_label_files
from odet_edge.datasets.labels import LabelledImage
from odet_edge.datasets.own_results import is_ours
from odet_edge.datasets.pairing import Pairing
from odet_edge.datasets.shared_files import Catalogues, Layers, is_catalogue
from odet_edge.datasets.splits import Splits
from odet_edge.datasets.text import TextLabels
from odet_edge.datasets.tree import is_result, standard_split
from odet_edge.datasets.yolo_config import ClassNames
from odet_edge.errors import DatasetError
from odet_edge.files import StrPath
from odet_edge.scenes.sources import IMAGE_SUFFIXES
from odet_edge.words import counted

log = logging.getLogger(__name__)


class UnlabelledError(DatasetError):
    """A split has images, and no labels at all."""


def read_dataset(source: StrPath, split: str) -> list[LabelledImage]:
    """The labelled images of one split, or none if the dataset has no such split.

    `source` is a folder or a `data.yaml`. A dataset that is not divided is all `train`.
    """
    return Dataset(source).read(split)


def held_out_images(source: StrPath) -> set[Path]:
    """The dataset's images that are in a `val` or `test` split. They need no labels."""
    dataset = Dataset(source)
    return {path for split in ("val", "test") for path in dataset.images(split)}


class Dataset:
    """Lists its files once, however many splits are read."""

    def __init__(self, source: StrPath) -> None:
        self._source = Path(source)
        self._splits = Splits(self._source)
        self._tree = self._splits.tree
        self._pairing = Pairing(self._tree)
        self._names = ClassNames(self._splits.yamls, self._tree.files)
        self._layers = Layers(self._tree, self._pairing, self._names)

    @cached_property
    def is_divided(self) -> bool:
        """Whether anything names a split."""
        if self._catalogues and any(
            self._tree.splits_in_name(p, "") for p in self._catalogues.files
        ):
            return True
        is_listed = any(map(self._splits.is_listed, ("train", "val", "test")))
        return is_listed or any(self._tree.split_of(image, "") for image in self._tree.images)

    def images(self, split: str) -> list[Path]:
        """A split's image files, labelled or not."""
        split = standard_split(split)
        listed = self._catalogues.images(split) if self._catalogues else []
        return listed or self._splits.images(split, must_exist=False)

    def read(self, split: str) -> list[LabelledImage]:
        labelled = self._read(standard_split(split))
        if _are_all_upright(labelled):
            log.warning(
                "%s: all %s boxes are upright, so they teach no angle, and a rotated box that "
                "fits its object may not match them",
                self._source,
                split,
            )
        return labelled

    def _read(self, split: str) -> list[LabelledImage]:
        if self._catalogues:
            labelled = self._catalogues.read(split)
            if not labelled and split != "train" and self._splits.images(split):
                raise self._unlabelled(split)
            return labelled
        images = self._splits.images(split)
        if self._has_label_files or not self._layers:
            return self._read_label_files(images, split)
        if not images:
            return []
        has_results = any(self._pairing.label_files(image, split) for image in images)
        from_layers = self._layers.are_surely_labels or not has_results
        if from_layers and (labelled := self._layers.read(images, split)):
            return labelled
        return self._read_label_files(images, split)

    def _read_label_files(self, images: list[Path], split: str) -> list[LabelledImage]:
        files = {image: self._pairing.label_files(image, split) for image in images}
        self._refuse_orphans(files, split)
        bare = [image for image in images if all(map(is_result, files[image]))]
        if bare and self._is_yolo:  # to which no label file means no objects
            files.update({image: [] for image in bare})
        elif bare:
            files = self._without_unlabelled(files, split)
            if own_count := sum(image in files for image in bare):
                log.info("odet-edge's results label %s", counted(own_count, f"{split} image"))
        return [
            read_label_files(image, paths, self._names)
            if paths
            else LabelledImage.from_outlines(image, [])
            for image, paths in files.items()
        ]

    def _without_unlabelled(
        self, files: dict[Path, list[Path]], split: str
    ) -> dict[Path, list[Path]]:
        """Labelling tools save nothing for an image that is empty, or has not been looked at."""
        labelled = {image: paths for image, paths in files.items() if paths}
        missing = [image for image in files if image not in labelled]
        if not labelled:
            raise self._unlabelled(split)
        if not missing:
            return files
        if not all(_is_from_a_tool(paths[0], image) for image, paths in labelled.items()):
            raise DatasetError(f"{missing[0]} has no label file: give it one, even if empty")
        log.warning(
            "%d of %d %s images have no label file and are left out, such as %s. An empty file "
            "marks one that has no objects",
            len(missing),
            len(files),
            split,
            missing[0],
        )
        return labelled

    def _refuse_orphans(self, files: dict[Path, list[Path]], split: str) -> None:
        if self._splits.is_listed(split):
            return
        in_use = {path.suffix for paths in files.values() for path in paths} or {".txt", ".xml"}
        for path in self._pairing.orphans(split):
            if path.suffix in in_use:
                raise DatasetError(f"{path} has no image")

    def _unlabelled(self, split: str) -> DatasetError:
        if self._has_label_files or self._catalogues or self._layers:
            return UnlabelledError(f"the {split} split of {self._source} has no labels")
        return UnlabelledError(
            f"{self._source} is not a dataset: it has no labels in DOTA or YOLO text, XML, COCO "
            "or labelme JSON, or a vector layer"
        )

    def _label_files(self, image: Path) -> list[Path]:
        split = self._tree.split_of(image, "") or "train"
        return [path for path in self._pairing.label_files(image, split) if not is_result(path)]

    @cached_property
    def _has_label_files(self) -> bool:
        return any(map(self._label_files, self._tree.images))

    @cached_property
    def _catalogues(self) -> Catalogues | None:
        if self._has_label_files:
            return None
        files = list(filter(is_catalogue, self._tree.files)) or self._results_in_pixels()
        return Catalogues(files, self._tree, self._pairing) if files else None

    def _results_in_pixels(self) -> list[Path]:
        """Our files for many scenes, unless scenes have their own results or can have layers."""
        files = self._tree.files
        images = self._tree.images
        if any(is_result(path) and path.suffix.lower() not in IMAGE_SUFFIXES for path in files):
            return []
        ours = list(filter(is_ours, files))
        if ours and any(read_extent(image).georeference for image in images) and self._layers:
            return []
        for path in ours:
            log.info("the labels are odet-edge's results, in %s", path)
        return ours

    @cached_property
    def _is_yolo(self) -> bool:
        """By the first label file that has a line."""
        for image in self._tree.images:
            for path in self._label_files(image):
                if path.suffix.lower() != ".txt":
                    return False
                if text := TextLabels(path):
                    return text.is_yolo
        return self._has_label_files and bool(self._splits.yamls)


def _is_from_a_tool(path: Path, image: Path) -> bool:
    """Whether labelme, roLabelImg or their like saved it, or we did."""
    suffix = path.suffix.lower()
    return (
        is_result(path) or suffix == ".json" or (suffix == ".xml" and path.parent == image.parent)
    )


def _are_all_upright(images: list[LabelledImage]) -> bool:
    angles = [image.boxes[:, 4] for image in images if len(image.boxes)]
    return bool(angles) and all(np.abs(np.sin(2 * part)).max() < 1e-6 for part in angles)
