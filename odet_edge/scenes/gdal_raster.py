"""Files that GDAL reads window by window."""

import re
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from copy import copy
from itertools import product
from math import ceil
from pathlib import Path
from typing import Self

import numpy as np
from rasterio.crs import CRS
from rasterio.enums import MaskFlags
from rasterio.errors import CRSError
from rasterio.io import DatasetReader

from odet_edge.errors import SceneError, one_line
from odet_edge.scenes.gdal_offline import (
    GDAL_ERRORS,
    has_raw_tiles,
    offline,
    open_local,
    open_zipped,
)
from odet_edge.scenes.georeference import Georeference
from odet_edge.scenes.metadata import (
    COLOURS,
    POLARISATIONS,
    BandMetadata,
    stated_time,
    stated_units,
    tagged_sensor,
    words_in,
)
from odet_edge.scenes.raster import CHUNK_SIDE, FileRaster, Masked, Result
from odet_edge.scenes.sidecars import vrt_sources
from odet_edge.scenes.window import Window

_ROWS_CACHED = 1472  # a row of windows, with the margins that a local stretch reads
_TALL_BLOCK = 512  # px: rows of windows share so much of a taller one that it is worth keeping
_MOST_TALL_BLOCK_BYTES = 224 << 20  # three rows of the blocks of a Sentinel-2 tile, and some spare
_CHUNK_AREA = CHUNK_SIDE * 256
_FEWEST_CHUNK_ROWS = 128  # of strips: a window is put together from a slice of each chunk
_LARGEST_CHUNK_AREA = 4096 * 4096  # a larger one is not worth holding twice, here and in GDAL
_LARGEST_BLOCK_BYTES = 2 << 30
_RANDOM_ACCESS_DRIVERS = ("JP2OpenJPEG", "JP2KAK", "HFA", "ENVI", "EHdr", "GPKG", "MBTiles")
_DESCRIBED_ROLES = re.compile(
    "|".join([*COLOURS, *POLARISATIONS, "alpha", "nir", "pan", r"b\d+a?"])
)
# The band of a file that has only one, as products name it. "hh" is also a city's code.
_ROLE_IN_NAME = re.compile(r"(?<![A-Za-z0-9])((?i:vv|vh|hv|pan)|HH|B[01]\d|B8A)(?![A-Za-z0-9])")


