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


class Objective(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    box: Literal["probiou", "smooth_l1"] = "probiou"
    auxiliary_weight: Weight = 0.1
    angle_weight: Weight = 1
    matching: Literal["exact", "sampled"] = "exact"

    def overlap(self, a: Tensor, b: Tensor) -> Tensor:
        """The IoU of `[N, 5]` pairs. It only decides matches: no loss is computed from it."""
        return paired_iou(a, b) if self.matching == "exact" else sampled_iou(a, b)

    def box_loss(self, boxes: Tensor, truth: Tensor, errors: Tensor, angle_from: int = 4) -> Tensor:
        """Each box's loss. `errors` are those of its code, whose last columns give the angle."""
        each = smooth_l1(errors)
        code = each[:, :angle_from].sum(1) + self.angle_weight * each[:, angle_from:].sum(1)
        if self.box == "smooth_l1":
            return code / errors.shape[1]
        # ProbIoU cannot see the angle of a square, nor pull in a box that is far off.
        return 1 - probiou(boxes, truth) + self.auxiliary_weight * code


def smooth_l1(errors: Tensor) -> Tensor:
    return F.smooth_l1_loss(errors, torch.zeros_like(errors), reduction="none", beta=0.2)


def focal_loss(logits: Tensor, wanted: Tensor, excused: Tensor) -> Tensor:
    """Over `[B, rows, classes]`, for each positive."""
    total = counted_sum(sigmoid_focal_loss(logits, wanted), wanted, excused)
    return total / wanted.sum().clamp(min=len(logits))


def counted_sum(losses: Tensor, wanted: Tensor, excused: Tensor) -> Tensor:
    """The sum of the scores' losses, without the negatives that are `excused`."""
    return losses.masked_fill(excused & (wanted == 0), 0).sum()


def full_precision(like: Tensor) -> torch.autocast:
    """Eight bits of mantissa would blur the boxes."""
    return torch.autocast(like.device.type, enabled=False)
