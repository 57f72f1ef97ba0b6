"""Telling what kind of thing a scene is, and finding scenes in folders."""

import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from PIL import Image

from odet_edge.errors import MissingFileError, SceneError
from odet_edge.files import StrPath
from odet_edge.scenes.pictures import picture_raster, picture_reader, read_picture
from odet_edge.scenes.raster import ArrayRaster, Raster
from odet_edge.scenes.sidecars import files_read_with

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
    path = Path(source)
    reader = picture_reader(_header(path))
    if reader and not _has_geo_sidecar(path):
        return read_picture(path, reader, upright=True)

    if find_spec("rasterio") is None:
        raise SceneError(f"{path} needs GDAL, which this build leaves out")
    from odet_edge.scenes.gdal_raster import GdalRaster  # slow to import, and pictures need none

    raster = GdalRaster(path, resources)
    if reader is None:
        return raster
    # A world file places the pixels as they are stored, whatever EXIF says.
    picture = read_picture(path, reader, upright=raster.georeference is None)
    picture.georeference, picture.nodata = raster.georeference, raster.nodata
    return picture


def scene_files(path: StrPath) -> tuple[Path, ...]:
    """Every file that the scene at `path` is read from, in a fixed order. No pixel is read.

    `path` is anything that `find_scenes` gives, which need not be a file. Missing files are left
    out, and nothing is raised for a bad scene.
    """
    return tuple(files_read_with(Path(path).absolute()))


def find_scenes(paths: Iterable[StrPath]) -> list[Path]:
    """The paths, once each, with every folder replaced by the images at any depth in it."""
    scenes: dict[str, Path] = {}
    for path in map(Path, paths):
        found = sorted(_images_under(path)) if os.path.isdir(path) else [path]
        if not found:
            raise MissingFileError(f"{path} holds no images")
        for scene in found:
            scenes.setdefault(os.path.realpath(scene), scene)
    return list(scenes.values())


def visible_files(folder: Path) -> Iterator[Path]:
    """The files at any depth, through links too, but for hidden ones and our own results."""
    visited = set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        if (real := os.path.realpath(parent)) in visited:
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        paths = (Path(parent, name) for name in names if not name.startswith("."))
        yield from (path for path in paths if not path.stem.endswith(RESULT_MARK))


def _images_under(folder: Path) -> Iterator[Path]:
    return (path for path in visible_files(folder) if path.suffix.lower() in IMAGE_SUFFIXES)


def _header(path: Path) -> bytes:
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
    return header


def _has_geo_sidecar(path: Path) -> bool:
    endings = [".wld", ".jgw", ".pgw", f"{path.suffix}w", f"{path.suffix}.aux.xml"]
    stem = path.with_suffix("")
    return any(os.path.exists(f"{stem}{case}") for end in endings for case in (end, end.upper()))
