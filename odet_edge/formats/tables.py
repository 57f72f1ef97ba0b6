"""A line per object: CSV, and DOTA's label text."""

import csv
from collections.abc import Iterator, Sequence
from typing import Any, TextIO

import numpy as np
import shapely

from odet_edge.detections import Detections
from odet_edge.formats.common import MEASURES, chunks, on_ground, rounded_scores
from odet_edge.geometry.earth import counter_clockwise, crosses_antimeridian, lonlat_polygon

_PIXEL_COLUMNS = ("scene", "class", "score", "cx", "cy", "w", "h", "angle")
_GROUND_COLUMNS = ("longitude", "latitude", *MEASURES, "wkt")
_DOTA_LINE = "%.2f " * 8 + "%s 0\n"


def write_csv(results: Sequence[Detections], file: TextIO) -> None:
    writer = csv.writer(file)
    writer.writerow(_PIXEL_COLUMNS + _GROUND_COLUMNS)
    for found in results:
        scene, names = _as_text(found.scene.name), [_as_text(name) for name in found.class_names]
        for part in chunks(found):
            boxes = np.column_stack([part.boxes[:, :4].round(3), part.boxes[:, 4]]).tolist()
            rows = zip(part.labels, rounded_scores(part), boxes, _ground_cells(part), strict=True)
            writer.writerows(
                (scene, names[label], score, *box, *ground) for label, score, box, ground in rows
            )


def write_dota(results: Sequence[Detections], file: TextIO) -> None:
    for found in results:
        if len(results) > 1:
            file.write(f"imagesource:{_one_word(found.scene.name)}\n")
        names = [_one_word(name) for name in found.class_names]
        for part in chunks(found):
            rows = zip(part.corners().reshape(-1, 8).tolist(), part.labels.tolist(), strict=True)
            file.writelines(_DOTA_LINE % (*corners, names[label]) for corners, label in rows)


def _ground_cells(found: Detections) -> Iterator[Sequence[Any]]:
    ground, georeference = on_ground(found), found.scene.georeference
    if ground is None or georeference is None:
        return iter([[""] * len(_GROUND_COLUMNS)] * len(found))
    polygons = shapely.polygons(counter_clockwise(ground.outlines))
    for row in np.flatnonzero(crosses_antimeridian(ground.outlines)):
        polygons[row] = lonlat_polygon(ground.outlines[row])
    centres = georeference.to_lonlat(found.boxes[:, :2]).round(8)
    numbers = np.hstack([centres, ground.measures]).T.tolist()
    return zip(*numbers, shapely.to_wkt(polygons, rounding_precision=8), strict=True)


def _as_text(cell: str) -> str:
    """Spreadsheets run a cell that starts like a formula, unless an apostrophe leads it."""
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell


def _one_word(name: str) -> str:
    return "-".join(name.replace(",", " ").split())
