"""FCOS's matching: the points near an object's centre, on the level that suits its length."""

import torch

from odet_edge.geometry.boxes import to_box_frame
from odet_export.models.losses.matching import Matches, Targets, lies_within, winners
from odet_export.models.pyramid import Predictions

_LONGEST = 16  # strides: a longer object goes up a level


@torch.no_grad()
def match_centres(predictions: Predictions, targets: Targets) -> Matches:
    """A match's quality is its centredness: 1 at the centre of the box and near 0 at its edge."""
    pyramid, boxes = predictions.pyramid, targets.boxes
    home = (boxes[:, 2:3] > _LONGEST * pyramid.strides[:-1]).sum(dim=1, keepdim=True)
    nearby = pyramid.around(boxes[:, :2], reach=1)
    is_inside = lies_within(pyramid.points(nearby.clamp(min=0)), boxes[:, None], pyramid.strides[0])
    eligible = (nearby >= 0) & (pyramid.levels(nearby) == home) & is_inside
    rows, found = nearby[eligible], targets.take(eligible.nonzero()[:, 0])

    x, y, _ = pyramid.points(rows).unbind(1)
    offsets = torch.stack(to_box_frame(found.boxes, x, y), dim=1).abs() / found.boxes[:, 2:4]
    centredness = ((0.5 - offsets) / (0.5 + offsets)).clamp(min=0.05).prod(dim=1).sqrt()
    chosen = winners(centredness, found.images * predictions.logits.shape[1] + rows)
    return Matches(found.take(chosen), rows[chosen], centredness[chosen])
