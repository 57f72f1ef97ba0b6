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
        count = max(2, round(self._recipe.batch_size * (sides[0] / side) ** 2))
        pixels, boxes, labels, unlabelled = zip(*self.samples(count, side, step), strict=True)
        targets = Targets(
            torch.from_numpy(np.concatenate(boxes).astype(np.float32)),
            torch.from_numpy(np.concatenate(labels)),
            torch.from_numpy(np.repeat(np.arange(count), [len(part) for part in labels])),
        )
        return Batch(
            torch.from_numpy(np.stack(pixels)), targets, torch.from_numpy(np.stack(unlabelled))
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
