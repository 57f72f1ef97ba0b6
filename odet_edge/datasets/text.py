"""Label files with an object on each line: DOTA's and YOLO-OBB's."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from odet_edge.datasets.labels import Outline, parse_numbers, read_text
from odet_edge.errors import DatasetError

_HEADERS = ("imagesource", "gsd", "acquisition dates")
_NUMBER = re.compile(r"[-+]?[\d.]+(e[-+]?\d+)?", re.IGNORECASE)
_MOST_OUTSIDE = 1  # image sizes: a YOLO coordinate further out than this is in pixels


def is_yolo(path: Path) -> bool:
    """Whether the first line is nine numbers, with no class name."""
    fields, _ = next(_rows(path), ([], ""))
    return len(fields) == 9 and all(map(_NUMBER.fullmatch, fields))


def read_dota(path: Path) -> list[Outline]:
    """`x1 y1 x2 y2 x3 y3 x4 y4 class [difficult]`."""
    outlines: list[Outline] = []
    for fields, where in _rows(path):
        corners, words = parse_numbers(fields[:8], 8, where), fields[8:]
        flag = int(words.pop()) if len(words) > 1 and words[-1].isdecimal() else 0
        if not words:
            raise DatasetError(f"{where}: the class name is missing")
        # Decimal commas or a trailing score would otherwise pass for a name.
        if _NUMBER.fullmatch(words[-1]) or _NUMBER.fullmatch(words[0]):
            found = " ".join(fields[8:])[:80]
            raise DatasetError(f"{where}: expected a class name and a 0 or 1, found {found!r}")
        outlines.append((corners, " ".join(words), flag > 0))
    return outlines


def read_pixel_size(path: Path) -> float | None:
    """The metres in DOTA's `gsd:` header, which may also be `null` or absent."""
    match = re.search(r"^\s*gsd\s*:\s*(\d*\.?\d+)\s*$", read_text(path), re.I | re.M)
    return (float(match[1]) or None) if match else None


def read_yolo(path: Path, size: tuple[int, int], names: Mapping[int, str]) -> list[Outline]:
    """`class x1 y1 ... x4 y4`, as shares of the image. With no `names`, a class is its number."""
    outlines: list[Outline] = []
    for fields, where in _rows(path):
        label, *shares = parse_numbers(fields, 9, where)
        if not label.is_integer() or label < 0 or (names and label not in names):
            raise DatasetError(f"{where}: {fields[0]} is not one of the dataset's class numbers")
        if not -_MOST_OUTSIDE <= min(shares) <= max(shares) <= 1 + _MOST_OUTSIDE:
            raise DatasetError(f"{where}: YOLO coordinates run from 0 to 1, and these do not")
        corners = (np.array(shares) * (size * 4)).tolist()
        outlines.append((corners, names.get(int(label), str(int(label))), False))
    return outlines


def _rows(path: Path) -> Iterator[tuple[list[str], str]]:
    for number, line in enumerate(read_text(path).splitlines(), 1):
        fields = line.replace(",", " ").split()
        if fields and line.partition(":")[0].strip().casefold() not in _HEADERS:
            yield fields, f"{path}, line {number}"
