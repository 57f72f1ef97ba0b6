"""Where a batch may hold objects that have no label, so that finding one is no mistake."""

from typing import NamedTuple

import torch
from torch import Tensor

CELL = 4  # px: under half of the smallest object that is worth ignoring


class Unlabelled(NamedTuple):
    # [B, classes, H / CELL, W / CELL]: under this length, an object centred here may lack a label.
    lengths: Tensor

    def ignore_mask(self, boxes: Tensor, images: Tensor) -> Tensor:
        """`[..., classes]`: whether each box, in its image, could be such an object."""
        rows, columns = self.lengths.shape[2:]
        boxes = torch.nan_to_num(boxes)
        column = (boxes[..., 0] / CELL).clamp(0, columns - 1).long()
        row = (boxes[..., 1] / CELL).clamp(0, rows - 1).long()
        length = boxes[..., 2:4].amax(dim=-1, keepdim=True)
        return length < self.lengths[images, :, row, column]

    def batch_ignore_mask(self, boxes: Tensor) -> Tensor:
        """`ignore_mask`, for `[B, rows, 5]` boxes."""
        images = torch.arange(len(boxes), device=boxes.device)[:, None]
        return self.ignore_mask(boxes, images)
