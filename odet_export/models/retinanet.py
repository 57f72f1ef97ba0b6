"""Rotated RetinaNet."""

from collections.abc import Hashable, Sequence
from itertools import product

from torch import Tensor, nn
from torch.nn import functional as F

from odet_export.models.backbones.timm_fpn import TimmFPN
from odet_export.models.coders import Anchors, DeltaCoder, without_slivers
from odet_export.models.dense import DenseDetector
from odet_export.models.layers import RARE, Normalize, as_output
from odet_export.models.losses.by_overlap import match_anchors
from odet_export.models.losses.matching import Matches, Targets
from odet_export.models.losses.objective import Objective, focal_loss
from odet_export.models.pyramid import Predictions, Pyramid
from odet_export.models.settings import Settings

_UNDECIDED_IOU = (0.4, 0.5)


class Head(nn.Module):
    def __init__(self, settings: Settings, class_count: int, anchor_count: int) -> None:
        super().__init__()
        depth, width = settings.retinanet_stacked_convs, settings.fpn_channels
        self.cls_convs, self.reg_convs = (
            nn.ModuleList(nn.Conv2d(width, width, 3, padding=1) for _ in range(depth))
            for _ in range(2)
        )
        for layer in (*self.cls_convs, *self.reg_convs):  # with no norms, the default would fade
            nn.init.kaiming_normal_(layer.get_parameter("weight"))
        self.conv_cls = as_output(nn.Conv2d(width, anchor_count * class_count, 3, padding=1), RARE)
        self.conv_bbox = as_output(nn.Conv2d(width, anchor_count * 5, 3, padding=1))

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        for_class = for_box = features
        for class_conv, box_conv in zip(self.cls_convs, self.reg_convs, strict=True):
            for_class, for_box = F.relu(class_conv(for_class)), F.relu(box_conv(for_box))
        return self.conv_cls(for_class), self.conv_bbox(for_box)


class RotatedRetinaNet(DenseDetector):
    box_weight = 1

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
        self.backbone = TimmFPN(settings, (1, 2, 3, 4), settings.fpn_extra_level)
        self.head = Head(settings, class_count, len(self._anchors))

    def forward(self, pixels: Tensor, score_threshold: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        return without_slivers(*super().forward(pixels, score_threshold))

    def predict(self, pixels: Tensor) -> Predictions:
        outputs = [self.head(features) for features in self.backbone(self.normalize(pixels))]
        return Predictions.from_maps(outputs, self._class_count, 5, self.backbone.strides, pixels)

    def decode(self, codes: Tensor, rows: Tensor, pyramid: Pyramid) -> Tensor:
        return self._coder.decode(codes, self._anchors.at(rows, pyramid))

    def score_losses(
        self, predicted: Predictions, targets: Targets, objective: Objective, excused: Tensor
    ) -> tuple[Matches, dict[str, Tensor]]:
        found, ignored = match_anchors(
            predicted, self._anchors, targets, targets.boxes, objective, _UNDECIDED_IOU
        )
        wanted = found.wanted_scores(predicted.logits)
        return found, {"class": focal_loss(predicted.logits, wanted, excused | ignored[..., None])}

    def box_losses(
        self, codes: Tensor, found: Matches, pyramid: Pyramid, objective: Objective
    ) -> Tensor:
        anchors = self._anchors.at(found.rows, pyramid)
        return self._coder.losses(codes, anchors, found.targets.boxes, objective)

    def class_rows(self, classes: Sequence[str]) -> list[Hashable]:
        return list(product(range(len(self._anchors)), classes))

    def class_layers(self) -> list[nn.Module]:
        return [self.head.conv_cls]
