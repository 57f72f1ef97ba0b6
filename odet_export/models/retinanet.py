"""Rotated RetinaNet."""

from torch import Tensor, nn
from torch.nn import functional as F

from odet_export.models.backbones.resnet_fpn import WIDTH, ResNetFPN
from odet_export.models.coders import Anchors, DeltaCoder, without_slivers
from odet_export.models.dense import DenseDetector, Predictions
from odet_export.models.layers import Normalize
from odet_export.models.pyramid import Pyramid
from odet_export.models.settings import Settings


def _conv(outputs: int) -> nn.Conv2d:
    return nn.Conv2d(WIDTH, outputs, 3, padding=1)


class Head(nn.Module):
    def __init__(self, depth: int, class_count: int, anchor_count: int) -> None:
        super().__init__()
        self.cls_convs = nn.ModuleList(_conv(WIDTH) for _ in range(depth))
        self.reg_convs = nn.ModuleList(_conv(WIDTH) for _ in range(depth))
        self.conv_cls, self.conv_bbox = _conv(anchor_count * class_count), _conv(anchor_count * 5)

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        for_class = for_box = features
        for class_conv, box_conv in zip(self.cls_convs, self.reg_convs, strict=True):
            for_class, for_box = F.relu(class_conv(for_class)), F.relu(box_conv(for_box))
        return self.conv_cls(for_class), self.conv_bbox(for_box)


class RotatedRetinaNet(DenseDetector):
    def __init__(self, settings: Settings, class_count: int) -> None:
        super().__init__()
        self._class_count = class_count
        self._coder = DeltaCoder.from_settings(settings, shift_turns=True)
        base, per_octave = settings.anchor_octave_base_scale, settings.anchor_scales_per_octave
        scales, octaves = (
            ((base,), per_octave) if base and per_octave else (settings.anchor_scales, 1)
        )
        self._anchors = Anchors(
            scales, settings.anchor_ratios, octaves, settings.anchor_angles or (0,)
        )
        self.normalize = Normalize(settings)
        stages = settings.fpn_returned_layers or (1, 2, 3, 4)
        self.backbone = ResNetFPN(settings.backbone, stages, settings.fpn_extra_level)
        self.head = Head(settings.retinanet_stacked_convs, class_count, len(self._anchors))

    def forward(self, pixels: Tensor, score_threshold: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        return without_slivers(*super().forward(pixels, score_threshold))

    def predict(self, pixels: Tensor) -> Predictions:
        outputs = [self.head(features) for features in self.backbone(self.normalize(pixels))]
        return Predictions.from_maps(outputs, self._class_count, 5, self.backbone.strides, pixels)

    def decode(self, codes: Tensor, rows: Tensor, pyramid: Pyramid) -> Tensor:
        return self._coder.decode(codes, self._anchors.at(rows, pyramid))
