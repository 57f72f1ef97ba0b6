"""The images and classes that a recipe asks for."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from odet_edge.datasets import LabelledImage, read_dataset
from odet_edge.errors import DatasetError
from odet_edge.geometry.iou import has_area
from odet_export.training.recipe import Recipe

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Data:
    classes: tuple[str, ...]
    training: list[list[LabelledImage]]  # by dataset
    validation: dict[str, list[LabelledImage]]  # of the datasets that have some

    @classmethod
    def read(cls, recipe: Recipe, folder: Path) -> Self:
        training, validation = [], {}
        for source in recipe.datasets:
            root = folder / source.path
            splits = [read_dataset(root, split) for split in ("train", "val")]
            _warn_of_unused(root, splits[0], source.rename)
            train, val = ([image.renamed(source.rename) for image in split] for split in splits)
            if not train:
                raise DatasetError(f"{root} has no images in its train split")
            training.append([replace(i, boxes=i.boxes + [*source.offset, 0, 0, 0]) for i in train])
            if val:
                validation[root.resolve().name if source.path == "." else source.path] = val
            else:
                log.warning("%s has no val split, so it will not be scored", root)
        classes = _choose_classes(recipe, [image for part in training for image in part])
        return cls(classes, training, validation)


def _warn_of_unused(root: Path, images: Sequence[LabelledImage], renamed: Iterable[str]) -> None:
    labelled = {name.casefold() for image in images for name in image.names}
    if absent := [name for name in renamed if name.casefold() not in labelled]:
        log.warning("%s has no class %s to rename", root, ", ".join(absent))
    if flat := [image.path for image in images if not has_area(image.boxes).all()]:
        log.warning("boxes with no area are left out, in %d images such as %s", len(flat), flat[0])


def _choose_classes(recipe: Recipe, images: Sequence[LabelledImage]) -> tuple[str, ...]:
    labelled = {name.casefold(): str(name) for image in images for name in image.names}
    classes = recipe.classes or tuple(labelled[key] for key in sorted(labelled))
    if not classes:
        raise DatasetError("the training images have no labelled objects")
    if missing := [name for name in classes if labelled.pop(name.casefold(), None) is None]:
        raise DatasetError(f"no training image has an object of class {', '.join(missing)}")
    if labelled:
        log.info("not in the recipe, so background: %s", ", ".join(sorted(labelled.values())))
    return classes
