"""A scene's bands as they are stored."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from odet_edge.errors import SceneError
from odet_edge.scenes.georeference import Georeference
from odet_edge.scenes.metadata import BandMetadata
from odet_edge.scenes.window import Window

Result = TypeVar("Result")

_MOST_BANDS = 16  # of an array: a longer axis is taken for rows or columns


class Raster(ABC):
    name: str
    width: int
    height: int
    dtype: np.dtype
    roles: tuple[str, ...]  # each band's meaning, such as "red", "alpha" or "vv"; "" if unknown
    nodata: float | None = None
    palette: np.ndarray | None = None  # RGBA rows
    sensor: str | None = None  # "optical" or "sar", if the metadata says
    acquired: str | None = None  # ISO 8601
    georeference: Georeference | None = None
    cache_bytes: int = 0  # of GDAL's cache, that reading a row of windows needs

    def band_metadata(self, band: int) -> BandMetadata:
        return BandMetadata()

    @abstractmethod
    def read(self, bands: Sequence[int], window: Window) -> np.ndarray:
        """`[H, W, len(bands)]` values, with bands counted from 0."""

    def in_one_go(self, reads: Callable[[], Result]) -> Result:
        """Call a function that reads many small windows, and set the reader up only once."""
        return reads()

    def read_mask(self, window: Window) -> np.ndarray | None:
        """Which pixels are valid, if there is a mask beside the bands."""
        return None

    def is_unwritten(self, window: Window) -> bool:
        """Whether the window is known, with no reading, to be a hole in a sparse file."""
        return False

    def known_data(self) -> Window | None:
        """A place that is known, with no reading, to have data: a VRT's first source, say."""
        return None

    def overview(self, scale: float) -> "Raster":
        """The smallest stored copy that is at least `scale` times this size."""
        return self


class ArrayRaster(Raster):
    """Pixels in memory: `[H, W]`, `[H, W, bands]` or, as rasterio gives them, `[bands, H, W]`."""

    def __init__(self, values: np.ndarray, name: str, *, bands_last: bool = False) -> None:
        if values.ndim not in (2, 3) or not values.size or values.dtype.kind not in "buifc":
            raise SceneError(
                f"{name} is not an image: it has shape {list(values.shape)} and type {values.dtype}"
            )
        if values.ndim == 2:
            values = values[..., None]
        elif not bands_last and values.shape[2] > 4 and values.shape[0] < values.shape[2]:
            values = np.moveaxis(values, 0, 2)
        self.name, self.dtype = name, values.dtype
        self.height, self.width, count = values.shape
        if count > _MOST_BANDS:
            raise SceneError(f"{name} has {count} bands: pass the one or three to detect in")
        self.roles = {
            1: ("gray",),
            2: ("gray", "alpha"),
            3: ("red", "green", "blue"),
            4: ("red", "green", "blue", "alpha"),
        }.get(count, ("",) * count)
        self._values, self._masked = np.ma.getdata(values), np.ma.getmask(values)

    def read(self, bands: Sequence[int], window: Window) -> np.ndarray:
        values = self._values[window.slices]
        return values if list(bands) == list(range(len(self.roles))) else values.take(bands, axis=2)

    def read_mask(self, window: Window) -> np.ndarray | None:
        if isinstance(self._masked, np.ndarray):
            return np.asarray(~self._masked[window.slices].all(axis=2))
        return None
