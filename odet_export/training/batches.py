"""The batch of each training step."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from odet_edge.spec import CoarsePass
from odet_export.models import Targets
from odet_export.training.corpus import Corpus
from odet_export.training.crops import Crop, Cropper
from odet_export.training.recipe import Recipe


class Batch(NamedTuple):
    pixels: Tensor
    targets: Targets
    unlabelled: Tensor  # `Unlabelled.lengths`


class Batches(torch.utils.data.Dataset[Batch]):
    """A batch depends on the seed and the step alone, so a run can resume."""

    def __init__(
        self,
        corpora: Sequence[Corpus],
        recipe: Recipe,
        coarse_pass: CoarsePass | None = None,
        rank: int = 0,
    ) -> None:
        self._recipe = recipe
        self._rank = rank
        self._croppers = [
            Cropper(corpus, recipe.augmentation_of(corpus.source), coarse_pass)
            for corpus in corpora
        ]
        weights = np.array([corpus.source.weight for corpus in corpora])
        self._shares = weights / weights.sum()

    def __getitem__(self, step: int) -> Batch:
        sides = self._recipe.crops
        side = sides[step % len(sides)]
        # Each size of crop gets about the same area, and batch norm at least two images.
        count = max(2, round(self._recipe.batch_size * (sides[0] / side) ** 2))
        crops = self.samples(count, side, step)

        boxes = np.concatenate([crop.boxes for crop in crops]).astype(np.float32)
        labels = np.concatenate([crop.labels for crop in crops])
        images = np.repeat(np.arange(count), [len(crop.labels) for crop in crops])
        return Batch(
            pixels=torch.from_numpy(np.stack([crop.pixels for crop in crops])),
            targets=Targets(*map(torch.from_numpy, (boxes, labels, images))),
            unlabelled=torch.from_numpy(np.stack([crop.unlabelled for crop in crops])),
        )

    def samples(self, count: int, side: int, step: int = 0) -> list[Crop]:
        rng = np.random.default_rng([self._recipe.seed, step, self._rank])
        crops = []
        for pick in rng.choice(len(self._croppers), count, p=self._shares):
            cropper = self._croppers[pick]
            crop = cropper.draw(side, rng)
            if cropper.corpus.source.keep_offset:
                crop.boxes[:, :2] -= cropper.corpus.source.offset
            crops.append(crop)
        return crops
