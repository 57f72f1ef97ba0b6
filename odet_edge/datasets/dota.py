"""DOTA text: `x1 y1 x2 y2 x3 y3 x4 y4 class [difficult]`, one object a line."""

import re
from pathlib import Path

from odet_edge.datasets.labels import Outline, parse_coordinates, read_lines
from odet_edge.errors import DatasetError

_HEADERS = ("imagesource", "gsd", "acquisition dates")
_NUMBER = re.compile(r"[-+]?[\d.]+(e[-+]?\d+)?", re.IGNORECASE)


def read_dota(path: Path) -> list[Outline]:
    outlines: list[Outline] = []
    for number, line in enumerate(read_lines(path), 1):
        fields = line.replace(",", " ").split()
        if not fields or line.partition(":")[0].strip().casefold() in _HEADERS:
            continue
        where = f"{path}, line {number}"
        corners, words = parse_coordinates(fields[:8], where), fields[8:]
        flag = int(words.pop()) if len(words) > 1 and words[-1].isdecimal() else 0
        if not words:
            raise DatasetError(f"{where}: the class name is missing")
        # Decimal commas, YOLO's leading class or a trailing score would otherwise pass for a name.
        if _NUMBER.fullmatch(words[-1]) or _NUMBER.fullmatch(words[0]):
            found = " ".join(fields[8:])[:80]
            raise DatasetError(f"{where}: expected a class name and a 0 or 1, found {found!r}")
        outlines.append((corners, " ".join(words), flag > 0))
    return outlines
