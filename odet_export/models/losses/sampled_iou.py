"""Rotated IoU estimated on a grid of points, as oriented-det matches anchors."""

import torch
from torch import Tensor

from odet_edge.geometry.boxes import to_box_frame

_FEWEST, _MOST = 5, 32  # points along a side: 25 to 1,024 in all
_POINTS_PER_PASS = 1 << 20


def sampled_iou(a: Tensor, b: Tensor, spacing: float = 2) -> Tensor:
    """The IoU of `[N, 5]` pairs, from the share of the smaller box's points in the other.

    The grid is square and the long side sets it, so a thin box gets more than its area's worth.
    """
    a_area, b_area = a[:, 2] * a[:, 3], b[:, 2] * b[:, 3]
    is_smaller = (a_area <= b_area)[:, None]
    small, large = torch.where(is_smaller, a, b), torch.where(is_smaller, b, a)
    sides = (small[:, 2:4].amax(dim=1) / spacing).ceil().clamp(_FEWEST, _MOST).long()
    shared = torch.minimum(a_area, b_area)
    for side in sides.unique().tolist():
        for rows in (sides == side).nonzero()[:, 0].split(_POINTS_PER_PASS // side**2):
            shared[rows] *= _share_inside(small[rows], large[rows], side)
    return shared / (a_area + b_area - shared).clamp(min=1e-12)


def _share_inside(small: Tensor, large: Tensor, side: int) -> Tensor:
    steps = (torch.arange(side, device=small.device) + 0.5) / side - 0.5
    small, large = small[:, None, None], large[:, None, None]
    x, y = to_box_frame(large, small[..., 0], small[..., 1])
    along, across = steps[:, None] * small[..., 2], steps * small[..., 3]
    turn = small[..., 4] - large[..., 4]
    x, y = (
        x + along * turn.cos() - across * turn.sin(),
        y + along * turn.sin() + across * turn.cos(),
    )
    return ((x.abs() <= large[..., 2] / 2) & (y.abs() <= large[..., 3] / 2)).float().mean((1, 2))
