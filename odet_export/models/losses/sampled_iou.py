"""Rotated IoU estimated on a grid of points, as oriented-det matches anchors."""

import torch
from torch import Tensor

from odet_edge.geometry.boxes import to_box_frame

# Points along a side of the grid: 25 to 1,024 in all.
_FEWEST_POINTS = 5
_MOST_POINTS = 32
_POINTS_PER_PASS = 1 << 20  # bounds the memory, at 4 MB for each tensor


def sampled_iou(a: Tensor, b: Tensor, spacing: float = 2) -> Tensor:
    """The IoU of `[N, 5]` pairs, from the share of the smaller box's points in the other.

    The grid is square and the long side sets it, so a thin box gets more than its area's worth.
    """
    a_area = a[:, 2] * a[:, 3]
    b_area = b[:, 2] * b[:, 3]
    a_is_smaller = (a_area <= b_area)[:, None]
    small = torch.where(a_is_smaller, a, b)
    large = torch.where(a_is_smaller, b, a)
    long_sides = small[:, 2:4].amax(dim=1)
    grid_sides = (long_sides / spacing).ceil().clamp(_FEWEST_POINTS, _MOST_POINTS).long()

    intersection = torch.minimum(a_area, b_area)
    for side in grid_sides.unique().tolist():
        with_this_grid = (grid_sides == side).nonzero()[:, 0]
        for rows in with_this_grid.split(_POINTS_PER_PASS // side**2):
            intersection[rows] *= _share_inside(small[rows], large[rows], side)
    union = a_area + b_area - intersection
    return intersection / union.clamp(min=1e-12)


def _share_inside(small: Tensor, large: Tensor, side: int) -> Tensor:
    steps = (torch.arange(side, device=small.device) + 0.5) / side - 0.5
    small = small[:, None, None]
    large = large[:, None, None]
    along = steps[:, None] * small[..., 2]
    across = steps * small[..., 3]

    # The small box's grid, in the large box's frame.
    cx, cy = to_box_frame(large, small[..., 0], small[..., 1])
    angle = small[..., 4] - large[..., 4]
    x = cx + along * angle.cos() - across * angle.sin()
    y = cy + along * angle.sin() + across * angle.cos()
    is_inside = (x.abs() <= large[..., 2] / 2) & (y.abs() <= large[..., 3] / 2)
    return is_inside.float().mean((1, 2))
