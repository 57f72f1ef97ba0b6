"""A small, repeatable sample of a scene's pixels, for the choices that are made once per scene."""

from collections.abc import Callable, Iterator
from math import ceil

import numpy as np

from odet_edge.scenes.raster import Raster
from odet_edge.scenes.window import Window

Masked = tuple[np.ndarray, np.ndarray | None]  # values, and which are valid unless all are

_SIDE, _WANTED, _ENOUGH = 64, 256, 32
_AREA_SIDE = 16 * _SIDE


def sample_patches(raster: Raster, read: Callable[[Window], Masked]) -> list[Masked]:
    """Patches with data from all over the scene, at full resolution so that speckle shows."""
    whole = Window(0, 0, raster.width, raster.height)
    areas = [area for area in whole.split(_AREA_SIDE) if not raster.is_unwritten(area)]
    cells = _pick_cells(areas)
    patches = [patch for cell in cells if _has_data(*(patch := read(cell)))]
    if len(patches) >= min(_ENOUGH, len(cells)):
        return patches
    # The scene is nearly all nodata: one pass over it finds what there is.
    patches, every = [], 1
    found = (patch for area in areas for patch in _cells_with_data(area, *read(area)))
    for index, patch in enumerate(found):
        if index % every == 0:
            patches.append(patch)
        if len(patches) > 2 * _WANTED:
            patches, every = patches[::2], 2 * every
    return patches


def in_any_band(flags: np.ndarray) -> np.ndarray:
    """`any(axis=2)` for one or three bands, many times faster."""
    return np.asarray(flags[..., 0] | flags[..., flags.shape[2] // 2] | flags[..., -1])


def _pick_cells(areas: list[Window]) -> list[Window]:
    """In file order, so that each block is decoded once."""
    rng = np.random.default_rng(0)
    chosen = [areas[index] for index in rng.permutation(len(areas))[:_WANTED]]
    total = sum(area.width * area.height for area in chosen)
    cells = []
    for area in chosen:
        options, count = area.split(_SIDE), ceil(_WANTED * area.width * area.height / total)
        cells += [options[index] for index in rng.permutation(len(options))[:count]]
    return sorted(cells, key=lambda cell: (cell.top, cell.left))


def _cells_with_data(
    area: Window, values: np.ndarray, valid: np.ndarray | None
) -> Iterator[Masked]:
    if _has_data(values, valid):
        for cell in area.split(_SIDE):
            place = cell.relative_to(area).slices
            patch = values[place].copy(), None if valid is None else valid[place].copy()
            if _has_data(*patch):
                yield patch


def _has_data(values: np.ndarray, valid: np.ndarray | None) -> bool:
    filled = in_any_band(values != 0)  # pure 0 surrounds many scenes that declare no nodata
    return bool((filled if valid is None else filled & valid).any())
