"""ProbIoU (Llerena et al., arXiv:2106.06072): box overlap as the likeness of two Gaussians."""

import torch
from torch import Tensor


def probiou(a: Tensor, b: Tensor) -> Tensor:
    """One minus the Hellinger distance between paired boxes' Gaussians. Broadcasts.

    `1 - probiou(a, b)` is the loss in its L1 mode.
    """
    (axx, ayy, axy, a_root_det), (bxx, byy, bxy, b_root_det) = _covariance(a), _covariance(b)
    xx, yy, xy = (axx + bxx) / 2, (ayy + byy) / 2, (axy + bxy) / 2
    # The bound holds exactly; enforcing it keeps rounding from making thin boxes singular.
    root_dets = a_root_det * b_root_det
    det = torch.maximum(xx * yy - xy * xy, root_dets)
    dx, dy = a[..., 0] - b[..., 0], a[..., 1] - b[..., 1]
    separation = (yy * dx * dx + xx * dy * dy - 2 * xy * dx * dy) / (8 * det)
    bhattacharyya = separation + torch.log(det / root_dets) / 2
    # The square root has no gradient at 0, where the boxes are identical.
    return 1 - torch.sqrt(1e-7 - torch.expm1(-bhattacharyya.clamp(min=0)))


def _covariance(boxes: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """xx, yy, xy and the root of the determinant, for a uniform density over each box."""
    along, across = (boxes[..., 2:4].clamp(min=1e-2).square() / 12).unbind(-1)
    cos, sin = boxes[..., 4].cos(), boxes[..., 4].sin()
    spread = along - across
    xx, yy = across + spread * cos * cos, across + spread * sin * sin
    return xx, yy, spread * cos * sin, (along * across).sqrt()
