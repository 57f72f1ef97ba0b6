"""Labels drawn in a GIS: polygons on the ground, which label every scene that they lie on."""

from collections.abc import Collection, Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from shapely import affinity

from odet_edge.datasets.extents import Extent
from odet_edge.datasets.labels import Outline
from odet_edge.datasets.parsing import located, parse_flag, parse_name, polygon_corners
from odet_edge.errors import DatasetError
from odet_edge.vectors import open_layer

LAYER_SUFFIXES = (".geojson", ".gpkg", ".shp")

_CLASS_FIELDS = ("class", "class_name", "classname", "label", "category")
# Zones and coastlines have these too.
_LOOSE_CLASS_FIELDS = ("name", "type")
_CLASS_NUMBER_FIELDS = ("class_id", "classid", "category_id", "label_id", "type_id")
_WHOLE_SHARE = 0.7  # DOTA's tiler makes an object difficult if less of it than this is inside


class LabelLayer:
    """One vector layer, indexed by where its features lie."""

    def __init__(self, source: str, class_names: Mapping[int, str]) -> None:
        self.source = source
        self._class_names = class_names
        layer = open_layer(source)
        self.has_polygons = layer.has_polygons
        self._geometries, properties = layer.read()
        self._properties = [{k.casefold(): v for k, v in row.items()} for row in properties]
        self._index = shapely.STRtree(self._geometries)
        self._fields = {k for row in self._properties for k, v in row.items() if v is not None}
        choices = [*_CLASS_FIELDS, *_CLASS_NUMBER_FIELDS, *_LOOSE_CLASS_FIELDS]
        if "name" in self._fields and not class_names:  # more use than a bare number
            choices.insert(len(_CLASS_FIELDS), "name")
        self._class_field = next((field for field in choices if field in self._fields), None)

    @property
    def is_surely_labels(self) -> bool:
        """Whether it has a field that an area of interest or a land mask would not."""
        return not self._fields.isdisjoint({*_CLASS_FIELDS, *_CLASS_NUMBER_FIELDS})

    @property
    def has_classes(self) -> bool:
        return self._class_field is not None

    def touches(self, extent: Extent) -> bool:
        return bool(len(self._index.query(extent.footprint(), "intersects")))

    def outlines(self, image: Path, extent: Extent, scenes: Collection[str] = ()) -> list[Outline]:
        """The objects on an image. Those whose `scene` field names another of `scenes` are not."""
        if extent.georeference is None:
            raise DatasetError(f"{image} is not georeferenced, so {self.source} cannot label it")
        objects = []
        rings = []
        for row in np.sort(self._index.query(extent.footprint())).tolist():
            properties = self._properties[row]
            scene = str(properties.get("scene"))
            if scene in scenes and scene != image.name:
                continue
            with located(f"{self.source}, feature {row + 1}"):
                for part in _polygons(self._geometries[row]):
                    rings.append(part.exterior)
                    objects.append((self._name(properties), properties.get("difficult")))
        if not objects:
            return []

        lonlat, owners = shapely.get_coordinates(rings, return_index=True)
        pixels = np.split(extent.to_pixels(lonlat), np.flatnonzero(np.diff(owners)) + 1)
        with located(self.source):
            corners = [polygon_corners(ring) for ring in pixels]
        shares = _shares_inside(np.reshape(corners, (-1, 4, 2)), extent)
        return [
            Outline(quad, name, parse_flag(difficult) or bool(share < _WHOLE_SHARE))
            for quad, (name, difficult), share in zip(corners, objects, shares, strict=True)
            if share > 0
        ]

    def _name(self, properties: Mapping[str, Any]) -> str:
        if self._class_field is None:
            found = ", ".join(sorted(self._fields)) or "none"
            raise ValueError(f"it needs a field called class, and the layer's are: {found}")
        name = parse_name(properties.get(self._class_field))
        if not (name.isdecimal() and self._class_names):
            return name
        if int(name) not in self._class_names:
            raise ValueError(f"{name} is not one of the dataset's class numbers")
        return self._class_names[int(name)]


def open_label_layers(path: Path, class_names: Mapping[int, str]) -> list[LabelLayer]:
    """A file's layers. Only a GeoPackage can have several."""
    sources = [str(path)]
    if path.suffix.lower() == ".gpkg" and find_spec("pyogrio"):
        import pyogrio

        with path.open("rb") as file:
            is_sqlite = file.read(6) == b"SQLite"  # GDAL would open any format under this name
        try:
            names = [name for name, kind in pyogrio.list_layers(path) if kind] if is_sqlite else []
        except RuntimeError:  # `open_layer` will name the damage
            names = []
        if len(names) > 1:
            sources = [f"{path}:{name}" for name in names]
    return [LabelLayer(source, class_names) for source in sources]


def _polygons(geometry: shapely.Geometry) -> list[shapely.Polygon]:
    """Each part is an object, but for the two halves of one that was cut at the antimeridian."""
    parts = list(shapely.get_parts(geometry))
    if not all(isinstance(part, shapely.Polygon) for part in parts):
        raise ValueError(f"it is a {geometry.geom_type}, and labels are polygons")
    west, _, east, _ = geometry.bounds
    if east - west > 180 and len(parts) > 1:
        parts = [affinity.translate(part, 360 * (part.bounds[0] < 0)) for part in parts]
        parts = list(shapely.get_parts(shapely.union_all(parts)))
    return [part for part in parts if not part.is_empty]


def _shares_inside(quads: np.ndarray, extent: Extent) -> np.ndarray:
    hulls = shapely.convex_hull(shapely.multipoints(quads))
    inside = shapely.intersection(hulls, shapely.box(0, 0, extent.width, extent.height))
    return shapely.area(inside) / shapely.area(hulls).clip(min=1e-12)
