"""One dataset's training images, ready to be drawn from."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

from odet_edge.datasets import LabelledImage
from odet_edge.geometry.iou import has_area
from odet_export.training.image_cache import ImageCache, Pixels
from odet_export.training.recipe import Source

# A label of this name marks background that fooled a model. Crops are drawn around it.
FALSE_ALARM = "false-alarm"


class Objects(NamedTuple):
    boxes: np.ndarray
    labels: np.ndarray
    ignored: np.ndarray  # neither object nor background

    def take(self, rows: Any) -> "Objects":
        return Objects(self.boxes[rows], self.labels[rows], self.ignored[rows])


class Corpus:
    """Draws rare classes and sparse images more often than their share of the objects."""

    def __init__(
        self,
        images: Sequence[LabelledImage],
        classes: Sequence[str],
        source: Source | None = None,
        cache: ImageCache | None = None,
    ) -> None:
        self.source = source or Source()
        self.unlabelled_below = np.array([self.source.unlabelled_below(name) for name in classes])
        self._cache = cache or ImageCache()
        self._paths = [image.path for image in images]
        self._class_count = len(classes)
        self._marked = [self._read_objects(image, [*classes, FALSE_ALARM]) for image in images]
        self._foci = [
            marked.take(~marked.ignored & (marked.boxes[:, 2] >= self.source.focus_from))
            for marked in self._marked
        ]

        counts = [np.bincount(foci.labels, minlength=len(classes) + 1) for foci in self._foci]
        weights = np.sqrt(counts)  # by image and class
        if self.source.focus:
            weights *= np.isin([*classes, FALSE_ALARM], self.source.focus)
        weights /= np.sqrt(weights.sum(axis=0)).clip(min=1)
        self._cumulative_weights = weights.cumsum()

    def __len__(self) -> int:
        return len(self._paths)

    def size(self, index: int) -> np.ndarray:
        return np.array(self._cache.size(self._paths[index]), float)

    def pixels(self, index: int, reduction: int = 1) -> Pixels:
        return self._cache.pixels(self._paths[index], reduction)

    def objects(self, index: int) -> Objects:
        marked = self._marked[index]
        return marked.take(marked.labels < self._class_count)

    def occupied_squares(self, side: int) -> int:
        """How many tiles of this side would hold an object, if the images were cut up."""
        cells = (marked.boxes[:, :2] * self.source.scale // side for marked in self._marked)
        return sum(len(np.unique(occupied, axis=0)) for occupied in cells)

    def draw_focus(self, rng: Generator) -> tuple[int, np.ndarray | None]:
        """An image, and the box of an object or false alarm in it if the dataset has any."""
        total = self._cumulative_weights[-1]
        if not total:
            return int(rng.integers(len(self))), None
        cell = int(self._cumulative_weights.searchsorted(rng.uniform(0, total), side="right"))
        index, label = divmod(cell, self._class_count + 1)
        foci = self._foci[index]
        return index, rng.choice(foci.boxes[foci.labels == label])

    def _read_objects(self, image: LabelledImage, names: Sequence[str]) -> Objects:
        labels = image.labels(names)
        ignores_difficult = self.source.difficult == "ignore"
        ignored = image.difficult if ignores_difficult else np.zeros(len(labels), bool)
        boxes = image.boxes + [*self.source.offset, 0, 0, 0]
        return Objects(boxes, labels, ignored).take((labels >= 0) & has_area(boxes))
