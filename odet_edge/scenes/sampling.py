"""A small, repeatable sample of a scene's pixels, for the choices that are made once per scene."""

import random
from collections.abc import Callable, Iterator, Sequence
from itertools import islice, product
from math import ceil

import numpy as np

from odet_edge.scenes.raster import Masked, Raster
from odet_edge.scenes.window import Window

Reader = Callable[[Window], Masked]

PATCH_SIDE = 64
FULL_SAMPLE = 256  # patches: a million pixels

_AREA_SIDE = 16 * PATCH_SIDE
_MOST_AREAS = 64  # that patches come from, as each costs the decoding of its blocks
_MOST_AREAS_TRIED = 1024  # in a sparse file
_ENOUGH = 1 / 8  # of the patches that were wanted
_SEARCH_RADIUS = 3  # areas, around the data of a scene that is nearly all nodata


def sample_patches(
    raster: Raster, read: Reader, count: int = FULL_SAMPLE, near: Window | None = None
) -> list[Masked]:
    """Patches with data from all over the scene, at full resolution so that speckle shows.

    The work is bounded. In a huge scene that is nearly all nodata, `near` tells where to look.
    """
    cells = _pick_cells(raster, count)
    read_cells = zip(cells, _read_all(raster, read, cells), strict=True)
    found = {cell: patch for cell, patch in read_cells if has_data(*patch)}
    if len(found) >= _ENOUGH * len(cells) > 0:
        return list(found.values())
    if not is_searched_whole(raster):
        near = next(iter(found), None) or near or raster.known_data()
        if near is None:
            return []
    patches: list[Masked] = []
    every = 1
    for index, patch in enumerate(_search(raster, read, near)):
        if index % every == 0:
            patches.append(patch)
        if len(patches) > count:
            patches = patches[::2]
            every *= 2
    return patches


def spread_patches(raster: Raster, read: Reader, count: int) -> list[Masked]:
    """Patches from all over the scene, whatever they hold."""
    return raster.read_each(read, _pick_cells(raster, count))


def is_searched_whole(raster: Raster) -> bool:
    """Whether a sample is sure to find the scene's data, however little there is."""
    columns, rows = _area_grid(raster)
    return columns * rows <= (2 * _SEARCH_RADIUS + 1) ** 2


