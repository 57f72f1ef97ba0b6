"""The points of a feature pyramid: every level's cells in one row-major list, finest first."""

from collections.abc import Sequence

import torch
from torch import Tensor


def flatten_levels(maps: Sequence[Tensor]) -> Tensor:
    """`[B, C, h, w]` maps as one `[B, points, C]` tensor."""
    return torch.cat([level.permute(0, 2, 3, 1).flatten(1, 2) for level in maps], dim=1)


def points_at(indices: Tensor, maps: Sequence[Tensor], strides: Sequence[int]) -> Tensor:
    """`(x, y, stride)` of the listed points, without building the whole grid."""
    cell = indices
    columns = torch.zeros_like(indices)
    stride = torch.zeros_like(indices)
    start = 0
    for level, level_stride in zip(maps, strides, strict=True):
        reached = indices >= start
        cell = torch.where(reached, indices - start, cell)
        columns = torch.where(reached, level.shape[3], columns)
        stride = torch.where(reached, level_stride, stride)
        start = start + level.shape[2] * level.shape[3]
    row = torch.div(cell, columns, rounding_mode="trunc")
    step = stride.float()
    x, y = ((cell - row * columns).float() + 0.5) * step, (row.float() + 0.5) * step
    return torch.stack([x, y, step], dim=-1)


def points_around(centres: Tensor, maps: Sequence[Tensor], strides: Sequence[int]) -> Tensor:
    """`[N, levels * 25]` indices of the 5x5 points nearest each centre; -1 where off the map."""
    offsets = torch.arange(-2, 3, device=centres.device)
    indices = []
    start = 0
    for level, stride in zip(maps, strides, strict=True):
        rows, columns = level.shape[2:]
        column = (centres[:, 0] / stride).long().clamp(0, columns - 1)[:, None, None] + offsets
        row = (centres[:, 1] / stride).long().clamp(0, rows - 1)[:, None, None] + offsets[:, None]
        on_map = (column >= 0) & (column < columns) & (row >= 0) & (row < rows)
        indices.append(torch.where(on_map, start + row * columns + column, -1).flatten(1))
        start += rows * columns
    return torch.cat(indices, dim=1)
