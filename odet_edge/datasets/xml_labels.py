"""Labels in XML: Pascal VOC and its rotated kin, told apart by their tags, and CVAT's own."""

import re
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from odet_edge.datasets.labels import Outline
from odet_edge.datasets.parsing import (
    located,
    parse_flag,
    parse_name,
    parse_numbers,
    polygon_corners,
    rectangle_corners,
)
from odet_edge.errors import DatasetError
from odet_edge.geometry import box_corners

_OBJECT_TAGS = {"annotation": "object", "hrsc_image": "hrsc_object"}  # by the root's tag
_HRSC = [f"mbox_{part}" for part in ("cx", "cy", "w", "h", "ang")]
_ROLABELIMG = [f"robndbox/{part}" for part in ("cx", "cy", "w", "h", "angle")]
_UPRIGHT = [f"bndbox/{part}" for part in ("xmin", "ymin", "xmax", "ymax")]
_DIOR = [
    f"robndbox/{axis}_{corner}"
    for corner in ("left_top", "right_top", "right_bottom", "left_bottom")
    for axis in "xy"
]
# SSDD has the first. Roboflow's and converted DOTA files have the others.
_POLYGON_TAGS = ("rotated_bndbox", "polygon", "bndbox")


def read_voc(path: Path) -> list[Outline]:
    root = _parse(path)
    if root.tag not in _OBJECT_TAGS:
        raise DatasetError(f"{path} is not a label file: its root is <{root.tag}>")
    outlines = []
    for number, item in enumerate(root.iter(_OBJECT_TAGS[root.tag]), 1):
        with located(f"{path}, object {number}"):
            difficult = parse_flag(item.findtext("difficult"))
            outlines.append(Outline(_voc_corners(item), _voc_name(item), difficult))
    return outlines


def read_cvat(path: Path) -> dict[str, list[Outline]]:
    """The boxes and polygons of "CVAT for images", by each image's file name."""
    outlines: dict[str, list[Outline]] = {}
    for image in _parse(path).findall("image"):
        name = image.get("name", "")
        shapes = [shape for shape in image if shape.tag != "tag"]
        with located(f"{path}, image {name!r}"):
            outlines[name] = [_cvat_outline(shape) for shape in shapes]
    return outlines


def _parse(path: Path) -> Element:
    try:
        root = ElementTree.parse(path).getroot()
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise DatasetError(f"{path} is not valid XML: {error}") from None
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2].lower()
    return root


def _voc_name(item: Element) -> str:
    if item.tag == "hrsc_object":  # its class is a type of ship
        return "ship"
    return parse_name(item.findtext("name") or item.findtext("possibleresult/name"))


def _voc_corners(item: Element) -> list[float]:
    def numbers(tags: list[str]) -> list[float]:
        return parse_numbers([item.findtext(tag) for tag in tags], len(tags))

    if item.tag == "hrsc_object":
        return box_corners(numbers(_HRSC)).ravel().tolist()
    if item.find("robndbox/cx") is not None:
        return box_corners(numbers(_ROLABELIMG)).ravel().tolist()
    if item.find("robndbox") is not None:
        return numbers(_DIOR)
    if points := item.findall("points/point"):  # FAIR1M
        return polygon_corners([parse_numbers((p.text or "").split(","), 2) for p in points])
    for tag in _POLYGON_TAGS:
        indices = [
            child.tag[1:] for child in item.findall(f"{tag}/*") if re.match(r"x\d", child.tag)
        ]
        if indices:
            if tag == "rotated_bndbox":
                indices = list("1234")
            return polygon_corners(numbers([f"{tag}/{axis}{i}" for i in indices for axis in "xy"]))
    if item.find("bndbox") is None or item.find("rotated_bndbox") is not None:
        raise ValueError("it has no box's corners")
    rotation = item.findtext("attributes/attribute[name='rotation']/value", "0")  # from CVAT
    return rectangle_corners(*numbers(_UPRIGHT), *parse_numbers([rotation], 1))


def _cvat_outline(shape: Element) -> Outline:
    if shape.tag == "box":
        fields = [shape.get(key) for key in ("xtl", "ytl", "xbr", "ybr")]
        corners = rectangle_corners(*parse_numbers([*fields, shape.get("rotation", "0")], 5))
    elif shape.tag == "polygon":
        corners = polygon_corners(re.split("[,;]", shape.get("points", "")))
    else:
        raise ValueError(f"a <{shape.tag}> is neither a box nor a polygon")
    difficult = parse_flag(shape.findtext("attribute[@name='difficult']"))
    return Outline(corners, parse_name(shape.get("label")), difficult)
