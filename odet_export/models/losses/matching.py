"""What the ways of matching objects to predictions have in common.

Each starts from the points near an object, so the work grows with the objects, and not with objects
times points.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from odet_edge.geometry.boxes import to_box_frame


class Targets(NamedTuple):
    """All the objects of a batch, as parallel tensors."""

    boxes: Tensor
    labels: Tensor
    images: Tensor  # the index of each object's image in the batch

    def take(self, objects: Tensor) -> "Targets":
        return Targets(*(column[objects] for column in self))


class Matches(NamedTuple):
    """The positives of a batch, as parallel tensors."""

    targets: Targets
    rows: Tensor  # of the predictions for the object's image
    quality: Tensor  # how good a place this is to predict the object from: it weighs the box loss

    def gather(self, predicted: Tensor) -> Tensor:
        return predicted[self.targets.images, self.rows]

    def wanted_scores(self, logits: Tensor, scores: Tensor | float = 1) -> Tensor:
        wanted = torch.zeros_like(logits)
        wanted[self.targets.images, self.rows, self.targets.labels] = scores
        return wanted

    def weighted_mean(self, losses: Tensor, image_count: int) -> Tensor:
        return (losses * self.quality).sum() / self.quality.sum().clamp(min=image_count)


def lies_within(points: Tensor, boxes: Tensor, finest_stride: Tensor) -> Tensor:
    """A box thinner than a cell is widened until it cannot fall between points."""
    along, across = to_box_frame(boxes, points[..., 0], points[..., 1])
    reach = (boxes[..., 2:4] / 2).clamp(min=0.71 * finest_stride)
    return (along.abs() <= reach[..., 0]) & (across.abs() <= reach[..., 1])


def among_best(values: Tensor, objects: Tensor, slots: Tensor, shape: torch.Size, k: int) -> Tensor:
    """Which of the non-negative `values` are in the top `k` of their row of a table."""
    table = values.new_zeros(shape).index_put_((objects, slots), values)
    return values >= table.topk(k, dim=1).values[objects, -1]


def group_max(values: Tensor, groups: Tensor) -> Tensor:
    """For each value, the largest in its group."""
    size = int(groups.max()) + 1 if len(groups) else 0
    largest = values.new_zeros(size).scatter_reduce_(0, groups, values, "amax", include_self=False)
    return largest[groups]


def winners(claims: Tensor, groups: Tensor) -> Tensor:
    """The index of the one highest claim in each group."""
    # Not int64, for which MPS has no scattered maximum on an M1 or before macOS 15.
    order = torch.arange(len(claims), dtype=torch.int32, device=claims.device)
    tied = torch.where(claims >= group_max(claims, groups), order, -1)
    return order[order == group_max(tied, groups)].long()
