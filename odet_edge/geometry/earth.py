"""True lengths and azimuths on the WGS 84 ellipsoid, and outlines across the antimeridian."""

from typing import Any, NamedTuple

import numpy as np
import shapely

# WGS 84
_RADIUS = 6_378_137.0
_ECCENTRICITY_SQUARED = 6.69437999014e-3

# West, south, east and north. Across the antimeridian, west is greater than east.
Bounds = tuple[float, float, float, float]


class GroundSize(NamedTuple):
    length: np.ndarray  # metres along the longer axis
    width: np.ndarray  # metres across it
    azimuth: np.ndarray  # of the longer axis: degrees clockwise from true north, 0 to 180
    first_side: np.ndarray  # metres along the axis that runs from corner 0 to corner 1


def wrap_longitude(longitude: Any, around: Any = 0) -> np.ndarray:
    """The same meridians, within half a turn of `around`."""
    return np.asarray(longitude - 360 * np.round((longitude - around) / 360))


def measure_quads(lonlat: np.ndarray) -> GroundSize:
    """Measure `[..., 4, 2]` outlines, each on the plane that touches the Earth at its centre."""
    lon, lat = np.radians(np.moveaxis(lonlat, -1, 0))
    curvature = _RADIUS / np.sqrt(1 - _ECCENTRICITY_SQUARED * np.sin(lat) ** 2)
    # Earth-centred coordinates have no seam and no pole. x + iy is the equatorial plane.
    equatorial = curvature * np.cos(lat) * np.exp(1j * lon)
    polar = curvature * (1 - _ECCENTRICITY_SQUARED) * np.sin(lat)
    turned = equatorial * np.exp(-1j * np.angle(equatorial.mean(axis=-1, keepdims=True)))
    middle = lat.mean(axis=-1, keepdims=True)
    north = polar * np.cos(middle) - turned.real * np.sin(middle)
    return measure_flat_quads(east=turned.imag, north=north)


def measure_flat_quads(east: np.ndarray, north: np.ndarray) -> GroundSize:
    """Measure outlines on a plane, from their corners' `[..., 4]` coordinates."""
    corners = north + 1j * east  # so that a complex angle is an azimuth
    first = corners @ np.array([-1, 1, 1, -1]) / 2
    second = corners @ np.array([-1, -1, 1, 1]) / 2
    axis = np.where(abs(first) >= abs(second), first, second)
    width = abs((first * second.conj()).imag) / np.maximum(abs(axis), 1e-12)
    return GroundSize(abs(axis), width, np.angle(axis, deg=True) % 180, abs(first))


def mean_position(lonlat: np.ndarray) -> np.ndarray:
    """The centre of each group of `[..., points, 2]`, across the antimeridian or a pole too."""
    lon, lat = np.radians(np.moveaxis(lonlat, -1, 0))
    equatorial = (np.cos(lat) * np.exp(1j * lon)).mean(axis=-1)
    polar = np.sin(lat).mean(axis=-1)
    return np.degrees(np.stack([np.angle(equatorial), np.arctan2(polar, abs(equatorial))], axis=-1))


def local_metres(lonlat: np.ndarray, origin: np.ndarray) -> np.ndarray:
    """Metres east and north of a nearby `origin`, true enough for shapes and pictures."""
    east = wrap_longitude(lonlat[..., 0] - origin[0])
    return np.stack([east, lonlat[..., 1] - origin[1]], axis=-1) * metres_per_degree(origin[1])


def metres_per_degree(latitude: Any) -> np.ndarray:
    """`[..., 2]`: of longitude, and of latitude."""
    flattening = 1 - _ECCENTRICITY_SQUARED * np.sin(np.radians(latitude)) ** 2
    east = np.cos(np.radians(latitude)) / flattening**0.5
    north = (1 - _ECCENTRICITY_SQUARED) / flattening**1.5
    return np.radians(_RADIUS * np.stack([east, north], axis=-1))


