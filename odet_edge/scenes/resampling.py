"""Resizing a scene window by window, so that a pixel is the same in every window."""

from math import ceil, floor, prod, sqrt
from typing import NamedTuple

import numpy as np
from PIL import Image

from odet_edge.scenes.rendering import Patch, as_rgb, distinct_bands
from odet_edge.scenes.window import Window

# Few enough to stay in the processor's cache, however strong the reduction.
_SOURCE_PIXELS_PER_PART = 800_000


def block_means(pixels: np.ndarray, side: int) -> np.ndarray:
    """Each square of `side` RGB pixels as one: several times as fast as a round trip to Pillow."""
    pixels = distinct_bands(pixels)
    height, width, bands = pixels.shape
    if height % side or width % side:
        pixels = np.pad(pixels, [(0, -height % side), (0, -width % side), (0, 0)], "edge")
        height, width, _ = pixels.shape
    wide_enough = np.min_scalar_type(256 * side * side)
    rows = pixels.reshape(height // side, side, width * bands).sum(axis=1, dtype=wide_enough)
    # Sums at every column, though few are needed: NumPy is quick only along unbroken rows.
    length = (width - side + 1) * bands
    sums = rows[:, :length] + side * side // 2
    for column in range(1, side):
        sums += rows[:, column * bands : column * bands + length]
    sums //= side * side
    means = np.empty((height // side, width // side, 3), np.uint8)
    for band in range(3):
        means[..., band] = sums[:, band % bands :: side * bands]
    return means


class Resampling(NamedTuple):
    """Sizes are of the whole scene, as width and height. Windows are in the resized scene."""

    source_size: tuple[int, int]
    size: tuple[int, int]

    def parts(self, window: Window) -> list[Window]:
        """The window, in pieces that are small enough to resample in one go."""
        shrink = prod(self.source_size) / prod(self.size)
        return window.split(max(1, int(sqrt(_SOURCE_PIXELS_PER_PART / shrink))))

    def source_area(self, window: Window) -> Window:
        """The source pixels that `window` depends on, out to the scene's own grid of blocks."""
        if self.source_size == self.size:
            return window
        left, top, right, bottom = self._footprint(window)
        margin = ceil(max(self._steps))  # the reach of the bilinear filter
        block_width, block_height = self._block
        area = Window(
            floor((left - margin) / block_width) * block_width,
            floor((top - margin) / block_height) * block_height,
            ceil((right + margin) / block_width) * block_width,
            ceil((bottom + margin) / block_height) * block_height,
        )
        return area.within(*self.source_size)

    def apply(self, source: Patch, window: Window) -> Patch:
        """The window's pixels, from those of its `source_area`."""
        area = self.source_area(window)
        left, top, right, bottom = self._footprint(window)
        left, right = left - area.left, right - area.left
        top, bottom = top - area.top, bottom - area.top
        size = window.width, window.height

        # Averaging whole blocks first is several times cheaper than filtering every pixel.
        bands = distinct_bands(source.pixels)
        image = Image.fromarray(bands[..., 0] if bands.shape[2] == 1 else bands)
        if self._block != (1, 1):
            image = image.reduce(self._block)
        block_width, block_height = self._block
        box = left / block_width, top / block_height, right / block_width, bottom / block_height
        pixels = np.asarray(image.resize(size, Image.Resampling.BILINEAR, box))
        pixels = as_rgb(np.atleast_3d(pixels))
        if source.valid is None:
            return Patch(pixels, None)
        mask = Image.fromarray(source.valid)
        mask = mask.resize(size, Image.Resampling.NEAREST, (left, top, right, bottom))
        return Patch(pixels, np.asarray(mask))

    @property
    def _steps(self) -> tuple[float, float]:
        """Source pixels to a resized one, across and down."""
        return self.source_size[0] / self.size[0], self.source_size[1] / self.size[1]

    @property
    def _block(self) -> tuple[int, int]:
        """How many whole source pixels fit in a resized one, across and down."""
        step_x, step_y = self._steps
        return max(1, floor(step_x)), max(1, floor(step_y))

    def _footprint(self, window: Window) -> tuple[float, float, float, float]:
        """The window's left, top, right and bottom in source pixels."""
        step_x, step_y = self._steps
        source_width, source_height = self.source_size
        right = min(window.right * step_x, source_width)
        bottom = min(window.bottom * step_y, source_height)
        return window.left * step_x, window.top * step_y, right, bottom
