"""The two-stage detector: propose regions, pool each on its own level, classify and refine."""

from abc import abstractmethod

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torchvision.ops import nms

from odet_edge.geometry import box_envelopes, normalize_le90
from odet_edge.spec import LARGEST_WINDOW
from odet_export.models.backbones.resnet_fpn import WIDTH, ResNetFPN
from odet_export.models.base import DetectorModule
from odet_export.models.coders import Anchors, DeltaCoder, without_slivers
from odet_export.models.dense import Predictions
from odet_export.models.layers import Normalize, joint_conv
from odet_export.models.pyramid import vector
from odet_export.models.settings import Settings

POOLED_SIDE = 7
_POOLED_LEVELS = 4
_BAND = 64  # px
_FINEST_SIZE = 56  # regions under twice this many pixels across are pooled on the finest level


class ProposalHead(nn.Module):
    def __init__(self, anchor_count: int, code_size: int) -> None:
        super().__init__()
        self.rpn_conv = nn.Conv2d(WIDTH, WIDTH, 3, padding=1)
        self.conv_cls = nn.Conv2d(WIDTH, anchor_count, 1)
        self.conv_bbox = nn.Conv2d(WIDTH, anchor_count * code_size, 1)

    def forward(self, features: Tensor) -> tuple[Tensor, ...]:
        layers = [self.conv_cls, self.conv_bbox]
        both = joint_conv(F.relu(self.rpn_conv(features)), layers)
        return both.split([layer.out_channels for layer in layers], dim=1)


class RegionHead(nn.Module):
    def __init__(self, class_count: int) -> None:
        super().__init__()
        self.fc6, self.fc7 = nn.Linear(WIDTH * POOLED_SIDE**2, 1024), nn.Linear(1024, 1024)
        self.fc_cls, self.fc_reg = nn.Linear(1024, 1 + class_count), nn.Linear(1024, 5)

    def forward(self, pooled: Tensor) -> tuple[Tensor, Tensor]:
        """Each class's probability, without the background's, and the box deltas."""
        hidden = F.relu(self.fc7(F.relu(self.fc6(pooled))))
        return self.fc_cls(hidden).softmax(dim=1)[:, 1:], self.fc_reg(hidden)


class TwoStageDetector(DetectorModule):
    def __init__(
        self, settings: Settings, class_count: int, code_size: int, coder: DeltaCoder
    ) -> None:
        super().__init__()
        self._settings, self._code_size, self._coder = settings, code_size, coder
        self._anchors = Anchors(settings.anchor_scales, settings.anchor_ratios)
        self.normalize = Normalize(settings)
        stages = settings.fpn_returned_layers or (1, 2, 3, 4)
        self.backbone = ResNetFPN(settings.backbone, stages, learned_top=False)
        self.rpn_head = ProposalHead(len(self._anchors), code_size)
        self.roi_head = RegionHead(class_count)

    @abstractmethod
    def decode_proposals(
        self, codes: Tensor, anchors: Tensor, size: Tensor
    ) -> tuple[Tensor, Tensor]:
        """`[N, 5]` regions in a window of this width and height, and which of them to keep."""

    @abstractmethod
    def pool(self, features: Tensor, regions: Tensor) -> Tensor:
        """Samples of regions that are given in the map's own cells, laid out for `join`."""

    def join(self, pooled: list[Tensor]) -> Tensor:
        """Each level's samples as one `[N, C * 7 * 7]` table."""
        return torch.cat(pooled)

    def forward(self, pixels: Tensor, score_threshold: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        levels = self.backbone(self.normalize(pixels))
        outputs = [self.rpn_head(features) for features in levels]
        proposed = Predictions.from_maps(outputs, 1, self._code_size, self.backbone.strides, pixels)
        size = vector([pixels.shape[2], pixels.shape[1]], torch.float, pixels.device)
        regions = self.select(proposed, size)
        regions, pooled = self._pool_by_level(regions, levels, proposed.pyramid.strides)
        chances, deltas = self.roi_head(pooled)

        if self._settings.roi_inference_top_class_only:
            scores, labels = chances.max(dim=1)
            rows = (scores >= score_threshold).nonzero()[:, 0]
            scores, labels = scores[rows], labels[rows]
        else:
            rows, labels = (chances >= score_threshold).nonzero().unbind(1)
            scores = chances[rows, labels]
        boxes = normalize_le90(self._coder.decode(deltas[rows], regions[rows]))
        return without_slivers(boxes, scores, labels)

    def select(self, proposed: Predictions, size: Tensor) -> Tensor:
        """The best regions: one ranking and one NMS across all levels, not one for each."""
        settings, logits = self._settings, proposed.logits.flatten()
        # Twice as many as are wanted, since some turn out to be empty.
        count = vector([logits.shape[0], 2 * settings.rpn_pre_nms_top_n], torch.long, size.device)
        best, rows = logits.topk(count.min())  # type: ignore[arg-type]
        anchors = self._anchors.at(rows, proposed.pyramid)
        regions, usable = self.decode_proposals(proposed.codes.squeeze(0)[rows], anchors, size)
        kept = usable.nonzero()[: settings.rpn_pre_nms_top_n, 0]
        regions = regions[kept]
        apart = nms(box_envelopes(regions), best[kept].sigmoid(), settings.rpn_nms_threshold)
        return regions[apart[: settings.rpn_post_nms_top_n]]

    def _pool_by_level(
        self, regions: Tensor, levels: list[Tensor], strides: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The regions, reordered by level, and their samples."""
        levels = levels[:_POOLED_LEVELS]
        # Neighbours in turn, so that pooling finds their part of the map in the cache.
        regions = regions[
            ((regions[:, 1] / _BAND).floor() * LARGEST_WINDOW + regions[:, 0]).argsort()
        ]
        steps = regions.new_tensor([2**level - 1e-6 for level in range(1, len(levels))])
        sizes = (regions[:, 2:3] * regions[:, 3:4]).sqrt() / _FINEST_SIZE
        homes = (sizes >= steps).long().sum(dim=1)
        groups = [regions[(homes == level).nonzero()[:, 0]] for level in range(len(levels))]
        pooled = [
            self.pool(features, torch.cat([group[:, :4] / strides[level], group[:, 4:]], dim=1))
            for level, (features, group) in enumerate(zip(levels, groups, strict=True))
        ]
        return torch.cat(groups), self.join(pooled)
