"""Label files with an object on each line: DOTA's and YOLO's."""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from math import inf
from pathlib import Path

import numpy as np

from odet_edge.datasets.labels import Outline
from odet_edge.datasets.parsing import (
    parse_name,
    parse_numbers,
    polygon_corners,
    read_text,
    rectangle_corners,
)
from odet_edge.errors import DatasetError
from odet_edge.geometry.outlines import unclamp

_HEADERS = ("imagesource", "gsd", "acquisition dates")
_NUMBER = re.compile(r"[-+]?[\d.]+(e[-+]?\d+)?", re.IGNORECASE)
_FRACTION = re.compile(r"(?!\d+$)" + _NUMBER.pattern, re.IGNORECASE)  # or a signed number
_DIFFICULT_FLAGS = ("0", "1", "2")  # the devkit's tiler gives 2 to an object that it cuts
_MOST_OUTSIDE = 1  # image sizes: a YOLO coordinate further out than this is in pixels


class TextLabels:
    """One file's rows, which are DOTA's or YOLO's."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._rows: dict[int, list[str]] = {}  # by line number
        self._header: dict[str, str] = {}
        for number, line in enumerate(read_text(path).splitlines(), 1):
            key, colon, value = line.partition(":")
            if colon and (key := key.strip().casefold()) in _HEADERS:
                self._header[key] = value
            elif fields := line.replace(",", " ").split():
                self._rows[number] = fields

    def __len__(self) -> int:
        return len(self._rows)

    @property
    def pixel_size(self) -> float | None:
        """The metres in DOTA's `gsd:` header, which is often `null`."""
        with suppress(KeyError, ValueError):
            if 0 < (metres := float(self._header["gsd"])) < inf:
                return metres
        return None

    @property
    def is_yolo(self) -> bool:
        """A line of numbers alone may also be DOTA's, with a number for its class."""
        fields = next(iter(self._rows.values()), None)
        if fields is None or self._header or not all(map(_NUMBER.fullmatch, fields)):
            return False
        try:
            first, *others = map(float, fields)
        except ValueError:
            return False
        if _are_fractions(others) or len(fields) not in (9, 10):
            return True
        # Nine numbers that start with a whole one could be either, and `yolo` refuses them.
        return len(fields) == 9 and first.is_integer() and not fields[0].count(".")

    def dota(self) -> list[Outline]:
        """`x1 y1 x2 y2 x3 y3 x4 y4 class [difficult]`."""
        return self._parse(_dota_outline)

    def yolo(self, size: tuple[int, int], names: Mapping[int, str]) -> list[Outline]:
        """`class x1 y1 x2 y2 ...` or `class cx cy w h`, as fractions of the image's size."""
        return self._parse(lambda fields: _yolo_outline(fields, size, names))

    def _parse(self, parse_row: Callable[[list[str]], Outline]) -> list[Outline]:
        outlines = []
        for number, fields in self._rows.items():
            try:
                outlines.append(parse_row(fields))
            except ValueError as error:
                raise DatasetError(f"{self._path}, line {number}: {error}") from None
        return outlines


def _dota_outline(fields: list[str]) -> Outline:
    corners = parse_numbers(fields[:8], 8)
    words = fields[8:]
    flag = words.pop() if len(words) > 1 and words[-1] in _DIFFICULT_FLAGS else "0"
    if not words:
        raise ValueError("the class name is missing")
    # Decimal commas or a trailing score would otherwise pass for part of a name.
    starts_with_number = len(words) > 1 and _NUMBER.fullmatch(words[0])
    ends_with_fraction = _FRACTION.fullmatch(words[-1])
    if starts_with_number or ends_with_fraction:
        found = " ".join(fields[8:])[:80]
        raise ValueError(f"expected a class name and a 0 or 1, found {found!r}")
    return Outline(corners, parse_name(" ".join(words)), flag != "0")


def _yolo_outline(fields: list[str], size: tuple[int, int], names: Mapping[int, str]) -> Outline:
    if len(fields) < 5 or len(fields) % 2 == 0:
        raise ValueError(
            f"a YOLO line is a class and then cx cy w h, or pairs of x y: this has {len(fields)} "
            "values (remove any score or angle)"
        )
    label, *fractions = parse_numbers(fields, len(fields))
    if not label.is_integer() or label < 0 or (names and label not in names):
        raise ValueError(f"{fields[0]} is not one of the dataset's class numbers")
    if not _are_fractions(fractions):
        raise ValueError("YOLO coordinates run from 0 to 1, and these do not")
    points = np.reshape(fractions, (-1, 2)) * size
    if len(points) == 2:
        centre, sides = points
        corners = rectangle_corners(*(centre - sides / 2), *(centre + sides / 2))
    else:
        # The format keeps corners inside the image, so exporters move those drawn outside it.
        corners = polygon_corners(unclamp(points, size) if len(points) == 4 else points)
    return Outline(corners, names.get(int(label), str(int(label))))


def _are_fractions(values: list[float]) -> bool:
    return all(-_MOST_OUTSIDE <= value <= 1 + _MOST_OUTSIDE for value in values)
