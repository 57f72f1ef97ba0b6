"""What a label file says about one image."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from odet_edge.geometry import box_corners
from odet_edge.geometry.outlines import smallest_rectangles


class Outline(NamedTuple):
    """One object, as every reader gives it."""

    corners: Sequence[float]  # x1, y1, ... x4, y4 in pixels
    name: str
    difficult: bool = False


@dataclass(frozen=True, eq=False)
class LabelledImage:
    """An image file and its objects, as parallel arrays."""

    path: Path
    boxes: np.ndarray  # [N, 5] le90: the smallest rectangle around each outline
    names: np.ndarray
    difficult: np.ndarray
    pixel_size: float | None = None  # in metres, where the label file states it
    quads: np.ndarray | None = None  # [N, 4, 2] corners as they were drawn, which scoring uses

    @classmethod
    def from_outlines(
        cls, path: Path, outlines: Sequence[Outline], pixel_size: float | None = None
    ) -> Self:
        quads = np.array([outline.corners for outline in outlines], float).reshape(-1, 4, 2)
        names = np.array([outline.name for outline in outlines], str)
        difficult = np.array([outline.difficult for outline in outlines], bool)
        return cls(path, smallest_rectangles(quads), names, difficult, pixel_size, quads)

    def corners(self) -> np.ndarray:
        """`[N, 4, 2]` outlines: as they were drawn, or else the boxes' own."""
        return box_corners(self.boxes) if self.quads is None else self.quads

    def take(self, rows: Any) -> Self:
        """The same image with only some of its objects."""
        return replace(
            self,
            boxes=self.boxes[rows],
            names=self.names[rows],
            difficult=self.difficult[rows],
            quads=self.corners()[rows],
        )

    def labels(self, classes: Sequence[str]) -> np.ndarray:
        """Each object's index in `classes`, whatever its letter case, or -1."""
        index = {name.casefold(): label for label, name in enumerate(classes)}
        return np.array([index.get(name.casefold(), -1) for name in self.names.tolist()], np.int64)

    def renamed(self, new_names: Mapping[str, str]) -> Self:
        lookup = {old.casefold(): new for old, new in new_names.items()}
        names = [lookup.get(name.casefold(), name) for name in self.names.tolist()]
        return replace(self, names=np.array(names, str))
