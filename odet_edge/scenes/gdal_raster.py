"""Files that GDAL reads window by window."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import product
from pathlib import Path

import numpy as np
from rasterio.crs import CRS
from rasterio.enums import MaskFlags
from rasterio.errors import CRSError
from rasterio.io import DatasetReader

from odet_edge.errors import SceneError, one_line
from odet_edge.scenes.gdal_offline import GDAL_ERRORS, offline_environment, open_local
from odet_edge.scenes.georeference import Georeference
from odet_edge.scenes.raster import Raster
from odet_edge.scenes.window import Window

# GDAL's own default is a twentieth of the machine's memory, which a large scene would fill.
_CACHE_BYTES = 112 << 20
_STRIP_ROWS_CACHED = 1344
_LARGEST_BLOCK_BYTES = 2 << 30
_COLOURS = ("red", "green", "blue", "alpha")
_DESCRIBED_ROLES = (*_COLOURS, "nir", "vv", "vh", "hh", "hv")


class GdalRaster(Raster):
    """An open file. It stays open, and GDAL stays offline, until `resources` is closed."""

    def __init__(self, path: Path, resources: ExitStack, overview_level: int | None = None) -> None:
        self.name, self._path, self._resources = str(path), path, resources
        resources.enter_context(offline_environment())
        level = {} if overview_level is None else {"overview_level": overview_level}
        self._dataset = dataset = resources.enter_context(open_local(path, None, **level))
        if not dataset.count:
            raise SceneError(f"{path} has no bands of its own: extract one of its subdatasets")
        self.width, self.height = dataset.width, dataset.height
        self.dtype = np.result_type(*(t.replace("complex_int16", "F") for t in dataset.dtypes))
        with self._reading():
            self.roles = tuple(map(_role, dataset.colorinterp, dataset.descriptions))
            self.nodata = dataset.nodata
            self.metadata = " ".join(f"{key}={value}" for key, value in dataset.tags().items())
            self.georeference = _georeference(dataset, path) if overview_level is None else None
            self._has_mask = list(dataset.mask_flag_enums[0]) == [MaskFlags.per_dataset]
            # GDAL gives a TIFF whose 0 is white an inverted palette, but does not call it one.
            if self.roles[0] == "palette" or dataset.tags(ns="IMAGE_STRUCTURE").get("MINISWHITE"):
                colours = dataset.colormap(1)
                self.palette = np.array([colours[i] for i in range(len(colours))], np.uint8)
        resources.enter_context(offline_environment(GDAL_CACHEMAX=self._cache_bytes()))

    def read(self, bands: Sequence[int], window: Window) -> np.ndarray:
        values = np.empty((window.height, window.width, len(bands)), self.dtype)
        with self._reading():
            # GDAL writes through the strides, which saves interleaving the bands afterwards.
            self._dataset.read(
                [band + 1 for band in bands], out=values.transpose(2, 0, 1), window=_ranges(window)
            )
        return values

    def read_mask(self, window: Window) -> np.ndarray | None:
        if not self._has_mask:
            return None
        with self._reading():
            return np.asarray(self._dataset.read_masks(1, window=_ranges(window)) > 0)

    def is_unwritten(self, window: Window) -> bool:
        dataset = self._dataset
        if dataset.driver != "GTiff":
            return False
        height, width = dataset.block_shapes[0]
        blocks = product(
            range(window.left // width, (window.right - 1) // width + 1),
            range(window.top // height, (window.bottom - 1) // height + 1),
            dataset.indexes,
        )
        if any(dataset.get_tag_item(f"BLOCK_OFFSET_{x}_{y}", "TIFF", b) for x, y, b in blocks):
            return False
        # A file cut short in its table of blocks looks sparse too, but cannot be read.
        self.read([0], Window(window.right - 1, window.bottom - 1, window.right, window.bottom))
        return True

    def overview(self, scale: float) -> Raster:
        if scale > 0.5:
            return self
        with self._reading():
            factors = self._dataset.overviews(1)
        usable = [(factor, level) for level, factor in enumerate(factors) if factor * scale < 1.001]
        return GdalRaster(self._path, self._resources, max(usable)[1]) if usable else self

    def _cache_bytes(self) -> int:
        """Enough to decode each strip of a striped file once, not once for every window."""
        height, width = self._dataset.block_shapes[0]
        row_bytes = width * len(self.roles) * self.dtype.itemsize
        if height * row_bytes > _LARGEST_BLOCK_BYTES:
            raise SceneError(
                f"{self.name} is stored in blocks of {width:,} x {height:,} pixels, and a block "
                f"may take {_LARGEST_BLOCK_BYTES >> 30} GB: convert it to a tiled GeoTIFF"
            )
        wanted = row_bytes * min(self.height, _STRIP_ROWS_CACHED + height)
        return min(max(_CACHE_BYTES, wanted + wanted // 16), _LARGEST_BLOCK_BYTES)

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except GDAL_ERRORS as error:
            raise SceneError(f"{self.name} is truncated or damaged: {one_line(error)}") from None


def _role(interpretation: object, description: str | None) -> str:
    """What a band's colour interpretation says, unless its description knows better."""
    stated = getattr(interpretation, "name", "undefined")
    words = (description or "").lower().replace("_", " ").split()
    described = next((word for word in words if word in _DESCRIBED_ROLES), "")
    if described and "edge" not in words and (len(words) == 1 or stated not in _COLOURS[:3]):
        return described
    return "" if stated == "undefined" else stated


def _ranges(window: Window) -> tuple[tuple[int, int], ...]:
    return (window.top, window.bottom), (window.left, window.right)


def _georeference(dataset: DatasetReader, path: Path) -> Georeference | None:
    gcps, gcp_crs = dataset.gcps
    if not dataset.transform.is_identity and (crs := dataset.crs or _crs_beside(path)):
        found = Georeference(crs, dataset.transform)
    elif gcps and gcp_crs:
        found = Georeference.from_gcps(gcp_crs, gcps)
    elif dataset.rpcs:
        found = Georeference(CRS.from_epsg(4326), dataset.rpcs)
    else:
        return None
    if found.is_on_earth(dataset.width / 2, dataset.height / 2):
        return found
    try:
        CRS.from_epsg(3857)
    except CRSError:  # the scene may well be on Earth
        raise SceneError(
            f"{path} cannot be placed, as PROJ has no database: unset PROJ_DATA and PROJ_LIB"
        ) from None
    return None


def _crs_beside(path: Path) -> CRS | None:
    """The `.prj` that goes with a world file, which GDAL does not look for."""
    prj = path.with_suffix(".prj")
    try:
        return CRS.from_wkt(prj.read_text(encoding="utf-8-sig").strip()) if prj.is_file() else None
    except (CRSError, UnicodeDecodeError):
        raise SceneError(f"{prj} does not hold a coordinate system as UTF-8 WKT") from None
