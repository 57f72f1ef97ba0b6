"""Rotated RTMDet."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from odet_export.models.backbones.cspnext import CSPNeXt
from odet_export.models.coders import decode_distances
from odet_export.models.dense import DenseDetector
from odet_export.models.layers import (
    PRIOR_LOGIT,
    Normalize,
    Scale,
    batch_norm,
    fused_conv,
    output_layer,
)
from odet_export.models.pyramid import Predictions, Pyramid
from odet_export.models.settings import Settings

_CODE_SIZE = 5  # four distances and the angle
_FIRST_DISTANCE = 0.5  # by default a logarithm: untrained, a box is about three strides wide


class SharedConv(nn.Module):
    """One kernel for all levels, with a normalisation for each."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.conv = nn.Conv2d(width, width, 3, padding=1, bias=False)
        self.bns = nn.ModuleList(batch_norm(width) for _ in CSPNeXt.strides)

    def forward(self, features: Tensor, level: int) -> Tensor:
        return F.silu(self.bns[level](self.conv(features)))


class Head(nn.Module):
    def __init__(self, settings: Settings, class_count: int, width: int) -> None:
        super().__init__()
        depth = settings.rtmdet_stacked_convs
        self.cls_convs = nn.ModuleList(SharedConv(width) for _ in range(depth))
        self.reg_convs = nn.ModuleList(SharedConv(width) for _ in range(depth))
        self.rtm_cls = output_layer(nn.Conv2d(width, class_count, 1), PRIOR_LOGIT)
        self.rtm_reg = output_layer(nn.Conv2d(width, 4, 1), _FIRST_DISTANCE)
        self.rtm_angle = output_layer(nn.Conv2d(width, 1, 1))
        self.scales = nn.ModuleList(Scale() for _ in CSPNeXt.strides)
        self.scale_angle_module = Scale() if settings.rtmdet_scale_angle else nn.Identity()

    def forward(self, features: Tensor, level: int) -> tuple[Tensor, Tensor]:
        """Class logits, and codes."""
        class_features = box_features = features
        for class_conv, box_conv in zip(self.cls_convs, self.reg_convs, strict=True):
            class_features = class_conv(class_features, level)
            box_features = box_conv(box_features, level)
        codes = fused_conv(box_features, [self.rtm_reg, self.rtm_angle])
        distances, angle = codes.split([4, 1], dim=1)
        distances = self.scales[level](distances)
        angle = self.scale_angle_module(angle)
        return self.rtm_cls(class_features), torch.cat([distances, angle], dim=1)


class RotatedRTMDet(DenseDetector):
    def __init__(self, settings: Settings, class_count: int) -> None:
        super().__init__()
        self._class_count = class_count
        self._settings = settings
        self.normalize = Normalize(settings)
        self.backbone = CSPNeXt(settings.backbone)
        self.head = Head(settings, class_count, self.backbone.width)

    def predict(self, pixels: Tensor) -> Predictions:
        levels = self.backbone(self.normalize(pixels))
        outputs = [self.head(features, level) for level, features in enumerate(levels)]
        return Predictions.from_maps(
            outputs, self._class_count, _CODE_SIZE, self.backbone.strides, pixels
        )

    def decode(self, codes: Tensor, rows: Tensor, pyramid: Pyramid) -> Tensor:
        points = pyramid.points(rows)
        distances = codes[:, :4]
        if self._settings.rtmdet_exp_on_reg:
            distances = distances.exp()
        if self._settings.rtmdet_norm_on_bbox:
            distances = distances * points[:, 2:]
        return decode_distances(distances, codes[:, 4], points)

    def class_layers(self) -> list[nn.Module]:
        return [self.head.rtm_cls]