def quads_around(
    centres: np.ndarray, length: np.ndarray, width: np.ndarray, azimuth: np.ndarray
) -> np.ndarray:
    """The inverse of `measure_quads`: `[N, 4, 2]` outlines around `[N, 2]` centres."""
    along = np.outer(length, [-1, 1, 1, -1]) / 2
    across = np.outer(width, [-1, -1, 1, 1]) / 2
    corners = (along + 1j * across) * np.exp(1j * np.radians(azimuth))[:, None]
    metres = np.stack([corners.imag, corners.real], axis=-1)
    quads = centres[:, None] + metres / metres_per_degree(centres[:, 1:])
    quads[..., 0] = wrap_longitude(quads[..., 0])
    return np.asarray(quads)


def crosses_antimeridian(lonlat: np.ndarray) -> np.ndarray:
    """Which `[..., corners, 2]` outlines have an edge that takes the short way over 180 degrees."""
    lon = lonlat[..., 0]
    return np.asarray((abs(lon - np.roll(lon, 1, axis=-1)) > 180).any(axis=-1))


def lonlat_polygon(ring: np.ndarray) -> shapely.Geometry:
    """One outline as a counter-clockwise polygon, cut in two where it crosses the antimeridian."""
    if np.ptp(ring[:, 0]) < 180 and (whole := shapely.polygons(ring)).is_valid:
        return shapely.orient_polygons(whole)
    lon, lat = np.vstack([ring, ring[:1]]).T
    outline = np.column_stack([np.unwrap(lon, period=360), lat])
    if abs(outline[-1, 0] - outline[0, 0]) > 180:  # it circles a pole: close it there
        pole = np.copysign(90, lat[0])
        outline = np.vstack([outline, [outline[-1, 0], pole], [outline[0, 0], pole]])
    copies = shapely.make_valid(shapely.polygons([outline + [x, 0] for x in (-360, 0, 360)]))
    parts = shapely.get_parts(shapely.intersection(copies, shapely.box(-180, -90, 180, 90)))
    return shapely.orient_polygons(shapely.union_all(parts[shapely.area(parts) > 0]))


def cut_at_antimeridian(polygons: shapely.Geometry) -> shapely.Geometry:
    """`lonlat_polygon` for a geometry with parts and holes."""
    pieces = []
    for part in shapely.get_parts(polygons):
        rings = [shapely.get_coordinates(ring)[:-1] for ring in shapely.get_rings(part)]
        shell, *holes = map(lonlat_polygon, rings)
        pieces.append(shell.difference(shapely.union_all(holes)))
    return shapely.union_all(pieces)


def lonlat_bounds(points: np.ndarray) -> Bounds:
    """The bounds of `[N, 2]` points, widened a little for what lies between them."""
    longitudes = wrap_longitude(points[:, 0], around=points[0, 0])
    west = longitudes.min()
    east = longitudes.max()
    south = points[:, 1].min()
    north = points[:, 1].max()
    margin = 0.01 * max(east - west, north - south) + 1e-5
    if east - west > 170:  # they may circle a pole
        return -180, south - margin if south > 0 else -90, 180, north + margin if north < 0 else 90
    west, east = wrap_longitude(np.array([west - margin, east + margin])).tolist()
    return west, max(south - margin, -90), east, min(north + margin, 90)


def split_bounds(bounds: Bounds) -> list[Bounds]:
    """The same ground as bounds that do not cross the antimeridian."""
    west, south, east, north = bounds
    if west <= east:
        return [bounds]
    return [(west, south, 180, north), (-180, south, east, north)]


def closed_rings(quads: np.ndarray) -> np.ndarray:
    """`[N, 4, 2]` outlines as GIS formats want them: five points, counter-clockwise with y up."""
    first = quads[:, 2] - quads[:, 0]
    second = quads[:, 3] - quads[:, 1]
    clockwise = first[:, 0] * second[:, 1] < first[:, 1] * second[:, 0]
    return np.where(clockwise[:, None, None], quads[:, ::-1], quads)[:, [0, 1, 2, 3, 0]]
