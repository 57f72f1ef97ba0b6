"""Rotated Faster R-CNN: horizontal proposals, which only the second stage rotates."""

from math import log

import torch
from torch import Tensor
from torch.nn import functional as F
from torchvision.ops import roi_align

from odet_edge.geometry import box_envelopes
from odet_export.models.coders import DeltaCoder, boxes_between, horizontal_boxes
from odet_export.models.settings import Settings
from odet_export.models.two_stage import MAX_LOG_SCALE, POOLED_SIDE, TwoStageDetector

_PROPOSAL_CODER = DeltaCoder(max_log_scale=log(16))  # the published models have this limit


class RotatedFasterRCNN(TwoStageDetector):
    def __init__(self, settings: Settings, class_count: int) -> None:
        coder = DeltaCoder.from_settings(settings, proj_xy=False, max_log_scale=MAX_LOG_SCALE)
        super().__init__(settings, class_count, code_size=4, coder=coder)

    def as_regions(self, boxes: Tensor) -> Tensor:
        return horizontal_boxes(boxes)

    def encode_proposals(self, boxes: Tensor, anchors: Tensor) -> Tensor:
        return _PROPOSAL_CODER.encode(horizontal_boxes(boxes), anchors)[:, :4]

    def decode_proposals(
        self, codes: Tensor, anchors: Tensor, window_size: Tensor
    ) -> tuple[Tensor, Tensor]:
        boxes = _PROPOSAL_CODER.decode(F.pad(codes, (0, 1)), anchors)
        # Clipped to the window.
        bounds = box_envelopes(boxes).clamp(min=0)
        low = torch.minimum(bounds[:, :2], window_size)
        high = torch.minimum(bounds[:, 2:], window_size)
        regions = boxes_between(low, high)
        short_side = torch.minimum(regions[:, 2], regions[:, 3])
        return regions, short_side > self._settings.rpn_min_size

    def pool(self, features: Tensor, regions: Tensor) -> Tensor:
        rois = F.pad(box_envelopes(regions), (1, 0))  # the first column is the image's index, 0
        pooled = roi_align(
            features, rois, POOLED_SIDE, spatial_scale=1, sampling_ratio=0, aligned=True
        )
        return pooled.flatten(1)
