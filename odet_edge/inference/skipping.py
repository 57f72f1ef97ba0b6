"""Skipping empty ground: a look at a window's coarse copy tells which parts to search.

The network is taught the specks that small objects become at the coarse pass's resolution. It
cannot box them, but over open sea it scores nothing at all, even at a very low threshold.
"""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from odet_edge.geometry import box_envelopes
from odet_edge.inference.network import Network
from odet_edge.inference.tiling import round_up
from odet_edge.scenes import Window
from odet_edge.spec import WINDOW_MULTIPLE, CoarsePass

_CONTEXT = 96  # px around a sign of an object: with less, the network's scores would change
_RIM = 32  # px along a region's edge, where the network sees too little to be believed
_MOST_SHARE = 0.8  # of a window: past this, searching its regions one by one saves nothing
_LENGTH_SLACK = 1.25  # a sign's length is only a guess at its object's
_STRIP_HEIGHT = 32  # coarse px: a tenth of a window


class Region(NamedTuple):
    """A part of a window to search, in the window's pixels."""

    area: Window
    trusted: Window  # the area, less its rim wherever the window goes on

    def holds(self, boxes: np.ndarray) -> np.ndarray:
        """Which boxes are centred in the trusted part, or past an edge that has no rim."""
        centres = boxes[:, :2].clip(self.area[:2], np.subtract(self.area[2:], 1))
        is_inside = (centres >= self.trusted[:2]) & (centres < self.trusted[2:])
        return np.asarray(is_inside.all(axis=1))


class Screening(NamedTuple):
    regions: list[Region] | None  # None for the whole window
    may_hold_large: bool  # whether the coarse pass could find anything here


UNSCREENED = Screening(None, may_hold_large=True)
EMPTY = Screening([], may_hold_large=False)


def screen(
    network: Network, coarse: np.ndarray, window: Window, coarse_pass: CoarsePass, threshold: float
) -> Screening:
    """What to search in a window, given its pixels at the coarse pass's resolution."""
    factor = coarse_pass.factor
    # Busy ground shows in one strip across it, which spares it the cost of a look at the rest.
    if len(coarse) > 4 * _STRIP_HEIGHT:
        strip = coarse[len(coarse) // 2 :][:_STRIP_HEIGHT]
        signs = _signs(network, strip, factor, threshold)
        height = factor * _STRIP_HEIGHT
        signs = signs[signs[:, 2] < height]  # the strip's own edges look like a long hull
        if _regions_if_few(signs, window.width, height) is None:
            return UNSCREENED
    signs = _signs(network, coarse, factor, threshold)
    # Half, as the window may hold only a piece of a large object.
    may_hold_large = bool((signs[:, 2] >= coarse_pass.shortest / 2).any())
    signs = signs[signs[:, 2] <= _LENGTH_SLACK * coarse_pass.longest]  # the rest is for that pass
    return Screening(_regions_if_few(signs, window.width, window.height), may_hold_large)


def _signs(network: Network, coarse: np.ndarray, factor: int, threshold: float) -> np.ndarray:
    """Boxes at the full resolution, around whatever might be an object."""
    height, width = coarse.shape[:2]
    # Mirrored, as the edge of a black border would be a sign itself.
    padding = [(0, round_up(height) - height), (0, round_up(width) - width), (0, 0)]
    boxes = network(np.pad(coarse, padding, "symmetric"), threshold).boxes
    return boxes[np.isfinite(boxes).all(axis=1)] * [factor, factor, factor, factor, 1]


def _regions_if_few(signs: np.ndarray, width: int, height: int) -> list[Region] | None:
    if not len(signs):
        return []
    regions = _regions_around(signs, width, height)
    searched = sum(region.area.width * region.area.height for region in regions)
    return regions if searched <= _MOST_SHARE * width * height else None


def _regions_around(boxes: np.ndarray, width: int, height: int) -> list[Region]:
    """Rectangles that do not meet, on the network's grid so that it sees them as in the window."""
    cell = WINDOW_MULTIPLE
    reach = box_envelopes(boxes) + [-_CONTEXT, -_CONTEXT, _CONTEXT + cell, _CONTEXT + cell]
    is_wanted = _covered_cells(reach // cell, round_up(width) // cell, round_up(height) // cell)
    whole = Window(0, 0, is_wanted.shape[1], is_wanted.shape[0])
    areas = (
        Window(*(cell * bound for bound in cells)).within(width, height)
        for cells in _cut_apart(is_wanted, whole)
    )
    return [Region(area, _without_rim(area, width, height)) for area in areas]


def _covered_cells(rectangles: np.ndarray, columns: int, rows: int) -> np.ndarray:
    """Which cells of a grid lie in any rectangle: their corners' summed-area table counts them."""
    left, top, right, bottom = rectangles.clip(0, [columns, rows, columns, rows]).astype(int).T
    corners = np.zeros((rows + 1, columns + 1), int)
    np.add.at(corners, (top, left), 1)
    np.add.at(corners, (top, right), -1)
    np.add.at(corners, (bottom, left), -1)
    np.add.at(corners, (bottom, right), 1)
    return np.asarray(corners.cumsum(axis=0).cumsum(axis=1)[:rows, :columns] > 0)


def _cut_apart(is_wanted: np.ndarray, within: Window) -> Iterator[Window]:
    """Rectangles around the wanted cells, by cutting along empty rows and columns (an XY cut)."""
    cells = is_wanted[within.slices]
    rows = _runs(cells.any(axis=1), within.top)
    columns = _runs(cells.any(axis=0), within.left)
    for (top, bottom), (left, right) in product(rows, columns):
        part = Window(left, top, right, bottom)
        yield from [part] if part == within else _cut_apart(is_wanted, part)


def _runs(flags: ArrayLike, offset: int) -> list[list[int]]:
    """The start and the end of each run of true values."""
    changes = np.flatnonzero(np.diff(flags, prepend=False, append=False))
    return (offset + changes).reshape(-1, 2).tolist()


def _without_rim(area: Window, width: int, height: int) -> Window:
    return Window(
        area.left + _RIM if area.left > 0 else 0,
        area.top + _RIM if area.top > 0 else 0,
        area.right - _RIM if area.right < width else width,
        area.bottom - _RIM if area.bottom < height else height,
    )
