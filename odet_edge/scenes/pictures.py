"""PNG, JPEG and PIL images, which are decoded whole."""

import os
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps
from PIL.JpegImagePlugin import JpegImageFile
from PIL.PngImagePlugin import PngImageFile

from odet_edge.errors import SceneError, one_line
from odet_edge.scenes.metadata import stated_time
from odet_edge.scenes.raster import ArrayRaster

MOST_PIXELS = 500_000_000
_PLAIN_MODES = {"L", "LA", "RGB", "RGBA", "I", "F", "I;16", "I;16B", "I;16L"}
_DAMAGE = (OSError, SyntaxError, ValueError, EOFError)


def picture_reader(header: bytes) -> type[JpegImageFile | PngImageFile] | None:
    """The Pillow class for a file that starts with `header`, if Pillow should read it."""
    if header.startswith(b"\xff\xd8\xff"):
        return JpegImageFile
    # Pillow would cut a 16-bit colour PNG to 8 bits.
    if header.startswith(b"\x89PNG") and header[24:25] != b"\x10":
        return PngImageFile
    return None


def read_picture(
    path: Path, reader: type[JpegImageFile | PngImageFile], *, upright: bool
) -> ArrayRaster:
    try:
        # Not through Image.open, whose size guard is global and below real scenes.
        image = reader(path)
    except _DAMAGE as error:
        raise _damaged(str(path), error) from None
    with image:
        if image.width * image.height > MOST_PIXELS:
            raise SceneError(
                f"{path} has {image.width:,} x {image.height:,} pixels, and a {image.format} may "
                f"have {MOST_PIXELS:,}: convert it to a tiled GeoTIFF"
            )
        return picture_raster(image, str(path), upright=upright)


def picture_raster(image: Image.Image, name: str, *, upright: bool = True) -> ArrayRaster:
    try:
        image.load()
        exif = image.getexif()
        taken = exif.get_ifd(ExifTags.IFD.Exif).get(ExifTags.Base.DateTimeOriginal, "")
        if upright and exif.get(ExifTags.Base.Orientation, 1) != 1:
            image = ImageOps.exif_transpose(image)
        if image.mode not in _PLAIN_MODES or "transparency" in image.info:
            image = image.convert("RGBA" if image.has_transparency_data else "RGB")
        values = np.asarray(image)
    except _DAMAGE as error:
        raise _damaged(name, error) from None
    raster = ArrayRaster(values, name, bands_last=True)
    raster.acquired = stated_time({"EXIF_DateTimeOriginal": str(taken)}, os.path.basename(name))
    return raster


def _damaged(name: str, error: Exception) -> SceneError:
    return SceneError(f"{name} is truncated or damaged: {one_line(error)}")
