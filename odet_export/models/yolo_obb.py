"""oriented-det's YOLO-OBB, whose weights are not Ultralytics'."""

from collections.abc import Sequence
from math import log

import torch
from torch import Tensor, nn

from odet_export.models.backbones.c2f import C2fNet
from odet_export.models.coders import decode_distances
from odet_export.models.dense import DenseDetector
from odet_export.models.layers import PRIOR_LOGIT, ConvSiLU, Normalize, Scale, output_layer
from odet_export.models.pyramid import Predictions, Pyramid
from odet_export.models.settings import Settings

# From here on tanh is exactly 1 in float32. oriented-det then wraps the angle from pi/2 to -pi/2
# before it decodes, which mirrors the box about its point. Runtimes round tanh differently, so the
# test is on its argument.
_SATURATED = 13 * log(2)


def _towers(widths: Sequence[int], hidden: int, biases: Sequence[float]) -> nn.ModuleList:
    return nn.ModuleList(
        nn.Sequential(
            ConvSiLU(width, hidden),
            ConvSiLU(hidden, hidden),
            output_layer(nn.Conv2d(hidden, len(biases), 1), biases),
        )
        for width in widths
    )


class Head(nn.Module):
    def __init__(self, widths: Sequence[int], class_count: int, bins: int) -> None:
        super().__init__()
        # These widths are fixed by the published checkpoints.
        class_width = max(widths[0], min(class_count, 100))
        angle_width = max(16, widths[0] // 4)
        box_width = max(angle_width, 4 * bins)
        # Even odds would start every side 7.5 strides away; these start it at 1.5.
        bin_logits = [-distance / 2 for distance in range(bins)]
        self.cls_heads = _towers(widths, class_width, [PRIOR_LOGIT] * class_count)
        self.reg_heads = _towers(widths, box_width, bin_logits * 4)
        self.angle_heads = _towers(widths, angle_width, [0])
        self.angle_scales = nn.ModuleList(Scale() for _ in widths)

    def forward(self, features: Tensor, level: int) -> tuple[Tensor, Tensor]:
        """Class logits, and codes: the angle, then each side's logits over distances."""
        angle = self.angle_scales[level](self.angle_heads[level](features))
        codes = torch.cat([angle, self.reg_heads[level](features)], dim=1)
        return self.cls_heads[level](features), codes


class YoloOBB(DenseDetector):
    def __init__(self, settings: Settings, class_count: int) -> None:
        super().__init__()
        self._class_count = class_count
        self._bins = settings.yolo_obb_reg_max
        self._widest_angle = 0 if settings.yolo_obb_force_horizontal else torch.pi / 2
        self.normalize = Normalize(settings)
        self.backbone = C2fNet(settings.backbone)
        self.head = Head(self.backbone.widths, class_count, self._bins)

    def predict(self, pixels: Tensor) -> Predictions:
        levels = self.backbone(self.normalize(pixels))
        outputs = [self.head(features, level) for level, features in enumerate(levels)]
        code_size = 1 + 4 * self._bins
        return Predictions.from_maps(
            outputs, self._class_count, code_size, self.backbone.strides, pixels
        )

    def decode(self, codes: Tensor, rows: Tensor, pyramid: Pyramid) -> Tensor:
        points = pyramid.points(rows)
        # Each side's distance is the mean of a distribution over whole strides (DFL).
        side_logits = torch.stack(codes[:, 1:].split([self._bins] * 4, dim=1), dim=1)
        probabilities = side_logits.softmax(dim=2)
        strides_away = (probabilities * codes.new_tensor(range(self._bins))).sum(dim=2)
        distances = strides_away * points[:, 2:]
        unit_angle = torch.where(codes[:, 0] < _SATURATED, codes[:, 0].tanh(), -1)
        return decode_distances(distances, unit_angle * self._widest_angle, points)

    def class_layers(self) -> list[nn.Module]:
        return [tower.get_submodule("2") for tower in self.head.cls_heads]
