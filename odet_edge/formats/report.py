"""One HTML file with totals, scenes, boxes, crops and a table, and nothing to fetch."""

import json
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, TextIO

import numpy as np

from odet_edge.detection_data import DetectionData
from odet_edge.formats import columns
from odet_edge.formats.common import class_colour
from odet_edge.formats.record import run_record
from odet_edge.formats.report_pictures import CROP_LAYOUT, scene_pictures
from odet_edge.geometry.earth import local_metres, mean_position

log = logging.getLogger(__name__)

_PAGE = Path(__file__).with_name("report_page")
_SCRIPTS = ("helpers", "map", "crops", "summary", "table", "report")
_LONG_SIDES = 1024, 4096  # px of a scene's picture: smaller when there are many
_PICTURE_BUDGET = 8 * 4096**2  # px in all
_FRAME_MARGIN = 0.05  # of the objects' extent, where there is no scene to frame them


class _Frame(NamedTuple):
    """The plane that a scene's objects are drawn on."""

    corners: np.ndarray
    width: float
    height: float
    metres_per_unit: float | None


def write_report(results: Sequence[DetectionData], file: TextIO) -> None:
    if unseen := [found.scene.name for found in results if not _has_pixels(found)]:
        log.warning(
            "the report shows only boxes for %s%s, whose image is not at hand: "
            "name its folder with convert's --scenes",
            unseen[0],
            f" and {len(unseen) - 1:,} more" * (len(unseen) > 1),
        )
    names = _column_names(results)
    long_side = int(np.clip((_PICTURE_BUDGET / len(results)) ** 0.5, *_LONG_SIDES))
    record = run_record(results)
    for scene in record["scenes"]:
        scene.pop("georeference", None)
    data = {
        "record": record,
        "crop": CROP_LAYOUT,
        "columns": names,
        "classes": [
            {"name": name, "colour": class_colour(label)}
            for label, name in enumerate(results[0].class_names)
        ],
        "scenes": [_scene_data(found, names, long_side) for found in results],
    }
    # With no "<" in it, no name can end the script element or open a comment.
    payload = json.dumps(data, separators=(",", ":"), default=str).replace("<", "\\u003c")
    script = "\n".join(_source(f"{name}.js") for name in _SCRIPTS)
    page = _source("report.html").replace("/*STYLE*/", _source("report.css"))
    file.write(page.replace("/*SCRIPT*/", script).replace("/*DATA*/", payload))


def _source(name: str) -> str:
    return (_PAGE / name).read_text(encoding="utf-8")


def _column_names(results: Sequence[DetectionData]) -> list[str]:
    """The table's columns, but for those that the page knows from each object's scene and label."""
    is_mapped = [found.is_georeferenced for found in results]
    names = ["score"]
    if any(found.is_georeferenced or found.scene.pixel_size for found in results):
        names += ["length_m", "width_m"]
    if any(is_mapped):
        names += ["azimuth_deg", *columns.CENTRE]
    if not all(is_mapped):
        names += columns.PIXEL_BOX
    return names + columns.optional_names(results)


def _has_pixels(found: DetectionData) -> bool:
    return found.scene.source is not None and not np.isnan(found.boxes).any()


def _scene_data(found: DetectionData, names: list[str], long_side: int) -> dict[str, Any]:
    values: dict[str, list[Any]] = {name: [] for name in names}
    for part in columns.map_chunks(found):
        for name, column in columns.table(part, names).items():
            values[name] += columns.as_python(column)
    picture, sheets = scene_pictures(found, long_side) if _has_pixels(found) else (None, [])
    frame = _frame(found)
    return {
        "name": found.scene.name,
        "acquired": found.acquired,
        "centre": _centre(found),
        "width": frame.width,
        "height": frame.height,
        "metresPerUnit": frame.metres_per_unit,
        "picture": picture,
        "sheets": sheets,
        "corners": frame.corners.round(1).ravel().tolist(),
        "labels": found.labels.tolist(),
        "values": values,
    }


def _centre(found: DetectionData) -> list[float] | None:
    scene = found.scene
    if scene.georeference:
        middle = np.array([scene.width, scene.height]) / 2
        return list(scene.georeference.to_lonlat(middle).tolist())
    lonlat = found.lonlat
    return None if lonlat is None or not len(lonlat) else list(mean_position(lonlat).tolist())


def _frame(found: DetectionData) -> _Frame:
    scene = found.scene
    metres = scene.pixel_size[0] if scene.pixel_size else None
    if not len(found):
        return _Frame(np.empty(0), scene.width or 1, scene.height or 1, metres)
    if scene.width and not np.isnan(found.boxes).any():
        return _Frame(found.corners(), scene.width, scene.height, metres)
    if (lonlat := found.lonlat_corners()) is None:
        corners = found.corners()
    else:
        corners = local_metres(lonlat, mean_position(lonlat[:, 0])) * [1, -1]
        metres = 1
    low = corners.min(axis=(0, 1))
    extent = corners.max(axis=(0, 1)) - low
    margin = _FRAME_MARGIN * extent.max() + 1
    width, height = (extent + 2 * margin).tolist()
    return _Frame(corners - low + margin, width, height, metres)
