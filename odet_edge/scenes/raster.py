"""A scene's bands as they are stored."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Self, TypeVar

import numpy as np

from odet_edge.errors import SceneError
from odet_edge.scenes.georeference import Georeference
from odet_edge.scenes.metadata import BandMetadata
from odet_edge.scenes.window import Window

Result = TypeVar("Result")
Masked = tuple[np.ndarray, np.ndarray | None]  # values, and which are valid unless all are

CHUNK_SIDE = 1024  # px: several blocks, and enough that Python's cost for each read hardly counts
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
    threads: int = 1  # that `read_each` may use

    def describe_as(self, other: "Raster") -> None:
        """Take all of the above from another raster."""
        for name in Raster.__annotations__:
            setattr(self, name, getattr(other, name))

    def band_metadata(self, band: int) -> BandMetadata:
        return BandMetadata()

    @abstractmethod
    def read(self, bands: Sequence[int], window: Window) -> Masked:
        """`[H, W, len(bands)]` values, with bands counted from 0, and the mask if there is one."""

    def read_each(
        self, read: Callable[[Window], Result], windows: Sequence[Window]
    ) -> list[Result]:
        """Call `read`, which reads from this raster, on many small windows in file order."""
        return [read(window) for window in windows]

    def is_unwritten(self, window: Window) -> bool:
        """Whether the window is known, with no reading, to be a hole in a sparse file."""
        return False

    def known_data(self) -> Window | None:
        """A place that is known, with no reading, to have data: a VRT's first source, say."""
        return None

    def overview(self, scale: float) -> "Raster":
        """The smallest stored copy that is at least `scale` times this size."""
        return self

    def drop_cache(self) -> None:  # noqa: B027, as most rasters have none
        """Free the memory of the decoded pixels that were kept for later reads."""


class FileRaster(Raster):
    """Read from files as it is needed, by one thread at a time."""

    cache_bytes: int  # of decoded pixels, that reading a row of windows needs
    # The width and height of the pieces to decode side by side; None if it must be read in turn.
    chunk_size: tuple[int, int] | None
    has_large_blocks = False  # so that reading a few pixels costs as much as their whole chunk
    has_raw_tiles = False  # so that reading pixels again is quicker than keeping them

    @property
    def is_tiled(self) -> bool:
        """Whether a small part of it costs little to read."""
        return self.chunk_size is not None and self.chunk_size[0] <= CHUNK_SIDE

    @abstractmethod
    def reopened(self, resources: ExitStack) -> Self:
        """The same raster, for another thread."""

    def in_one_go(self, reads: Callable[[], Result]) -> Result:
        """Call a function that makes many reads, and set the reader up only once."""
        return reads()

    def read_each(
        self, read: Callable[[Window], Result], windows: Sequence[Window]
    ) -> list[Result]:
        return self.in_one_go(lambda: [read(window) for window in windows])

    def overview(self, scale: float) -> "FileRaster":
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
        self.name = name
        self.dtype = values.dtype
        self.height, self.width, count = values.shape
        if count > _MOST_BANDS:
            raise SceneError(f"{name} has {count} bands: pass the one or three to detect in")
        self.roles = {
            1: ("gray",),
            2: ("gray", "alpha"),
            3: ("red", "green", "blue"),
            4: ("red", "green", "blue", "alpha"),
        }.get(count, ("",) * count)
        self._values = np.ma.getdata(values)
        self._masked = np.ma.getmask(values)

    def read(self, bands: Sequence[int], window: Window) -> Masked:
        values = self._values[window.slices]
        if list(bands) != list(range(len(self.roles))):
            values = values.take(bands, axis=2)
        if isinstance(self._masked, np.ndarray):
            return values, np.asarray(~self._masked[window.slices].all(axis=2))
        return values, None
