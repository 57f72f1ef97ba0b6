"""A scene's georeference in the record, and the way back from the map to its pixels."""

from functools import lru_cache
from typing import Any

import numpy as np
import shapely

from odet_edge.errors import SceneError, one_line
from odet_edge.geometry.earth import lonlat_polygon, wrap_longitude
from odet_edge.scenes import SceneInfo
from odet_edge.scenes.georeference import Georeference

_POINTS_PER_SIDE = 8  # a scene's edges are curves in longitude and latitude


def georeference_to_json(georeference: Georeference) -> dict[str, Any]:
    mapping = georeference.mapping
    crs = {"crs": crs_text(georeference.crs.wkt)}
    if isinstance(mapping, list):
        return crs | {"gcps": [[point.row, point.col, point.x, point.y] for point in mapping]}
    if is_affine(georeference):
        return crs | {"transform": mapping[:6]}
    return crs | {"rpc": mapping.to_dict(), "height": georeference.height}


def georeference_from_json(members: dict[str, Any]) -> Georeference:
    from rasterio import Affine
    from rasterio.control import GroundControlPoint
    from rasterio.rpc import RPC

    crs = parse_crs(members["crs"])
    if "gcps" in members:
        return Georeference(crs, [GroundControlPoint(*point) for point in members["gcps"]])
    if "rpc" in members:
        return Georeference(crs, RPC(**members["rpc"]), members.get("height"))
    return Georeference(crs, Affine(*members["transform"]))


@lru_cache(maxsize=256)  # looking a code up takes milliseconds, and scenes share a few systems
def crs_text(wkt: str) -> str:
    """`EPSG:code` where the system has one, and otherwise its WKT."""
    code = parse_crs(wkt).to_epsg(confidence_threshold=100)
    return f"EPSG:{code}" if code else wkt


@lru_cache(maxsize=256)
def parse_crs(text: str) -> Any:
    """The inverse of `crs_text`. It takes no other form, as GDAL would fetch a URL."""
    from rasterio.crs import CRS

    if text.startswith("EPSG:"):
        return CRS.from_epsg(int(text.removeprefix("EPSG:")))
    return CRS.from_wkt(text)


def is_affine(georeference: Georeference) -> bool:
    return hasattr(georeference.mapping, "determinant")


def lonlat_to_crs(corners: np.ndarray, crs: Any) -> np.ndarray:
    """`[N, 4, 2]` outlines in another CRS. Each stays in one piece at the antimeridian."""
    from rasterio.warp import transform

    from odet_edge.scenes.gdal_offline import GDAL_ERRORS

    try:
        moved = np.array(transform("EPSG:4326", crs, *corners.reshape(-1, 2).T))
    except GDAL_ERRORS as error:
        raise SceneError(f"an object lies far outside its scene's CRS: {one_line(error)}") from None
    moved = moved.T.reshape(corners.shape)
    if crs.is_geographic:
        moved[..., 0] = wrap_longitude(moved[..., 0], around=moved[:, :1, 0])
    return moved


def lonlat_to_pixels(corners: np.ndarray, scene: SceneInfo) -> np.ndarray:
    """`[N, 4, 2]` outlines in a georeferenced scene's pixels."""
    georeference = scene.georeference
    assert georeference is not None
    if is_affine(georeference):
        return map_to_pixels(lonlat_to_crs(corners, georeference.crs), scene)
    points = georeference.to_pixels(corners.reshape(-1, 2), scene.width / 2, scene.height / 2)
    return points.reshape(corners.shape)


def map_to_pixels(corners: np.ndarray, scene: SceneInfo) -> np.ndarray:
    """The same from the scene's own CRS, where its georeference is affine."""
    georeference = scene.georeference
    assert georeference is not None
    x, y = np.moveaxis(corners, -1, 0)
    if georeference.crs.is_geographic:
        middle = georeference.to_map(np.array([scene.width, scene.height]) / 2)
        x = wrap_longitude(x, around=middle[0])
    a, b, c, d, e, f = (~georeference.mapping)[:6]
    return np.stack([a * x + b * y + c, d * x + e * y + f], axis=-1)


def footprint(scene: SceneInfo, inset: float = 0) -> shapely.Geometry | None:
    """The scene's ground in longitude and latitude, less `inset` pixels all round."""
    if scene.georeference is None:
        return None
    frame = shapely.box(inset, inset, scene.width - inset, scene.height - inset)
    outline = shapely.segmentize(frame, max(scene.width, scene.height) / _POINTS_PER_SIDE)
    try:
        ring = scene.georeference.to_lonlat(shapely.get_coordinates(outline)[:-1])
    except SceneError:  # a corner is off the Earth
        return None
    return lonlat_polygon(ring)
