"""Rotated FCOS."""

from collections import OrderedDict

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from odet_export.models.backbones.timm_fpn import TimmFPN
from odet_export.models.coders import decode_distances
from odet_export.models.dense import DenseDetector
from odet_export.models.layers import PRIOR_LOGIT, Normalize, Scale, fused_conv, output_layer
from odet_export.models.losses.centre_sampling import match_centres
from odet_export.models.losses.matching import Matches, Targets
from odet_export.models.losses.objective import Objective, focal_loss
from odet_export.models.pyramid import Predictions, Pyramid
from odet_export.models.settings import Settings

_CODE_SIZE = 6  # four distances, the angle and the centredness logit
_FIRST_DISTANCE = 2  # untrained, a box has some area: a distance under 0 gets no gradient


def _tower(depth: int, width: int) -> nn.Sequential:
    def layer() -> nn.Module:
        conv = nn.Conv2d(width, width, 3, padding=1, bias=False)
        return nn.Sequential(OrderedDict(conv=conv, gn=nn.GroupNorm(32, width), act=nn.ReLU()))

    return nn.Sequential(*(layer() for _ in range(depth)))


class Head(nn.Module):
    def __init__(self, settings: Settings, class_count: int, level_count: int) -> None:
        super().__init__()
        depth = settings.fcos_stacked_convs
        width = settings.fpn_channels
        self.cls_convs = _tower(depth, width)
        self.reg_convs = _tower(depth, width)
        self.conv_cls = output_layer(nn.Conv2d(width, class_count, 3, padding=1), PRIOR_LOGIT)
        self.conv_bbox = output_layer(nn.Conv2d(width, 4, 3, padding=1), _FIRST_DISTANCE)
        self.conv_angle = output_layer(nn.Conv2d(width, 1, 3, padding=1))
        self.conv_centerness = output_layer(nn.Conv2d(width, 1, 3, padding=1))
        self.scales = nn.ModuleList(Scale() for _ in range(level_count))
        self.scale_angle_module = Scale() if settings.fcos_scale_angle else nn.Identity()
        self._centredness_on_reg = settings.fcos_centerness_on_reg

    def forward(self, features: Tensor, level: int) -> tuple[Tensor, Tensor]:
        """Class logits, and codes."""
        class_features = self.cls_convs(features)
        box_features = self.reg_convs(features)
        if self._centredness_on_reg:
            layers = [self.conv_bbox, self.conv_angle, self.conv_centerness]
            codes = fused_conv(box_features, layers)
            distances, angle, centredness = codes.split([4, 1, 1], dim=1)
        else:
            distances = self.conv_bbox(box_features)
            angle = self.conv_angle(box_features)
            centredness = self.conv_centerness(class_features)
        distances = self.scales[level](distances)
        angle = self.scale_angle_module(angle)
        return self.conv_cls(class_features), torch.cat([distances, angle, centredness], dim=1)


class RotatedFCOS(DenseDetector):
    box_weight = 1

    def __init__(self, settings: Settings, class_count: int) -> None:
        super().__init__()
        self._class_count = class_count
        self._distances_in_strides = settings.fcos_norm_on_bbox
        self.normalize = Normalize(settings)
        self.backbone = TimmFPN(settings, (2, 3, 4), learned_top=settings.fpn_extra_level)
        self.head = Head(settings, class_count, len(self.backbone.strides))

    def predict(self, pixels: Tensor) -> Predictions:
        levels = self.backbone(self.normalize(pixels))
        outputs = [self.head(features, level) for level, features in enumerate(levels)]
        return Predictions.from_maps(
            outputs, self._class_count, _CODE_SIZE, self.backbone.strides, pixels
        )

    def score(self, best_logits: Tensor, codes: Tensor) -> Tensor:
        return best_logits.sigmoid() * codes[:, 5].sigmoid()  # with no square root

    def decode(self, codes: Tensor, rows: Tensor, pyramid: Pyramid) -> Tensor:
        points = pyramid.points(rows)
        if self._distances_in_strides:
            distances = codes[:, :4].clamp(min=0) * points[:, 2:]
        else:
            distances = codes[:, :4].exp()
        return decode_distances(distances, codes[:, 4], points)

    def score_losses(
        self, predicted: Predictions, targets: Targets, objective: Objective, ignored: Tensor
    ) -> tuple[Matches, dict[str, Tensor]]:
        matches = match_centres(predicted, targets)
        centredness = matches.gather(predicted.codes)[:, 5]
        total = F.binary_cross_entropy_with_logits(centredness, matches.quality, reduction="sum")
        target_scores = matches.target_scores(predicted.logits)
        return matches, {
            "class": focal_loss(predicted.logits, target_scores, ignored),
            "centredness": total / max(1, len(centredness)),
        }

    def class_layers(self) -> list[nn.Module]:
        return [self.head.conv_cls]