def border_patches(raster: Raster, read: Reader) -> list[Masked]:
    """The corners and the middles of the sides, where even a thin border of fill shows."""
    right = max(raster.width - PATCH_SIDE, 0)
    bottom = max(raster.height - PATCH_SIDE, 0)
    corners = set(product((0, bottom), (0, right // 2, right)))
    corners |= {(bottom // 2, 0), (bottom // 2, right)}
    windows = (Window(x, y, x + PATCH_SIDE, y + PATCH_SIDE) for y, x in sorted(corners))
    return _read_all(raster, read, [w.within(raster.width, raster.height) for w in windows])


def has_data(values: np.ndarray, valid: np.ndarray | None) -> bool:
    """Whether the valid pixels vary. A flat patch is fill, or tells nothing."""
    if valid is not None:
        values = values[valid][None]
    if not values.size:
        return False
    row = values[0]
    return bool(row[0, 0] != row[-1, 0] or (values != row).any() or (row != row[0]).any())


def stack_patches(patches: Sequence[Masked], bands: int) -> np.ndarray:
    """`[N, side, side, bands]` floats, with NaN where there is no data."""
    stack = np.full((len(patches), PATCH_SIDE, PATCH_SIDE, bands), np.nan, np.float32)
    for layer, (values, valid) in zip(stack, patches, strict=True):
        part = layer[: values.shape[0], : values.shape[1]]
        with np.errstate(over="ignore"):  # only in fill, which is not valid
            part[:] = values
        if valid is not None:
            part[~valid] = np.nan
    return stack


def split_cells(stack: np.ndarray, side: int) -> np.ndarray:
    """`[N, H, W]` patches as `[N, cells, side, side]`."""
    count = PATCH_SIDE // side
    grid = stack.reshape(len(stack), count, side, count, side)
    return grid.swapaxes(2, 3).reshape(len(stack), count * count, side, side)


def quantiles(values: np.ndarray, shares: Sequence[float]) -> np.ndarray:
    """`[len(shares), ...]` quantiles over the last axis, leaving out NaN."""
    ordered = np.sort(values)  # a SIMD sort is many times as fast as `nanquantile`
    last = np.maximum(np.count_nonzero(~np.isnan(values), axis=-1) - 1, 0)
    ranks = np.rint(np.multiply.outer(last, shares)).astype(int)
    return np.moveaxis(np.take_along_axis(ordered, ranks, axis=-1), -1, 0)


def in_any_band(flags: np.ndarray) -> np.ndarray:
    """`any(axis=-1)` for one or three bands, many times faster."""
    return np.asarray(flags[..., 0] | flags[..., flags.shape[-1] // 2] | flags[..., -1])


def _read_all(raster: Raster, read: Reader, cells: Sequence[Window]) -> list[Masked]:
    """A read has a fixed cost, so a small scene is read whole."""
    if raster.width * raster.height > 8 * len(cells) * PATCH_SIDE**2:
        return raster.read_each(read, cells)
    values, valid = read(Window(0, 0, raster.width, raster.height))
    return [(values[cell.slices], None if valid is None else valid[cell.slices]) for cell in cells]


def _area_grid(raster: Raster) -> tuple[int, int]:
    return ceil(raster.width / _AREA_SIDE), ceil(raster.height / _AREA_SIDE)


def _area(raster: Raster, column: int, row: int) -> Window:
    left = column * _AREA_SIDE
    top = row * _AREA_SIDE
    return Window(left, top, left + _AREA_SIDE, top + _AREA_SIDE).within(
        raster.width, raster.height
    )


def _pick_cells(raster: Raster, count: int) -> list[Window]:
    """In file order, so that each block is decoded once."""
    pick = random.Random(0).sample
    columns, rows = _area_grid(raster)
    tried = pick(range(columns * rows), min(columns * rows, _MOST_AREAS_TRIED))
    areas = (_area(raster, index % columns, index // columns) for index in tried)
    written = (area for area in areas if not raster.is_unwritten(area))
    chosen = list(islice(written, min(count, _MOST_AREAS)))
    total = sum(area.width * area.height for area in chosen)
    cells = []
    for area in chosen:
        across = ceil(area.width / PATCH_SIDE)
        down = ceil(area.height / PATCH_SIDE)
        share = max(round(count * area.width * area.height / total), 1)
        for index in pick(range(across * down), min(share, across * down)):
            left = area.left + index % across * PATCH_SIDE
            top = area.top + index // across * PATCH_SIDE
            right = min(left + PATCH_SIDE, area.right)
            cells.append(Window(left, top, right, min(top + PATCH_SIDE, area.bottom)))
    return sorted(cells, key=lambda cell: (cell.top, cell.left))


def _search(raster: Raster, read: Reader, near: Window | None) -> Iterator[Masked]:
    """Every patch with data in a small scene, or in the part of a large one that is `near`."""
    columns, rows = map(range, _area_grid(raster))
    if near is not None and not is_searched_whole(raster):
        column = (near.left + near.right) // 2 // _AREA_SIDE
        row = (near.top + near.bottom) // 2 // _AREA_SIDE
        columns = columns[max(column - _SEARCH_RADIUS, 0) : column + _SEARCH_RADIUS + 1]
        rows = rows[max(row - _SEARCH_RADIUS, 0) : row + _SEARCH_RADIUS + 1]
    for row, column in product(rows, columns):
        area = _area(raster, column, row)
        if raster.is_unwritten(area):
            continue
        values, valid = read(area)
        if not has_data(values, valid):
            continue
        for cell in area.split(PATCH_SIDE):
            place = cell.relative_to(area).slices
            patch = values[place].copy(), None if valid is None else valid[place].copy()
            if has_data(*patch):
                yield patch
