"""Task-aligned assignment: each object trains the nearby points that already predict it best."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from odet_edge.geometry.boxes import to_box_frame
from odet_export.models.base import Targets
from odet_export.models.dense import Predictions
from odet_export.models.probiou import probiou

_POINTS_PER_OBJECT = 9
_SCORE_POWER, _OVERLAP_POWER = 0.5, 4.0
# The object sizes, sqrt(w h) in strides, that a level may take. The ranges overlap on purpose.
_SMALLEST, _LARGEST = 1.25, 8.0


class Matches(NamedTuple):
    """The positive points of a batch, as parallel tensors."""

    objects: Tensor
    indices: Tensor  # into the flattened pyramid of the object's image
    points: Tensor
    quality: Tensor  # the score to learn there, which also weighs the box loss


@torch.no_grad()
def assign(
    predictions: Predictions,
    decode: Callable[[Tensor, Tensor], Tensor],
    targets: Targets,
) -> Matches:
    """Match objects to points. The work grows with the objects, not with objects times points."""
    logits, codes, pyramid = predictions
    nearby = pyramid.around(targets.boxes[:, :2])
    nearby_points = pyramid.points(nearby.clamp(min=0))
    eligible = (nearby >= 0) & _may_predict(nearby_points, targets.boxes[:, None], pyramid.strides)
    objects, slots = eligible.nonzero(as_tuple=True)
    indices, points, images = nearby[eligible], nearby_points[eligible], targets.images[objects]

    overlap = probiou(decode(codes[images, indices], points), targets.boxes[objects]).clamp(1e-3)
    score = logits[images, indices, targets.labels[objects]].sigmoid().clamp(1e-6)
    alignment = score**_SCORE_POWER * overlap**_OVERLAP_POWER

    table = alignment.new_zeros(nearby.shape).index_put_((objects, slots), alignment)
    chosen = alignment >= table.topk(_POINTS_PER_OBJECT, dim=1).values[objects, -1]
    # A point that several objects chose goes to the one it overlaps most.
    claim = overlap * chosen
    chosen &= claim >= _group_max(claim, images * logits.shape[1] + indices)

    objects, alignment, overlap = objects[chosen], alignment[chosen], overlap[chosen]
    quality = alignment / _group_max(alignment, objects) * _group_max(overlap, objects)
    return Matches(objects, indices[chosen], points[chosen], quality)


def _may_predict(points: Tensor, boxes: Tensor, strides: Tensor) -> Tensor:
    x, y, stride = points.unbind(-1)
    along, across = to_box_frame(boxes, x, y)
    # A box thinner than a cell is widened until it cannot fall between points.
    reach = (boxes[..., 2:4] / 2).clamp(min=0.71 * strides[0])
    size = (boxes[..., 2] * boxes[..., 3]).sqrt() / stride
    return (
        (along.abs() <= reach[..., 0])
        & (across.abs() <= reach[..., 1])
        & ((size >= _SMALLEST) | (stride == strides[0]))
        & ((size <= _LARGEST) | (stride == strides[-1]))
    )


def _group_max(values: Tensor, groups: Tensor) -> Tensor:
    """For each value, the largest in its group."""
    size = int(groups.max()) + 1 if len(groups) else 0
    return values.new_zeros(size).scatter_reduce_(0, groups, values, "amax")[groups]
