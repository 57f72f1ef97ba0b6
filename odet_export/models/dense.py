"""The one-stage detector: score every point, and decode boxes only where the score is enough."""

from abc import abstractmethod

import torch
from torch import Tensor
from torch.nn import functional as F

from odet_edge.geometry import normalize_le90
from odet_export.models.base import DetectorModule
from odet_export.models.coders import DeltaCoder, with_nearest_angle
from odet_export.models.losses.matching import Matches, Targets
from odet_export.models.losses.objective import Objective, full_precision, sum_without_ignored
from odet_export.models.losses.task_aligned import match_aligned
from odet_export.models.losses.unlabelled import Unlabelled
from odet_export.models.pyramid import Predictions, Pyramid


class DenseDetector(DetectorModule):
    box_weight = 2.5  # of the box loss, against 1 for the class loss

    @abstractmethod
    def predict(self, pixels: Tensor) -> Predictions:
        """Run the convolutions."""

    @abstractmethod
    def decode(self, codes: Tensor, rows: Tensor, pyramid: Pyramid) -> Tensor:
        """The boxes, with sides in either order, that `codes` describe at these rows."""

    def score(self, best_logits: Tensor, codes: Tensor) -> Tensor:
        return best_logits.sigmoid()

    def forward(self, pixels: Tensor, score_threshold: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        logits, codes, pyramid = self.predict(pixels)
        logits = logits.squeeze(0)
        codes = codes.squeeze(0)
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
            ignored = self._ignore_mask(predicted, unlabelled)
            matches, losses = self.score_losses(predicted, targets, objective, ignored)
            codes = matches.gather(predicted.codes)
            box_losses = self.box_losses(codes, matches, predicted.pyramid, objective)
            box_loss = matches.weighted_mean(box_losses, image_count=len(pixels))
            return losses | {"box": self.box_weight * box_loss}

    def score_losses(
        self, predicted: Predictions, targets: Targets, objective: Objective, ignored: Tensor
    ) -> tuple[Matches, dict[str, Tensor]]:
        """Match objects to rows, and teach those rows to score their match's quality."""
        logits = predicted.logits
        matches = match_aligned(predicted, self.decode, targets)
        target_scores = matches.target_scores(logits, matches.quality)
        losses = F.binary_cross_entropy_with_logits(logits, target_scores, reduction="none")
        total = sum_without_ignored(losses, target_scores, ignored)
        return matches, {"class": total / matches.quality.sum().clamp(min=len(logits))}

    def box_losses(
        self, codes: Tensor, matches: Matches, pyramid: Pyramid, objective: Objective
    ) -> Tensor:
        """Distances to the sides only mean something at an angle, so errors are of the boxes."""
        boxes = self.decode(codes, matches.rows, pyramid)
        truth = matches.targets.boxes
        references = with_nearest_angle(truth, boxes[:, 4].detach())
        errors = DeltaCoder(proj_xy=True).encode(boxes, references)
        return objective.box_loss(boxes, truth, errors)

    @torch.no_grad()
    def _ignore_mask(self, predicted: Predictions, unlabelled: Unlabelled | None) -> Tensor:
        """Which of the `[B, rows, classes]` scores may be high with no label to match."""
        logits, codes, pyramid = predicted
        if unlabelled is None:
            return torch.zeros_like(logits, dtype=torch.bool)
        image_count, row_count, _ = codes.shape
        rows = torch.arange(row_count, device=codes.device).repeat(image_count)
        boxes = self.decode(codes.flatten(0, 1), rows, pyramid)
        return unlabelled.batch_ignore_mask(boxes.unflatten(0, (image_count, row_count)))
