"""Four corners for each saved object, whatever shape a GIS has left it in."""

from pathlib import Path

import numpy as np
import shapely

from odet_edge.formats import columns
from odet_edge.formats.placement import (
    lonlat_to_crs,
)
from odet_edge.geometry.earth import local_metres, metres_per_degree, quads_around, wrap_longitude
from odet_edge.loading.table import Table, warn_of_rows
from odet_edge.scenes.georeference import reproject_to_lonlat
from odet_edge.vectors import is_lonlat_range, require_lonlat


def outlines(table: Table, path: Path) -> tuple[np.ndarray, np.ndarray]:
    """`[N, 4, 2]` corners in the table's own coordinates, and in longitude and latitude.

    Both are NaN where they are not known.
    """
    quads, lonlat = _from_polygons(table, path)
    if not table.is_in_pixels:
        _rebuild_outlines(table, quads, lonlat)
    return quads, lonlat


def _from_polygons(table: Table, path: Path) -> tuple[np.ndarray, np.ndarray]:
    quads = table.quads()
    is_lonlat = not table.is_in_pixels and (table.crs is None or table.crs.is_geographic)
    is_reshaped = np.zeros(table.size, bool)
    for row, shape in table.other_shapes.items():
        quads[row], is_reshaped[row] = _rectangle_around(shape, is_lonlat)
    warn_of_rows(path, is_reshaped, "made the smallest rectangle around a polygon of another shape")

    lonlat = np.full(quads.shape, np.nan)
    is_known = np.isfinite(quads).all(axis=(1, 2))
    if table.is_in_pixels or not is_known.any():
        return quads, lonlat
    if table.crs is None:
        if not is_lonlat_range(quads[is_known]):
            raise ValueError("its polygons are not in longitude and latitude: save it in EPSG:4326")
        lonlat[is_known] = quads[is_known]
        return quads, lonlat
    for rows in np.array_split(np.flatnonzero(is_known), 1 + table.size // columns.CHUNK):
        lonlat[rows] = reproject_to_lonlat(quads[rows], table.crs)
    return quads, lonlat


def _rebuild_outlines(table: Table, quads: np.ndarray, lonlat: np.ndarray) -> None:
    """Fill in the objects that have only a centre and measures, as in the report's download."""
    is_missing = np.isnan(lonlat[:, 0, 0])
    if not is_missing.any() or not set(columns.CENTRE) <= set(table.names):
        return
    centres = np.column_stack([table.numbers(name) for name in columns.CENTRE])[is_missing]
    require_lonlat(centres[np.isfinite(centres).all(axis=1)])
    measures = (table.numbers(name)[is_missing] for name in columns.MEASURES)
    lonlat[is_missing] = quads_around(centres, *measures)
    rows = is_missing & np.isfinite(lonlat).all(axis=(1, 2))
    if rows.any():
        quads[rows] = lonlat[rows] if table.crs is None else lonlat_to_crs(lonlat[rows], table.crs)


def _rectangle_around(shape: shapely.Geometry, is_lonlat: bool) -> tuple[np.ndarray, bool]:
    """Its corners, and whether it differs: a box that was cut at the antimeridian does not."""
    origin = shapely.get_coordinates(shape)[0]
    flat = shapely.transform(
        shape, lambda xy: local_metres(xy, origin) if is_lonlat else xy - origin
    )
    rectangle = shapely.oriented_envelope(flat)
    corners = shapely.get_coordinates(rectangle).take(range(4), axis=0, mode="clip")
    corners = origin + (corners / metres_per_degree(origin[1]) if is_lonlat else corners)
    if is_lonlat:
        corners[:, 0] = wrap_longitude(corners[:, 0])
    return corners, rectangle.area > 1.001 * flat.area
