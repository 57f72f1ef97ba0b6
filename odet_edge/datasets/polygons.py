"""Labels that are polygons: COCO's, and GeoJSON beside a placed scene."""

import json
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
import shapely
from shapely.geometry import shape

from odet_edge.datasets.labels import Outline, read_text
from odet_edge.errors import DatasetError, one_line
from odet_edge.scenes import open_scene
from odet_edge.scenes.area import MALFORMED_JSON, to_lonlat

_CLASS_KEYS = ("class", "class_name", "label", "category", "name")


def read_json(path: Path) -> Any:
    try:
        return json.loads(read_text(path))
    except (json.JSONDecodeError, RecursionError) as error:
        raise DatasetError(f"{path} is not valid JSON: {error}") from None


def is_coco(content: Any) -> bool:
    return isinstance(content, dict) and {"images", "annotations"} <= content.keys()


def read_coco(content: Any, path: Path) -> dict[str, list[Outline]]:
    """Each image's objects, by the stem of its file's name. A crowd is difficult."""
    where = str(path)
    try:
        names = {category["id"]: str(category["name"]) for category in content["categories"]}
        stems = {i["id"]: PureWindowsPath(i["file_name"]).stem for i in content["images"]}
        outlines: dict[str, list[Outline]] = {stem: [] for stem in stems.values()}
        if len(outlines) < len(stems):
            raise ValueError("two images share a name")
        for number, item in enumerate(content["annotations"], 1):
            where = f"{path}, annotation {number}"
            if not isinstance(parts := item.get("segmentation"), list) or not parts:
                raise ValueError("it has no polygon")
            quad = _quad(np.hstack(parts).astype(float).reshape(-1, 2))
            outline = quad, names[item["category_id"]], bool(item.get("iscrowd"))
            outlines[stems[item["image_id"]]].append(outline)
    except MALFORMED_JSON as error:
        raise DatasetError(f"{where}: {_cause(error)}") from None
    return outlines


def read_geojson(path: Path, image: Path) -> list[Outline]:
    with open_scene(image) as scene:
        place = scene.georeference
    if place is None:
        raise DatasetError(f"{image} has no place on Earth, so {path.name} cannot label it")
    content, where = read_json(path), str(path)
    outlines: list[Outline] = []
    try:
        for number, feature in enumerate(content["features"], 1):
            where = f"{path}, feature {number}"
            values = {key.casefold(): v for key, v in (feature["properties"] or {}).items()}
            name = next((values[key] for key in _CLASS_KEYS if values.get(key) is not None), None)
            if name is None:
                raise ValueError(f"it has none of the properties {', '.join(_CLASS_KEYS)}")
            if feature["geometry"]["type"] not in ("Polygon", "MultiPolygon"):
                raise ValueError("it is not a polygon")
            lonlat = to_lonlat(shapely.get_coordinates(shape(feature["geometry"])), content)
            pixels = place.to_pixels(lonlat, scene.width / 2, scene.height / 2)
            difficult = str(values.get("difficult")).casefold() in ("1", "true")
            outlines.append((_quad(pixels), str(name), difficult))
    except MALFORMED_JSON as error:
        raise DatasetError(f"{where}: {_cause(error)}") from None
    return outlines


def _quad(points: np.ndarray) -> list[float]:
    """Four corners as they are; the smallest rectangle around any other number."""
    if len(points) > 1 and (points[0] == points[-1]).all():
        points = points[:-1]
    if len(points) < 3 or not np.isfinite(points).all():
        raise ValueError("its polygon needs three finite points")
    if len(points) != 4:
        corners = shapely.get_coordinates(shapely.oriented_envelope(shapely.multipoints(points)))
        points = corners.take(range(4), axis=0, mode="clip")
    return points.ravel().tolist()


def _cause(error: Exception) -> str:
    return f"{error} is missing" if isinstance(error, KeyError) else one_line(error)
