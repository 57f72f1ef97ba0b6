"""Opening files with GDAL so that nothing in them can reach the network.

GDAL picks a driver by content and follows names from file to file, so a ".tif" or its overviews
can be a VRT that names a URL. Every file on that trail must be local and open with a driver that
does not download. Under that, GDAL's HTTP client is disabled.
"""

import warnings
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import rasterio
from rasterio._err import CPLE_BaseError
from rasterio.errors import NotGeoreferencedWarning, RasterioError
from rasterio.io import DatasetReader

from odet_edge.errors import MissingFileError, SceneError, one_line

GDAL_ERRORS = (RasterioError, CPLE_BaseError, UnicodeError)

# Formats that hold their own pixels, and VRT, whose sources are checked. The others either
# download, or hand a file that they name to any driver at all.
_DRIVERS = (
    "GTiff VRT JP2OpenJPEG JP2KAK JP2ECW ECW MrSID NITF HFA ENVI EHdr GPKG MBTiles KEA netCDF HDF5 "
    "HDF5Image GRIB AAIGrid RST SAGA RRASTER PNG JPEG JPEGXL WEBP AVIF HEIF BMP GIF BIGGIF PNM TGA"
).split()
_SIDECARS = (".ovr", ".OVR", ".msk", ".MSK")
_SOURCE_TAGS = ("sourcefilename", "sourcedataset", "dempath")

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
    for other in [*_vrt_sources(path), *sidecars]:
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


def _vrt_sources(path: Path) -> list[Path]:
    with path.open("rb") as file:
        if b"<VRTDataset" not in file.read(1024):
            return []
    try:
        root = ElementTree.parse(path).getroot()
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise SceneError(f"{path} is truncated or damaged: {error}") from None
    sources = []
    for element in root.iter():
        # GDAL ignores letter case, and takes an attribute for a child of the same name.
        attributes = {key.lower(): value for key, value in element.attrib.items()}
        sources += [Path(attributes[tag]) for tag in _SOURCE_TAGS if tag in attributes]
        if element.tag.rpartition("}")[2].lower() in _SOURCE_TAGS:
            name = (element.text or "").strip()
            beside = attributes.get("relativetovrt") == "1" and "://" not in name
            if attributes.get("relativetovrt", "0") not in ("0", "1"):
                raise SceneError(f"{path} is damaged: relativeToVRT must be 0 or 1")
            sources.append(path.resolve().parent / name if beside else Path(name))
    return sources
