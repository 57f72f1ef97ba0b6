"""The images and classes that a recipe asks for."""

import hashlib
import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from odet_edge.datasets import Dataset, LabelledImage, hold_out
from odet_edge.errors import DatasetError
from odet_edge.geometry.iou import has_area
from odet_edge.words import counted
from odet_export.training.corpus import FALSE_ALARM, Corpus
from odet_export.training.image_cache import ImageCache
from odet_export.training.recipe import Recipe, Source
from odet_export.training.validation import ValidationSet

log = logging.getLogger(__name__)

_SAMPLED_BYTES = 1024  # of each image, for the fingerprint: reading all of them would take minutes


@dataclass(frozen=True)
class Data:
    classes: tuple[str, ...]
    sources: list[Source]  # those that are trained on
    training: list[list[LabelledImage]]  # for each of them
    validation: dict[str, ValidationSet]  # by name, of the datasets that have a val split
    provenance: str = ""  # what a model's origin should say of these images

    @classmethod
    def read(cls, recipe: Recipe, folder: Path, run_folder: Path) -> Self:
        names = []
        sources = []
        training = []
        validation: dict[str, ValidationSet] = {}
        for source in recipe.datasets:
            root = folder / source.path
            dataset = Dataset(root)
            if val := [image.renamed(source.rename) for image in dataset.read("val")]:
                validation.setdefault(_name_of(source, root), ValidationSet(val, source))
            if source.weight:
                names.append(_name_of(source, root))
                sources.append(source)
                training.append(_training_images(root, dataset.read("train"), source))
        classes = _choose_classes(recipe, [image for part in training for image in part])
        data = cls(classes, sources, training, validation)
        return data if validation else data.with_hold_out(names, run_folder)

    def with_hold_out(self, names: Sequence[str], run_folder: Path) -> Self:
        """With a val split, under each of these names, taken out of each training set."""
        training = []
        validation = {}
        for name, images, source in zip(names, self.training, self.sources, strict=True):
            train, val, description = hold_out(images, run_folder)
            log.warning("there is no val split for %s: %s", name, description)
            training.append(train)
            if val:
                validation[name] = ValidationSet(val, source)
        return replace(self, training=training, validation=validation)

    def corpora(self, cache: ImageCache) -> list[Corpus]:
        pairs = zip(self.training, self.sources, strict=True)
        return [Corpus(images, self.classes, source, cache) for images, source in pairs]

    def fingerprint(self) -> str:
        """Changes with the training images or their labels, but not with where they are kept."""
        digest = hashlib.sha256()
        for images in self.training:
            digest.update(b"".join(sorted(map(_image_fingerprint, images))))
        return digest.hexdigest()


def file_fingerprint(path: Path) -> bytes:
    size = path.stat().st_size
    with path.open("rb") as file:
        file.seek(size // 2)
        sample = file.read(_SAMPLED_BYTES)
    return hashlib.sha256(ascii([path.name, size]).encode() + sample).digest()


def _image_fingerprint(image: LabelledImage) -> bytes:
    labels = [image.boxes.round(2).tolist(), image.names.tolist(), image.difficult.tolist()]
    return hashlib.sha256(file_fingerprint(image.path) + ascii(labels).encode()).digest()


def _name_of(source: Source, root: Path) -> str:
    return root.resolve().name if source.path == "." else source.path


def _training_images(
    root: Path, images: Sequence[LabelledImage], source: Source
) -> list[LabelledImage]:
    if not images:
        raise DatasetError(f"{root} has no images in its train split")
    _warn_of_unused(root, images, source.rename)
    return [image.renamed(source.rename) for image in images]


def _warn_of_unused(root: Path, images: Sequence[LabelledImage], renamed: Iterable[str]) -> None:
    labelled = {name.casefold() for image in images for name in image.names}
    if absent := [name for name in renamed if name.casefold() not in labelled]:
        log.warning("%s has no class %s to rename", root, ", ".join(absent))
    if flat := [image.path for image in images if not has_area(image.boxes).all()]:
        log.warning(
            "boxes with no area are left out, in %s such as %s",
            counted(len(flat), "image"),
            flat[0],
        )


def _choose_classes(recipe: Recipe, images: Sequence[LabelledImage]) -> tuple[str, ...]:
    # Names are matched without regard to case.
    spellings = {name.casefold(): str(name) for image in images for name in image.names}
    spellings.pop(FALSE_ALARM, None)
    classes = recipe.classes or tuple(spellings[key] for key in sorted(spellings))
    if not classes:
        raise DatasetError("the training images have no labelled objects")
    if missing := [name for name in classes if name.casefold() not in spellings]:
        raise DatasetError(f"no training image has an object of class {', '.join(missing)}")
    chosen = {name.casefold() for name in classes}
    if left_out := sorted(name for key, name in spellings.items() if key not in chosen):
        log.info("not in the recipe, so background: %s", ", ".join(left_out))
    if unknown := sorted(_classes_named_in(recipe) - set(classes)):
        raise DatasetError(f"the recipe names {unknown[0]!r}, which is not one of its classes")
    return classes


def _classes_named_in(recipe: Recipe) -> set[str]:
    names = set(recipe.class_lengths)
    for whole, parts in recipe.class_parts.items():
        names.update([whole, *parts])
    for source in recipe.datasets:
        names.update(set(source.focus or ()) - {FALSE_ALARM})
        names.update(source.labelled or ())
        names.update(source.labelled_from)
    return names
