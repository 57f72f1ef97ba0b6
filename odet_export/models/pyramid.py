"""The points of a feature pyramid: every level's cells in one row-major list, finest first."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor


def flatten_levels(maps: Sequence[Tensor], width: int) -> Tensor:
    """`[B, anchors * width, h, w]` maps as one `[B, points * anchors, width]` tensor."""
    rows = [level.permute(0, 2, 3, 1).flatten(1, 2) for level in maps]
    return torch.cat(rows, dim=1).reshape(maps[0].shape[0], -1, width)


def size_tensor(values: Sequence[Any], dtype: torch.dtype, device: torch.device) -> Tensor:
    """Sizes as a tensor. While tracing they are tensors already, and must not become constants."""
    zero = torch.zeros((), dtype=dtype, device=device)
    return torch.stack([zero + value for value in values])


class Pyramid:
    """Finds points by index, so that a graph never builds the whole grid."""

    def __init__(self, maps: Sequence[Tensor], strides: Sequence[int]) -> None:
        device = maps[0].device
        cell_counts = [level.shape[2] * level.shape[3] for level in maps[:-1]]
        self.rows = size_tensor([level.shape[2] for level in maps], torch.long, device)
        self.columns = size_tensor([level.shape[3] for level in maps], torch.long, device)
        self.starts = size_tensor([0, *accumulate(cell_counts)], torch.long, device)
        self.strides = torch.tensor(strides, dtype=torch.float, device=device)

    def with_measured_strides(self, pixels: Tensor) -> Self:
        """Take window size over map size as the stride wherever that is a whole number.

        The published models do: in a 480 px window their 8 cell level has stride 60, not 64.
        """
        height, width = size_tensor(pixels.shape[1:3], torch.float, pixels.device)
        stride_y = height / self.rows
        stride_x = width / self.columns
        stride = (stride_y + stride_x) / 2
        # A thousandth of the stride and at least 0.01 px, for parity with those models.
        tolerance = (torch.maximum(stride_y, stride_x) / 1000).clamp(min=0.01)
        is_square = (stride_y - stride_x).abs() <= tolerance
        is_whole = (stride - stride.round()).abs() <= tolerance
        self.strides = torch.where(is_square & is_whole, stride.round(), self.strides)
        return self

    def levels(self, indices: Tensor) -> Tensor:
        has_started = indices.unsqueeze(-1) >= self.starts[1:]
        # Not dim=-1: before 1.32, ONNX Runtime ignores a negative axis when the tensor is empty.
        return has_started.long().sum(dim=indices.ndim)

    def points(self, indices: Tensor) -> Tensor:
        """`(x, y, stride)` of each index, at the centre of its cell."""
        level = self.levels(indices)
        cell = indices - self.starts[level]
        columns = self.columns[level]
        stride = self.strides[level]
        row = torch.div(cell, columns, rounding_mode="trunc")
        column = cell - row * columns
        x = (column.float() + 0.5) * stride
        y = (row.float() + 0.5) * stride
        return torch.stack([x, y, stride], dim=-1)

    def indices_near(self, centres: Tensor, radius: int) -> Tensor:
        """For each centre, the points within `radius` cells of it on each level; -1 off the map."""
        # The axes are centre, level, row offset and column offset.
        rows = self.rows[:, None, None]
        columns = self.columns[:, None, None]
        starts = self.starts[:, None, None]
        strides = self.strides[:, None, None]
        x, y = centres.clamp(min=0).T[..., None, None, None]

        offsets = torch.arange(-radius, radius + 1, device=centres.device)
        column = torch.minimum((x / strides).long(), columns - 1) + offsets
        row = torch.minimum((y / strides).long(), rows - 1) + offsets[:, None]
        on_map = (column >= 0) & (column < columns) & (row >= 0) & (row < rows)
        indices = starts + row * columns + column
        return torch.where(on_map, indices, -1).flatten(1)


class Predictions(NamedTuple):
    """A row for each point, or each anchor, of the pyramid."""

    logits: Tensor  # [B, rows, classes]
    codes: Tensor  # [B, rows, ...], in the family's own encoding
    pyramid: Pyramid

    @classmethod
    def from_maps(
        cls,
        outputs: Sequence[tuple[Tensor, ...]],
        class_count: int,
        code_size: int,
        strides: Sequence[int],
        pixels: Tensor,
    ) -> "Predictions":
        """From a published head's logit and code maps at each level."""
        logits, codes = zip(*outputs, strict=True)
        pyramid = Pyramid(logits, strides).with_measured_strides(pixels)
        return cls(flatten_levels(logits, class_count), flatten_levels(codes, code_size), pyramid)

    def in_float32(self) -> "Predictions":
        return Predictions(self.logits.float(), self.codes.float(), self.pyramid)
