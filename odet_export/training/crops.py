"""Training batches: turned, scaled and mirrored crops, mostly around objects."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
import torch
from numpy.random import Generator

from odet_edge.geometry import transform_boxes
from odet_edge.geometry.iou import intersection_area
from odet_edge.scenes import Window
from odet_export.models import Targets
from odet_export.training.corpus import Corpus, LabelledPixels
from odet_export.training.photometric import blank_crop, vary_appearance
from odet_export.training.recipe import Augmentation, Recipe

cv2.setNumThreads(0)  # on crops this small, its threads only fight PyTorch's

# An object cut by an edge keeps its whole box; with less than this in view it is background.
_LEAST_VISIBLE = 0.3


class Crop(NamedTuple):
    pixels: np.ndarray
    boxes: np.ndarray
    labels: np.ndarray


@dataclass(frozen=True)
class Batches(torch.utils.data.Dataset[tuple[torch.Tensor, Targets]]):
    """The batch of each step. It depends on the seed and the step alone, so a run can resume."""

    corpora: Sequence[Corpus]
    recipe: Recipe
    rank: int = 0

    def __getitem__(self, step: int) -> tuple[torch.Tensor, Targets]:
        recipe = self.recipe
        side = recipe.crops[step % len(recipe.crops)]
        count = max(2, round(recipe.batch_size * (recipe.crops[0] / side) ** 2))
        pixels, boxes, labels = zip(*self.samples(count, side, step), strict=True)
        images = np.repeat(np.arange(count), [len(part) for part in labels])
        columns = np.concatenate(boxes).astype(np.float32), np.concatenate(labels), images
        return torch.from_numpy(np.stack(pixels)), Targets(*map(torch.from_numpy, columns))

    def samples(self, count: int, side: int, step: int = 0) -> list[Crop]:
        recipe, crops = self.recipe, []
        rng = np.random.default_rng([recipe.seed, step, self.rank])
        weights = np.array([source.weight for source in recipe.datasets])
        for pick in rng.choice(len(weights), count, p=weights / weights.sum()):
            crops.append(draw_crop(self.corpora[pick], side, recipe.augmentation, rng))
            if recipe.datasets[pick].keep_offset:
                crops[-1].boxes[:, :2] -= recipe.datasets[pick].offset
        return crops


def draw_crop(corpus: Corpus, side: int, amounts: Augmentation, rng: Generator) -> Crop:
    if rng.random() < amounts.blank:
        blank = blank_crop(side, rng)
        source, focus = LabelledPixels(blank, np.zeros((0, 5)), np.zeros(0, int)), None
    elif rng.random() < amounts.background:
        source, focus = corpus.any_image(rng), None
    else:
        source, focus = corpus.image_with_object(rng)
    matrix = _placement(source.pixels.shape[:2], focus, side, amounts, rng)
    nodata = int(rng.choice([0, 0, 0, 128, 255]))
    crop = warp(source, matrix, side, nodata)
    return crop._replace(pixels=vary_appearance(crop.pixels, amounts, rng))


def warp(source: LabelledPixels, matrix: np.ndarray, side: int, fill: int) -> Crop:
    """Move pixels and boxes together through a 2x3 `matrix` into a square crop."""
    linear, shift, (height, width) = matrix[:, :2], matrix[:, 2], source.pixels.shape[:2]
    inverse = np.linalg.inv(linear)
    centre, reach = inverse @ (side / 2 - shift), np.abs(inverse).sum(axis=1) * side / 2 + 2
    area = Window(*map(int, (*(centre - reach), *(centre + reach)))).within(width, height)
    # OpenCV puts a pixel's centre on whole numbers, half a pixel from our convention.
    local = np.column_stack([linear, shift + linear @ (np.array(area[:2]) + 0.5) - 0.5])
    pixels = cv2.warpAffine(
        source.pixels[area.slices], local, (side, side), borderValue=(fill,) * 3
    )

    # A scene can hold many thousands of objects, and a crop a few.
    near = (np.abs(source.boxes[:, :2] - centre) < reach + source.boxes[:, 2:3]).all(axis=1)
    boxes = transform_boxes(source.boxes[near], matrix)
    visible = visible_share(boxes, side, side) * visible_share(source.boxes[near], height, width)
    kept = visible >= _LEAST_VISIBLE
    return Crop(pixels, boxes[kept], source.labels[near][kept])


def visible_share(boxes: np.ndarray, height: int, width: int) -> np.ndarray:
    frame = np.array([width / 2, height / 2, width, height, 0])
    return intersection_area(boxes, frame) / (boxes[:, 2] * boxes[:, 3])


def _placement(
    shape: tuple[int, ...],
    focus: np.ndarray | None,
    side: int,
    amounts: Augmentation,
    rng: Generator,
) -> np.ndarray:
    # The crops that are not turned freely keep their pixels as sharp as a scene's.
    resample = rng.random() < amounts.rotate
    angle = rng.uniform(0, 2 * np.pi) if resample else rng.integers(4) * np.pi / 2
    scale = 1.0
    if resample or amounts.rotate == 0:
        span = amounts.far_scale if rng.random() < amounts.far_scale_share else amounts.scale
        scale = np.exp(rng.uniform(*np.log(sorted(span))))
    cos, sin = scale * np.cos(angle), scale * np.sin(angle)
    linear = np.array([[cos, -sin], [sin, cos]]) * [rng.choice([-1, 1]), 1]

    size, reach = np.array(shape[::-1], float), side / scale / 2
    centre = rng.uniform(0, size) if focus is None else focus + rng.uniform(-0.7, 0.7, 2) * reach
    margin = np.minimum(0.9 * reach, size / 2)  # little of the crop is wasted outside the image
    centre = centre.clip(margin, size - margin).round()
    return np.column_stack([linear, side / 2 - linear @ centre])
