"""ProbIoU (Llerena et al., arXiv:2106.06072): box overlap as the likeness of two Gaussians."""

import torch
from torch import Tensor

_SHORTEST_SIDE = 1e-2  # px: a side of no length would make the covariance singular


def probiou(a: Tensor, b: Tensor) -> Tensor:
    """One minus the Hellinger distance between paired boxes' Gaussians. Broadcasts.

    `1 - probiou(a, b)` is the loss in its L1 mode.
    """
    a_xx, a_yy, a_xy, a_root_det = _covariance(a)
    b_xx, b_yy, b_xy, b_root_det = _covariance(b)
    xx = (a_xx + b_xx) / 2
    yy = (a_yy + b_yy) / 2
    xy = (a_xy + b_xy) / 2
    # The bound holds exactly; enforcing it keeps rounding from making thin boxes singular.
    root_dets = a_root_det * b_root_det
    det = torch.maximum(xx * yy - xy * xy, root_dets)
    dx = a[..., 0] - b[..., 0]
    dy = a[..., 1] - b[..., 1]
    separation = (yy * dx * dx + xx * dy * dy - 2 * xy * dx * dy) / (8 * det)
    bhattacharyya = separation + torch.log(det / root_dets) / 2
    # The square root has no gradient at 0, where the boxes are identical.
    hellinger = torch.sqrt(1e-7 - torch.expm1(-bhattacharyya.clamp(min=0)))
    return 1 - hellinger


def _covariance(boxes: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """xx, yy, xy and the root of the determinant, for a uniform density over each box."""
    # A uniform density over a length L has the variance L squared over 12.
    variances = boxes[..., 2:4].clamp(min=_SHORTEST_SIDE).square() / 12
    along, across = variances.unbind(-1)
    cos, sin = boxes[..., 4].cos(), boxes[..., 4].sin()
    excess = along - across
    xx = across + excess * cos * cos
    yy = across + excess * sin * sin
    xy = excess * cos * sin
    return xx, yy, xy, (along * across).sqrt()
