"""The two-stage detector: propose regions, pool each on its own level, classify and refine."""

from abc import abstractmethod
from collections.abc import Hashable, Sequence
from math import log
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torchvision.ops import nms

from odet_edge.geometry import box_envelopes, normalize_le90
from odet_edge.spec import LARGEST_WINDOW
from odet_export.models.backbones.timm_fpn import TimmFPN
from odet_export.models.base import DetectorModule
from odet_export.models.coders import Anchors, DeltaCoder, drop_thin_boxes, horizontal_boxes
from odet_export.models.layers import PRIOR_LOGIT, Normalize, fused_conv, output_layer
from odet_export.models.losses.by_overlap import match_anchors, sample_regions
from odet_export.models.losses.deltas import delta_losses
from odet_export.models.losses.matching import Targets
from odet_export.models.losses.objective import Objective, focal_loss, full_precision, smooth_l1
from odet_export.models.losses.unlabelled import Unlabelled
from odet_export.models.pyramid import Predictions, size_tensor
from odet_export.models.settings import Settings

# Faster R-CNN's and FPN's usual values, which the published weights were trained with.
POOLED_SIDE = 7
MAX_LOG_SCALE = log(1000 / 16)
_HEAD_WIDTH = 1024
_POOLED_LEVELS = 4
_FINEST_SIZE = 56  # regions under twice this many pixels across are pooled on the finest level
_ANCHOR_IOU_THRESHOLDS = (0.3, 0.7)

# Proposals under a floor are dropped. An export finds the comparison in the graph, and raises it.
_NO_FLOOR = -1e4  # as a logit
_ALWAYS_KEPT = 100  # the best proposals, whatever the floor, so that a window always has some

_BAND_HEIGHT = 64  # px: regions are pooled band by band, and from left to right in each

# A crop trains on as many regions as its area earns: 512 at 1024 px, out of four times as many.
_PIXELS_PER_REGION = 2048
_FEWEST_REGIONS = 48
_PROPOSALS_PER_REGION = 4


class RegionSamples(NamedTuple):
    """The regions that the second stage trains on, as parallel tensors."""

    regions: Tensor
    images: Tensor  # the index of each one's image in the batch
    objects: Tensor  # the index of each one's target, or -1 for background
    pooled: Tensor


class ProposalHead(nn.Module):
    def __init__(self, width: int, anchor_count: int, code_size: int) -> None:
        super().__init__()
        self.rpn_conv = nn.Conv2d(width, width, 3, padding=1)
        self.conv_cls = output_layer(nn.Conv2d(width, anchor_count, 1), PRIOR_LOGIT)
        self.conv_bbox = output_layer(nn.Conv2d(width, anchor_count * code_size, 1))

    def forward(self, features: Tensor) -> tuple[Tensor, ...]:
        layers = [self.conv_cls, self.conv_bbox]
        both = fused_conv(F.relu(self.rpn_conv(features)), layers)
        return both.split([layer.out_channels for layer in layers], dim=1)


class RegionHead(nn.Module):
    def __init__(self, width: int, class_count: int) -> None:
        super().__init__()
        self.fc6 = nn.Linear(width * POOLED_SIDE**2, _HEAD_WIDTH)
        self.fc7 = nn.Linear(_HEAD_WIDTH, _HEAD_WIDTH)
        self.fc_cls = output_layer(nn.Linear(_HEAD_WIDTH, 1 + class_count))
        self.fc_reg = output_layer(nn.Linear(_HEAD_WIDTH, 5))

    def forward(self, pooled: Tensor) -> tuple[Tensor, Tensor]:
        """The logits of the background and of each class, and the box deltas."""
        hidden = F.relu(self.fc6(pooled))
        hidden = F.relu(self.fc7(hidden))
        return self.fc_cls(hidden), self.fc_reg(hidden)


