"""A line per object: CSV, and DOTA's label text."""

import csv
import logging
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import shapely

from odet_edge.detection_data import DetectionData
from odet_edge.formats import columns
from odet_edge.geometry.earth import closed_rings, crosses_antimeridian, lonlat_polygon
from odet_edge.seals import BLANK_SEAL

log = logging.getLogger(__name__)

_CSV_COLUMNS = (
    "scene",
    "class",
    "score",
    *columns.PIXEL_BOX,
    *columns.CENTRE,
    *columns.MEASURES,
    columns.OUTLINE,
)
_WKT = "POLYGON ((" + ", ".join(["%.8f %.8f"] * 5) + "))"
_DOTA_LINE = "%.2f " * 8 + "%s 0\n"
# Spreadsheets run a cell that starts like a formula, unless an apostrophe leads it.
_FORMULA = re.compile(r"'*\s*(?!-[\d.]+$)[-=+@]")
_NO_OBJECTS = re.compile(
    rf"{','.join(_CSV_COLUMNS)}.*\r\n|(imagesource:\S+\n){{2,}}".encode(), re.ASCII
)


def write_csv(results: Sequence[DetectionData], file: TextIO) -> None:
    names = [*_CSV_COLUMNS, *columns.optional_names(results)]
    writer = csv.writer(file)
    writer.writerow(map(_escaped, names))
    parts = (part for found in results for part in columns.map_chunks(found))
    for index, part in enumerate(parts):
        cells = {name: _cells(values) for name, values in columns.table(part, names).items()}
        if (corners := part.lonlat_corners()) is not None:
            cells[columns.OUTLINE] = _wkt(corners)
        if index == 0:
            cells["score"][0] = f"{cells['score'][0]:.5f}{BLANK_SEAL}"
        writer.writerows(zip(*cells.values(), strict=True))


def write_dota(results: Sequence[DetectionData], file: TextIO) -> None:
    if left_out := dict.fromkeys(name for found in results for name in found.columns):
        log.warning("DOTA text has no room for the columns %s", ", ".join(left_out))
    needs_seal = True
    for found in results:
        if len(results) > 1:
            file.write(f"imagesource:{_one_word(found.scene.name)}\n")
        names = [_one_word(name) for name in found.class_names]
        for part in columns.chunks(found):
            rows = zip(part.corners().reshape(-1, 8).tolist(), part.labels.tolist(), strict=True)
            lines = [_DOTA_LINE % (*corners, names[label]) for corners, label in rows]
            if needs_seal:
                lines[0] = lines[0].replace(" ", f"{BLANK_SEAL} ", 1)
                needs_seal = False
            file.writelines(lines)


def holds_no_objects(path: Path) -> bool:
    """Whether this is our CSV or DOTA text of no objects, which has no number to carry a seal."""
    try:
        if not path.is_file() or path.suffix.lower() not in (".csv", ".txt"):
            return False
        return path.stat().st_size < 1 << 24 and bool(_NO_OBJECTS.fullmatch(path.read_bytes()))
    except OSError:
        return False


def unescaped(cell: str) -> str:
    """The text that `write_csv` was given."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def _escaped(text: str) -> str:
    return f"'{text}" if _FORMULA.match(text) else text


def _cells(column: np.ndarray) -> list[Any]:
    values = columns.as_python(column)
    if column.dtype.kind == "f":
        return values
    texts = {text: _escaped(text) for text in {v for v in values if isinstance(v, str)}}
    return [texts[value] if isinstance(value, str) else value for value in values]


def _wkt(corners: np.ndarray) -> list[str]:
    texts = [_WKT % tuple(ring) for ring in closed_rings(corners).reshape(-1, 10).tolist()]
    for row in np.flatnonzero(crosses_antimeridian(corners)):
        texts[row] = shapely.to_wkt(lonlat_polygon(corners[row]), rounding_precision=8)
    return texts


def _one_word(name: str) -> str:
    return "-".join(name.replace(",", " ").split())
