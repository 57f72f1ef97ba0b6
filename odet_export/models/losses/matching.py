"""What the ways of matching objects to predictions have in common.

Each starts from the points near an object, so the work grows with the objects, and not with objects
times points.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from odet_edge.geometry.boxes import to_box_frame

_HALF_DIAGONAL = 0.71  # of a cell: no place is further than this from a point of the grid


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

    def target_scores(self, logits: Tensor, scores: Tensor | float = 1) -> Tensor:
        """What `logits` should score: `scores` for each positive's class, and 0 elsewhere."""
        target = torch.zeros_like(logits)
        target[self.targets.images, self.rows, self.targets.labels] = scores
        return target

    def weighted_mean(self, losses: Tensor, image_count: int) -> Tensor:
        """The floor of one for each image keeps a few poor matches from weighing as a batch."""
        return (losses * self.quality).sum() / self.quality.sum().clamp(min=image_count)


def points_in_boxes(points: Tensor, boxes: Tensor, finest_stride: Tensor) -> Tensor:
    """A box thinner than a cell is widened until it cannot fall between points."""
    along, across = to_box_frame(boxes, points[..., 0], points[..., 1])
    half_sides = (boxes[..., 2:4] / 2).clamp(min=_HALF_DIAGONAL * finest_stride)
    return (along.abs() <= half_sides[..., 0]) & (across.abs() <= half_sides[..., 1])


def in_top_k(values: Tensor, objects: Tensor, slots: Tensor, shape: torch.Size, k: int) -> Tensor:
    """Which of the non-negative `values` are in the top `k` of their row of a table."""
    table = values.new_zeros(shape).index_put_((objects, slots), values)
    kth_best = table.topk(k, dim=1).values[objects, -1]
    return values >= kth_best


def group_max(values: Tensor, groups: Tensor) -> Tensor:
    """For each value, the largest in its group."""
    size = int(groups.max()) + 1 if len(groups) else 0
    largest = values.new_zeros(size).scatter_reduce_(0, groups, values, "amax", include_self=False)
    return largest[groups]


def group_argmax(values: Tensor, groups: Tensor) -> Tensor:
    """The index of the largest value in each group: the last, where several tie."""
    # Not int64, for which MPS has no scattered maximum on an M1 or before macOS 15.
    indices = torch.arange(len(values), dtype=torch.int32, device=values.device)
    tied = torch.where(values >= group_max(values, groups), indices, -1)
    return indices[indices == group_max(tied, groups)].long()
