"""Task-aligned matching, as in TOOD (Feng et al., 2021).

Each object trains the nearby points that already predict it best.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from odet_export.models.losses.matching import (
    Matches,
    Targets,
    group_argmax,
    group_max,
    in_top_k,
    points_in_boxes,
)
from odet_export.models.losses.probiou import probiou
from odet_export.models.pyramid import Predictions, Pyramid

_RADIUS = 2  # cells, on each level
_POINTS_PER_OBJECT = 9  # as many as a 3 by 3 block
# How well a point places the box counts for much more than how it scores the class.
_SCORE_POWER = 0.5
_IOU_POWER = 4.0
# The object sizes, sqrt(w h) in strides, that a level may take. The ranges overlap on purpose.
_SMALLEST = 1.25
_LARGEST = 8.0


@torch.no_grad()
def match_aligned(
    predictions: Predictions, decode: Callable[[Tensor, Tensor, Pyramid], Tensor], targets: Targets
) -> Matches:
    logits, codes, pyramid = predictions
    nearby = pyramid.indices_near(targets.boxes[:, :2], _RADIUS)
    points = pyramid.points(nearby.clamp(min=0))
    eligible = (nearby >= 0) & _may_predict(points, targets.boxes[:, None], pyramid.strides)

    # From here on, a row for each pair of an object and an eligible point.
    objects, slots = eligible.nonzero(as_tuple=True)
    rows = nearby[eligible]
    boxes, labels, images = targets.take(objects)
    predicted_boxes = decode(codes[images, rows], rows, pyramid)
    # The floors keep an object's best alignment above 0, as the quality is divided by it.
    iou = probiou(predicted_boxes, boxes).clamp(min=1e-3)
    score = logits[images, rows, labels].sigmoid().clamp(min=1e-6)
    alignment = score**_SCORE_POWER * iou**_IOU_POWER
    chosen = in_top_k(alignment, objects, slots, nearby.shape, _POINTS_PER_OBJECT).nonzero()[:, 0]
    # A point that several objects chose goes to the one it overlaps most.
    batch_rows = images * logits.shape[1] + rows
    chosen = chosen[group_argmax(iou[chosen], batch_rows[chosen])]

    # Scaled so that an object's best point is taught to score the object's best IoU.
    objects = objects[chosen]
    relative_alignment = alignment[chosen] / group_max(alignment[chosen], objects)
    quality = relative_alignment * group_max(iou[chosen], objects)
    return Matches(targets.take(objects), rows[chosen], quality)


def _may_predict(points: Tensor, boxes: Tensor, strides: Tensor) -> Tensor:
    """The finest level also takes all smaller objects, and the coarsest all larger ones."""
    stride = points[..., 2]
    size = (boxes[..., 2] * boxes[..., 3]).sqrt() / stride
    is_large_enough = (size >= _SMALLEST) | (stride == strides[0])
    is_small_enough = (size <= _LARGEST) | (stride == strides[-1])
    return points_in_boxes(points, boxes, strides[0]) & is_large_enough & is_small_enough
