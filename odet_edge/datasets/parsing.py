"""What the readers of label files share. Each error says where in which file it lies."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from math import isfinite
from pathlib import Path
from typing import Any
from unicodedata import normalize

import numpy as np

from odet_edge.errors import DatasetError, OdetError, one_line
from odet_edge.geometry import box_corners
from odet_edge.geometry.outlines import as_quad
from odet_edge.words import counted


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise DatasetError(f"{path} is not UTF-8 text: save it as UTF-8") from None


def read_lines(path: Path) -> list[str]:
    """The lines that are not blank, stripped."""
    return [line.strip() for line in read_text(path).splitlines() if line.strip()]


def read_json(path: Path) -> Any:
    try:
        return json.loads(read_text(path))
    except (json.JSONDecodeError, RecursionError) as error:
        raise DatasetError(f"{path} is not valid JSON: {error}") from None


@contextmanager
def located(where: object) -> Iterator[None]:
    """Turn the errors of walking a document of the wrong shape into one that says where."""
    try:
        yield
    except OdetError:
        raise
    except KeyError as error:
        raise DatasetError(f"{where}: {error} is missing") from None
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
        raise DatasetError(f"{where}: {one_line(error)}") from None


def parse_numbers(fields: Sequence[Any], count: int) -> list[float]:
    try:
        values = list(map(float, fields))
    except (TypeError, ValueError):
        values = []
    if len(values) != count or not all(map(isfinite, values)):
        found = " ".join("(missing)" if field is None else str(field) for field in fields)
        raise ValueError(f"expected {counted(count, 'number')}, found {found[:120]!r}")
    return values


def parse_name(value: Any) -> str:
    """A class name. A number will do, and 3.0 is class "3"."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if not isinstance(value, str | int) or not str(value).strip():
        raise ValueError("the class name is missing")
    return normalize("NFC", str(value).strip())  # macOS often stores an accent as a mark apart


def parse_flag(value: Any) -> bool:
    """Tools write a flag as a boolean, a number or text."""
    return str(value).strip().casefold() in ("1", "1.0", "2", "true", "t", "yes", "y")


def polygon_corners(coordinates: Any) -> list[float]:
    """The eight coordinates that stand for a polygon's points."""
    points = np.array(coordinates, float).ravel()
    if len(points) < 6 or len(points) % 2 or not np.isfinite(points).all():
        raise ValueError("its polygon needs three or more points, each of two finite numbers")
    return as_quad(points.reshape(-1, 2)).ravel().tolist()


def rectangle_corners(
    left: float, top: float, right: float, bottom: float, degrees: float = 0
) -> list[float]:
    """An upright rectangle, turned clockwise about its centre as CVAT does."""
    centre = (left + right) / 2, (top + bottom) / 2
    return box_corners([*centre, right - left, bottom - top, np.radians(degrees)]).ravel().tolist()
