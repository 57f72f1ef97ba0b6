"""How the published families write a box: as distances from a point, or changes to another box."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from math import pi, radians, sqrt
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional as F

from odet_edge.geometry import box_envelopes
from odet_export.models.losses.objective import Objective
from odet_export.models.pyramid import Pyramid
from odet_export.models.settings import Settings


def decode_distances(distances: Tensor, angle: Tensor, points: Tensor) -> Tensor:
    """Boxes from a point's distances, in pixels, to their left, top, right and bottom sides."""
    left, top, right, bottom = distances.unbind(-1)
    dx, dy = turned((right - left) / 2, (bottom - top) / 2, angle)
    return torch.stack(
        [points[:, 0] + dx, points[:, 1] + dy, left + right, top + bottom, angle], -1
    )


@dataclass(frozen=True)
class DeltaCoder:
    """Five numbers that shift, scale and turn a reference box."""

    means: tuple[float, ...] = (0, 0, 0, 0, 0)
    stds: tuple[float, ...] = (1, 1, 1, 1, 1)
    angle_unit: float = 1
    shift_turns: bool = False  # whether the shift is in the reference's own frame
    size_limit: float | None = None  # of the logarithm

    @classmethod
    def from_settings(
        cls, settings: Settings, shift_turns: bool, size_limit: float | None = None
    ) -> Self:
        unit = 1 if settings.roi_norm_factor is None else settings.roi_norm_factor * pi
        return cls(settings.target_means, settings.target_stds, unit, shift_turns, size_limit)

    def encode(self, boxes: Tensor, references: Tensor) -> Tensor:
        centre, size, angle = references.split([2, 2, 1], dim=-1)
        shift = boxes[:, :2] - centre
        if self.shift_turns:
            shift = torch.cat(turned(shift[:, :1], shift[:, 1:], -angle), dim=-1)
        growth = (boxes[:, 2:4].clamp(min=0.1) / size).log()
        deltas = torch.cat([shift / size, growth, (boxes[:, 4:] - angle) / self.angle_unit], -1)
        return (deltas - deltas.new_tensor(self.means)) / deltas.new_tensor(self.stds)

    def decode(self, deltas: Tensor, references: Tensor) -> Tensor:
        stds, means = deltas.new_tensor(self.stds), deltas.new_tensor(self.means)
        shift, growth, turn = (deltas * stds + means).split([2, 2, 1], dim=-1)
        centre, size, angle = references.split([2, 2, 1], dim=-1)
        shift = shift * size
        if self.shift_turns:
            shift = torch.cat(turned(shift[:, :1], shift[:, 1:], angle), dim=-1)
        if self.size_limit is not None:
            growth = growth.clamp(-self.size_limit, self.size_limit)
        return torch.cat([centre + shift, size * growth.exp(), angle + turn * self.angle_unit], -1)

    def losses(
        self, deltas: Tensor, references: Tensor, truth: Tensor, objective: Objective
    ) -> Tensor:
        errors = deltas - self.encode(facing(truth, references[:, 4]), references)
        # The limit keeps one wild prediction from overflowing.
        boxes = replace(self, size_limit=self.size_limit or 6).decode(deltas, references)
        return objective.box_loss(boxes, truth, errors)


class Anchors:
    """Each point's reference boxes, by octave, ratio (width over height) and angle."""

    def __init__(
        self,
        level_scales: Sequence[float],
        ratios: Sequence[float],
        octaves: int = 1,
        degrees: Sequence[float] = (0,),
    ) -> None:
        self._level_scales = [float(scale) for scale in level_scales]
        self._shapes = [
            (
                2 ** (step / octaves) * sqrt(ratio),
                2 ** (step / octaves) / sqrt(ratio),
                radians(angle),
            )
            for step, ratio, angle in product(range(octaves), ratios, degrees)
        ]

    def __len__(self) -> int:
        return len(self._shapes)

    def at(self, rows: Tensor, pyramid: Pyramid) -> Tensor:
        indices = torch.div(rows, len(self), rounding_mode="trunc")
        centre, stride = pyramid.points(indices).split([2, 1], dim=-1)
        shapes = centre.new_tensor(self._shapes)[rows - indices * len(self)]
        # Levels past the end of the list take its last scale.
        level = pyramid.levels(indices).clamp(max=len(self._level_scales) - 1)
        side = stride * centre.new_tensor(self._level_scales)[level].unsqueeze(-1)
        return torch.cat([centre, shapes[..., :2] * side, shapes[..., 2:]], dim=-1)


def without_slivers(boxes: Tensor, scores: Tensor, labels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The anchor families drop le90 boxes that are under a pixel wide."""
    rows = (boxes[:, 3] >= 1).nonzero()[:, 0]
    return boxes[rows], scores[rows], labels[rows]


def facing(boxes: Tensor, angles: Tensor | float) -> Tensor:
    """The same rectangles, each written with the angle that is nearest to one of `angles`."""
    quarters = ((boxes[:, 4] - angles) / (pi / 2)).round()[:, None]
    sides = torch.where(quarters % 2 == 0, boxes[:, 2:4], boxes[:, 2:4].flip(1))
    return torch.cat([boxes[:, :2], sides, boxes[:, 4:] - quarters * pi / 2], dim=1)


def upright(boxes: Tensor) -> Tensor:
    """Each box's envelope, as a box."""
    low, high = box_envelopes(boxes).split(2, dim=1)
    return F.pad(torch.cat([(low + high) / 2, high - low], dim=1), (0, 1))


def turned(x: Tensor, y: Tensor, angle: Tensor) -> tuple[Tensor, Tensor]:
    cos, sin = angle.cos(), angle.sin()
    return x * cos - y * sin, x * sin + y * cos
