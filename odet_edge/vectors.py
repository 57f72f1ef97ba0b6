"""Vector layers as Shapely geometries in longitude and latitude, with their properties.

    features = open_layer("zones.gpkg").read(bounds)

GeoJSON needs no extra. GeoPackage and Shapefile are read through pyogrio. A file's kind is told
from its first bytes, so GDAL is never handed a format that could refer to the network.
"""

import json
import os
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from importlib.util import find_spec
from itertools import compress
from math import nan
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import shapely
from shapely.errors import ShapelyError
from shapely.geometry import shape

from odet_edge.errors import MissingFileError, OptionError, one_line
from odet_edge.files import StrPath
from odet_edge.geometry.earth import Bounds, cut_at_antimeridian, split_bounds
from odet_edge.json_stream import Span, batch_at, read_json_text, stream_array
from odet_edge.scenes.georeference import reproject_to_lonlat

# What walking a JSON document raises when it has another shape than it should.
MALFORMED_JSON = (LookupError, TypeError, ValueError, AttributeError, ShapelyError)

SQLITE_HEADER = b"SQLite format 3\0"
_SHAPEFILE_HEADER = b"\0\0\x27\x0a"
_SHAPEFILE_SIDECARS = (".shx", ".dbf", ".prj", ".cpg")
_LONLAT_LIMITS = np.array([180, 90]) + 1e-6  # published world layers overshoot by rounding
_LONGEST_EDGE = 2000  # metres or feet: in longitude and latitude it bends by under 0.2 m


class Features(NamedTuple):
    geometries: np.ndarray  # two-dimensional; None for a feature that has none
    properties: list[dict[str, Any]]


class Layer(ABC):
    name: str  # for messages
    crs: Any  # rasterio's CRS, or None for WGS 84 longitude and latitude
    has_polygons: bool

    def read(self, bounds: Bounds | None = None) -> Features:
        """The features in file order: all of them, or at least those that reach into `bounds`."""
        with _explained(self.name):
            geometries, properties = self._read(self._own_boxes(bounds))
            return Features(to_lonlat(shapely.force_2d(geometries), self.crs), properties)

    @abstractmethod
    def _read(self, boxes: list[Bounds] | None) -> Features:
        """The features that reach into any of the boxes. Both are in the layer's own CRS."""

    def _own_boxes(self, bounds: Bounds | None) -> list[Bounds] | None:
        if bounds is None:
            return None
        if self.crs is None:
            return split_bounds(bounds)
        from rasterio.warp import transform_bounds

        boxes = [transform_bounds("EPSG:4326", self.crs, *box) for box in split_bounds(bounds)]
        # Far from where a projection applies, it cannot say which features are near.
        is_usable = np.isfinite(boxes).all() and all(box[0] <= box[2] for box in boxes)
        return boxes if is_usable else None


def open_layer(source: Any) -> Layer:
    """Open a file, a GeoJSON mapping or anything with `__geo_interface__`.

    `file.gpkg:name` picks one of a GeoPackage's layers. Bad input raises an `OdetError`.
    """
    if not isinstance(source, str | os.PathLike):
        with _explained("the geometry", "is not valid GeoJSON"):
            return _geojson_in_memory(source)
    path, layer = split_layer_name(source)
    if not path.is_file():
        raise MissingFileError(f"{source} does not exist")
    with _explained(str(path)), path.open("rb") as file:
        header = file.read(len(SQLITE_HEADER))
    if header.startswith((SQLITE_HEADER, _SHAPEFILE_HEADER)):
        if find_spec("pyogrio") is None:
            raise OptionError(f'reading {path} needs an extra: pip install "odet-edge[vector]"')
        with _explained(str(path)):
            return _OgrLayer(path, layer)
    if header.startswith(b"PK"):
        raise OptionError(f"{path} is a zip archive: unpack it, and name the file inside")
    status = path.stat()
    with _explained(str(path), "is not valid GeoJSON, nor a GeoPackage or a Shapefile"):
        return _geojson_file(path, (status.st_ino, status.st_size, status.st_mtime_ns))


