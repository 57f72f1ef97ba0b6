"""Georeferenced scenes as one raster, on the grid of the finest."""

from collections import OrderedDict
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from copy import copy
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from rasterio import Affine

from odet_edge.errors import SceneError
from odet_edge.scenes.bands import Bands, with_alpha
from odet_edge.scenes.fill import CUSTOMARY_FILL, is_fill
from odet_edge.scenes.georeference import Georeference
from odet_edge.scenes.metadata import BandMetadata
from odet_edge.scenes.raster import CHUNK_SIDE, FileRaster, Masked, Raster
from odet_edge.scenes.window import Window

Opener = Callable[[Path, ExitStack], Raster]

_MOST_OPEN = 64  # files: macOS allows a process 256
_MOST_OPEN_IN_COPY = 6  # a chunk at a corner touches four
_LARGEST_TWIST = 0.5  # px by which a file's far corner may be off the common grid's direction


@dataclass(frozen=True)
class _Part:
    """What is kept of a file while it is closed."""

    path: Path
    width: int
    height: int
    crs: Any
    transform: Affine
    roles: tuple[str, ...]
    dtype: np.dtype
    bands: tuple[BandMetadata, ...]
    nodata: float | None
    sensor: str | None
    acquired: str | None
    cache_bytes: int
    is_tiled: bool


class MosaicRaster(FileRaster):
    """Where files overlap, the first that has data there is shown."""

    def __init__(
        self, paths: Sequence[Path], name: str, open_raster: Opener, resources: ExitStack
    ) -> None:
        self._open_raster = open_raster
        self._start_with_none_open(_MOST_OPEN, resources)
        self._parts = parts = [_describe(path, open_raster) for path in paths]
        first = parts[0]
        for part in parts[1:]:
            _require_alike(first, part)
        grid = min(parts, key=lambda part: abs(part.transform.determinant))
        boxes = np.array([_box_on(grid, part) for part in parts])
        origin = boxes[:, :2].min(axis=0)
        self._boxes = boxes - np.tile(origin, 2)

        self.name = name
        self.dtype = first.dtype
        self.width, self.height = self._boxes[:, 2:].max(axis=0).tolist()
        count = min(len(part.roles) for part in parts)
        # Each file's own alpha band is applied as it is read.
        self.roles = tuple("" if role == "alpha" else role for role in first.roles[:count])
        if first.roles == ("gray", "alpha"):
            self.roles = ("gray",)
        self.nodata = next((part.nodata for part in parts if part.nodata is not None), None)
        self.sensor = first.sensor
        self.acquired = first.acquired if len({part.acquired for part in parts}) == 1 else None
        a, b, _, d, e, _ = grid.transform[:6]
        x, y, _ = (_matrix(grid) @ [*origin, 1]).tolist()
        self.georeference = Georeference(grid.crs, Affine(a, b, x, d, e, y))
        self.cache_bytes = max(part.cache_bytes for part in parts)
        is_tiled = all(part.is_tiled for part in parts)
        self.chunk_size = (CHUNK_SIDE, CHUNK_SIDE) if is_tiled else None

    def reopened(self, resources: ExitStack) -> Self:
        other = copy(self)
        other._start_with_none_open(_MOST_OPEN_IN_COPY, resources)
        return other

    def _start_with_none_open(self, most_open: int, resources: ExitStack) -> None:
        self._most_open = most_open
        self._open: OrderedDict[int, tuple[Raster, int | None, ExitStack]] = OrderedDict()
        resources.callback(self._close)

    def band_metadata(self, band: int) -> BandMetadata:
        return self._parts[0].bands[band]

    def known_data(self) -> Window | None:
        return Window(*self._boxes[0].tolist())

    def is_unwritten(self, window: Window) -> bool:
        return not self._parts_in(window)

    def read(self, bands: Sequence[int], window: Window) -> Masked:
        shape = window.height, window.width
        values = np.zeros((*shape, len(bands)), np.abs(np.zeros(0, self.dtype)).dtype)
        covered = np.zeros(shape, bool)
        is_final = np.zeros(shape, bool)  # covered, and by no value that could be a collar
        indices = self._parts_in(window)
        for index in indices:
            shared = Window(*self._boxes[index].tolist()).intersection(window)
            place = shared.relative_to(window).slices
            if is_final[place].all():
                continue
            pixels, valid = self._read_part(index, bands, shared)
            is_data = valid
            if index != indices[-1] or covered[place].any():
                is_data = valid & ~is_fill(pixels, self._collar_values())
            is_taken = (is_data & ~is_final[place]) | (valid & ~covered[place])
            np.copyto(values[place], pixels, where=is_taken.all() or is_taken[..., None])
            covered[place] |= valid
            is_final[place] |= is_data
        return values, covered

    def _collar_values(self) -> list[float]:
        """Values that give way to another file's, whether or not they are declared as nodata."""
        declared = [] if self.nodata is None else [self.nodata]
        return list({*declared, *((0, 255) if self.dtype == np.uint8 else CUSTOMARY_FILL)})

    def _parts_in(self, window: Window) -> list[int]:
        left, top, right, bottom = self._boxes.T
        across = (left < window.right) & (right > window.left)
        return np.flatnonzero(across & (top < window.bottom) & (bottom > window.top)).tolist()

    def _read_part(
        self, index: int, bands: Sequence[int], window: Window
    ) -> tuple[np.ndarray, np.ndarray]:
        """A file's pixels in a window of the mosaic. A coarser file's are repeated."""
        part = self._parts[index]
        left, top, right, bottom = self._boxes[index].tolist()
        columns = _nearest(window.left - left, window.width, part.width / (right - left))
        rows = _nearest(window.top - top, window.height, part.height / (bottom - top))
        stored = Window(int(columns[0]), int(rows[0]), int(columns[-1]) + 1, int(rows[-1]) + 1)
        raster, alpha = self._opened(index)
        pixels, valid = Bands(tuple(bands), None if alpha in bands else alpha).read(raster, stored)
        if valid is None:
            valid = np.ones(pixels.shape[:2], bool)
        if part.nodata is not None and part.nodata != self.nodata:
            valid &= ~is_fill(pixels, [part.nodata])
        if (stored.width, stored.height) != (window.width, window.height):
            picked = np.ix_(rows - stored.top, columns - stored.left)
            pixels = pixels[picked]
            valid = valid[picked]
        return pixels, valid

    def _opened(self, index: int) -> tuple[Raster, int | None]:
        """A file and its alpha band. The one that was used longest ago makes room."""
        if index not in self._open:
            if len(self._open) >= self._most_open:
                self._open.popitem(last=False)[1][2].close()
            with ExitStack() as resources:
                raster = self._open_raster(self._parts[index].path, resources)
                alpha = with_alpha(raster, Bands((0,))).alpha
                self._open[index] = raster, alpha, resources.pop_all()
        self._open.move_to_end(index)
        return self._open[index][:2]

    def _close(self) -> None:
        for _, _, resources in self._open.values():
            resources.close()


