"""Opening files with GDAL so that nothing in them can reach the network.

GDAL picks a driver by content and follows names from file to file, so a ".tif" or its overviews
can be a VRT that names a URL. Every file on that trail must be local and open with a driver that
does not download. Under that, GDAL's HTTP client is disabled.
"""

import warnings
from pathlib import Path
from typing import Any

import rasterio
from rasterio._err import CPLE_BaseError
from rasterio.errors import NotGeoreferencedWarning, RasterioError
from rasterio.io import DatasetReader

from odet_edge.errors import MissingFileError, SceneError, one_line
from odet_edge.scenes.sidecars import vrt_sources

GDAL_ERRORS = (RasterioError, CPLE_BaseError, UnicodeError)

# Formats that hold their own pixels, and VRT, whose sources are checked. The others either
# download, or hand a file that they name to any driver at all.
_DRIVERS = (
    "GTiff VRT JP2OpenJPEG JP2KAK JP2ECW ECW MrSID NITF HFA ENVI EHdr GPKG MBTiles KEA netCDF HDF5 "
    "HDF5Image GRIB AAIGrid RST SAGA RRASTER PNG JPEG JPEGXL WEBP AVIF HEIF BMP GIF BIGGIF PNM TGA"
).split()
_SIDECARS = (".ovr", ".OVR", ".msk", ".MSK")

# A scene needs no georeference, and we say so ourselves.
warnings.filterwarnings("ignore", category=NotGeoreferencedWarning, module="odet_edge")


def offline_environment(**more: Any) -> rasterio.Env:
    return rasterio.Env(
        CPL_VSIL_CURL_ALLOWED_FILENAME="none",
        GDAL_HTTP_PROXY="offline://none",  # curl refuses the scheme before it looks anything up
        GDAL_HTTPS_PROXY="offline://none",
        GDAL_DISABLE_READDIR_ON_OPEN="TRUE",  # sidecars by their exact names, which are checked
        GDAL_VRT_ENABLE_PYTHON="NO",
        VRT_NUM_THREADS="1",  # other threads would not see these settings
        GDAL_ERROR_ON_LIBJPEG_WARNING="YES",  # or a truncated tile reads as grey
        **more,
    )


def open_local(path: Path, checked: set[Path] | None = None, **options: Any) -> DatasetReader:
    """Open `path` within `offline_environment`, once all that it refers to is known to be local."""
    checked = set() if checked is None else checked
    checked.add(path.resolve())
    sidecars = [sidecar for ending in _SIDECARS if (sidecar := Path(f"{path}{ending}")).exists()]
    for other in [*vrt_sources(path), *sidecars]:
        _check(other, path, checked)
    try:
        dataset = DatasetReader(path.absolute(), driver=_DRIVERS, **options)
    except GDAL_ERRORS as error:
        cause = one_line(error)
        if "not recognized as" in cause:
            raise SceneError(f"{path} is not an image in a format that can be read") from None
        raise SceneError(f"{path} is truncated or damaged: {cause}") from None
    if named := dataset.get_tag_item("OVERVIEW_FILE", "OVERVIEWS"):
        _check(Path(named.replace(":::BASE:::", f"{path.parent}/")), path, checked)
    return dataset


def _check(other: Path, referrer: Path, checked: set[Path]) -> None:
    # GDAL reads a name with "<" as a dataset's own XML, and a relative one with ":" as a URL.
    name = str(other)
    is_plain = "<" not in name and (other.is_absolute() or ":" not in name)
    if not (is_plain and other.is_file()):
        raise MissingFileError(f"{referrer} refers to {name[:200]!r}, which is not a local file")
    if other.resolve() not in checked:
        open_local(other, checked).close()
