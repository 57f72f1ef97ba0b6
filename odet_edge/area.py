"""Polygons that limit where a scene is searched: an area of interest, less an exclusion."""

from typing import Any

import numpy as np
import shapely

from odet_edge.errors import OptionError
from odet_edge.geometry.earth import Bounds, lonlat_bounds, lonlat_polygon
from odet_edge.scenes.scene import Scene
from odet_edge.scenes.window import Window
from odet_edge.vectors import Layer, open_layer

_POINTS_PER_SIDE = 4  # a window's edges are curves in longitude and latitude


class Area:
    """Which windows of a scene to search, in its working pixels.

        area = Area(options.aoi, scene, options.exclude)  # either may be None
        tiles = [tile for tile in tiles if area.touches(tile.window)]

    `odet_edge.selection.select` then filters the objects, and names their zones.
    """

    def __init__(self, aoi: Any, scene: Scene, exclude: Any = None) -> None:
        if scene.georeference is None:
            raise no_georeference(scene.name)
        self._georeference = scene.georeference
        self._scale = np.array(scene.info.scale)
        bounds = lonlat_bounds(self._outline(Window(0, 0, scene.width, scene.height)))
        self._aoi = None if aoi is None else Polygons(aoi, bounds)
        self._exclude = None if exclude is None else Polygons(exclude, bounds)

    def touches(self, window: Window) -> bool:
        """Whether some of the window is in the aoi, and not all of it is excluded."""
        outline = lonlat_polygon(self._outline(window))
        if self._aoi is not None and not self._aoi.intersects(outline):
            return False
        return self._exclude is None or not self._exclude.covers(outline)

    def _outline(self, window: Window) -> np.ndarray:
        step = max(window.width, window.height) / _POINTS_PER_SIDE
        outline = shapely.segmentize(shapely.box(*window), step)
        return self._to_lonlat(shapely.get_coordinates(outline)[:-1])

    def _to_lonlat(self, points: np.ndarray) -> np.ndarray:
        return self._georeference.to_lonlat(points / self._scale)


class Polygons:
    """The polygons of a layer that reach into `bounds`, in longitude and latitude."""

    def __init__(self, source: Any, bounds: Bounds) -> None:
        geometries, properties = read_polygons(source).read(bounds)
        is_invalid = ~shapely.is_valid(geometries)
        geometries[is_invalid] = shapely.make_valid(geometries[is_invalid], method="structure")
        areas = shapely.area(geometries)
        # The largest first, so that a berth takes its objects from the port around it.
        order = [row for row in np.argsort(-areas, kind="stable") if areas[row] > 0]
        self._polygons = geometries[order]
        self._names = [_name_in(properties[row]) for row in order]
        self._index = shapely.STRtree(self._polygons)
        shapely.prepare(self._polygons)

    def intersects(self, outline: shapely.Geometry) -> bool:
        return len(self._touching(outline)) > 0

    def covers(self, outline: shapely.Geometry) -> bool:
        touching = self._touching(outline)
        if shapely.covers(touching, outline).any():
            return True
        # Land is often split along a grid, so several polygons may cover it together.
        x, y = shapely.get_coordinates(outline).T
        if (
            len(touching) < 2
            or not shapely.intersects_xy(touching[:, None], x, y).any(axis=0).all()
        ):
            return False
        surroundings = outline.envelope.buffer(outline.length / 100, join_style="mitre")
        return bool(shapely.union_all(shapely.intersection(touching, surroundings)).covers(outline))

    def contains(self, lonlat: np.ndarray) -> np.ndarray:
        is_inside = np.zeros(len(lonlat), bool)
        is_inside[self._holders(lonlat)[0]] = True
        return is_inside

    def names_at(self, lonlat: np.ndarray) -> np.ndarray | None:
        """The name of the smallest named polygon at each point. None if no polygon has a name."""
        is_named = np.array([name is not None for name in self._names], bool)
        if not is_named.any():
            return None
        points, polygons = self._holders(lonlat)
        smallest = np.full(len(lonlat), -1)
        np.maximum.at(smallest, points[is_named[polygons]], polygons[is_named[polygons]])
        return np.array([*self._names, None], object)[smallest]

    def _touching(self, outline: shapely.Geometry) -> np.ndarray:
        near = self._polygons[self._index.query(outline)]
        return near[shapely.intersects(near, outline)]

    def _holders(self, lonlat: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each pair of a point and a polygon that holds it, as indices."""
        points, polygons = self._index.query(shapely.points(lonlat))
        holds = shapely.intersects_xy(self._polygons[polygons], *lonlat[points].T)
        return points[holds], polygons[holds]


def read_polygons(source: Any) -> Layer:
    """Open an aoi or an exclusion, and check it. No polygon is built until it is asked for."""
    layer = open_layer(source)
    if not layer.has_polygons:
        raise OptionError(f"{layer.name} holds no polygons")
    return layer


def no_georeference(scene_name: str) -> OptionError:
    return OptionError(f"{scene_name} is not georeferenced, so aoi and exclude cannot apply to it")


def _name_in(properties: dict[str, Any]) -> str | None:
    """A Shapefile's field is usually `NAME`."""
    values = (value for key, value in properties.items() if key.casefold() == "name")
    return next((str(value) for value in values if value not in (None, "")), None)
