"""The two-stage detector: propose regions, pool each on its own level, classify and refine."""

from abc import abstractmethod
from collections.abc import Hashable, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torchvision.ops import nms

from odet_edge.geometry import box_envelopes, normalize_le90
from odet_edge.spec import LARGEST_WINDOW
from odet_export.models.backbones.timm_fpn import TimmFPN
from odet_export.models.base import DetectorModule
from odet_export.models.coders import Anchors, DeltaCoder, upright, without_slivers
from odet_export.models.layers import RARE, Normalize, as_output, joint_conv
from odet_export.models.losses.by_overlap import match_anchors, sample_regions
from odet_export.models.losses.matching import Targets
from odet_export.models.losses.objective import Objective, focal_loss, full_precision, smooth_l1
from odet_export.models.losses.unlabelled import Unlabelled
from odet_export.models.pyramid import Predictions, vector
from odet_export.models.settings import Settings

POOLED_SIDE = 7
# Proposals under a floor are dropped. An export finds the comparison in the graph, and raises it.
_NO_FLOOR = -1e4  # as a logit
_ALWAYS_KEPT = 100
_POOLED_LEVELS = 4
_BAND = 64  # px
_FINEST_SIZE = 56  # regions under twice this many pixels across are pooled on the finest level
_UNDECIDED_IOU = (0.3, 0.7)
# A crop trains on as many regions as its area earns: 512 at 1024 px, out of four times as many.
_PIXELS_PER_REGION, _FEWEST_REGIONS, _PROPOSALS_PER_REGION = 2048, 48, 4


class ProposalHead(nn.Module):
    def __init__(self, width: int, anchor_count: int, code_size: int) -> None:
        super().__init__()
        self.rpn_conv = nn.Conv2d(width, width, 3, padding=1)
        self.conv_cls = as_output(nn.Conv2d(width, anchor_count, 1), RARE)
        self.conv_bbox = as_output(nn.Conv2d(width, anchor_count * code_size, 1))

    def forward(self, features: Tensor) -> tuple[Tensor, ...]:
        layers = [self.conv_cls, self.conv_bbox]
        both = joint_conv(F.relu(self.rpn_conv(features)), layers)
        return both.split([layer.out_channels for layer in layers], dim=1)


class RegionHead(nn.Module):
    def __init__(self, width: int, class_count: int) -> None:
        super().__init__()
        self.fc6, self.fc7 = nn.Linear(width * POOLED_SIDE**2, 1024), nn.Linear(1024, 1024)
        self.fc_cls = as_output(nn.Linear(1024, 1 + class_count))
        self.fc_reg = as_output(nn.Linear(1024, 5))

    def forward(self, pooled: Tensor) -> tuple[Tensor, Tensor]:
        """The logits of the background and of each class, and the box deltas."""
        hidden = F.relu(self.fc7(F.relu(self.fc6(pooled))))
        return self.fc_cls(hidden), self.fc_reg(hidden)


