"""Rotated RetinaNet."""

from collections.abc import Hashable, Sequence
from itertools import product

from torch import Tensor, nn
from torch.nn import functional as F

from odet_export.models.backbones.timm_fpn import TimmFPN
from odet_export.models.coders import Anchors, DeltaCoder, drop_thin_boxes
from odet_export.models.dense import DenseDetector
from odet_export.models.layers import PRIOR_LOGIT, Normalize, output_layer
from odet_export.models.losses.by_overlap import match_anchors
from odet_export.models.losses.deltas import delta_losses
from odet_export.models.losses.matching import Matches, Targets
from odet_export.models.losses.objective import Objective, focal_loss
from odet_export.models.pyramid import Predictions, Pyramid
from odet_export.models.settings import Settings

_CODE_SIZE = 5  # the deltas of `DeltaCoder`
_ANCHOR_IOU_THRESHOLDS = (0.4, 0.5)  # RetinaNet's own (Lin et al., 2017)


def _tower(depth: int, width: int) -> nn.ModuleList:
    return nn.ModuleList(nn.Conv2d(width, width, 3, padding=1) for _ in range(depth))


def _anchors(settings: Settings) -> Anchors:
    ratios = settings.anchor_ratios
    degrees = settings.anchor_angles or (0,)
    base_scale = settings.anchor_octave_base_scale
    scales_per_octave = settings.anchor_scales_per_octave
    if base_scale and scales_per_octave:
        return Anchors([base_scale], ratios, scales_per_octave, degrees)
    return Anchors(settings.anchor_scales, ratios, degrees=degrees)


class Head(nn.Module):
    def __init__(self, settings: Settings, class_count: int, anchor_count: int) -> None:
        super().__init__()
        depth = settings.retinanet_stacked_convs
        width = settings.fpn_channels
        self.cls_convs = _tower(depth, width)
        self.reg_convs = _tower(depth, width)
        for layer in (*self.cls_convs, *self.reg_convs):  # with no norms, the default would fade
            nn.init.kaiming_normal_(layer.get_parameter("weight"))
        self.conv_cls = output_layer(
            nn.Conv2d(width, anchor_count * class_count, 3, padding=1), PRIOR_LOGIT
        )
        self.conv_bbox = output_layer(nn.Conv2d(width, anchor_count * _CODE_SIZE, 3, padding=1))

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        class_features = box_features = features
        for class_conv, box_conv in zip(self.cls_convs, self.reg_convs, strict=True):
            class_features = F.relu(class_conv(class_features))
            box_features = F.relu(box_conv(box_features))
        return self.conv_cls(class_features), self.conv_bbox(box_features)


class RotatedRetinaNet(DenseDetector):
    box_weight = 1

    def __init__(self, settings: Settings, class_count: int) -> None:
        super().__init__()
        self._class_count = class_count
        self._coder = DeltaCoder.from_settings(settings, proj_xy=True)
        self._anchors = _anchors(settings)
        self.normalize = Normalize(settings)
        self.backbone = TimmFPN(settings, (1, 2, 3, 4), learned_top=settings.fpn_extra_level)
        self.head = Head(settings, class_count, len(self._anchors))

    def forward(self, pixels: Tensor, score_threshold: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        return drop_thin_boxes(*super().forward(pixels, score_threshold))

    def predict(self, pixels: Tensor) -> Predictions:
        levels = self.backbone(self.normalize(pixels))
        outputs = [self.head(features) for features in levels]
        return Predictions.from_maps(
            outputs, self._class_count, _CODE_SIZE, self.backbone.strides, pixels
        )

    def decode(self, codes: Tensor, rows: Tensor, pyramid: Pyramid) -> Tensor:
        return self._coder.decode(codes, self._anchors.at(rows, pyramid))

    def score_losses(
        self, predicted: Predictions, targets: Targets, objective: Objective, ignored: Tensor
    ) -> tuple[Matches, dict[str, Tensor]]:
        matches, undecided = match_anchors(
            predicted, self._anchors, targets, targets.boxes, objective, _ANCHOR_IOU_THRESHOLDS
        )
        target_scores = matches.target_scores(predicted.logits)
        ignored = ignored | undecided[..., None]
        return matches, {"class": focal_loss(predicted.logits, target_scores, ignored)}

    def box_losses(
        self, codes: Tensor, matches: Matches, pyramid: Pyramid, objective: Objective
    ) -> Tensor:
        anchors = self._anchors.at(matches.rows, pyramid)
        return delta_losses(self._coder, codes, anchors, matches.targets.boxes, objective)

    def class_rows(self, classes: Sequence[str]) -> list[Hashable]:
        return list(product(range(len(self._anchors)), classes))

    def class_layers(self) -> list[nn.Module]:
        return [self.head.conv_cls]
