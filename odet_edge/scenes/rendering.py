"""How a scene's stored values become the 8-bit RGB that a network sees."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from odet_edge.scenes import local_level
from odet_edge.scenes.bands import Bands
from odet_edge.scenes.fill import ISLAND_SIDE, has_only_islands, is_fill, without_islands
from odet_edge.scenes.interpretation import Interpretation
from odet_edge.scenes.raster import Masked, Raster
from odet_edge.scenes.stretch import Stretch
from odet_edge.scenes.window import Window

_VALUES_PER_STRIP = 1 << 18  # their floats stay in a core's cache, which is up to 4 times as fast


class Patch(NamedTuple):
    pixels: np.ndarray  # [H, W, 3] uint8, black where there is no data
    valid: np.ndarray | None  # None if every pixel is


def as_rgb(pixels: np.ndarray) -> np.ndarray:
    """One band or three as RGB. One is not copied, as most of a radar scene is never searched."""
    return pixels if pixels.shape[2] == 3 else np.broadcast_to(pixels, (*pixels.shape[:2], 3))


def distinct_bands(pixels: np.ndarray) -> np.ndarray:
    """The inverse of `as_rgb`."""
    return pixels[..., :1] if pixels.strides[2] == 0 else pixels


def packed(pixels: np.ndarray) -> np.ndarray:
    """RGB pixels in one piece of memory."""
    bands = distinct_bands(pixels)
    if bands.shape[2] == 1:
        return np.concatenate([bands] * 3, axis=2)  # many times faster than copying the view
    return np.ascontiguousarray(pixels)


@dataclass(frozen=True)
class Rendering:
    """A pixel comes out the same in every window that holds it."""

    bands: Bands
    interpretation: Interpretation
    stretch: Stretch | None  # None for 8-bit pixels that are used as they are

    def read(self, raster: Raster, window: Window) -> Patch:
        area = window
        if self.stretch and self.stretch.background is not None:
            area = window.grown(local_level.MARGIN, local_level.CELL)
            area = area.within(raster.width, raster.height)
        pixels, valid = self._read_values(raster, area)
        if self.stretch:
            with np.errstate(all="ignore"):  # fill values overflow, and are masked afterwards
                pixels = self._stretched(pixels, valid, self.stretch)
        place = window.relative_to(area).slices
        pixels = pixels[place]
        if valid is not None:
            valid = valid[place]
            # A copy of the mask for each band is several times faster than broadcasting it.
            pixels = pixels * np.concatenate([valid[..., None]] * pixels.shape[2], axis=2)
        return Patch(as_rgb(pixels), valid)

    def _stretched(
        self, values: np.ndarray, valid: np.ndarray | None, stretch: Stretch
    ) -> np.ndarray:
        if stretch.background is not None:  # a pixel's gain depends on those around it
            return stretch.apply(self.interpretation.linear(values), valid)
        pixels = np.empty(values.shape, np.uint8)
        rows = max(1, _VALUES_PER_STRIP // values[0].size)
        for top in range(0, len(values), rows):
            strip = slice(top, top + rows)
            pixels[strip] = stretch.apply(self.interpretation.linear(values[strip]), None)
        return pixels

    def _read_values(self, raster: Raster, window: Window) -> Masked:
        values, valid = self.bands.read(raster, window)
        for fill in self.interpretation.fill:
            could_be_data = self._could_be_data(fill, values.dtype)
            if could_be_data and has_only_islands(values, fill):
                continue
            holes = is_fill(values, [fill])
            if could_be_data and holes.any():
                holes = self._without_islands(raster, window, fill, holes)
            if holes.any():
                valid = ~holes if valid is None else valid & ~holes
        return values, valid

    def _could_be_data(self, fill: float, dtype: np.dtype) -> bool:
        """Whether pixels can reach this value by being black or saturated."""
        if self.stretch is None:
            return True
        if dtype.kind == "u" and fill in (0, np.iinfo(dtype).max):
            return True
        with np.errstate(all="ignore"):
            level = self.interpretation.linear(np.full(3, fill))[0]
        span = self.stretch.high - self.stretch.low
        is_in_view = self.stretch.low - span / 2 <= level <= self.stretch.high + span / 2
        return bool(is_in_view and fill >= 0)

    def _without_islands(
        self, raster: Raster, window: Window, fill: float, holes: np.ndarray
    ) -> np.ndarray:
        if min(window.width, window.height) >= ISLAND_SIDE and holes.all():
            return holes
        # What touches the window's edge may be an island or not: only the pixels beyond it tell.
        area = window.grown(ISLAND_SIDE).within(raster.width, raster.height)
        if area != window:
            values, _ = self.bands.read(raster, area)
            holes = is_fill(values, [fill])
        return without_islands(holes)[window.relative_to(area).slices]
