"""A val split for a dataset that has none, which shares no ground with what is left to train on.

Whole scenes are held out where they can be. The tiles of one scene are divided by ground instead,
and those that overlap both sides are left out. A lone scene is cut in two.
"""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from odet_edge.datasets.cutting import cut_in_two
from odet_edge.datasets.ground import Ground
from odet_edge.datasets.labels import LabelledImage
from odet_edge.files import StrPath
from odet_edge.words import counted

VAL_SHARE = 0.2
_MOST_VAL_IMAGES = 500  # enough for a steady score, and training scores them several times
# Scenes come in any size, so the share that they give is only near the one wanted.
_SHARE_TOLERANCE = 2
_MOST_LOST = 2 / 3  # of the objects: a score is not worth more of them than this


class HoldOut(NamedTuple):
    train: list[LabelledImage]
    val: list[LabelledImage]  # empty if nothing with an object could be held out
    description: str  # a sentence for the user


def hold_out(images: Sequence[LabelledImage], folder: StrPath) -> HoldOut:
    """Divide training images into train and val, in the same way every time.

    A scene that has to be cut is written, as two GeoTIFFs, to `.hold-out` in `folder`.
    """
    images = sorted(images, key=lambda image: image.path)
    weights = np.array([np.count_nonzero(~image.difficult) for image in images], int)
    if not weights.any():
        return HoldOut(images, [], "nothing is held out, as there are no objects to score")
    ground = Ground([image.path for image in images])
    division = _Division(images, weights, ground)
    share = min(VAL_SHARE, _MOST_VAL_IMAGES / len(images))

    if val := division.by_scene(share):
        return division.result(val, "whole scenes")
    largest = max(ground.scenes, key=lambda scene: weights[scene].sum())
    if val := division.by_ground(largest, share):
        return division.result(val, "one end of a scene")
    richest = max(largest, key=lambda index: weights[index])
    cut = cut_in_two(images, richest, ground, share, Path(folder, ".hold-out"))
    if cut is not None:
        train, piece = cut
        kept = sum(np.count_nonzero(~image.difficult) for image in train)
        if kept >= (1 - _MOST_LOST) * weights.sum():
            name = images[richest].path.name
            count = len(piece.boxes)
            description = f"held out one end of {name} for val, with {counted(count, 'object')}"
            return HoldOut(train, [piece], description)
    return HoldOut(images, [], "nothing is held out, as the objects are too few or too close")


class _Division:
    def __init__(self, images: list[LabelledImage], weights: np.ndarray, ground: Ground) -> None:
        self._images = images
        self._weights = weights
        self._ground = ground
        classes = sorted({name.casefold() for image in images for name in image.names.tolist()})
        self._counts = np.array(
            [np.bincount(image.labels(classes), minlength=len(classes)) for image in images]
        )

    def by_scene(self, share: float) -> list[int]:
        """Take scenes in a shuffled order, while they bring val nearer its share of each class."""
        # The last column counts images, so that empty scenes are held out too.
        counts = np.column_stack([self._counts, np.ones(len(self._images))])
        shares = counts / counts.sum(axis=0)
        held = np.zeros(counts.shape[1])
        val = []
        # Scenes with objects go first, or empty ones would fill the share of images.
        order = sorted(
            self._ground.scenes, key=lambda s: (not self._weights[s].any(), self._lot(s))
        )
        for scene in order:
            with_scene = held + shares[scene].sum(axis=0)
            is_nearer = np.square(with_scene - share).sum() < np.square(held - share).sum()
            leaves_every_class = with_scene[:-1].max() < 1 - 1e-9
            if is_nearer and leaves_every_class:
                held = with_scene
                val += scene
        if self._is_near(val, share):
            return val
        # Two or three scenes have no such share, but one of them is a fair test of the others.
        for scene in sorted(order, key=lambda scene: self._weights[scene].sum()):
            its_share = self._share(scene)
            if share / _SHARE_TOLERANCE <= its_share <= 0.5 and self._can_spare(scene):
                return scene
        return []

    def by_ground(self, scene: list[int], share: float) -> list[int]:
        """The tiles at whichever end of the scene costs least in objects that are left out."""
        choices = []
        for order in self._ground.sweeps(scene):
            reached = self._weights[order].cumsum() / self._weights.sum()
            val = order[: int(np.abs(reached - share).argmin()) + 1]
            lost = [*val, *self._ground.overlapping(val)]
            if (
                self._is_near(val, share)
                and self._share(lost) <= _MOST_LOST
                and self._can_spare(lost)
            ):
                choices.append((self._share(lost) / self._share(val), val))
        return min(choices)[1] if choices else []

    def result(self, val: list[int], what: str) -> HoldOut:
        between = self._ground.overlapping(val)
        not_train = {*val, *between}
        description = (
            f"held out {what} for val: {len(val):,} of {len(self._images):,} images, with "
            f"{counted(self._counts[val].sum(), 'object')}"
        )
        if between:
            description += f", and left out {counted(len(between), 'image')} that may overlap them"
        return HoldOut(
            [image for index, image in enumerate(self._images) if index not in not_train],
            [self._images[index] for index in sorted(val)],
            description,
        )

    def _lot(self, scene: list[int]) -> bytes:
        """A place in the shuffle that does not depend on where the dataset is kept."""
        name = self._images[scene[0]].path.name
        return hashlib.sha256(name.encode(errors="replace")).digest()

    def _share(self, indices: list[int]) -> float:
        return float(self._weights[indices].sum() / self._weights.sum())

    def _is_near(self, val: list[int], share: float) -> bool:
        return share / _SHARE_TOLERANCE <= self._share(val) <= share * _SHARE_TOLERANCE

    def _can_spare(self, indices: list[int]) -> bool:
        """Whether training keeps some of every class."""
        return bool((self._counts[indices].sum(axis=0) < self._counts.sum(axis=0)).all())
