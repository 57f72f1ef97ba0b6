"""How a scene's stored values become the 8-bit RGB that a network sees."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from odet_edge.scenes import local_level
from odet_edge.scenes.bands import Bands
from odet_edge.scenes.fill import ISLAND_SIDE, is_fill, without_islands
from odet_edge.scenes.interpretation import Interpretation
from odet_edge.scenes.raster import Masked, Raster
from odet_edge.scenes.stretch import Stretch
from odet_edge.scenes.window import Window


class Patch(NamedTuple):
    pixels: np.ndarray  # [H, W, 3] uint8, black where there is no data
    valid: np.ndarray | None  # None if every pixel is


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
                pixels = self.stretch.apply(self.interpretation.linear(pixels), valid)
        place = window.relative_to(area).slices
        pixels = pixels[place]
        if valid is not None:
            valid = valid[place]
            pixels = pixels * valid[..., None]
        if pixels.shape[2] == 1:
            pixels = np.concatenate([pixels] * 3, axis=2)
        return Patch(pixels, valid)

    def _read_values(self, raster: Raster, window: Window) -> Masked:
        values, valid = self.bands.read(raster, window)
        for fill in self.interpretation.fill:
            holes = is_fill(values, [fill])
            if holes.any() and self._could_be_data(fill, values.dtype):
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
        holes = without_islands(holes)
        area = window.grown(ISLAND_SIDE).within(raster.width, raster.height)
        if area == window or not holes.any():
            return holes
        # What touches the window's edge may be an island or not: only the pixels beyond it tell.
        values, _ = self.bands.read(raster, area)
        return without_islands(is_fill(values, [fill]))[window.relative_to(area).slices]
