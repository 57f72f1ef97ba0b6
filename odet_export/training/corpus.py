"""One dataset's training images, ready to be drawn from."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from odet_edge.datasets import LabelledImage
from odet_edge.geometry.iou import has_area
from odet_edge.scenes import SceneInfo, Window, open_scene

CACHE_BYTES = 3 << 30
_LARGEST_READ_WHOLE = 16 << 20  # pixels, where the format can be read in parts


@dataclass(frozen=True)
class StoredPixels:
    """Stands for the array of a scene that stays on disk: a slice reads that part."""

    scene: SceneInfo

    @property
    def shape(self) -> tuple[int, int]:
        return self.scene.height, self.scene.width

    def __getitem__(self, place: tuple[slice, slice]) -> np.ndarray:
        rows, columns = place
        with self.scene.reopen() as scene:
            return scene.read(Window(columns.start, rows.start, columns.stop, rows.stop)).pixels


class LabelledPixels(NamedTuple):
    pixels: np.ndarray | StoredPixels
    boxes: np.ndarray
    labels: np.ndarray


class Corpus:
    """Draws rare classes and sparse images more often than their share of the objects."""

    def __init__(
        self,
        images: Sequence[LabelledImage],
        classes: Sequence[str],
        cache_bytes: int = CACHE_BYTES,
    ) -> None:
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
        self._pixels: dict[Path, np.ndarray | StoredPixels] = {}
        self._room = cache_bytes

    def occupied_squares(self, side: int) -> int:
        """How many tiles of this side would hold an object, if the images were cut up."""
        return sum(len(np.unique(boxes[:, :2] // side, axis=0)) for boxes, _ in self._objects)

    def any_image(self, rng: Generator) -> LabelledPixels:
        return self._example(int(rng.integers(len(self._paths))))

    def image_with_object(self, rng: Generator) -> tuple[LabelledPixels, np.ndarray | None]:
        """An image and the centre of one of its objects, if the dataset has any."""
        if not self._cumulative_appeal[-1]:
            return self.any_image(rng), None
        draw = rng.uniform(0, self._cumulative_appeal[-1])
        cell = int(self._cumulative_appeal.searchsorted(draw, side="right"))
        index, label = divmod(cell, self._counts.shape[1])
        example = self._example(index)
        return example, rng.choice(example.boxes[example.labels == label])[:2]

    def _example(self, index: int) -> LabelledPixels:
        path = self._paths[index]
        if path not in self._pixels:
            with open_scene(path) as scene:
                area = scene.width * scene.height
                is_picture = path.suffix.lower() in (".png", ".jpg", ".jpeg")
                # Draws are random, so no order of eviction would beat keeping the first that fit.
                is_kept = 3 * area <= self._room and (is_picture or area <= _LARGEST_READ_WHOLE)
                self._pixels[path] = scene.read_all() if is_kept else StoredPixels(scene.info)
                self._room -= 3 * area * is_kept
        return LabelledPixels(self._pixels[path], *self._objects[index])
