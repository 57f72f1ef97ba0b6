"""Opening files with GDAL so that nothing in them can reach the network.

GDAL picks a driver by content and follows names from file to file, so a ".tif" or its overviews
can be a VRT that names a URL. Every file on that trail must be local and open with a driver that
does not download. Under that, GDAL's HTTP client is disabled, for our own calls alone.
"""

import os
import threading
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import cache, wraps
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, ParamSpec, TypeVar

import numpy as np
import rasterio
from rasterio._err import CPLE_BaseError
from rasterio.errors import NotGeoreferencedWarning, RasterioError
from rasterio.io import DatasetReader

from odet_edge.errors import MissingFileError, SceneError, one_line
from odet_edge.scenes.sidecars import sidecars, vrt_sources

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

GDAL_ERRORS = (RasterioError, CPLE_BaseError, UnicodeError)

# Formats that hold their own pixels, and VRT, whose sources are checked. The others either
# download, or hand a file that they name to any driver at all.
_DRIVERS = (
    "GTiff VRT JP2OpenJPEG JP2KAK JP2ECW ECW MrSID NITF HFA ENVI EHdr GPKG MBTiles KEA netCDF HDF5 "
    "HDF5Image GRIB AAIGrid RST SAGA RRASTER PNG JPEG JPEGXL WEBP AVIF HEIF BMP GIF BIGGIF PNM TGA"
).split()
_ZIPPED_DRIVERS = ["GTiff", "JP2OpenJPEG", "JP2KAK"]  # those of products
_RASTER_SIDECARS = (".ovr", ".OVR", ".msk", ".MSK")
_OFFLINE = {
    "CPL_VSIL_CURL_ALLOWED_FILENAME": "none",
    "GDAL_HTTP_PROXY": "offline://none",  # curl refuses the scheme before it looks anything up
    "GDAL_HTTPS_PROXY": "offline://none",
    "GDAL_DISABLE_READDIR_ON_OPEN": "TRUE",  # sidecars by their exact names, which are checked
    "GDAL_VRT_ENABLE_PYTHON": "NO",
    "VRT_NUM_THREADS": "1",  # other threads would not see these settings
    "GDAL_ERROR_ON_LIBJPEG_WARNING": "YES",  # or a truncated tile reads as grey
}

# A scene needs no georeference, and we say so ourselves.
warnings.filterwarnings("ignore", category=NotGeoreferencedWarning, module="odet_edge")

_this_thread = threading.local()


def offline(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Decorates whatever calls GDAL on a file.

    Settings that rasterio makes in the main thread hold for the whole process, and in any other
    thread for that one alone. So the main thread's calls are made in another.
    """

    @wraps(function)
    def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        if getattr(_this_thread, "is_offline", False):
            return function(*args, **kwargs)
        if threading.current_thread() is threading.main_thread():
            return _stand_in(os.getpid()).submit(call, *args, **kwargs).result()
        _this_thread.is_offline = True
        try:
            with rasterio.Env(**_OFFLINE):
                return function(*args, **kwargs)
        finally:
            _this_thread.is_offline = False

    return call


@cache
def _stand_in(process_id: int) -> ThreadPoolExecutor:
    """One for each process, as a fork leaves the thread behind."""
    return ThreadPoolExecutor(1, "odet-edge-gdal")


@offline
def open_local(
    path: Path, resources: ExitStack, checked: set[Path] | None = None, **options: Any
) -> DatasetReader:
    """Open `path` until `resources` is closed, once all that it refers to is known to be local."""
    checked = set() if checked is None else checked
    checked.add(path.resolve())
    rasters = [other for end in _RASTER_SIDECARS if (other := Path(f"{path}{end}")).exists()]
    for other in [*vrt_sources(path), *rasters]:
        _check(other, path, checked)
    name = str(_utf8_name(path, resources))
    dataset = _open(name, str(path), _DRIVERS, resources, options)
    if has_raw_tiles(dataset):
        dataset.close()  # GDAL takes this setting only as it opens a file
        with rasterio.Env(GTIFF_DIRECT_IO="YES"):
            dataset = _open(name, str(path), _DRIVERS, resources, options)
    if named := dataset.get_tag_item("OVERVIEW_FILE", "OVERVIEWS"):
        _check(Path(named.replace(":::BASE:::", f"{path.parent}/")), path, checked)
    _check_length(dataset, path)
    return dataset


@offline
def open_zipped(archive: Path, member: str, resources: ExitStack, **options: Any) -> DatasetReader:
    """Open a zip's member with no sidecars, which could not be checked."""
    name = f"/vsizip/{{{_utf8_name(archive, resources)}}}/{member}"
    with rasterio.Env(GDAL_DISABLE_READDIR_ON_OPEN="EMPTY_DIR"):
        dataset = _open(name, f"{member} in {archive}", _ZIPPED_DRIVERS, resources, options)
        if dataset.get_tag_item("OVERVIEW_FILE", "OVERVIEWS"):
            raise SceneError(f"{member} in {archive} refers to another file: unzip it")
    return dataset


def _open(
    name: str, shown: str, drivers: list[str], resources: ExitStack, options: dict[str, Any]
) -> DatasetReader:
    try:
        dataset = DatasetReader(name if name.startswith("/vsi") else Path(name), drivers, **options)
    except GDAL_ERRORS as error:
        cause = one_line(error)
        if "not recognized as" in cause:
            raise SceneError(f"{shown} is not an image in a format that can be read") from None
        raise SceneError(f"{shown} is truncated or damaged: {cause}") from None
    resources.callback(offline(dataset.close))
    return dataset


def has_raw_tiles(dataset: DatasetReader) -> bool:
    """These read three times as fast past GDAL's cache. Strips would not show that they are cut."""
    if dataset.driver != "GTiff" or dataset.compression is not None:
        return False
    return bool(dataset.block_shapes[0][1] < dataset.width)


def _check(other: Path, referrer: Path, checked: set[Path]) -> None:
    # GDAL reads a name with "<" as a dataset's own XML, and a relative one with ":" as a URL.
    name = str(other)
    is_plain = "<" not in name and (other.is_absolute() or ":" not in name)
    if not (is_plain and other.is_file()):
        raise MissingFileError(f"{referrer} refers to {name[:200]!r}, which is not a local file")
    if other.resolve() not in checked:
        with ExitStack() as resources:
            open_local(other, resources, checked)


def _check_length(dataset: DatasetReader, path: Path) -> None:
    """GDAL takes a short ENVI file for a sparse one, and reads the rest as zeros."""
    header = dataset.tags(ns="ENVI") if dataset.driver == "ENVI" else None
    if header is None or header.get("file_compression", "0") != "0":
        return
    values = dataset.width * dataset.height * dataset.count
    offset = header.get("header_offset", "")
    needed = values * np.dtype(dataset.dtypes[0]).itemsize + int(offset if offset.isdigit() else 0)
    if (size := path.stat().st_size) < needed:
        raise SceneError(f"{path} is truncated: it has {size:,} bytes of {needed:,}")


def _utf8_name(path: Path, resources: ExitStack) -> Path:
    """rasterio takes only UTF-8 names, so any other file is opened through a link."""
    path = path.absolute()
    if str(path) == os.fsencode(path).decode(errors="replace"):
        return path
    folder = Path(resources.enter_context(TemporaryDirectory()))
    links = []
    for file in (path, *sidecars(path)):
        links.append(folder / os.fsencode(file.name).decode(errors="replace"))
        links[-1].symlink_to(file)
    return links[0]
