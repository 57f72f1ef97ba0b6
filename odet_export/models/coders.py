"""How the published families write a box: as distances from a point, or changes to another box."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from math import pi, radians, sqrt
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional as F

from odet_edge.geometry import box_envelopes
from odet_export.models.pyramid import Pyramid
from odet_export.models.settings import Settings

_SHORTEST_SIDE = 0.1  # px: a side of no length would have no logarithm


def decode_distances(distances: Tensor, angle: Tensor, points: Tensor) -> Tensor:
    """Boxes from a point's distances, in pixels, to their left, top, right and bottom sides."""
    left, top, right, bottom = distances.unbind(-1)
    dx, dy = rotate((right - left) / 2, (bottom - top) / 2, angle)
    cx = points[:, 0] + dx
    cy = points[:, 1] + dy
    return torch.stack([cx, cy, left + right, top + bottom, angle], dim=-1)


@dataclass(frozen=True)
class DeltaCoder:
    """Five deltas that shift, scale and rotate a reference box: an anchor or a proposal."""

    means: tuple[float, ...] = (0, 0, 0, 0, 0)
    stds: tuple[float, ...] = (1, 1, 1, 1, 1)
    angle_unit: float = 1  # radians
    proj_xy: bool = False  # whether the shift is along the reference's own axes
    max_log_scale: float | None = None

    @classmethod
    def from_settings(
        cls, settings: Settings, proj_xy: bool, max_log_scale: float | None = None
    ) -> Self:
        angle_unit = 1 if settings.roi_norm_factor is None else settings.roi_norm_factor * pi
        return cls(settings.target_means, settings.target_stds, angle_unit, proj_xy, max_log_scale)

    def encode(self, boxes: Tensor, references: Tensor) -> Tensor:
        centre, size, angle = references.split([2, 2, 1], dim=-1)
        shift = boxes[:, :2] - centre
        if self.proj_xy:
            shift = torch.cat(rotate(shift[:, :1], shift[:, 1:], -angle), dim=-1)
        log_scale = (boxes[:, 2:4].clamp(min=_SHORTEST_SIDE) / size).log()
        rotation = (boxes[:, 4:] - angle) / self.angle_unit
        deltas = torch.cat([shift / size, log_scale, rotation], dim=-1)
        return (deltas - deltas.new_tensor(self.means)) / deltas.new_tensor(self.stds)

    def decode(self, deltas: Tensor, references: Tensor) -> Tensor:
        deltas = deltas * deltas.new_tensor(self.stds) + deltas.new_tensor(self.means)
        shift, log_scale, rotation = deltas.split([2, 2, 1], dim=-1)
        centre, size, angle = references.split([2, 2, 1], dim=-1)
        shift = shift * size
        if self.proj_xy:
            shift = torch.cat(rotate(shift[:, :1], shift[:, 1:], angle), dim=-1)
        if self.max_log_scale is not None:
            log_scale = log_scale.clamp(-self.max_log_scale, self.max_log_scale)
        centre = centre + shift
        size = size * log_scale.exp()
        angle = angle + rotation * self.angle_unit
        return torch.cat([centre, size, angle], dim=-1)


class Anchors:
    """Each point's reference boxes, by scale within the octave, ratio (w over h) and angle."""

    def __init__(
        self,
        level_scales: Sequence[float],
        ratios: Sequence[float],
        scales_per_octave: int = 1,
        degrees: Sequence[float] = (0,),
    ) -> None:
        self._level_scales = [float(scale) for scale in level_scales]
        self._shapes = []
        for step, ratio, angle in product(range(scales_per_octave), ratios, degrees):
            scale = 2 ** (step / scales_per_octave)
            self._shapes.append((scale * sqrt(ratio), scale / sqrt(ratio), radians(angle)))

    def __len__(self) -> int:
        return len(self._shapes)

    def at(self, rows: Tensor, pyramid: Pyramid) -> Tensor:
        """The anchor boxes of these rows of the predictions."""
        indices = torch.div(rows, len(self), rounding_mode="trunc")
        centre, stride = pyramid.points(indices).split([2, 1], dim=-1)
        shapes = centre.new_tensor(self._shapes)[rows - indices * len(self)]
        # Levels past the end of the list take its last scale.
        level = pyramid.levels(indices).clamp(max=len(self._level_scales) - 1)
        side = stride * centre.new_tensor(self._level_scales)[level].unsqueeze(-1)
        return torch.cat([centre, shapes[..., :2] * side, shapes[..., 2:]], dim=-1)


def drop_thin_boxes(boxes: Tensor, scores: Tensor, labels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The anchor families drop le90 boxes that are under a pixel wide."""
    rows = (boxes[:, 3] >= 1).nonzero()[:, 0]
    return boxes[rows], scores[rows], labels[rows]


def with_nearest_angle(boxes: Tensor, angles: Tensor | float) -> Tensor:
    """The same rectangles, each written with the angle that is nearest to one of `angles`."""
    quarter_turns = ((boxes[:, 4] - angles) / (pi / 2)).round()[:, None]
    # An odd number of quarter turns swaps the sides.
    sides = torch.where(quarter_turns % 2 == 0, boxes[:, 2:4], boxes[:, 2:4].flip(1))
    angle = boxes[:, 4:] - quarter_turns * pi / 2
    return torch.cat([boxes[:, :2], sides, angle], dim=1)


def horizontal_boxes(boxes: Tensor) -> Tensor:
    """Each box's axis-aligned envelope, as a box of angle 0."""
    low, high = box_envelopes(boxes).split(2, dim=1)
    return boxes_between(low, high)


def boxes_between(low: Tensor, high: Tensor) -> Tensor:
    """Boxes of angle 0, from their top left and bottom right corners."""
    centre = (low + high) / 2
    return F.pad(torch.cat([centre, high - low], dim=1), (0, 1))


def rotate(x: Tensor, y: Tensor, angle: Tensor) -> tuple[Tensor, Tensor]:
    cos, sin = angle.cos(), angle.sin()
    return x * cos - y * sin, x * sin + y * cos
