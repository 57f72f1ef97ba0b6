"""Telling what kind of thing a scene is, and which files it is read from."""

import os
from contextlib import ExitStack, suppress
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from PIL import Image

from odet_edge.errors import MissingFileError, SceneError
from odet_edge.files import StrPath
from odet_edge.scenes.mosaic import mosaic_parts
from odet_edge.scenes.pictures import picture_raster, picture_reader, read_picture
from odet_edge.scenes.products import ZIP_MAGIC, open_product
from odet_edge.scenes.raster import ArrayRaster, Raster
from odet_edge.scenes.sidecars import files_read_with, world_files

SceneSource = StrPath | np.ndarray | Image.Image

IMAGE_SUFFIXES = frozenset(".bmp .img .jp2 .jpeg .jpg .ntf .png .tif .tiff .vrt .webp".split())
RESULT_MARK = ".detections"


def open_raster(source: SceneSource, resources: ExitStack) -> Raster:
    if isinstance(source, np.ndarray):
        return ArrayRaster(source, "array")
    if isinstance(source, Image.Image):
        return picture_raster(source, "image")
    if not isinstance(source, str | os.PathLike):
        kind = type(source).__name__
        raise SceneError(f"a scene is a path, a NumPy array or a PIL image, not a {kind}")
    if parts := mosaic_parts(source):
        _require_gdal(parts[0])
        from odet_edge.scenes.mosaic_raster import MosaicRaster

        return MosaicRaster(parts, str(source), open_raster, resources)
    path = Path(source)
    if product := open_product(path, resources):
        _require_gdal(path)
        from odet_edge.scenes.product_raster import ProductRaster

        return ProductRaster(product, str(path), resources)
    reader = picture_reader(_header(path))
    if reader and not _has_geo_sidecar(path):
        return read_picture(path, reader, upright=True)

    _require_gdal(path)
    from odet_edge.scenes.gdal_raster import GdalRaster  # slow to import, and pictures need none

    raster = GdalRaster(path, resources)
    if reader is None:
        return raster
    # A world file places the pixels as they are stored, whatever EXIF says.
    picture = read_picture(path, reader, upright=raster.georeference is None)
    picture.georeference = raster.georeference
    picture.nodata = raster.nodata
    picture.sensor = raster.sensor
    picture.acquired = picture.acquired or raster.acquired
    return picture


def scene_files(path: StrPath) -> tuple[Path, ...]:
    """Every file that the scene at `path` is read from, in a fixed order. No pixel is read.

    `path` is anything that `find_scenes` gives, which need not be a file. Missing files are left
    out, and nothing is raised for a bad scene.
    """
    if parts := mosaic_parts(path):
        return tuple(dict.fromkeys(file for part in parts for file in scene_files(part)))
    path = Path(path).absolute()
    files = [path]
    if not os.path.isfile(path):
        with suppress(SceneError), ExitStack() as resources:
            product = open_product(path, resources)
            files = product.files if product else []
    return tuple(dict.fromkeys(other for file in files for other in files_read_with(file)))


def _require_gdal(path: Path) -> None:
    if find_spec("rasterio") is None:
        raise SceneError(f"{path} needs GDAL, which this build leaves out")


def _header(path: Path) -> bytes:
    if os.path.isdir(path):
        raise MissingFileError(f"{path} is a folder, and not one product: name a scene in it")
    if not os.path.isfile(path):
        cause = "is not a file" if os.path.exists(path) else "does not exist"
        hint = ", and scenes are never downloaded" if ":/" in str(path)[2:] else ""
        raise MissingFileError(f"{path} {cause}{hint}")
    try:
        with path.open("rb") as file:
            header = file.read(32)
    except OSError as error:
        raise SceneError(f"cannot read {path}: {error.strerror}") from None
    if not header:
        raise SceneError(f"{path} is empty")
    if header.startswith(ZIP_MAGIC):
        raise SceneError(f"{path} is a zip, and not of one product: unzip it")
    return header


def _has_geo_sidecar(path: Path) -> bool:
    return bool(world_files(path)) or any(
        os.path.exists(f"{path}{ending}") for ending in (".aux.xml", ".AUX.XML")
    )
