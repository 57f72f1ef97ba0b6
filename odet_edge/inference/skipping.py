"""Skipping empty ground: a look at a window's coarse copy tells which parts to search.

The network is taught the specks that small objects become at the coarse pass's resolution. It
cannot box them, but over open sea it scores nothing at all, even at a very low threshold.
"""

from typing import NamedTuple

import numpy as np
import shapely

from odet_edge.geometry import box_envelopes
from odet_edge.inference.network import Candidates, Network
from odet_edge.inference.tiling import round_up
from odet_edge.scenes import Window
from odet_edge.spec import WINDOW_MULTIPLE, CoarsePass

_CONTEXT = 128  # px around a sign of an object: with less, the network's scores would change
_RIM = 32  # px along a region's edge, where the network sees too little to be believed
_MOST_SHARE = 0.6  # of a window: past this, searching its regions one by one saves nothing
_MOST_SIGNS = 400  # so many lie all over a window
_MIDDLE_SIDE = 96  # coarse px: a tenth of a window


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


def screen(
    network: Network, coarse: np.ndarray, window: Window, coarse_pass: CoarsePass, threshold: float
) -> Screening:
    """What to search in a window, given its pixels at the coarse pass's resolution."""
    # Busy ground shows in any small part, which spares it the cost of a look at the rest.
    if min(coarse.shape[:2]) > 2 * _MIDDLE_SIDE:
        middle = _middle(coarse)
        density = len(_signs(network, middle, threshold).scores) / middle.size
        if density * coarse.size > _MOST_SIGNS:
            return UNSCREENED
    signs = _signs(network, coarse, threshold)
    if len(signs.scores) > _MOST_SIGNS:
        return UNSCREENED
    boxes = signs.boxes * [*[coarse_pass.factor] * 4, 1]
    # Half, as the window may hold only a piece of a large object.
    may_hold_large = bool((boxes[:, 2] >= coarse_pass.shortest / 2).any())
    regions = _regions_around(boxes, window.width, window.height)
    searched = sum(region.area.width * region.area.height for region in regions)
    is_worthwhile = searched <= _MOST_SHARE * window.width * window.height
    return Screening(regions if is_worthwhile else None, may_hold_large)


def _signs(network: Network, pixels: np.ndarray, threshold: float) -> Candidates:
    height, width = pixels.shape[:2]
    # Mirrored, as the edge of a black border would be a sign itself.
    padding = [(0, round_up(height) - height), (0, round_up(width) - width), (0, 0)]
    return network(np.pad(pixels, padding, "symmetric"), threshold)


def _middle(pixels: np.ndarray) -> np.ndarray:
    top = (pixels.shape[0] - _MIDDLE_SIDE) // 2
    left = (pixels.shape[1] - _MIDDLE_SIDE) // 2
    return pixels[top : top + _MIDDLE_SIDE, left : left + _MIDDLE_SIDE]


def _regions_around(boxes: np.ndarray, width: int, height: int) -> list[Region]:
    """Rectangles that do not meet, on the network's grid so that it sees them as in the window."""
    bounds = box_envelopes(boxes).clip(0, [width, height, width, height]).astype(int)
    areas = {
        Window(*row).grown(_CONTEXT, WINDOW_MULTIPLE).within(width, height)
        for row in bounds.tolist()
    }
    while areas:
        union = shapely.union_all(shapely.box(*np.transpose(list(areas))))
        joined = shapely.bounds(shapely.get_parts(union)).astype(int).tolist()
        if len(joined) == len(areas):
            break
        areas = {Window(*row) for row in joined}
    return [Region(area, _without_rim(area, width, height)) for area in sorted(areas)]


def _without_rim(area: Window, width: int, height: int) -> Window:
    return Window(
        area.left + _RIM if area.left > 0 else 0,
        area.top + _RIM if area.top > 0 else 0,
        area.right - _RIM if area.right < width else width,
        area.bottom - _RIM if area.bottom < height else height,
    )
