"""An area of interest: polygons that limit where a scene is searched."""

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from shapely.errors import ShapelyError
from shapely.geometry import shape

from odet_edge.errors import MissingFileError, OptionError, one_line
from odet_edge.geometry.earth import lonlat_polygon
from odet_edge.scenes.georeference import reproject_to_lonlat
from odet_edge.scenes.scene import Scene
from odet_edge.scenes.window import Window

# What walking a JSON document raises when it has another shape than it should.
MALFORMED_JSON = (LookupError, TypeError, ValueError, AttributeError, ShapelyError)


class Area:
    """Polygons in longitude and latitude, asked about in a scene's working pixels."""

    def __init__(self, aoi: Any, scene: Scene) -> None:
        if scene.georeference is None:
            raise OptionError(f"{scene.name} has no place on Earth, so an aoi cannot apply to it")
        self._georeference, self._scale = scene.georeference, np.array(scene.info.scale)
        self._polygons = read_polygons(aoi)
        shapely.prepare(self._polygons)

    def touches(self, window: Window) -> bool:
        outline = shapely.segmentize(shapely.box(*window), max(window.width, window.height) / 4)
        ring = self._to_lonlat(shapely.get_coordinates(outline)[:-1])
        return bool(self._polygons.intersects(lonlat_polygon(ring)))

    def contains(self, points: np.ndarray) -> np.ndarray:
        return np.asarray(shapely.intersects_xy(self._polygons, *self._to_lonlat(points).T))

    def _to_lonlat(self, points: np.ndarray) -> np.ndarray:
        return self._georeference.to_lonlat(points / self._scale)


def read_polygons(aoi: Any) -> shapely.Geometry:
    """The union of the polygons in a GeoJSON file, a GeoJSON mapping or a Shapely geometry."""
    is_file = isinstance(aoi, str | os.PathLike)
    name = aoi if is_file else "the aoi"
    if is_file and not os.path.isfile(aoi):
        raise MissingFileError(f"{aoi} does not exist")
    try:
        data = json.loads(Path(aoi).read_bytes()) if is_file else aoi
        data = getattr(data, "__geo_interface__", data)
        shapes = [shapely.force_2d(part) for part in _polygons_in(data)]
        shapes = [shapely.transform(part, lambda xy: to_lonlat(xy, data)) for part in shapes]
    except (OSError, RecursionError, *MALFORMED_JSON) as error:
        raise OptionError(f"{name} is not valid GeoJSON: {one_line(error)}") from None
    if not shapes:
        raise OptionError(f"{name} holds no polygons")
    return shapely.union_all(shapely.make_valid(shapes))


def to_lonlat(points: np.ndarray, document: Any) -> np.ndarray:
    """A GeoJSON document's points. QGIS writes the old `crs` member for a projected layer."""
    name = (document.get("crs") or {}).get("properties", {}).get("name")
    if name and not name.endswith("CRS84"):
        return _from_crs(points, name)
    if not (np.abs(points) <= [180, 90]).all():
        raise ValueError("it is not in longitude and latitude, and names no other CRS")
    return points


def _polygons_in(item: Any) -> Iterator[shapely.Geometry]:
    kind = item["type"]
    if kind in ("Polygon", "MultiPolygon"):
        yield shape(item)
    elif kind == "Feature" and item["geometry"]:
        yield from _polygons_in(item["geometry"])
    for member in item.get("features") or item.get("geometries") or ():
        yield from _polygons_in(member)


def _from_crs(points: np.ndarray, name: str) -> np.ndarray:
    from rasterio.crs import CRS

    try:  # by code alone: GDAL would fetch a name that is a URL
        code = int(name.replace("/", ":").rpartition(":")[2])
        return reproject_to_lonlat(points, CRS.from_epsg(code))
    except ValueError:
        raise ValueError(f"its coordinates are not in a known EPSG system: {name!r}") from None
