"""Labels in JSON: COCO's for many images, and labelme's or X-AnyLabeling's for one."""

from math import dist
from pathlib import Path
from typing import Any

import numpy as np

from odet_edge.datasets.labels import Outline
from odet_edge.datasets.parsing import (
    located,
    parse_flag,
    parse_name,
    parse_numbers,
    polygon_corners,
    read_json,
    rectangle_corners,
)

_LABELME_POLYGONS = ("polygon", "rotation", "rectangle", "oriented_rectangle", "quadrilateral")


def read_coco(path: Path) -> dict[str, list[Outline]]:
    """Each image's objects, by its file name. A crowd is difficult."""
    content = read_json(path)
    if not (isinstance(content, dict) and {"images", "annotations"} <= content.keys()):
        return {}
    with located(path):
        names = {str(item["id"]): parse_name(item["name"]) for item in content["categories"]}
        files = {str(item["id"]): str(item["file_name"]) for item in content["images"]}
        outlines: dict[str, list[Outline]] = {name: [] for name in files.values()}
        if len(outlines) < len(content["images"]):
            raise ValueError("two images share a name or an id")
        annotations = list(content["annotations"])
    for number, item in enumerate(annotations, 1):
        with located(f"{path}, annotation {number}"):
            image_id = str(item["image_id"])
            category_id = str(item["category_id"])
            if image_id not in files:
                raise ValueError(f"no image has the id {image_id}")
            if category_id not in names:
                raise ValueError(f"no category has the id {category_id}")
            attributes = item.get("attributes") or {}
            difficult = parse_flag(item.get("iscrowd")) or parse_flag(attributes.get("difficult"))
            corners = _coco_corners(item, attributes.get("rotation") or 0)
            outlines[files[image_id]].append(Outline(corners, names[category_id], difficult))
    return outlines


def read_labelme(path: Path) -> list[Outline]:
    with located(path):
        shapes = list(read_json(path)["shapes"])
    outlines = []
    for number, shape in enumerate(shapes, 1):
        with located(f"{path}, shape {number}"):
            flags = shape.get("flags") or {}
            difficult = parse_flag(shape.get("difficult")) or parse_flag(flags.get("difficult"))
            outlines.append(Outline(_labelme_corners(shape), parse_name(shape["label"]), difficult))
    return outlines


def _coco_corners(item: Any, rotation: Any) -> list[float]:
    parts = item.get("segmentation")
    (degrees,) = parse_numbers([rotation], 1)
    # Where CVAT gives a rotated box a polygon too, that is the box before it was turned.
    if isinstance(parts, list) and any(parts) and not degrees:
        return polygon_corners(np.hstack(parts))
    if isinstance(parts, dict) and not parse_flag(item.get("iscrowd")):
        raise ValueError("it is a run-length mask: export polygons or boxes")
    x, y, width, height = parse_numbers(item["bbox"], 4)
    return rectangle_corners(x, y, x + width, y + height, degrees)


def _labelme_corners(shape: Any) -> list[float]:
    kind = shape.get("shape_type") or "polygon"
    points = [parse_numbers(point, 2) for point in shape["points"]]
    if kind == "rectangle" and len(points) == 2:
        return rectangle_corners(*points[0], *points[1])
    if kind == "circle":  # its centre, and a point on it
        x, y = points[0]
        radius = dist(*points)
        return rectangle_corners(x - radius, y - radius, x + radius, y + radius)
    if kind not in _LABELME_POLYGONS:
        raise ValueError(f"a {kind} is neither a box nor a polygon")
    return polygon_corners(points)