class GdalRaster(FileRaster):
    """A file, or a member of a zip. It stays open until `resources` is closed."""

    @offline
    def __init__(
        self, path: Path | zipfile.Path, resources: ExitStack, overview_level: int | None = None
    ) -> None:
        self.name = str(path)
        self._path = path
        self._level = {} if overview_level is None else {"overview_level": overview_level}
        self._checked: set[Path] = set()  # kept for other threads: a VRT may name thousands
        self._open(resources)
        dataset = self._dataset
        if not dataset.count:
            raise SceneError(f"{path} has no bands of its own: extract one of its subdatasets")
        self._has_block_table = dataset.driver == "GTiff" and not _is_split_strip(dataset)
        self.width = dataset.width
        self.height = dataset.height
        self.dtype = np.result_type(*(t.replace("complex_int16", "F") for t in dataset.dtypes))
        with self._reading():
            self._read_metadata(dataset)
            self.georeference = _georeference(dataset, path) if overview_level is None else None
        block_height, block_width = dataset.block_shapes[0]
        self.has_large_blocks = block_height > _TALL_BLOCK and block_width < self.width
        self.has_raw_tiles = has_raw_tiles(dataset)
        self.cache_bytes = self._bytes_to_cache()
        self.chunk_size = self._whole_blocks() if self._has_random_access() else None

    def reopened(self, resources: ExitStack) -> Self:
        other = copy(self)
        other._open(resources)
        return other

    def _open(self, resources: ExitStack) -> None:
        self._resources = resources
        self._overviews: dict[int, FileRaster] = {}
        if isinstance(self._path, zipfile.Path):
            archive = Path(str(self._path.root.filename))
            self._dataset = open_zipped(archive, self._path.at, resources, **self._level)
        else:
            self._dataset = open_local(self._path, resources, self._checked, **self._level)

    def _read_metadata(self, dataset: DatasetReader) -> None:
        self.roles = tuple(map(_role, dataset.colorinterp, dataset.descriptions))
        if self.roles in (("gray",), ("",)) and (named := _ROLE_IN_NAME.findall(self._path.name)):
            self.roles = (_role(None, named[-1]),)
        self.nodata = dataset.nodata
        tags = dataset.tags() | dataset.tags(ns="IMAGERY") | dataset.tags(ns="ENVI")
        described = {f"band {band}": text or "" for band, text in enumerate(dataset.descriptions)}
        self.sensor = tagged_sensor(tags | dataset.tags(1) | described, self.roles)
        self.acquired = stated_time(tags, self._path.name)
        self._bands = [_band_metadata(dataset, band, tags) for band in range(dataset.count)]
        self._has_mask = list(dataset.mask_flag_enums[0]) == [MaskFlags.per_dataset]
        # GDAL gives a TIFF whose 0 is white an inverted palette, but does not call it one.
        if self.roles[0] == "palette" or dataset.tags(ns="IMAGE_STRUCTURE").get("MINISWHITE"):
            colours = dataset.colormap(1)
            self.palette = np.array([colours[i] for i in range(len(colours))], np.uint8)

    def band_metadata(self, band: int) -> BandMetadata:
        return self._bands[band]

    @offline
    def read(self, bands: Sequence[int], window: Window) -> Masked:
        values = np.empty((window.height, window.width, len(bands)), self.dtype)
        with self._reading():
            # GDAL writes through the strides, which saves interleaving the bands afterwards.
            self._dataset.read(
                [band + 1 for band in bands], out=values.transpose(2, 0, 1), window=_ranges(window)
            )
            if not self._has_mask:
                return values, None
            return values, self._dataset.read_masks(1, window=_ranges(window)) > 0

    @offline
    def in_one_go(self, reads: Callable[[], Result]) -> Result:
        return reads()

    def is_unwritten(self, window: Window) -> bool:
        return self._has_block_table and self._has_no_blocks(window)

    @offline
    def known_data(self) -> Window | None:
        if self._dataset.driver != "VRT":
            return None
        source = self._dataset.tags(1, ns="vrt_sources").get("source_0", "")
        corner = re.search(r'<DstRect xOff="(\d+)[^"]*" yOff="(\d+)', source)
        if corner is None:
            return None
        left, top = map(int, corner.groups())
        return Window(left, top, left + 1, top + 1)

    def overview(self, scale: float) -> FileRaster:
        if scale > 0.5:
            return self
        levels = enumerate(self._overview_factors())
        usable = [(factor, level) for level, factor in levels if factor * scale < 1.001]
        if not usable:
            return self
        _, level = max(usable)
        if level not in self._overviews:
            self._overviews[level] = GdalRaster(self._path, self._resources, level)
        return self._overviews[level]

    @offline
    def _overview_factors(self) -> list[int]:
        with self._reading():
            return list(self._dataset.overviews(1))

    def _has_no_blocks(self, window: Window) -> bool:
        """Not `offline`, which would double its cost: a TIFF's table of blocks names no file."""
        dataset = self._dataset
        height, width = dataset.block_shapes[0]
        blocks = product(
            range(window.left // width, (window.right - 1) // width + 1),
            range(window.top // height, (window.bottom - 1) // height + 1),
            dataset.indexes,
        )
        if any(dataset.get_tag_item(f"BLOCK_OFFSET_{x}_{y}", "TIFF", b) for x, y, b in blocks):
            return False
        # A file cut short in its table of blocks looks sparse too, but cannot be read.
        corner = Window(window.right - 1, window.bottom - 1, window.right, window.bottom)
        with self._reading():
            dataset.read(1, window=_ranges(corner))
        return True

    def _bytes_to_cache(self) -> int:
        """Enough to decode each strip or tall block once, not once for every window."""
        height, width = self._dataset.block_shapes[0]
        row_bytes = width * len(self.roles) * self.dtype.itemsize
        if height * row_bytes > _LARGEST_BLOCK_BYTES:
            raise SceneError(
                f"{self.name} is stored in blocks of {width:,} x {height:,} pixels, and a block "
                f"may take {_LARGEST_BLOCK_BYTES >> 30} GB: convert it to a tiled GeoTIFF"
            )
        rows = _ROWS_CACHED + height
        most = _LARGEST_BLOCK_BYTES
        if self.has_large_blocks:
            # Whole blocks: a cache that is only a little too small drops each just before its use.
            row_bytes *= ceil(self.width / width)
            rows = ceil(rows / height) * height
            most = _MOST_TALL_BLOCK_BYTES
        wanted = row_bytes * min(self.height, rows)
        return int(min(wanted + wanted // 16, most))

    def _has_random_access(self) -> bool:
        """Whether any block can be decoded without those before it."""
        if self._has_block_table:
            return not _is_deflated(self._path)
        if self._dataset.driver == "VRT":
            return self._is_vrt_of_tiles()
        return self._dataset.driver in _RANDOM_ACCESS_DRIVERS

    def _is_vrt_of_tiles(self) -> bool:
        """Each copy of a plain VRT opens its own sources. Copies of a warped one share theirs."""
        if not self._dataset.tags(1, ns="vrt_sources"):
            return False
        sources = vrt_sources(Path(self.name))
        if not sources or any(map(vrt_sources, sources)):  # a VRT within may be warped
            return False
        try:
            with ExitStack() as resources:
                first = GdalRaster(sources[0], resources)  # a mosaic's files are written alike
        except SceneError:  # it need not be a scene by itself
            return False
        # Chunks do not line up with the sources' blocks, which must be cheap to decode again.
        return first.is_tiled and not first.has_large_blocks

    def _whole_blocks(self) -> tuple[int, int] | None:
        block_height, block_width = self._dataset.block_shapes[0]
        width = min(block_width * max(1, CHUNK_SIDE // block_width), self.width)
        rows = max(_CHUNK_AREA // width, min(_FEWEST_CHUNK_ROWS, _LARGEST_CHUNK_AREA // width))
        height = block_height * max(1, rows // block_height)
        return (width, height) if width * height <= _LARGEST_CHUNK_AREA else None

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except GDAL_ERRORS as error:
            raise SceneError(f"{self.name} is truncated or damaged: {one_line(error)}") from None


def _is_split_strip(dataset: DatasetReader) -> bool:
    """GDAL shows a TIFF of one huge strip as blocks of a row each, which are not in its table."""
    if dataset.block_shapes[0][0] > 1:
        return False
    first, beyond_strips = (
        dataset.get_tag_item(f"BLOCK_OFFSET_0_{row}", "TIFF", 1) for row in (0, dataset.count)
    )
    return bool(first and not beyond_strips)


def _is_deflated(path: Path | zipfile.Path) -> bool:
    if not isinstance(path, zipfile.Path):
        return False
    return path.root.getinfo(path.at).compress_type != zipfile.ZIP_STORED


def _role(interpretation: object, description: str | None) -> str:
    """What a band's colour interpretation says, unless its description knows better."""
    stated = getattr(interpretation, "name", "undefined")
    words = words_in(description)
    described = [word for word in words if _DESCRIBED_ROLES.fullmatch(word)]
    if len(set(described) & set(POLARISATIONS)) > 1:
        return "ratio"
    # "B4" alone says less than a colour does, whether described or stated.
    names = [word for word in described if not word[1].isdigit()]
    if names and "edge" not in words and (len(words) == 1 or stated not in COLOURS):
        return names[0]
    if described and not names and stated not in COLOURS:
        return re.sub("^b0", "b", described[0])
    return "" if stated == "undefined" else stated


def _band_metadata(dataset: DatasetReader, band: int, tags: dict[str, str]) -> BandMetadata:
    scale = dataset.scales[band] or 1
    offset = dataset.offsets[band]
    tags = tags | dataset.tags(band + 1)
    if dataset.units[band]:
        tags["units"] = dataset.units[band]
    is_calibrated = dataset.dtypes[band].startswith("float") or scale != 1
    return BandMetadata(
        scale, offset, stated_units(dataset.descriptions[band], tags, is_calibrated)
    )


def _ranges(window: Window) -> tuple[tuple[int, int], ...]:
    return (window.top, window.bottom), (window.left, window.right)


def _georeference(dataset: DatasetReader, path: Path | zipfile.Path) -> Georeference | None:
    gcps, gcp_crs = dataset.gcps
    found = None
    if not dataset.transform.is_identity and (crs := dataset.crs or _crs_beside(path)):
        found = Georeference(crs, dataset.transform)
    if found is None and gcp_crs:
        found = Georeference.from_gcps(gcp_crs, gcps)
    if found is None and dataset.rpcs:
        found = Georeference(CRS.from_epsg(4326), dataset.rpcs)
    if found is None or found.is_on_earth(dataset.width / 2, dataset.height / 2):
        return found
    try:
        CRS.from_epsg(3857)
    except CRSError:  # the scene may well be on Earth
        raise SceneError(
            f"{path} cannot be placed, as PROJ has no database: unset PROJ_DATA and PROJ_LIB"
        ) from None
    return None


def _crs_beside(path: Path | zipfile.Path) -> CRS | None:
    """The `.prj` that goes with a world file, which GDAL does not look for."""
    if not isinstance(path, Path):
        return None
    prj = path.with_suffix(".prj")
    try:
        return CRS.from_wkt(prj.read_text(encoding="utf-8-sig").strip()) if prj.is_file() else None
    except (CRSError, UnicodeDecodeError):
        raise SceneError(f"{prj} does not hold a coordinate system as UTF-8 WKT") from None
