"""Cutting a scene into overlapping windows."""

from dataclasses import dataclass
from itertools import pairwise
from math import ceil, inf

from odet_edge.errors import OptionError
from odet_edge.options import Options
from odet_edge.scenes import Window
from odet_edge.spec import WINDOW_MULTIPLE, ModelSpec

Bounds = tuple[float, float, float, float]  # left, top, right, bottom


@dataclass(frozen=True)
class Tile:
    window: Window
    cuts: Bounds  # the window's edges, but infinitely far where they are the scene's own
    core: Bounds  # where this window sees more around a point than any other does

    def core_window(self) -> Window:
        """The core's whole pixels. Those of a scene's tiles cover it with no overlap."""
        left, top, right, bottom = self.core
        return Window(
            int(max(left, self.window.left)),
            int(max(top, self.window.top)),
            int(min(right, self.window.right)),
            int(min(bottom, self.window.bottom)),
        )


@dataclass(frozen=True)
class Tiling:
    size: int
    overlap: int
    free: bool

    @classmethod
    def choose(cls, spec: ModelSpec, options: Options) -> "Tiling":
        size = round_up(options.tile or spec.window)
        if size > spec.largest_window:
            raise OptionError(f"this model takes tiles of {spec.largest_window} px at most")
        overlap = min(spec.overlap, size // 4) if options.overlap is None else options.overlap
        # Past this, each pixel would be computed more than 64 times.
        if overlap > (most := size - max(size // 8, WINDOW_MULTIPLE)):
            raise OptionError(f"with {size} px tiles, overlap may be {most} at most, not {overlap}")
        return cls(size, overlap, spec.free_windows)

    def tiles(self, width: int, height: int) -> list[Tile]:
        """Row by row, which is how files are stored."""
        columns = _with_neighbours(self._spans(width))
        rows = _with_neighbours(self._spans(height))
        return [
            Tile(
                Window(x[0], y[0], x[1], y[1]),
                (cut_x[0], cut_y[0], cut_x[1], cut_y[1]),
                (core_x[0], core_y[0], core_x[1], core_y[1]),
            )
            for y, cut_y, core_y in rows
            for x, cut_x, core_x in columns
        ]

    def input_shape(self, window: Window) -> tuple[int, int]:
        """The height and width to which the network's input is padded."""
        return (round_up(window.height), round_up(window.width)) if self.free else (self.size,) * 2

    def _spans(self, length: int) -> list[tuple[int, int]]:
        if length <= self.size:
            return [(0, length)]
        if not self.free:
            starts = [*range(0, length - self.size, self.size - self.overlap), length - self.size]
            return [(start, start + self.size) for start in starts]
        # As few windows as fit, all alike. Starting on the network's coarsest grid makes their
        # output the same as a single window's.
        overlap = round_up(self.overlap)
        count = ceil((length - overlap) / (self.size - overlap))
        step = round_up(ceil((length - overlap) / count))
        starts = list(range(0, length - overlap, step))
        return [(start, min(start + step + overlap, length)) for start in starts]


def round_up(length: int) -> int:
    return -(-length // WINDOW_MULTIPLE) * WINDOW_MULTIPLE


def _with_neighbours(
    spans: list[tuple[int, int]],
) -> list[tuple[tuple[int, int], tuple[float, float], tuple[float, float]]]:
    """Each span with its cuts and its core."""
    middles = [-inf, *((after[0] + before[1]) / 2 for before, after in pairwise(spans)), inf]
    return [
        ((start, end), (start or -inf, end if end < spans[-1][1] else inf), core)
        for (start, end), core in zip(spans, pairwise(middles), strict=True)
    ]
