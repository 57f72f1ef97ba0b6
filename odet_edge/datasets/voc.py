"""The XML of SSDD, DIOR-R, HRSC2016 and FAIR1M, told apart by their tags."""

from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from odet_edge.datasets.labels import Outline, parse_numbers
from odet_edge.errors import DatasetError
from odet_edge.geometry import box_corners

_SSDD = [f"rotated_bndbox/{axis}{corner}" for corner in "1234" for axis in "xy"]
_DIOR = [
    f"robndbox/{axis}_{corner}"
    for corner in ("left_top", "right_top", "right_bottom", "left_bottom")
    for axis in "xy"
]
_HRSC = [f"mbox_{part}" for part in ("cx", "cy", "w", "h", "ang")]


def read_xml(path: Path) -> list[Outline]:
    try:
        root = ElementTree.parse(path).getroot()
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise DatasetError(f"{path} is not valid XML: {error}") from None
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2].lower()
    if root.tag not in ("annotation", "hrsc_image"):
        raise DatasetError(f"{path} is not a label file: its root is <{root.tag}>")
    objects = root.iter("hrsc_object" if root.tag == "hrsc_image" else "object")
    return [_outline(item, f"{path}, object {number}") for number, item in enumerate(objects, 1)]


def _outline(item: Element, where: str) -> Outline:
    difficult = item.findtext("difficult", "").strip().casefold() not in ("", "0", "false")
    if item.tag == "hrsc_object":  # its class is a type of ship
        box = parse_numbers([item.findtext(tag) for tag in _HRSC], 5, where)
        return box_corners(box).ravel().tolist(), "ship", difficult
    name = (item.findtext("name") or item.findtext("possibleresult/name", "")).strip()
    if not name:
        raise DatasetError(f"{where}: the class name is missing")
    fields: list[str | None]
    if points := item.findall("points/point"):  # the fifth repeats the first
        fields = [number for point in points[:4] for number in (point.text or "").split(",")]
    elif item.find("robndbox") is not None or item.find("rotated_bndbox") is not None:
        fields = [item.findtext(tag) for tag in (_SSDD if item.find("robndbox") is None else _DIOR)]
    else:
        raise DatasetError(f"{where} has no rotated box")
    return parse_numbers(fields, 8, where), name, difficult