def layer_files(source: StrPath) -> list[Path]:
    """The files that hold a layer: a Shapefile has several."""
    path, _ = split_layer_name(source)
    others = [Path(f"{path}-wal")]  # where SQLite keeps an open GeoPackage's latest edits
    if path.suffix.lower() == ".shp":
        endings = _SHAPEFILE_SIDECARS + tuple(map(str.upper, _SHAPEFILE_SIDECARS))
        others = [path.with_suffix(ending) for ending in endings]
    return [path, *(other for other in others if other.is_file())]


def geojson_crs(document: Any) -> Any:
    """The CRS in the old `crs` member, which QGIS writes for a projected layer, or None."""
    name = (document.get("crs") or {}).get("properties", {}).get("name")
    if not name or name.endswith(("CRS84", ":4326")):
        return None
    from rasterio.crs import CRS

    try:  # by code alone: GDAL would fetch a name that is a URL
        code = int(name.replace("/", ":").rpartition(":")[2])
        return CRS.from_authority("ESRI" if "ESRI" in name.upper() else "EPSG", code)
    except ValueError:
        raise ValueError(f"its coordinates are not in a known EPSG system: {name!r}") from None


def is_lonlat_range(points: np.ndarray) -> bool:
    return bool((np.abs(points.reshape(-1, 2)) <= _LONLAT_LIMITS).all())


def require_lonlat(points: np.ndarray) -> None:
    if not is_lonlat_range(points):
        raise ValueError("it is not in longitude and latitude, and names no other CRS")


def to_lonlat(geometries: np.ndarray, crs: Any) -> np.ndarray:
    if crs is None or not len(geometries):
        return geometries
    if crs.is_projected:
        is_long = shapely.length(geometries) > 2 * _LONGEST_EDGE
        geometries[is_long] = shapely.segmentize(geometries[is_long], _LONGEST_EDGE)
    moved = shapely.transform(geometries, lambda points: reproject_to_lonlat(points, crs))
    west, _, east, _ = shapely.bounds(moved).T
    for row in np.flatnonzero((east - west > 180) & (shapely.get_dimensions(moved) == 2)):
        moved[row] = cut_at_antimeridian(moved[row])
    return moved


class _GeoJsonLayer(Layer):
    """GeoJSON has no index, so one pass notes each feature's extent, and little else is kept."""

    def __init__(self, name: str, text: str) -> None:
        self.name = name
        self._text = text
        document: dict[str, Any] = {}
        self._spans: list[Span] = []
        self._first_rows = []  # of each batch
        extents: list[Bounds] = []
        self.has_polygons = False
        for features, span in stream_array(text, "features", document):
            self._spans.append(span)
            self._first_rows.append(len(extents))
            extents += [self._survey(feature["geometry"]) for feature in features]
        if "features" not in document:  # a lone feature or geometry
            self._spans.append((0, len(text)))
            self._first_rows.append(0)
            extents.append(self._survey(document.get("geometry", document)))
        self._extents = np.array(extents, float).reshape(-1, 4)
        self.crs = geojson_crs(document)
        if self.crs is None:
            require_lonlat(self._extents[~np.isnan(self._extents).all(axis=1)])

    def _survey(self, geometry: Any) -> Bounds:
        if geometry is None:
            return nan, nan, nan, nan
        if geometry["type"] == "Polygon" and geometry["coordinates"]:  # the usual case, quickly
            points = geometry["coordinates"][0]
        elif geometry["type"] == "MultiPolygon" and geometry["coordinates"]:
            points = [point for rings in geometry["coordinates"] for point in rings[0]]
        else:
            other = shape(geometry)
            self.has_polygons |= other.area > 0
            return other.bounds
        self.has_polygons = True
        xs, ys, *_ = zip(*points, strict=False)
        return min(xs), min(ys), max(xs), max(ys)

    def _read(self, boxes: list[Bounds] | None) -> Features:
        is_wanted = np.full(len(self._extents), boxes is None)
        for box in boxes or ():
            starts_before = (self._extents[:, :2] <= box[2:]).all(axis=1)
            ends_after = (self._extents[:, 2:] >= box[:2]).all(axis=1)
            is_wanted |= starts_before & ends_after
        geometries = []
        properties = []
        for span, wanted in zip(
            self._spans, np.split(is_wanted, self._first_rows)[1:], strict=True
        ):
            for item in compress(batch_at(self._text, span) if wanted.any() else (), wanted):
                geometry = item.get("geometry", item)
                geometries.append(shape(geometry) if geometry else None)
                properties.append(dict(item.get("properties") or {}))
        return Features(np.array(geometries, object), properties)


