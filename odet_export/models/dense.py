"""The one-stage detector: score every point, and decode boxes only where the score is enough."""

from abc import abstractmethod

import torch
from torch import Tensor
from torch.nn import functional as F

from odet_edge.geometry import normalize_le90
from odet_export.models.base import DetectorModule
from odet_export.models.coders import DeltaCoder, facing
from odet_export.models.losses.matching import Matches, Targets
from odet_export.models.losses.objective import Objective, counted_sum, full_precision
from odet_export.models.losses.task_aligned import match_aligned
from odet_export.models.losses.unlabelled import Unlabelled
from odet_export.models.pyramid import Predictions, Pyramid


class DenseDetector(DetectorModule):
    box_weight = 2.5

    @abstractmethod
    def predict(self, pixels: Tensor) -> Predictions:
        """Run the convolutions."""

    @abstractmethod
    def decode(self, codes: Tensor, rows: Tensor, pyramid: Pyramid) -> Tensor:
        """The boxes, with sides in either order, that `codes` describe at these rows."""

    def score(self, best_logits: Tensor, codes: Tensor) -> Tensor:
        return best_logits.sigmoid()

    def forward(self, pixels: Tensor, score_threshold: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        all_logits, all_codes, pyramid = self.predict(pixels)
        logits, codes = all_logits.squeeze(0), all_codes.squeeze(0)
        scores = self.score(logits.amax(dim=1), codes)
        rows = (scores >= score_threshold).nonzero()[:, 0]
        boxes = normalize_le90(self.decode(codes[rows], rows, pyramid))
        return boxes, scores[rows], logits[rows].argmax(dim=1)

    def losses(
        self,
        pixels: Tensor,
        targets: Targets,
        objective: Objective,
        unlabelled: Unlabelled | None = None,
    ) -> dict[str, Tensor]:
        predicted = self.predict(pixels).in_float32()
        with full_precision(pixels):
            excused = self._excused(predicted, unlabelled)
            found, losses = self.score_losses(predicted, targets, objective, excused)
            each = self.box_losses(
                found.gather(predicted.codes), found, predicted.pyramid, objective
            )
            return losses | {"box": self.box_weight * found.weighted_mean(each, len(pixels))}

    def score_losses(
        self, predicted: Predictions, targets: Targets, objective: Objective, excused: Tensor
    ) -> tuple[Matches, dict[str, Tensor]]:
        """Match objects to rows, and teach those rows to score their match's quality."""
        logits, found = predicted.logits, match_aligned(predicted, self.decode, targets)
        wanted = found.wanted_scores(logits, found.quality)
        each = F.binary_cross_entropy_with_logits(logits, wanted, reduction="none")
        total = counted_sum(each, wanted, excused)
        return found, {"class": total / found.quality.sum().clamp(min=len(logits))}

    def box_losses(
        self, codes: Tensor, found: Matches, pyramid: Pyramid, objective: Objective
    ) -> Tensor:
        """Distances to the sides only mean something at an angle, so errors are of the boxes."""
        boxes, truth = self.decode(codes, found.rows, pyramid), found.targets.boxes
        errors = DeltaCoder(shift_turns=True).encode(boxes, facing(truth, boxes[:, 4].detach()))
        return objective.box_loss(boxes, truth, errors)

    @torch.no_grad()
    def _excused(self, predicted: Predictions, unlabelled: Unlabelled | None) -> Tensor:
        """Which of the `[B, rows, classes]` scores may be high with no label to match."""
        logits, codes, pyramid = predicted
        if unlabelled is None:
            return torch.zeros_like(logits, dtype=torch.bool)
        count, row_count, _ = codes.shape
        rows = torch.arange(row_count, device=codes.device).repeat(count)
        boxes = self.decode(codes.flatten(0, 1), rows, pyramid)
        return unlabelled.excuses_in_batch(boxes.unflatten(0, (count, row_count)))
