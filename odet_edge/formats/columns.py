"""The columns of a result, for every writer, the loader and `__geo_interface__`."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from odet_edge.detection_data import DetectionData

MEASURES = ("length_m", "width_m", "azimuth_deg")
ATTRIBUTES = ("class", "score", *MEASURES, "scene")  # of every object
PIXEL_BOX = ("cx", "cy", "w", "h", "angle")
CENTRE = ("longitude", "latitude")
OUTLINE = "wkt"

# The columns that are numbers. Eight decimals of a degree are a millimetre. The angle is not
# rounded, as -pi/2 would then fall outside le90's range.
DECIMALS = {
    "score": 5,
    "length_m": 3,
    "width_m": 3,
    "azimuth_deg": 2,
    "cx": 3,
    "cy": 3,
    "w": 3,
    "h": 3,
    "angle": None,
    "longitude": 8,
    "latitude": 8,
}
CHUNK = 20_000  # objects whose text takes little memory


def optional_names(results: Sequence[DetectionData]) -> list[str]:
    """The columns that only some results have: `zone`, `acquired`, and the user's own."""
    names = dict.fromkeys(name for found in results for name in found.columns)
    ours = ["zone"] if "zone" in names else []
    if any(found.acquired for found in results):
        ours.append("acquired")
    return ours + [name for name in names if name not in ours]


def table(found: DetectionData, names: Sequence[str]) -> dict[str, np.ndarray]:
    """The named columns: rounded floats with NaN for no value, or objects with None."""
    known = {
        "class": np.array(found.class_names, object)[found.labels],
        "score": found.scores,
        "scene": np.full(len(found), found.scene.name, object),
        "acquired": np.full(len(found), found.acquired, object),
        **dict(zip(PIXEL_BOX, found.boxes.T, strict=True)),
    }
    if set(MEASURES) & set(names) and (size := found.ground_size()):
        # Rounded here, so that 179.999 becomes 0 and not 180.
        azimuth = size.azimuth.round(DECIMALS["azimuth_deg"] or 0) % 180
        known |= {"length_m": size.length, "width_m": size.width, "azimuth_deg": azimuth}
    if set(CENTRE) & set(names) and (lonlat := found.lonlat) is not None:
        known |= dict(zip(CENTRE, lonlat.T, strict=True))

    columns = {}
    for name in names:
        if name in DECIMALS:
            values = known.get(name, np.full(len(found), np.nan)).astype(float)
            decimals = DECIMALS[name]
            columns[name] = values if decimals is None else values.round(decimals)
        elif name in found.columns:
            columns[name] = np.asarray(found.columns[name]).astype(object)
        else:
            columns[name] = known.get(name, np.full(len(found), None))
    return columns


def chunks(found: DetectionData) -> Iterator[DetectionData]:
    return (found[start : start + CHUNK] for start in range(0, len(found), CHUNK))


def map_chunks(found: DetectionData) -> Iterator[DetectionData]:
    """Chunks whose corners are reprojected once, however many columns need them."""
    return (replace(part, saved_corners=part.lonlat_corners()) for part in chunks(found))


def as_python(column: np.ndarray) -> list[Any]:
    """A column's values, with None for no value."""
    is_missing = column != column
    if is_missing.any():
        column = column.astype(object)
        column[is_missing] = None
    return column.tolist()


def as_json(column: np.ndarray) -> list[Any]:
    """Values that `%s` formats as JSON. A template is several times faster than `json.dumps`."""
    if column.dtype.kind == "f" and np.isfinite(column).all():
        return column.tolist()
    values = as_python(column)
    texts = {text: json.dumps(text) for text in {v for v in values if type(v) is str}}
    return [texts[v] if type(v) is str else json.dumps(v, default=str) for v in values]


def json_members_template(names: Sequence[str]) -> str:
    """`"name":%s` for each name, to be filled in from `as_json`."""
    return ",".join(json.dumps(name).replace("%", "%%") + ":%s" for name in names)