def _describe(path: Path, open_raster: Opener) -> _Part:
    with ExitStack() as resources:
        raster = open_raster(path, resources)
    place = raster.georeference
    if place is None:
        raise SceneError(f"{path} cannot join a mosaic, as it is not georeferenced")
    if not isinstance(place.mapping, Affine):
        raise SceneError(
            f"{path} cannot join a mosaic, as it has control points or RPCs: warp it to a map first"
        )
    if raster.palette is not None:
        raise SceneError(f"{path} cannot join a mosaic, as it has a palette: expand it to RGB")
    return _Part(
        path=path,
        width=raster.width,
        height=raster.height,
        crs=place.crs,
        transform=place.mapping,
        roles=raster.roles,
        dtype=raster.dtype,
        bands=tuple(map(raster.band_metadata, range(len(raster.roles)))),
        nodata=raster.nodata,
        sensor=raster.sensor,
        acquired=raster.acquired,
        cache_bytes=raster.cache_bytes if isinstance(raster, FileRaster) else 0,
        is_tiled=isinstance(raster, FileRaster) and raster.is_tiled,
    )


def _require_alike(first: _Part, part: _Part) -> None:
    def without_alpha(part: _Part) -> list[str]:
        return [role for role in part.roles if role != "alpha"]

    def scaling(part: _Part) -> BandMetadata:
        return replace(part.bands[0], units=None)

    differences = {
        "coordinate systems": part.crs != first.crs,
        "bands": without_alpha(part) != without_alpha(first),
        "pixel types": part.dtype != first.dtype,
        "scales or offsets": scaling(part) != scaling(first),
    }
    for what, is_different in differences.items():
        if is_different:
            raise SceneError(f"{first.path} and {part.path} cannot be joined: their {what} differ")


def _box_on(grid: _Part, part: _Part) -> list[int]:
    """A file's left, top, right and bottom in another's pixels, to the nearest one."""
    (a, b, left), (d, e, top), _ = np.linalg.solve(_matrix(grid), _matrix(part)).tolist()
    if min(a, e) <= 0 or max(abs(b) * part.height, abs(d) * part.width) > _LARGEST_TWIST:
        raise SceneError(
            f"{grid.path} and {part.path} cannot be joined: one is turned or flipped from the other"
        )
    left = round(left)
    top = round(top)
    return [left, top, left + max(round(a * part.width), 1), top + max(round(e * part.height), 1)]


def _matrix(part: _Part) -> np.ndarray:
    return np.reshape(tuple(part.transform), (3, 3))


def _nearest(start: int, count: int, step: float) -> np.ndarray:
    """The stored pixel under the centre of each of `count` mosaic pixels."""
    return np.asarray(((np.arange(start, start + count) + 0.5) * step).astype(int))
