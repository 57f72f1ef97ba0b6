"""What a label file says about one image."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from math import isfinite
from pathlib import Path
from typing import Self

import numpy as np

from odet_edge.errors import DatasetError
from odet_edge.geometry import quad_to_box

Outline = tuple[Sequence[float], str, bool]  # eight coordinates, class name, difficult


@dataclass(frozen=True, eq=False)
class LabelledImage:
    """An image file and its objects, as parallel arrays."""

    path: Path
    boxes: np.ndarray
    names: np.ndarray
    difficult: np.ndarray
    pixel_size: float | None = None  # in metres, where the label file states it

    @classmethod
    def from_outlines(cls, path: Path, outlines: Sequence[Outline]) -> Self:
        quads, names, difficult = zip(*outlines, strict=True) if outlines else ((), (), ())
        boxes = quad_to_box(np.reshape(quads, (-1, 4, 2)))
        return cls(path, boxes, np.array(names, str), np.array(difficult, bool))

    def labels(self, classes: Sequence[str]) -> np.ndarray:
        """Each object's index in `classes`, whatever its letter case, or -1."""
        index = {name.casefold(): label for label, name in enumerate(classes)}
        return np.array([index.get(name.casefold(), -1) for name in self.names], np.int64)

    def renamed(self, new_names: Mapping[str, str]) -> Self:
        lookup = {old.casefold(): new for old, new in new_names.items()}
        names = [lookup.get(name.casefold(), name) for name in self.names]
        return replace(self, names=np.array(names, str))


def parse_numbers(fields: Sequence[str | None], count: int, where: str) -> list[float]:
    try:
        values = [float(field or "") for field in fields]
    except ValueError:
        values = []
    if len(values) != count or not all(map(isfinite, values)):
        found = " ".join(field or "(missing)" for field in fields)
        raise DatasetError(f"{where}: expected {count} numbers, found {found[:120]!r}")
    return values


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise DatasetError(f"{path} is not UTF-8 text: save it as UTF-8") from None
