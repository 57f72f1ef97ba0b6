"""Rotated FCOS."""

from collections import OrderedDict

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from odet_export.models.backbones.timm_fpn import TimmFPN
from odet_export.models.coders import decode_distances
from odet_export.models.dense import DenseDetector
from odet_export.models.layers import RARE, Normalize, Scale, as_output, joint_conv
from odet_export.models.losses.centre_sampling import match_centres
from odet_export.models.losses.matching import Matches, Targets
from odet_export.models.losses.objective import Objective, focal_loss
from odet_export.models.pyramid import Predictions, Pyramid
from odet_export.models.settings import Settings


def _tower(depth: int, width: int) -> nn.Sequential:
    def layer() -> nn.Module:
        conv = nn.Conv2d(width, width, 3, padding=1, bias=False)
        return nn.Sequential(OrderedDict(conv=conv, gn=nn.GroupNorm(32, width), act=nn.ReLU()))

    return nn.Sequential(*(layer() for _ in range(depth)))


class Head(nn.Module):
    def __init__(self, settings: Settings, class_count: int, level_count: int) -> None:
        super().__init__()
        depth, width = settings.fcos_stacked_convs, settings.fpn_channels
        self.cls_convs, self.reg_convs = _tower(depth, width), _tower(depth, width)
        self.conv_cls, self.conv_bbox, self.conv_angle, self.conv_centerness = (
            as_output(nn.Conv2d(width, outputs, 3, padding=1), start)
            for outputs, start in ((class_count, RARE), (4, 2), (1, 0), (1, 0))
        )
        self.scales = nn.ModuleList(Scale() for _ in range(level_count))
        self.scale_angle_module = Scale() if settings.fcos_scale_angle else nn.Identity()
        self._centred_by_box_tower = settings.fcos_centerness_on_reg

    def forward(self, features: Tensor, level: int) -> tuple[Tensor, Tensor]:
        """Class logits, and codes: four distances, the angle and the centredness logit."""
        for_class, for_box = self.cls_convs(features), self.reg_convs(features)
        if self._centred_by_box_tower:
            codes = joint_conv(for_box, [self.conv_bbox, self.conv_angle, self.conv_centerness])
            distances, angle, centred = codes.split([4, 1, 1], dim=1)
        else:
            distances, angle = self.conv_bbox(for_box), self.conv_angle(for_box)
            centred = self.conv_centerness(for_class)
        scaled = [self.scales[level](distances), self.scale_angle_module(angle), centred]
        return self.conv_cls(for_class), torch.cat(scaled, dim=1)


class RotatedFCOS(DenseDetector):
    box_weight = 1

    def __init__(self, settings: Settings, class_count: int) -> None:
        super().__init__()
        self._class_count, self._in_strides = class_count, settings.fcos_norm_on_bbox
        self.normalize = Normalize(settings)
        self.backbone = TimmFPN(settings, (2, 3, 4), settings.fpn_extra_level)
        self.head = Head(settings, class_count, len(self.backbone.strides))

    def predict(self, pixels: Tensor) -> Predictions:
        levels = self.backbone(self.normalize(pixels))
        outputs = [self.head(features, level) for level, features in enumerate(levels)]
        return Predictions.from_maps(outputs, self._class_count, 6, self.backbone.strides, pixels)

    def score(self, best_logits: Tensor, codes: Tensor) -> Tensor:
        return best_logits.sigmoid() * codes[:, 5].sigmoid()  # with no square root

    def decode(self, codes: Tensor, rows: Tensor, pyramid: Pyramid) -> Tensor:
        points, raw = pyramid.points(rows), codes[:, :4]
        distances = raw.clamp(min=0) * points[:, 2:] if self._in_strides else raw.exp()
        return decode_distances(distances, codes[:, 4], points)

    def score_losses(
        self, predicted: Predictions, targets: Targets, objective: Objective, excused: Tensor
    ) -> tuple[Matches, dict[str, Tensor]]:
        found = match_centres(predicted, targets)
        centred = found.gather(predicted.codes)[:, 5]
        total = F.binary_cross_entropy_with_logits(centred, found.quality, reduction="sum")
        return found, {
            "class": focal_loss(predicted.logits, found.wanted_scores(predicted.logits), excused),
            "centredness": total / max(1, len(centred)),
        }

    def class_layers(self) -> list[nn.Module]:
        return [self.head.conv_cls]
