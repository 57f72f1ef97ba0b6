"""FCOS's matching: the points near an object's centre, on the level that suits its length."""

import torch

from odet_edge.geometry.boxes import to_box_frame
from odet_export.models.losses.matching import Matches, Targets, group_argmax, points_in_boxes
from odet_export.models.pyramid import Predictions

_LONGEST = 16  # strides: a longer object goes up a level
_LEAST_CENTREDNESS = 0.05  # along each axis: the points of a thin box may lie outside it


@torch.no_grad()
def match_centres(predictions: Predictions, targets: Targets) -> Matches:
    """A match's quality is its centredness: 1 at the centre of the box and near 0 at its edge."""
    pyramid = predictions.pyramid
    boxes = targets.boxes
    level = (boxes[:, 2:3] > _LONGEST * pyramid.strides[:-1]).sum(dim=1, keepdim=True)
    nearby = pyramid.indices_near(boxes[:, :2], radius=1)
    points = pyramid.points(nearby.clamp(min=0))
    is_inside = points_in_boxes(points, boxes[:, None], pyramid.strides[0])
    eligible = (nearby >= 0) & (pyramid.levels(nearby) == level) & is_inside
    rows = nearby[eligible]
    matched = targets.take(eligible.nonzero()[:, 0])

    x, y, _ = pyramid.points(rows).unbind(1)
    offsets = torch.stack(to_box_frame(matched.boxes, x, y), dim=1).abs() / matched.boxes[:, 2:4]
    near_over_far = (0.5 - offsets) / (0.5 + offsets)  # the distances to two opposite sides
    centredness = near_over_far.clamp(min=_LEAST_CENTREDNESS).prod(dim=1).sqrt()
    # A point that several objects chose goes to the one in which it is most central.
    batch_rows = matched.images * predictions.logits.shape[1] + rows
    chosen = group_argmax(centredness, batch_rows)
    return Matches(matched.take(chosen), rows[chosen], centredness[chosen])
