"""An image's size and georeference, without decoding its pixels."""

from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import shapely
from PIL import ExifTags

from odet_edge.geometry.earth import lonlat_polygon
from odet_edge.scenes.georeference import Georeference
from odet_edge.scenes.pictures import picture_reader
from odet_edge.scenes.sources import open_raster, scene_files

_POINTS_PER_SIDE = 8  # a straight edge in pixels is a curve in longitude and latitude


class Extent(NamedTuple):
    width: int
    height: int
    georeference: Georeference | None = None

    def footprint(self) -> shapely.Geometry:
        """The ground that a georeferenced image covers, in longitude and latitude."""
        assert self.georeference is not None
        step = max(self.width, self.height) / _POINTS_PER_SIDE
        border = shapely.segmentize(shapely.box(0, 0, self.width, self.height), step)
        return lonlat_polygon(self.georeference.to_lonlat(shapely.get_coordinates(border)[:-1]))

    def to_pixels(self, lonlat: np.ndarray) -> np.ndarray:
        assert self.georeference is not None
        return self.georeference.to_pixels(lonlat, self.width / 2, self.height / 2)


def read_extent(path: Path) -> Extent:
    if size := _plain_picture_size(path):
        return Extent(*size)
    with ExitStack() as resources:
        raster = open_raster(path, resources)
        return Extent(raster.width, raster.height, raster.georeference)


def _plain_picture_size(path: Path) -> tuple[int, int] | None:
    """The size of a PNG or JPEG that has no sidecar and is not turned by EXIF."""
    with suppress(OSError, SyntaxError, ValueError):  # `open_raster` will name the damage
        with path.open("rb") as file:
            reader = picture_reader(file.read(32))
        if reader and len(scene_files(path)) == 1:
            with reader(path) as picture:
                exif = picture.getexif() if "exif" in picture.info else {}
                if exif.get(ExifTags.Base.Orientation, 1) == 1:
                    return picture.size
    return None
