"""Rotated Faster R-CNN: upright proposals, which only the second stage turns."""

from math import log

import torch
from torch import Tensor
from torch.nn import functional as F
from torchvision.ops import roi_align

from odet_edge.geometry import box_envelopes
from odet_export.models.coders import DeltaCoder, upright
from odet_export.models.settings import Settings
from odet_export.models.two_stage import POOLED_SIDE, TwoStageDetector

_PROPOSAL_CODER = DeltaCoder(size_limit=log(16))


class RotatedFasterRCNN(TwoStageDetector):
    def __init__(self, settings: Settings, class_count: int) -> None:
        coder = DeltaCoder.from_settings(settings, shift_turns=False, size_limit=log(62.5))
        super().__init__(settings, class_count, code_size=4, coder=coder)

    def as_regions(self, boxes: Tensor) -> Tensor:
        return upright(boxes)

    def encode_proposals(self, boxes: Tensor, anchors: Tensor) -> Tensor:
        return _PROPOSAL_CODER.encode(upright(boxes), anchors)[:, :4]

    def decode_proposals(
        self, codes: Tensor, anchors: Tensor, size: Tensor
    ) -> tuple[Tensor, Tensor]:
        bounds = box_envelopes(_PROPOSAL_CODER.decode(F.pad(codes, (0, 1)), anchors)).clamp(min=0)
        low, high = torch.minimum(bounds[:, :2], size), torch.minimum(bounds[:, 2:], size)
        regions = F.pad(torch.cat([(low + high) / 2, high - low], dim=1), (0, 1))
        return regions, torch.minimum(regions[:, 2], regions[:, 3]) > self._settings.rpn_min_size

    def pool(self, features: Tensor, regions: Tensor) -> Tensor:
        in_first_image = F.pad(box_envelopes(regions), (1, 0))
        return roi_align(features, in_first_image, POOLED_SIDE, 1, 0, aligned=True).flatten(1)
