"""A saved result's rows, whatever its format."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import shapely

from odet_edge.formats import columns

log = logging.getLogger(__name__)

T = TypeVar("T")

_OUR_NAMES = {*columns.ATTRIBUTES, *columns.DECIMALS, columns.OUTLINE, "zone", "acquired"}
_DERIVED = {"width_m", "azimuth_deg", *columns.CENTRE}  # measured again from the outline


@dataclass
class Table:
    """Rows gather here a batch at a time, so that they are never all Python objects."""

    record: dict[str, Any] | None = None
    crs: Any = None  # of the outlines: rasterio's CRS, or None for longitude and latitude
    is_in_pixels: bool = False  # if so, the outlines have no CRS
    is_map_layer: bool = False  # if so, even a scene with no objects is georeferenced
    decimal_comma: bool = False
    size: int = 0
    other_shapes: dict[int, shapely.Geometry] = field(default_factory=dict)  # by row
    _quads: list[np.ndarray] = field(default_factory=list)
    _columns: dict[str, list[Any]] = field(default_factory=dict)

    def add(self, values: Iterable[tuple[str, Sequence[Any]]], quads: np.ndarray) -> None:
        """Add rows: each named column, and `[N, 4, 2]` outlines that are NaN where unknown."""
        has_outlines = np.isfinite(quads).all()
        for given, cells in values:
            name = given.strip().casefold() if given.strip().casefold() in _OUR_NAMES else given
            if name in _DERIVED and has_outlines:
                continue
            while len(self._columns.setdefault(name, [])) > self.size:
                name += "_"  # two columns of one name
            column = self._columns[name]
            column += [None] * (self.size - len(column))
            column += cells
        self._quads.append(quads)
        self.size += len(quads)

    def quads_of(self, shapes: np.ndarray) -> np.ndarray:
        """The next rows' outlines. Shapes that are not quadrilaterals go to `other_shapes`."""
        quads = np.full((len(shapes), 4, 2), np.nan)
        is_polygon = shapely.get_dimensions(shapes) == 2
        counts = shapely.get_num_coordinates(shapes)
        is_quad = is_polygon & (counts == 5)
        quads[is_quad] = shapely.get_coordinates(shapes[is_quad]).reshape(-1, 5, 2)[:, :4]
        for row in np.flatnonzero(is_polygon & ~is_quad & (counts > 0)).tolist():
            self.other_shapes[self.size + row] = shapes[row]
        return quads

    @property
    def names(self) -> list[str]:
        return list(self._columns)

    def quads(self) -> np.ndarray:
        return np.concatenate([np.empty((0, 4, 2)), *self._quads])

    def column(self, name: str) -> np.ndarray:
        """Python objects, with None for no value."""
        cells = self._columns.get(name, [])
        values = np.full(self.size, None)
        values[: len(cells)] = np.fromiter(cells, object, len(cells))
        return values

    def numbers(self, name: str) -> np.ndarray:
        """Floats, with NaN for no value."""
        values = self.column(name)
        if self.decimal_comma:
            values = np.array([value and value.replace(",", ".") for value in values], object)
        try:
            return values.astype(float)
        except (TypeError, ValueError):
            return np.array([_number(value, name, row) for row, value in enumerate(values)])


def batches(items: Iterable[T]) -> Iterator[list[T]]:
    """Small enough to be freed before the garbage collector has to walk them again."""
    remaining = iter(items)
    while batch := list(islice(remaining, 500)):
        yield batch


def warn_of_rows(path: Path, is_affected: np.ndarray, what: str) -> None:
    """Say what was done to some objects, counting from 1 in the file's order."""
    if len(rows := np.flatnonzero(is_affected)):
        which = f"{len(rows):,} objects, from number {rows[0] + 1}, were"
        which = which if len(rows) > 1 else f"object {rows[0] + 1} was"
        log.warning("%s: %s %s", path, which, what)


def _number(value: Any, name: str, row: int) -> float:
    try:
        return np.nan if value is None or not str(value).strip() else float(value)
    except (TypeError, ValueError):
        raise ValueError(f"the {name} of object {row + 1} is {value!r}, not a number") from None