class TwoStageDetector(DetectorModule):
    def __init__(
        self, settings: Settings, class_count: int, code_size: int, coder: DeltaCoder
    ) -> None:
        super().__init__()
        self._settings = settings
        self._code_size = code_size
        self._coder = coder
        self._anchors = Anchors(settings.anchor_scales, settings.anchor_ratios)
        self.normalize = Normalize(settings)
        self.backbone = TimmFPN(settings, (1, 2, 3, 4), learned_top=False)
        self.rpn_head = ProposalHead(settings.fpn_channels, len(self._anchors), code_size)
        self.roi_head = RegionHead(settings.fpn_channels, class_count)

    @abstractmethod
    def as_regions(self, boxes: Tensor) -> Tensor:
        """The proposals that would be perfect for these boxes."""

    @abstractmethod
    def encode_proposals(self, boxes: Tensor, anchors: Tensor) -> Tensor:
        """The codes that `decode_proposals` turns into `as_regions(boxes)`."""

    @abstractmethod
    def decode_proposals(
        self, codes: Tensor, anchors: Tensor, window_size: Tensor
    ) -> tuple[Tensor, Tensor]:
        """`[N, 5]` regions in a window of this width and height, and which of them to keep."""

    @abstractmethod
    def pool(self, features: Tensor, regions: Tensor) -> Tensor:
        """Samples of regions that are given in the map's own cells, for `concat_pooled`."""

    def concat_pooled(self, pooled: list[Tensor]) -> Tensor:
        """Each level's samples as one `[N, C * 7 * 7]` table."""
        return torch.cat(pooled)

    def forward(self, pixels: Tensor, score_threshold: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        levels, proposed, window_size = self._propose(pixels)
        regions = self.select_proposals(proposed, window_size, self._settings.rpn_pre_nms_top_n)
        order, pooled = self._pool_by_level(regions, levels, proposed.pyramid.strides)
        logits, deltas = self.roi_head(pooled)
        regions = regions[order]
        class_scores = logits.softmax(dim=1)[:, 1:]  # without the background's

        if self._settings.roi_inference_top_class_only:
            scores, labels = class_scores.max(dim=1)
            rows = (scores >= score_threshold).nonzero()[:, 0]
            scores = scores[rows]
            labels = labels[rows]
        else:
            rows, labels = (class_scores >= score_threshold).nonzero().unbind(1)
            scores = class_scores[rows, labels]
        boxes = normalize_le90(self._coder.decode(deltas[rows], regions[rows]))
        return drop_thin_boxes(boxes, scores, labels)

    def losses(
        self,
        pixels: Tensor,
        targets: Targets,
        objective: Objective,
        unlabelled: Unlabelled | None = None,
    ) -> dict[str, Tensor]:
        levels, proposed, window_size = self._propose(pixels)
        proposed = proposed.in_float32()
        with full_precision(pixels):
            losses = self._proposal_losses(proposed, targets, objective, unlabelled)
            samples = self._sample(levels, proposed, window_size, targets, objective)
        logits, deltas = self.roi_head(samples.pooled)
        with full_precision(pixels):
            return losses | {
                "class": self._region_class_loss(logits.float(), samples, targets, unlabelled),
                "box": self._region_box_loss(deltas.float(), samples, targets, objective),
            }

    def class_rows(self, classes: Sequence[str]) -> list[Hashable]:
        return [None, *classes]

    def class_layers(self) -> list[nn.Module]:
        return [self.roi_head.fc_cls]

    def select_proposals(self, proposed: Predictions, window_size: Tensor, top_n: int) -> Tensor:
        """The best regions: one ranking and one NMS across all levels, not one for each."""
        logits = proposed.logits.flatten()
        # Twice as many as are wanted, since some turn out to be empty.
        count = size_tensor([logits.shape[0], 2 * top_n], torch.long, window_size.device).min()
        top_logits, rows = logits.topk(count)  # type: ignore[arg-type]
        anchors = self._anchors.at(rows, proposed.pyramid)
        codes = proposed.codes.squeeze(0)[rows]
        regions, is_valid = self.decode_proposals(codes, anchors, window_size)

        is_above_floor = top_logits >= _NO_FLOOR
        is_always_kept = top_logits >= top_logits[:_ALWAYS_KEPT].min()
        is_kept = is_valid & (is_above_floor | is_always_kept)
        kept = is_kept.nonzero()[:top_n, 0]
        regions = regions[kept]
        scores = top_logits[kept].sigmoid()

        after_nms = nms(box_envelopes(regions), scores, self._settings.rpn_nms_threshold)
        return regions[after_nms[: self._settings.rpn_post_nms_top_n]]

    def _propose(self, pixels: Tensor) -> tuple[list[Tensor], Predictions, Tensor]:
        """The pyramid's maps, the first stage's output, and the window's width and height."""
        levels = self.backbone(self.normalize(pixels))
        outputs = [self.rpn_head(features) for features in levels]
        proposed = Predictions.from_maps(outputs, 1, self._code_size, self.backbone.strides, pixels)
        window_size = size_tensor([pixels.shape[2], pixels.shape[1]], torch.float, pixels.device)
        return levels[:_POOLED_LEVELS], proposed, window_size

    def _proposal_losses(
        self,
        proposed: Predictions,
        targets: Targets,
        objective: Objective,
        unlabelled: Unlabelled | None,
    ) -> dict[str, Tensor]:
        logits, codes, pyramid = proposed
        image_count, row_count, _ = logits.shape
        class_agnostic = targets._replace(labels=torch.zeros_like(targets.labels))
        envelopes = horizontal_boxes(targets.boxes)
        matches, ignored = match_anchors(
            proposed, self._anchors, class_agnostic, envelopes, objective, _ANCHOR_IOU_THRESHOLDS
        )
        if unlabelled is not None:
            rows = torch.arange(row_count, device=logits.device)
            every_anchor = self._anchors.at(rows, pyramid).expand(image_count, -1, -1)
            ignored = ignored | unlabelled.batch_ignore_mask(every_anchor).any(dim=2)

        anchors = self._anchors.at(matches.rows, pyramid)
        errors = matches.gather(codes) - self.encode_proposals(matches.targets.boxes, anchors)
        box_losses = smooth_l1(errors).sum(dim=1)
        return {
            "proposal score": focal_loss(logits, matches.target_scores(logits), ignored[..., None]),
            # At half weight: the second stage refines these boxes.
            "proposal box": matches.weighted_mean(box_losses, image_count) / 2,
        }

    def _region_class_loss(
        self,
        logits: Tensor,
        samples: RegionSamples,
        targets: Targets,
        unlabelled: Unlabelled | None,
    ) -> Tensor:
        """Cross-entropy, over the sum of the probabilities of all the answers that are right."""
        # The background is column 0, and the index -1 reads the 0 that is padded on.
        columns = F.pad(targets.labels + 1, (0, 1))[samples.objects]
        is_right = F.one_hot(columns, logits.shape[1]).bool()
        if unlabelled is not None:
            # For a region with no label, any class that may be unlabelled there is right too.
            may_be_unlabelled = unlabelled.ignore_mask(samples.regions, samples.images)
            is_right[:, 1:] |= may_be_unlabelled & (samples.objects < 0)[:, None]
        log_probabilities = logits.log_softmax(dim=1).masked_fill(~is_right, -torch.inf)
        return -log_probabilities.logsumexp(dim=1).mean()

    def _region_box_loss(
        self, deltas: Tensor, samples: RegionSamples, targets: Targets, objective: Objective
    ) -> Tensor:
        is_positive = samples.objects >= 0
        regions = samples.regions[is_positive]
        truth = targets.boxes[samples.objects[is_positive]]
        losses = delta_losses(self._coder, deltas[is_positive], regions, truth, objective)
        return losses.sum() / max(1, len(losses))

    def _sample(
        self,
        levels: Sequence[Tensor],
        proposed: Predictions,
        window_size: Tensor,
        targets: Targets,
        objective: Objective,
    ) -> RegionSamples:
        """Choose and pool the regions to train on, one image at a time."""
        count = max(_FEWEST_REGIONS, int(window_size.prod()) // _PIXELS_PER_REGION)
        pyramid = proposed.pyramid
        logits = proposed.logits.detach().split(1)
        codes = proposed.codes.detach().split(1)
        maps_by_image = zip(*(level.float().split(1) for level in levels), strict=True)

        samples = []
        for image, maps in enumerate(maps_by_image):
            objects = (targets.images == image).nonzero()[:, 0]
            true_regions = self.as_regions(targets.boxes[objects])
            predictions = Predictions(logits[image], codes[image], pyramid)
            top_n = _PROPOSALS_PER_REGION * count
            proposals = self.select_proposals(predictions, window_size, top_n)
            # With the true regions among them, there are positives from the first step.
            candidates = torch.cat([proposals, true_regions])
            regions, assigned = sample_regions(candidates, true_regions, objective, count)
            # From this image's objects to the batch's. The index -1 reads the -1 that is padded on.
            assigned = F.pad(objects, (0, 1), value=-1)[assigned]
            order, pooled = self._pool_by_level(regions, maps, pyramid.strides)
            images = torch.full_like(order, image)
            samples.append(RegionSamples(regions[order], images, assigned[order], pooled))
        return RegionSamples(*map(torch.cat, zip(*samples, strict=True)))

    def _pool_by_level(
        self, regions: Tensor, levels: Sequence[Tensor], strides: Tensor
    ) -> tuple[Tensor, Tensor]:
        """An order of the regions, level by level, and their samples in that order."""
        # Neighbours in turn, so that pooling finds their part of the map in the cache.
        band = (regions[:, 1] / _BAND_HEIGHT).floor()
        order = (band * LARGEST_WINDOW + regions[:, 0]).argsort()

        # FPN's rule: a region goes up a level each time that its size doubles.
        least_sizes = regions.new_tensor([2**level - 1e-6 for level in range(1, len(levels))])
        sizes = (regions[:, 2:3] * regions[:, 3:4]).sqrt() / _FINEST_SIZE
        region_levels = (sizes >= least_sizes).long().sum(dim=1)[order]
        groups = [order[(region_levels == level).nonzero()[:, 0]] for level in range(len(levels))]

        pooled = []
        for level, (features, group) in enumerate(zip(levels, groups, strict=True)):
            centre_and_size, angle = regions[group].split([4, 1], dim=1)
            in_cells = torch.cat([centre_and_size / strides[level], angle], dim=1)
            pooled.append(self.pool(features, in_cells))
        return torch.cat(groups), self.concat_pooled(pooled)
