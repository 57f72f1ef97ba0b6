"""Training crops: turned, scaled and mirrored, and mostly around objects."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import log2
from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

from odet_edge.geometry import transform_boxes
from odet_edge.geometry.iou import intersection_area
from odet_edge.scenes import Window
from odet_edge.spec import CoarsePass
from odet_export.training.corpus import Corpus, Objects
from odet_export.training.image_cache import Pixels
from odet_export.training.photometric import blank_crop, cast_shadows, paint, vary_appearance
from odet_export.training.placement import View, draw_matrix, draw_reduction, draw_view
from odet_export.training.recipe import Augmentation
from odet_export.training.supervision import supervise, unlabelled_map

cv2.setNumThreads(0)  # on crops this small, its threads only fight PyTorch's

# An object cut by an edge keeps its whole box; with less than this in view it is background.
_LEAST_VISIBLE = 0.3
# An image that would fill less of a crop's side than this shares the crop with three others.
_LEAST_COVER = 0.7
_SMALLEST_MOSAIC_CELL = 64  # px: a smaller one would show an object without its surroundings
_NODATA_LEVELS = (0, 0, 0, 128, 255)


class Crop(NamedTuple):
    pixels: np.ndarray
    boxes: np.ndarray
    labels: np.ndarray
    unlabelled: np.ndarray  # as `Unlabelled.lengths` has it for one image


@dataclass(frozen=True)
class Cropper:
    corpus: Corpus
    amounts: Augmentation
    coarse_pass: CoarsePass | None = None

    def draw(self, side: int, rng: Generator) -> Crop:
        is_blank = rng.random() < self.amounts.blank
        crop = self._draw_blank(side, rng) if is_blank else self._draw_real(side, rng)
        return crop._replace(pixels=vary_appearance(crop.pixels, self.amounts, rng))

    def _draw_blank(self, side: int, rng: Generator) -> Crop:
        nothing = Objects(np.zeros((0, 5)), np.zeros(0, int), np.zeros(0, bool))
        unlabelled = unlabelled_map(nothing, np.zeros_like(self.corpus.unlabelled_below), side)
        return Crop(blank_crop(side, rng), nothing.boxes, nothing.labels, unlabelled)

    def _draw_real(self, side: int, rng: Generator) -> Crop:
        index, focus = self._draw_image(rng)
        angle, scale = draw_view(self.amounts, rng)
        scale *= self.corpus.source.scale
        length = None if focus is None else focus[2] * scale
        scale /= draw_reduction(length, self.coarse_pass, rng)
        return self._fill(side, index, focus, View(angle, scale), rng)

    def _draw_image(self, rng: Generator) -> tuple[int, np.ndarray | None]:
        if rng.random() < self.amounts.background:
            return int(rng.integers(len(self.corpus))), None
        return self.corpus.draw_focus(rng)

    def _fill(
        self, side: int, index: int, focus: np.ndarray | None, view: View, rng: Generator
    ) -> Crop:
        """A crop of this image or, if it is too small for one, a mosaic of it and others."""
        size = self.corpus.size(index)
        is_small = view.scale * np.sqrt(size.prod()) < _LEAST_COVER * side
        if is_small and side >= 2 * _SMALLEST_MOSAIC_CELL:
            images = [(index, focus), *(self._draw_image(rng) for _ in range(3))]
            return _mosaic([self._fill(side // 2, *image, view, rng) for image in images])

        matrix = draw_matrix(size, focus, view, side, rng)
        # Warping samples only the nearest pixels, so it starts from a copy near the right size.
        reduction = 2 ** max(0, round(-log2(view.scale)))
        source = self.corpus.pixels(index, reduction)
        nodata = int(rng.choice(_NODATA_LEVELS))
        pixels = _warp(source, matrix * [reduction, reduction, 1], side, nodata)

        objects = _objects_in_view(self.corpus.objects(index), size, matrix, side)
        unlabelled_below = self.corpus.unlabelled_below * view.scale
        taught, unlabelled = supervise(objects, unlabelled_below, side, self.coarse_pass, rng)
        if self.amounts.paint and len(taught.boxes) and rng.random() < self.amounts.paint:
            pixels = paint(pixels, taught.boxes, rng)
        if self.amounts.shadow and len(taught.boxes) and rng.random() < self.amounts.shadow:
            pixels = cast_shadows(pixels, taught.boxes, rng)
        return Crop(pixels, taught.boxes, taught.labels, unlabelled)


def _source_area(matrix: np.ndarray, side: int) -> tuple[np.ndarray, np.ndarray]:
    """The centre and the half sides of the part of an image that a crop shows."""
    inverse = np.linalg.inv(matrix[:, :2])
    centre = inverse @ (side / 2 - matrix[:, 2])
    reach = np.abs(inverse).sum(axis=1) * side / 2 + 2
    return centre, reach


def _warp(source: Pixels, matrix: np.ndarray, side: int, nodata: int) -> np.ndarray:
    height, width = source.shape[:2]
    centre, reach = _source_area(matrix, side)
    area = Window(*map(int, centre - reach), *map(int, centre + reach)).within(width, height)
    linear = matrix[:, :2]
    # OpenCV puts a pixel's centre on whole numbers, half a pixel from our convention.
    shift = matrix[:, 2] + linear @ [area.left + 0.5, area.top + 0.5] - 0.5
    local = np.column_stack([linear, shift])
    return cv2.warpAffine(source[area.slices], local, (side, side), borderValue=(nodata,) * 3)


def _objects_in_view(objects: Objects, size: np.ndarray, matrix: np.ndarray, side: int) -> Objects:
    # A scene can hold many thousands of objects, and a crop a few.
    centre, reach = _source_area(matrix, side)
    distances = np.abs(objects.boxes[:, :2] - centre)
    near = objects.take((distances < reach + objects.boxes[:, 2:3]).all(axis=1))
    if not len(near.labels):
        return near
    moved = near._replace(boxes=transform_boxes(near.boxes, matrix))
    both = np.stack([moved.boxes, near.boxes])
    frames = np.array([[[side / 2, side / 2, side, side, 0]], [[*size / 2, *size, 0]]])
    # The share that is in the crop, times the share that is in the image.
    visible = intersection_area(both, frames) / (both[..., 2] * both[..., 3])
    return moved.take(visible.prod(axis=0) >= _LEAST_VISIBLE)


def _mosaic(cells: Sequence[Crop]) -> Crop:
    """Four crops as one, in reading order."""
    pixels, boxes, labels, unlabelled = zip(*cells, strict=True)
    side = len(pixels[0])
    corners = [(0, 0), (side, 0), (0, side), (side, side)]
    moved = [part + [x, y, 0, 0, 0] for part, (x, y) in zip(boxes, corners, strict=True)]
    return Crop(
        np.vstack([np.hstack(pixels[:2]), np.hstack(pixels[2:])]),
        np.concatenate(moved),
        np.concatenate(labels),
        np.block([list(unlabelled[:2]), list(unlabelled[2:])]),
    )
