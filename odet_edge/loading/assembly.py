"""From a table of rows to a `Detections` for each scene.

An object's outline outranks the numbers that were derived from it, as a GIS edits the outline and
leaves the numbers. Whatever has to be filled in, reshaped or left out is said.
"""

import logging
import unicodedata
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from odet_edge.detections import Detections
from odet_edge.formats import columns
from odet_edge.formats.placement import (
    footprint,
    is_affine,
    lonlat_to_pixels,
    map_to_pixels,
)
from odet_edge.formats.record import RUN_KEYS
from odet_edge.geometry import quad_to_box, transform_boxes
from odet_edge.loading.outlines import outlines
from odet_edge.loading.scene_search import SceneSearch, scene_in_record
from odet_edge.loading.table import Table, warn_of_rows
from odet_edge.scenes import SceneInfo

log = logging.getLogger(__name__)

_UNKNOWN = "unknown"
# Columns that `Detections` holds in another form, and a GIS's row number.
_ABSORBED = {*columns.ATTRIBUTES, *columns.DECIMALS, columns.OUTLINE, "fid"}
# What a record says of a scene that is true only of the file that it is in.
_OF_THE_FILE = {"path", "parts", "georeference", "version", "inputs", *RUN_KEYS}


@dataclass
class _Objects:
    """A table's columns as arrays."""

    quads: np.ndarray  # in the table's own coordinates
    lonlat: np.ndarray  # the same outlines; NaN for objects that are only in pixels
    boxes: np.ndarray  # NaN where the table has no pixel box
    scores: np.ndarray
    labels: np.ndarray
    class_names: tuple[str, ...]
    lengths: np.ndarray
    extra: dict[str, np.ndarray]


def assemble(table: Table, path: Path, search: SceneSearch) -> Iterator[Detections]:
    record = table.record or {}
    objects = _objects(table, path)
    is_placed = np.isfinite(objects.quads).all(axis=(1, 2)) | np.isfinite(objects.boxes).all(axis=1)
    if table.size and not is_placed.any():
        raise ValueError("it has neither polygons nor the columns cx, cy, w, h and angle")
    warn_of_rows(path, ~is_placed, "left out, for having no polygon")

    for entry, rows in _rows_by_scene(table, objects, is_placed, path):
        rows = rows[np.argsort(-objects.scores[rows], kind="stable")]
        is_on_map = np.isfinite(objects.lonlat[rows, 0, 0])
        if is_on_map.any() and not is_on_map.all():
            is_off_map = np.isin(np.arange(table.size), rows[~is_on_map])
            warn_of_rows(path, is_off_map, "left out, for an empty wkt")
            rows = rows[is_on_map]
        is_mapped = is_on_map.any() if len(rows) else table.is_map_layer
        lonlat = objects.lonlat[rows] if is_mapped else None
        scene = search.restore(entry, path, None if lonlat is None else lonlat[:, 0])
        extra = {name: values[rows] for name, values in objects.extra.items()}
        run = {key: value for key in RUN_KEYS if (value := entry.get(key, record.get(key)))}
        saved = {k: v for k, v in entry.items() if k not in _OF_THE_FILE and v is not None}
        boxes = _pixel_boxes(table, objects, rows, scene, lonlat)
        if lonlat is None and scene.pixel_size is None:
            scene = replace(scene, pixel_size=_implied_pixel_size(objects.lengths[rows], boxes))
        if len(times := set(extra.get("acquired", ())) - {None}) <= 1:
            extra.pop("acquired", None)  # it stays a column only where a user has varied it
            scene = replace(scene, acquired=scene.acquired or next(iter(times), None))
        yield Detections(
            boxes,
            objects.scores[rows],
            objects.labels[rows],
            objects.class_names,
            scene,
            run | {"scene": saved},
            extra,
            lonlat,
        )


def _objects(table: Table, path: Path) -> _Objects:
    if table.size and "class" not in table.names:
        raise ValueError("it has no class column, so it is not a result")
    labels, class_names = _classes(table, path)

    scores = table.numbers("score")
    if len(wrong := np.flatnonzero((scores < 0) | (scores > 1))):
        raise ValueError(f"the score of object {wrong[0] + 1} is {scores[wrong[0]]:g}, not 0 to 1")
    warn_of_rows(path, np.isnan(scores), "given the score 1, for having none")

    has_boxes = set(columns.PIXEL_BOX) <= set(table.names)
    absorbed = _ABSORBED if has_boxes else _ABSORBED - set(columns.PIXEL_BOX)
    # A column of the user's own that has one of our numbers' names keeps it, with a mark.
    extra = {
        f"{name}_" if name in columns.DECIMALS else name: table.column(name)
        for name in table.names
        if name not in absorbed
    }
    boxes = np.full((table.size, 5), np.nan)
    if has_boxes:
        boxes = np.column_stack([table.numbers(name) for name in columns.PIXEL_BOX])
    quads, lonlat = outlines(table, path)
    return _Objects(
        quads,
        lonlat,
        boxes,
        np.nan_to_num(scores, nan=1.0),
        labels,
        class_names,
        table.numbers("length_m"),
        extra,
    )


