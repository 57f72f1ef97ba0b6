"""How the `edge` head writes a box as seven numbers that never jump.

An angle wraps at the ends of its range, and turns by a quarter when a near-square box (a plane)
swaps its long side. These numbers vary smoothly over all rectangles, at a point of stride s:

    0, 1   the centre's offset from the point, over s
    2      log(sqrt(w h) / (2 s))
    3, 4   the elongation, log(w / h) (cos 2a, sin 2a), which fades to 0 for a square
    5, 6   the frame, (cos 4a, sin 4a), which is the same for either choice of long side
"""

import torch
from torch import Tensor

CODE_SIZE = 7
ANGLE_FROM = 3  # the first of the numbers that give the angle
_MAX_LOG = 6.0  # 400 times the usual size: it keeps one wild prediction from overflowing


def encode(boxes: Tensor, points: Tensor) -> Tensor:
    """The codes of `boxes` at `points`, which are `(x, y, stride)`."""
    cx, cy, w, h, angle = boxes.unbind(-1)
    x, y, stride = points.unbind(-1)
    log_aspect = torch.log(w / h)
    return torch.stack(
        [
            (cx - x) / stride,
            (cy - y) / stride,
            torch.log(torch.sqrt(w * h) / (2 * stride)),
            log_aspect * torch.cos(2 * angle),
            log_aspect * torch.sin(2 * angle),
            torch.cos(4 * angle),
            torch.sin(4 * angle),
        ],
        dim=-1,
    )


def decode(codes: Tensor, points: Tensor) -> Tensor:
    """Boxes with their sides in either order: `normalize_le90` puts the long one first."""
    dx, dy, log_size, long_x, long_y, frame_x, frame_y = codes.unbind(-1)
    x, y, stride = points.unbind(-1)
    # Squared as a complex number, the elongation also points at 4a. It outvotes the frame on
    # long boxes, where it is the more precise, and vanishes on square ones.
    vote_x = frame_x + 4 * (long_x * long_x - long_y * long_y)
    vote_y = frame_y + 8 * long_x * long_y
    # The half-angle form of atan2: one Atan node, and finite at the origin.
    length = torch.sqrt(vote_x * vote_x + vote_y * vote_y + 1e-12)
    forward = vote_x >= 0
    half = torch.atan(vote_y / (length + vote_x.abs()))
    angle = torch.where(forward, half, torch.pi / 2 - half) / 2
    log_aspect = long_x * torch.cos(2 * angle) + long_y * torch.sin(2 * angle)
    w = 2 * stride * torch.exp((log_size + log_aspect / 2).clamp(-_MAX_LOG, _MAX_LOG))
    h = 2 * stride * torch.exp((log_size - log_aspect / 2).clamp(-_MAX_LOG, _MAX_LOG))
    return torch.stack([x + dx * stride, y + dy * stride, w, h, angle], dim=-1)
