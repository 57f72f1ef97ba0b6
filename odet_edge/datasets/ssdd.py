"""SSDD's XML: Pascal VOC with the corners `x1..y4` in a `rotated_bndbox`."""

from pathlib import Path
from xml.etree import ElementTree

from odet_edge.datasets.labels import Outline, parse_coordinates
from odet_edge.errors import DatasetError

_CORNERS = [f"rotated_bndbox/{axis}{corner}" for corner in "1234" for axis in "xy"]


def read_ssdd(path: Path) -> list[Outline]:
    try:
        root = ElementTree.parse(path).getroot()
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise DatasetError(f"{path} is not valid XML: {error}") from None
    if root.tag != "annotation":
        raise DatasetError(f"{path} is not SSDD XML: its root is <{root.tag}>, not <annotation>")
    outlines: list[Outline] = []
    for number, item in enumerate(root.iter("object"), 1):
        where = f"{path}, object {number}"
        corners = parse_coordinates([item.findtext(tag) for tag in _CORNERS], where)
        name = item.findtext("name", "").strip()
        if not name:
            raise DatasetError(f"{where}: the class name is missing")
        difficult = item.findtext("difficult", "").strip().casefold() not in ("", "0", "false")
        outlines.append((corners, name, difficult))
    return outlines
