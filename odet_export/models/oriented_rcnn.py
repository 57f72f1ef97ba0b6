"""Oriented R-CNN: rotated proposals, pooled along their own axes."""

import torch
from torch import Tensor
from torch.nn import functional as F

from odet_edge.geometry import normalize_le90
from odet_export.models.coders import DeltaCoder, horizontal_boxes, rotate, with_nearest_angle
from odet_export.models.pyramid import Predictions, size_tensor
from odet_export.models.settings import Settings
from odet_export.models.two_stage import MAX_LOG_SCALE, POOLED_SIDE, TwoStageDetector

_ENVELOPE_CODER = DeltaCoder(max_log_scale=MAX_LOG_SCALE)
_MIDPOINT_STD = 0.5  # the unit of a midpoint offset in the published weights


class OrientedRCNN(TwoStageDetector):
    def __init__(self, settings: Settings, class_count: int) -> None:
        coder = DeltaCoder.from_settings(settings, proj_xy=settings.roi_proj_xy)
        super().__init__(settings, class_count, code_size=6, coder=coder)

    def as_regions(self, boxes: Tensor) -> Tensor:
        return boxes

    def encode_proposals(self, boxes: Tensor, anchors: Tensor) -> Tensor:
        envelope = horizontal_boxes(boxes)
        # With an angle from 0 to pi/2, the same corner of every box is its top one.
        _, _, w, h, angle = with_nearest_angle(boxes, torch.pi / 4).unbind(1)
        top_x, _ = rotate(-w / 2, -h / 2, angle)
        _, right_y = rotate(w / 2, -h / 2, angle)
        offsets = torch.stack([top_x, right_y], dim=1) / envelope[:, 2:4] / _MIDPOINT_STD
        envelope_deltas = _ENVELOPE_CODER.encode(envelope, anchors)[:, :4]
        return torch.cat([envelope_deltas, offsets], dim=1)

    def decode_proposals(
        self, codes: Tensor, anchors: Tensor, window_size: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The midpoint offset code: an envelope, and where the box touches its top and right."""
        envelope = _ENVELOPE_CODER.decode(F.pad(codes[:, :4], (0, 1)), anchors)
        offsets = (codes[:, 4:] * _MIDPOINT_STD).clamp(-0.5, 0.5)
        top_offset = offsets[:, 0]
        right_offset = offsets[:, 1]
        width = envelope[:, 2]
        height = envelope[:, 3]

        # The corners make a parallelogram. Stretching its shorter diagonal makes a rectangle.
        top_distance = ((top_offset * width).square() + (height / 2).square()).sqrt()
        right_distance = ((right_offset * height).square() + (width / 2).square()).sqrt()
        diagonal = 2 * torch.maximum(top_distance, right_distance)
        # Directions of those two corners from the centre; the sides bisect them.
        top_angle = torch.atan(2 * top_offset * width / height) - torch.pi / 2
        right_angle = torch.atan(2 * right_offset * height / width)
        half_gap = (right_angle - top_angle) / 2
        sides = torch.stack([half_gap.sin(), half_gap.cos()], dim=1).abs() * diagonal.unsqueeze(1)

        # Clamped offsets make exact ties, which decide the way up that a region is pooled. As
        # published, a side of no length has angle 0, and a vertical box wraps to -pi/2.
        is_flat = (top_offset >= 0.5) & (right_offset <= -0.5)
        angle = torch.where(is_flat, 0, (top_angle + right_angle + torch.pi) / 2) + 1e-6

        centre = torch.minimum(envelope[:, :2].clamp(min=0), window_size)
        regions = normalize_le90(torch.cat([centre, sides, angle.unsqueeze(1)], dim=1))
        sides = torch.minimum(regions[:, 2:4], 2 * window_size.max())
        is_valid = regions[:, 3] >= 0  # false only for NaN
        return torch.cat([centre, sides, regions[:, 4:]], dim=1), is_valid

    def select_proposals(self, proposed: Predictions, window_size: Tensor, top_n: int) -> Tensor:
        """Regions are widened to a pixel only after their NMS."""
        regions = super().select_proposals(proposed, window_size, top_n)
        centre, sides, angle = regions.split([2, 2, 1], dim=1)
        return torch.cat([centre, sides.clamp(min=1), angle], dim=1)

    def pool(self, features: Tensor, regions: Tensor) -> Tensor:
        """One sample a cell, from edge to edge inclusive: this is not RoIAlignRotated."""
        steps = [step / (POOLED_SIDE - 1) - 0.5 for step in range(POOLED_SIDE)]
        along = regions.new_tensor(steps * POOLED_SIDE)
        across = regions.new_tensor([step for step in steps for _ in steps])
        cx, cy, w, h, angle = regions.split([1] * 5, dim=1)
        dx, dy = rotate(along * w, across * h, angle)
        map_size = size_tensor([features.shape[3], features.shape[2]], torch.float, features.device)
        grid = 2 * torch.stack([cx + dx, cy + dy], dim=2) / map_size - 1  # from -1 to 1
        samples = F.grid_sample(features, grid.transpose(0, 1).unsqueeze(0), align_corners=False)
        return samples.flatten(0, 2)

    def concat_pooled(self, pooled: list[Tensor]) -> Tensor:
        """Regions are columns until here: the dense layer absorbs the transpose, with no copy."""
        return torch.cat(pooled, dim=1).T
