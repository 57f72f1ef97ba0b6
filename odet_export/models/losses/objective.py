"""The choices of loss that a recipe makes, and the loss terms that families share."""

from typing import Annotated, Literal

import torch
from pydantic import BaseModel, ConfigDict, Field
from torch import Tensor
from torch.nn import functional as F
from torchvision.ops import sigmoid_focal_loss

from odet_edge.geometry.iou import paired_iou
from odet_export.models.losses.probiou import probiou
from odet_export.models.losses.sampled_iou import sampled_iou

Weight = Annotated[float, Field(ge=0, le=100)]

_SMOOTH_L1_BETA = 0.2  # under this error the loss is quadratic, so it settles on its target


class Objective(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    box: Literal["probiou", "smooth_l1"] = "probiou"
    auxiliary_weight: Weight = 0.1
    iou_weight: Weight = 0
    angle_weight: Weight = 1
    matching: Literal["exact", "sampled"] = "exact"

    def iou(self, a: Tensor, b: Tensor) -> Tensor:
        """The IoU of `[N, 5]` pairs, as it decides matches."""
        return paired_iou(a, b) if self.matching == "exact" else sampled_iou(a, b)

    def box_loss(self, boxes: Tensor, truth: Tensor, errors: Tensor, angle_from: int = 4) -> Tensor:
        """Each box's loss. `errors` are those of its code, whose last columns give the angle."""
        by_column = smooth_l1(errors)
        position_and_size = by_column[:, :angle_from].sum(1)
        angle = by_column[:, angle_from:].sum(1)
        code_loss = position_and_size + self.angle_weight * angle
        if self.box == "smooth_l1":
            return code_loss / errors.shape[1]
        # ProbIoU cannot see the angle of a square, nor pull in a box that is far off.
        loss = 1 - probiou(boxes, truth) + self.auxiliary_weight * code_loss
        if self.iou_weight:  # where a box's place is in doubt, ProbIoU alone favours a large one
            loss = loss + self.iou_weight * (1 - paired_iou(boxes, truth))
        return loss


def smooth_l1(errors: Tensor) -> Tensor:
    zeros = torch.zeros_like(errors)
    return F.smooth_l1_loss(errors, zeros, reduction="none", beta=_SMOOTH_L1_BETA)


def focal_loss(logits: Tensor, target_scores: Tensor, ignored: Tensor) -> Tensor:
    """Summed over `[B, rows, classes]`, and divided by the number of positives."""
    losses = sigmoid_focal_loss(logits, target_scores)
    total = sum_without_ignored(losses, target_scores, ignored)
    return total / target_scores.sum().clamp(min=len(logits))


def sum_without_ignored(losses: Tensor, target_scores: Tensor, ignored: Tensor) -> Tensor:
    """The sum of the scores' losses, without the negatives that are `ignored`."""
    return losses.masked_fill(ignored & (target_scores == 0), 0).sum()


def full_precision(like: Tensor) -> torch.autocast:
    """Turns autocast off: the eight bits of a bfloat16's mantissa would blur the boxes."""
    return torch.autocast(like.device.type, enabled=False)