def _classes(table: Table, path: Path) -> tuple[np.ndarray, tuple[str, ...]]:
    """Each row's label, and the names. A class typed as "Ship " is the recorded "ship"."""
    record = table.record or {}
    # 0.1.0's GeoJSON and GeoPackage list only the classes that were searched for.
    recorded = record.get("class_names") or (record.get("options") or {}).get("classes") or []
    cells = _texts(table.column("class"))
    is_blank = np.array([not cell.strip() for cell in cells])
    warn_of_rows(path, is_blank, f"given the class {_UNKNOWN}, for having none")

    labels = {name: label for label, name in enumerate(dict.fromkeys(recorded))}
    class_names = list(labels)
    by_spelling = {_spelling(name): label for name, label in labels.items()}
    for cell, _ in Counter(cells).most_common():
        name = cell.strip() or _UNKNOWN
        if _spelling(name) not in by_spelling:
            by_spelling[_spelling(name)] = len(class_names)
            class_names.append(name)
        labels.setdefault(cell, by_spelling[_spelling(name)])
    return np.array([labels[cell] for cell in cells], int), tuple(class_names)


def _spelling(name: str) -> str:
    return unicodedata.normalize("NFKC", name).strip().casefold()


def _rows_by_scene(
    table: Table, objects: _Objects, is_placed: np.ndarray, path: Path
) -> Iterator[tuple[dict[str, Any], np.ndarray]]:
    """Each scene's entry in the record, with its rows. Scenes with no objects are kept."""
    entries: dict[str, dict[str, Any]] = {}
    for entry in (table.record or {}).get("scenes", []):
        earlier = entries.setdefault(entry["name"], entry)
        if earlier.get("id") != entry.get("id"):
            log.warning("%s: several scenes are named %s, and load as one", path, entry["name"])
            entries[entry["name"]] = {"name": entry["name"]}
    names = _texts(table.column("scene"))
    for name in dict.fromkeys(filter(None, names)):
        entries.setdefault(name, {"name": name})
    if not entries:
        entries[path.name] = {"name": path.stem}

    numbers = {name: number for number, name in enumerate(entries)}
    owners = np.array([numbers.get(name, -1) for name in names], int)
    if len(entries) == 1:
        owners[:] = 0
    elif (owners < 0).any():
        _adopt_by_position(owners, objects.lonlat[:, 0], list(entries.values()))
        warn_of_rows(
            path, is_placed & (owners < 0), f"put in a scene named {_UNKNOWN}, for having none"
        )
        if (is_placed & (owners < 0)).any():
            owners[owners < 0] = len(entries)
            entries[""] = {"name": _UNKNOWN}

    rows = np.flatnonzero(is_placed)
    rows = rows[np.argsort(owners[rows], kind="stable")]
    ends = np.cumsum(np.bincount(owners[rows], minlength=len(entries)))
    yield from zip(entries.values(), np.split(rows, ends[:-1]), strict=True)


def _adopt_by_position(
    owners: np.ndarray, lonlat: np.ndarray, entries: list[dict[str, Any]]
) -> None:
    """An object that was drawn by hand goes to the scene that it lies in, if there is just one."""
    orphans = np.flatnonzero(owners < 0)
    index = shapely.STRtree([footprint(scene_in_record(entry)) for entry in entries])
    points, scenes = index.query(shapely.points(lonlat[orphans]), "intersects")
    is_clear = np.bincount(points, minlength=len(orphans))[points] == 1
    owners[orphans[points[is_clear]]] = scenes[is_clear]


def _pixel_boxes(
    table: Table, objects: _Objects, rows: np.ndarray, scene: SceneInfo, lonlat: np.ndarray | None
) -> np.ndarray:
    boxes = objects.boxes[rows]
    georeference = scene.georeference
    if not table.is_in_pixels and (lonlat is None or georeference is None):
        return boxes
    scale_x, scale_y = scene.scale
    for start in range(0, len(rows), columns.CHUNK):
        part = rows[start : start + columns.CHUNK]
        if table.is_in_pixels or georeference is None:
            corners = objects.quads[part]
        elif is_affine(georeference) and table.crs is not None and table.crs == georeference.crs:
            corners = map_to_pixels(objects.quads[part], scene)
        else:
            corners = lonlat_to_pixels(objects.lonlat[part], scene)
        working = quad_to_box(corners * scene.scale)  # the inverse of `Detections.corners`
        derived = transform_boxes(working, [1 / scale_x, 0, 0, 0, 1 / scale_y, 0])
        boxes[start : start + columns.CHUNK] = derived
    return boxes


def _implied_pixel_size(lengths: np.ndarray, boxes: np.ndarray) -> tuple[float, float] | None:
    """A CSV has no record, but its metres show what pixel size was given."""
    is_known = np.isfinite(lengths) & (boxes[:, 2] > 0)
    if not is_known.any():
        return None
    size = float(np.median(lengths[is_known] / boxes[is_known, 2]))
    return size, size


def _texts(values: np.ndarray) -> list[str]:
    return ["" if value is None else str(value) for value in values.tolist()]
