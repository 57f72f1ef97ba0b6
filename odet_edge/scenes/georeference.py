"""Where a scene's pixels lie on Earth. Only files that GDAL opened have a `Georeference`."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from odet_edge.errors import SceneError, one_line
from odet_edge.geometry.earth import measure_quads, wrap_longitude

_NEWTON_STEPS = 10
_MOST_SPLINE_POINTS = 500  # its cost is cubic in them


@dataclass(frozen=True, eq=False)
class Georeference:
    crs: Any  # rasterio's CRS
    mapping: Any  # an Affine, a list of ground control points, or an RPC
    height: float | None = None  # of the ground, in metres above the ellipsoid, for an RPC

    @property
    def rpc_height(self) -> float | None:
        """The ground's height, if positions depend on one. An RPC's own is the scene's mean."""
        if not hasattr(self.mapping, "height_off"):
            return None
        return float(self.mapping.height_off if self.height is None else self.height)

    @property
    def key(self) -> tuple[float, ...]:
        """Equal for files whose pixels lie in the same places."""
        return tuple(self.to_map(np.array([[0.0, 0], [100, 100]])).ravel().tolist())

    @classmethod
    def from_gcps(cls, crs: Any, gcps: list[Any]) -> Self | None:
        """None unless the points span an area, which takes three that are not in a line."""
        pixels = np.array([(point.col, point.row) for point in gcps])
        if len(pixels) < 3 or np.linalg.matrix_rank(pixels - pixels[0]) < 2:
            return None
        if crs.is_geographic:  # a fit across the antimeridian needs continuous longitudes
            for point in gcps:
                point.x = float(wrap_longitude(point.x, around=gcps[0].x))
        return cls(crs, gcps)

    def to_map(self, points: np.ndarray) -> np.ndarray:
        """`[..., 2]` pixel positions as coordinates in `crs`, east first."""
        from rasterio.rpc import RPC
        from rasterio.transform import GCPTransformer, RPCTransformer

        x, y = points.reshape(-1, 2).T
        if not len(x):
            return points
        if isinstance(self.mapping, RPC):
            with RPCTransformer(self.mapping, RPC_PIXEL_ERROR_THRESHOLD="0.001") as rpc:
                mapped = rpc.xy(y, x, zs=np.full(len(x), self.rpc_height), offset="ul")
        elif isinstance(self.mapping, list):
            # A spline passes through every point; GDAL's polynomial can miss by many pixels.
            with GCPTransformer(
                self.mapping, tps=len(self.mapping) <= _MOST_SPLINE_POINTS
            ) as spline:
                mapped = spline.xy(y, x, offset="ul")
        else:
            a, b, c, d, e, f = self.mapping[:6]
            mapped = a * x + b * y + c, d * x + e * y + f
        return np.stack(mapped, axis=-1).reshape(points.shape)

    def to_lonlat(self, points: np.ndarray) -> np.ndarray:
        """`[..., 2]` pixel positions as WGS 84 longitude and latitude."""
        return reproject_to_lonlat(self.to_map(points), self.crs)

    def to_pixels(self, lonlat: np.ndarray, x: float, y: float) -> np.ndarray:
        """The inverse of `to_lonlat` for any kind of mapping, by Newton's method from `x, y`."""
        points = np.tile([x, y], (len(lonlat), 1)).astype(float)
        for _ in range(_NEWTON_STEPS):
            errors = self.to_lonlat(points[:, None] + [[0, 0], [1, 0], [0, 1]]) - lonlat[:, None]
            errors[..., 0] = wrap_longitude(errors[..., 0])
            slopes = (errors[:, 1:] - errors[:, :1]).swapaxes(1, 2)
            step = np.linalg.solve(slopes, errors[:, 0, :, None])[..., 0]
            points -= step
            if np.abs(step).max(initial=0) < 1e-3:
                break
        return points

    def pixel_size(self, x: float, y: float) -> tuple[float, float]:
        """The metres that one step along a row, and one down a column, cover at `x, y`."""
        corners = self.to_lonlat(np.array([x, y]) + np.array([[0, 0], [1, 0], [1, 1], [0, 1]]))
        across, down = (
            measure_quads(np.roll(corners, -turn, axis=0)).first_side for turn in (0, 1)
        )
        return float(across), float(down)

    def is_on_earth(self, x: float, y: float) -> bool:
        """False for a local grid or another planet, which PROJ cannot relate to WGS 84."""
        from odet_edge.scenes.gdal_offline import GDAL_ERRORS

        try:
            return bool(np.prod(self.pixel_size(x, y)) > 0)
        except (*GDAL_ERRORS, ValueError):
            return False


def reproject_to_lonlat(points: np.ndarray, crs: Any) -> np.ndarray:
    from rasterio.warp import transform

    from odet_edge.scenes.gdal_offline import GDAL_ERRORS

    try:
        lon, lat = map(np.array, transform(crs, "EPSG:4326", *points.reshape(-1, 2).T))
    except GDAL_ERRORS as error:
        raise SceneError(f"a point has no longitude and latitude: {one_line(error)}") from None
    if not np.isfinite([lon, lat]).all():
        raise SceneError("a point lies off the Earth in its coordinate system")
    return np.stack([wrap_longitude(lon), lat.clip(-90, 90)], axis=-1).reshape(points.shape)
