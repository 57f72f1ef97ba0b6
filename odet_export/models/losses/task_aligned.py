"""Task-aligned matching: each object trains the nearby points that already predict it best."""

from collections.abc import Callable

import torch
from torch import Tensor

from odet_export.models.losses.matching import (
    Matches,
    Targets,
    among_best,
    group_max,
    lies_within,
    winners,
)
from odet_export.models.losses.probiou import probiou
from odet_export.models.pyramid import Predictions, Pyramid

_POINTS_PER_OBJECT = 9
_SCORE_POWER, _OVERLAP_POWER = 0.5, 4.0
# The object sizes, sqrt(w h) in strides, that a level may take. The ranges overlap on purpose.
_SMALLEST, _LARGEST = 1.25, 8.0


@torch.no_grad()
def match_aligned(
    predictions: Predictions, decode: Callable[[Tensor, Tensor, Pyramid], Tensor], targets: Targets
) -> Matches:
    logits, codes, pyramid = predictions
    nearby = pyramid.around(targets.boxes[:, :2], reach=2)
    points = pyramid.points(nearby.clamp(min=0))
    eligible = (nearby >= 0) & _may_predict(points, targets.boxes[:, None], pyramid.strides)
    objects, slots = eligible.nonzero(as_tuple=True)
    rows, (boxes, labels, images) = nearby[eligible], targets.take(objects)

    overlap = probiou(decode(codes[images, rows], rows, pyramid), boxes).clamp(1e-3)
    score = logits[images, rows, labels].sigmoid().clamp(1e-6)
    alignment = score**_SCORE_POWER * overlap**_OVERLAP_POWER
    chosen = among_best(alignment, objects, slots, nearby.shape, _POINTS_PER_OBJECT).nonzero()[:, 0]
    # A point that several objects chose goes to the one it overlaps most.
    chosen = chosen[winners(overlap[chosen], (images * logits.shape[1] + rows)[chosen])]

    objects, alignment, overlap = objects[chosen], alignment[chosen], overlap[chosen]
    quality = alignment / group_max(alignment, objects) * group_max(overlap, objects)
    return Matches(targets.take(objects), rows[chosen], quality)


def _may_predict(points: Tensor, boxes: Tensor, strides: Tensor) -> Tensor:
    stride = points[..., 2]
    size = (boxes[..., 2] * boxes[..., 3]).sqrt() / stride
    return (
        lies_within(points, boxes, strides[0])
        & ((size >= _SMALLEST) | (stride == strides[0]))
        & ((size <= _LARGEST) | (stride == strides[-1]))
    )