class TwoStageDetector(DetectorModule):
    def __init__(
        self, settings: Settings, class_count: int, code_size: int, coder: DeltaCoder
    ) -> None:
        super().__init__()
        self._settings, self._code_size, self._coder = settings, code_size, coder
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
        levels, proposed, size = self._propose(pixels)
        regions = self.select(proposed, size, self._settings.rpn_pre_nms_top_n)
        order, pooled = self._pool_by_level(regions, levels, proposed.pyramid.strides)
        logits, deltas = self.roi_head(pooled)
        regions, chances = regions[order], logits.softmax(dim=1)[:, 1:]

        if self._settings.roi_inference_top_class_only:
            scores, labels = chances.max(dim=1)
            rows = (scores >= score_threshold).nonzero()[:, 0]
            scores, labels = scores[rows], labels[rows]
        else:
            rows, labels = (chances >= score_threshold).nonzero().unbind(1)
            scores = chances[rows, labels]
        boxes = normalize_le90(self._coder.decode(deltas[rows], regions[rows]))
        return without_slivers(boxes, scores, labels)

    def losses(
        self,
        pixels: Tensor,
        targets: Targets,
        objective: Objective,
        unlabelled: Unlabelled | None = None,
    ) -> dict[str, Tensor]:
        levels, proposed, size = self._propose(pixels)
        proposed = proposed.in_float32()
        with full_precision(pixels):
            losses = self._proposal_losses(proposed, targets, objective, unlabelled)
            samples = self._sample(levels, proposed, size, targets, objective)
            regions, images, objects, pooled = samples
        logits, deltas = (values.float() for values in self.roi_head(pooled))
        with full_precision(pixels):
            hit, wanted = objects >= 0, F.pad(targets.labels + 1, (0, 1))[objects]
            truth = targets.boxes[objects[hit]]
            each = self._coder.losses(deltas[hit], regions[hit], truth, objective)
            box_loss = each.sum() / max(1, len(each))
            # For a region with no label, any class that may be unlabelled there is right too.
            is_right = F.one_hot(wanted, logits.shape[1]).bool()
            if unlabelled is not None:
                is_right[:, 1:] |= unlabelled.excuses(regions, images) & ~hit[:, None]
            log_chances = logits.log_softmax(dim=1).masked_fill(~is_right, -torch.inf)
            return losses | {"class": -log_chances.logsumexp(dim=1).mean(), "box": box_loss}

    def class_rows(self, classes: Sequence[str]) -> list[Hashable]:
        return [None, *classes]

    def class_layers(self) -> list[nn.Module]:
        return [self.roi_head.fc_cls]

    def select(self, proposed: Predictions, size: Tensor, most: int) -> Tensor:
        """The best regions: one ranking and one NMS across all levels, not one for each."""
        settings, logits = self._settings, proposed.logits.flatten()
        # Twice as many as are wanted, since some turn out to be empty.
        count = vector([logits.shape[0], 2 * most], torch.long, size.device)
        best, rows = logits.topk(count.min())  # type: ignore[arg-type]
        anchors = self._anchors.at(rows, proposed.pyramid)
        regions, usable = self.decode_proposals(proposed.codes.squeeze(0)[rows], anchors, size)
        is_likely = (best >= _NO_FLOOR) | (best >= best[:_ALWAYS_KEPT].min())
        kept = (usable & is_likely).nonzero()[:most, 0]
        regions = regions[kept]
        apart = nms(box_envelopes(regions), best[kept].sigmoid(), settings.rpn_nms_threshold)
        return regions[apart[: settings.rpn_post_nms_top_n]]

    def _propose(self, pixels: Tensor) -> tuple[list[Tensor], Predictions, Tensor]:
        """The pyramid's maps, the first stage's output, and the window's width and height."""
        levels = self.backbone(self.normalize(pixels))
        outputs = [self.rpn_head(features) for features in levels]
        proposed = Predictions.from_maps(outputs, 1, self._code_size, self.backbone.strides, pixels)
        size = vector([pixels.shape[2], pixels.shape[1]], torch.float, pixels.device)
        return levels[:_POOLED_LEVELS], proposed, size

    def _proposal_losses(
        self,
        proposed: Predictions,
        targets: Targets,
        objective: Objective,
        unlabelled: Unlabelled | None,
    ) -> dict[str, Tensor]:
        anything = targets._replace(labels=torch.zeros_like(targets.labels))
        found, ignored = match_anchors(
            proposed, self._anchors, anything, upright(targets.boxes), objective, _UNDECIDED_IOU
        )
        anchors = self._anchors.at(found.rows, proposed.pyramid)
        errors = found.gather(proposed.codes) - self.encode_proposals(found.targets.boxes, anchors)
        wanted = found.wanted_scores(proposed.logits)
        if unlabelled is not None:
            rows = torch.arange(wanted.shape[1], device=wanted.device)
            every_anchor = self._anchors.at(rows, proposed.pyramid).expand(len(wanted), -1, -1)
            ignored = ignored | unlabelled.excuses_in_batch(every_anchor).any(dim=2)
        return {
            "proposal score": focal_loss(proposed.logits, wanted, ignored[..., None]),
            "proposal box": found.weighted_mean(smooth_l1(errors).sum(dim=1), len(wanted)) / 2,
        }

    def _sample(
        self,
        levels: Sequence[Tensor],
        proposed: Predictions,
        size: Tensor,
        targets: Targets,
        objective: Objective,
    ) -> tuple[Tensor, ...]:
        """The batch's regions to train on, each one's image and object or -1, and samples."""
        count, samples = max(_FEWEST_REGIONS, int(size.prod()) // _PIXELS_PER_REGION), []
        logits, codes, pyramid = proposed
        by_image = (part.float().split(1) for part in (logits.detach(), codes.detach(), *levels))
        for image, (its_logits, its_codes, *maps) in enumerate(zip(*by_image, strict=True)):
            objects = (targets.images == image).nonzero()[:, 0]
            perfect = self.as_regions(targets.boxes[objects])
            own = Predictions(its_logits, its_codes, pyramid)
            offered = torch.cat([self.select(own, size, _PROPOSALS_PER_REGION * count), perfect])
            regions, owners = sample_regions(offered, perfect, objective, count)
            order, pooled = self._pool_by_level(regions, maps, pyramid.strides)
            owners = F.pad(objects, (0, 1), value=-1)[owners]
            samples.append((regions[order], torch.full_like(order, image), owners[order], pooled))
        return tuple(map(torch.cat, zip(*samples, strict=True)))

    def _pool_by_level(
        self, regions: Tensor, levels: Sequence[Tensor], strides: Tensor
    ) -> tuple[Tensor, Tensor]:
        """An order of the regions, level by level, and their samples in that order."""
        # Neighbours in turn, so that pooling finds their part of the map in the cache.
        order = ((regions[:, 1] / _BAND).floor() * LARGEST_WINDOW + regions[:, 0]).argsort()
        steps = regions.new_tensor([2**level - 1e-6 for level in range(1, len(levels))])
        sizes = (regions[:, 2:3] * regions[:, 3:4]).sqrt() / _FINEST_SIZE
        homes = (sizes >= steps).long().sum(dim=1)[order]
        groups = [order[(homes == level).nonzero()[:, 0]] for level in range(len(levels))]
        pooled = []
        for level, (features, group) in enumerate(zip(levels, groups, strict=True)):
            place, angle = regions[group].split([4, 1], dim=1)
            pooled.append(self.pool(features, torch.cat([place / strides[level], angle], dim=1)))
        return torch.cat(groups), self.join(pooled)
