"""Oriented R-CNN: turned proposals, pooled along their own axes."""

from math import log

import torch
from torch import Tensor
from torch.nn import functional as F

from odet_edge.geometry import normalize_le90
from odet_export.models.coders import DeltaCoder, facing, turned, upright
from odet_export.models.pyramid import Predictions, vector
from odet_export.models.settings import Settings
from odet_export.models.two_stage import POOLED_SIDE, TwoStageDetector

_ENVELOPE_CODER = DeltaCoder(size_limit=log(62.5))
_MIDPOINT_STD = 0.5


class OrientedRCNN(TwoStageDetector):
    def __init__(self, settings: Settings, class_count: int) -> None:
        coder = DeltaCoder.from_settings(settings, shift_turns=settings.roi_proj_xy)
        super().__init__(settings, class_count, code_size=6, coder=coder)

    def as_regions(self, boxes: Tensor) -> Tensor:
        return boxes

    def encode_proposals(self, boxes: Tensor, anchors: Tensor) -> Tensor:
        envelope, (_, _, w, h, angle) = upright(boxes), facing(boxes, torch.pi / 4).unbind(1)
        top_x, right_y = turned(-w / 2, -h / 2, angle)[0], turned(w / 2, -h / 2, angle)[1]
        slide = torch.stack([top_x, right_y], dim=1) / envelope[:, 2:4] / _MIDPOINT_STD
        return torch.cat([_ENVELOPE_CODER.encode(envelope, anchors)[:, :4], slide], dim=1)

    def decode_proposals(
        self, codes: Tensor, anchors: Tensor, size: Tensor
    ) -> tuple[Tensor, Tensor]:
        """A code is an upright envelope, and where the box touches its top and right sides."""
        envelope = _ENVELOPE_CODER.decode(F.pad(codes[:, :4], (0, 1)), anchors)
        slide = (codes[:, 4:] * _MIDPOINT_STD).clamp(-0.5, 0.5)
        width, height = envelope[:, 2], envelope[:, 3]
        # The corners make a parallelogram. Stretching its shorter diagonal makes a rectangle.
        top_reach = (slide[:, 0] * width).square().add((height / 2).square()).sqrt()
        right_reach = (slide[:, 1] * height).square().add((width / 2).square()).sqrt()
        diagonal = 2 * torch.maximum(top_reach, right_reach)
        # Directions of those two corners from the centre; the sides bisect them.
        top = torch.atan(2 * slide[:, 0] * width / height) - torch.pi / 2
        right = torch.atan(2 * slide[:, 1] * height / width)
        half_gap = (right - top) / 2
        sides = torch.stack([half_gap.sin(), half_gap.cos()], dim=1).abs() * diagonal.unsqueeze(1)
        # Clamped slides make exact ties, which decide the way up that a region is pooled. As
        # published, a side of no length has angle 0, and an upright box wraps to -pi/2.
        is_flat = (slide[:, 0] >= 0.5) & (slide[:, 1] <= -0.5)
        angle = torch.where(is_flat, 0, (top + right + torch.pi) / 2) + 1e-6
        centre = torch.minimum(envelope[:, :2].clamp(min=0), size)
        regions = normalize_le90(torch.cat([centre, sides, angle.unsqueeze(1)], dim=1))
        sides = torch.minimum(regions[:, 2:4], 2 * size.max())
        return torch.cat([centre, sides, regions[:, 4:]], dim=1), regions[:, 3] >= 0

    def select(self, proposed: Predictions, size: Tensor, most: int) -> Tensor:
        """Regions are widened to a pixel only after their NMS."""
        centre, sides, angle = super().select(proposed, size, most).split([2, 2, 1], dim=1)
        return torch.cat([centre, sides.clamp(min=1), angle], dim=1)

    def pool(self, features: Tensor, regions: Tensor) -> Tensor:
        """One sample a cell, from edge to edge inclusive: this is not RoIAlignRotated."""
        steps = [step / (POOLED_SIDE - 1) - 0.5 for step in range(POOLED_SIDE)]
        along = regions.new_tensor(steps * POOLED_SIDE)
        across = regions.new_tensor([step for step in steps for _ in steps])
        cx, cy, w, h, angle = regions.split([1] * 5, dim=1)
        dx, dy = turned(along * w, across * h, angle)
        cells = vector([features.shape[3], features.shape[2]], torch.float, features.device)
        grid = 2 * torch.stack([cx + dx, cy + dy], dim=2) / cells - 1
        samples = F.grid_sample(features, grid.transpose(0, 1).unsqueeze(0), align_corners=False)
        return samples.flatten(0, 2)

    def join(self, pooled: list[Tensor]) -> Tensor:
        """Regions are columns until here: the dense layer takes that turn in, with no copy."""
        return torch.cat(pooled, dim=1).T
