"""One dataset's training images, ready to be drawn from."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from odet_edge.datasets import LabelledImage
from odet_edge.geometry.iou import has_area
from odet_edge.scenes import open_scene

_CACHE_BYTES = 3 << 30


class Example(NamedTuple):
    pixels: np.ndarray
    boxes: np.ndarray
    labels: np.ndarray


class Corpus:
    """Draws rare classes and sparse images more often than their share of the objects."""

    def __init__(self, images: Sequence[LabelledImage], classes: Sequence[str]) -> None:
        self._paths = [image.path for image in images]
        self._objects = []
        for image in images:
            labels = image.labels(classes)
            wanted = (labels >= 0) & has_area(image.boxes)
            self._objects.append((image.boxes[wanted], labels[wanted]))
        counts = [np.bincount(labels, minlength=len(classes)) for _, labels in self._objects]
        self._counts = np.array(counts)
        appeal = np.sqrt(self._counts)
        appeal /= np.sqrt(appeal.sum(axis=0)).clip(min=1)
        self._cumulative_appeal = appeal.cumsum()
        self._decoded: dict[Path, np.ndarray] = {}
        self._decoded_bytes = 0

    def any_image(self, rng: Generator) -> Example:
        return self._example(int(rng.integers(len(self._paths))))

    def image_with_object(self, rng: Generator) -> tuple[Example, np.ndarray | None]:
        """An image and the centre of one of its objects, if the dataset has any."""
        if not self._cumulative_appeal[-1]:
            return self.any_image(rng), None
        draw = rng.uniform(0, self._cumulative_appeal[-1])
        cell = int(self._cumulative_appeal.searchsorted(draw, side="right"))
        index, label = divmod(cell, self._counts.shape[1])
        example = self._example(index)
        return example, rng.choice(example.boxes[example.labels == label])[:2]

    def _example(self, index: int) -> Example:
        path = self._paths[index]
        pixels = self._decoded.get(path)
        if pixels is None:
            with open_scene(path) as scene:
                pixels = scene.read_all()
            # Draws are random, so no order of eviction would beat keeping the first that fit.
            if self._decoded_bytes + pixels.nbytes <= _CACHE_BYTES:
                self._decoded[path] = pixels
                self._decoded_bytes += pixels.nbytes
        return Example(pixels, *self._objects[index])