@lru_cache(maxsize=2)  # an aoi and an exclusion, which every scene of a run asks for
def _geojson_file(path: Path, version: tuple[int, ...]) -> Layer:
    return _GeoJsonLayer(str(path), read_json_text(path))


def _geojson_in_memory(source: Any) -> Layer:
    crs = getattr(source, "crs", None)  # GeoPandas leaves its CRS out of `__geo_interface__`
    if crs is not None and hasattr(source, "to_crs"):
        source = source.to_crs(4326)
    document = getattr(source, "__geo_interface__", source)
    return _GeoJsonLayer("the geometry", json.dumps(document, default=_as_json))


def _as_json(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else str(value)


class _OgrLayer(Layer):
    def __init__(self, path: Path, layer: str | None) -> None:
        import pyogrio
        from rasterio.crs import CRS

        self.name = str(path)
        self._path = path.absolute()
        kinds = {name: kind for name, kind in pyogrio.list_layers(self._path) if kind}
        with_polygons = [
            name
            for name, kind in kinds.items()
            if not any(word in kind for word in ("Point", "LineString"))
        ]
        choices = [layer] if layer else with_polygons or list(kinds)
        if len(choices) != 1 or choices[0] not in kinds:
            raise OptionError(
                f"name one of the layers of {path}, as in {path}:LAYER. "
                f"It has {', '.join(kinds) or 'none'}"
            )
        self._layer = choices[0]
        info = pyogrio.read_info(self._path, layer=self._layer)
        self.has_polygons = self._layer in with_polygons and info["features"] != 0
        if not info["crs"] or "Undefined" in info["crs"]:
            raise OptionError(f"{path} has no CRS: a Shapefile needs its .prj file beside it")
        self.crs = None if info["crs"] == "EPSG:4326" else CRS.from_user_input(info["crs"])
        if self.crs is None and info["features"] and info["total_bounds"]:
            require_lonlat(np.array(info["total_bounds"]))

    def _read(self, boxes: list[Bounds] | None) -> Features:
        from pyogrio.raw import read

        features = {}  # by id, as one may reach into two boxes
        for box in boxes or (None,):
            meta, ids, shapes, columns = read(
                self._path, layer=self._layer, bbox=box, return_fids=True, datetime_as_string=True
            )
            rows = zip(ids.tolist(), shapes, *(column.tolist() for column in columns), strict=True)
            for feature_id, wkb, *values in rows:
                # pyogrio gives NaN for a missing number.
                values = [None if value != value else value for value in values]
                features[feature_id] = wkb, dict(zip(meta["fields"], values, strict=True))
        ordered = [features[feature_id] for feature_id in sorted(features)]
        geometries = shapely.from_wkb(np.array([wkb for wkb, _ in ordered], object), "fix")
        return Features(geometries, [properties for _, properties in ordered])


def split_layer_name(source: StrPath) -> tuple[Path, str | None]:
    """The file and the layer in `file.gpkg:layer`."""
    file, _, layer = os.fspath(source).rpartition(":")
    if file.lower().endswith(".gpkg") and not os.path.exists(source):
        return Path(file), layer
    return Path(source), None


@contextmanager
def _explained(name: str, verdict: str = "cannot be read") -> Iterator[None]:
    try:
        yield
    except (OptionError, MissingFileError):
        raise
    except (OSError, RuntimeError, *MALFORMED_JSON) as error:  # pyogrio's are RuntimeErrors
        cause = f"{error} is missing" if isinstance(error, KeyError) else one_line(error)
        raise OptionError(f"{name} {verdict}: {cause}") from None
