"""The coarse pass's windows, put together from the full pass's so that a scene is read once."""

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterable
from threading import Lock

import numpy as np

from odet_edge.inference.tiling import Tile, Tiling
from odet_edge.scenes import Patch, Window
from odet_edge.scenes.resampling import block_means


def reduced_patch(patch: Patch, window: Window, factor: int) -> Patch:
    """The mean of each square of `factor` pixels, on the scene's own grid of them."""
    left = -window.left % factor
    top = -window.top % factor
    pixels = block_means(patch.pixels[top:, left:], factor)
    valid = None if patch.valid is None else patch.valid[top::factor, left::factor]
    return Patch(pixels, valid)


class CoarseWindows:
    """Holds only the windows that are partly filled: a row of them, if parts come row by row.

    Threads may add parts in any order, as each gives only its core, which no other part has.
    """

    def __init__(self, tiling: Tiling, scene: Window, factor: int, parts: Iterable[Tile]) -> None:
        """`parts` are the tiles of the scene that will each be given to `add`."""
        self._factor = factor
        whole = self._reduced(scene)
        self._tiles = tiling.tiles(whole.width, whole.height)
        self._columns = sorted({(tile.window.left, tile.window.right) for tile in self._tiles})
        self._rows = sorted({(tile.window.top, tile.window.bottom) for tile in self._tiles})
        self._awaited = Counter(
            index for part in parts for index in self._touched_by(self._core(part))
        )
        self._filling: dict[int, tuple[np.ndarray, np.ndarray]] = {}
        self._wanted: set[int] = set()
        self._lock = Lock()

    def add(
        self, part: Tile, reduced: Patch | None, *, is_wanted: bool = True
    ) -> list[tuple[Tile, Patch]]:
        """Take a part's `reduced_patch`, or None for a hole, and give the windows it completes.

        A window is dropped if none of its parts `is_wanted`.
        """
        complete = []
        with self._lock:
            for index in self._touched_by(self._core(part)):
                if reduced is not None:
                    self._paste(index, part, reduced)
                    if is_wanted:
                        self._wanted.add(index)
                self._awaited[index] -= 1
                if self._awaited[index]:
                    continue
                del self._awaited[index]
                filled = self._filling.pop(index, None)
                if filled is not None and index in self._wanted:
                    pixels, valid = filled
                    patch = Patch(pixels, None if valid.all() else valid)
                    complete.append((self._tiles[index], patch))
        return complete

    @property
    def is_complete(self) -> bool:
        """Whether every part has been added."""
        return not self._awaited

    def _paste(self, index: int, part: Tile, reduced: Patch) -> None:
        window = self._tiles[index].window
        if index not in self._filling:
            shape = window.height, window.width
            self._filling[index] = np.zeros((*shape, 3), np.uint8), np.zeros(shape, bool)
        pixels, valid = self._filling[index]
        shared = self._core(part).intersection(window)
        source = shared.relative_to(self._reduced(part.window)).slices
        target = shared.relative_to(window).slices
        pixels[target] = reduced.pixels[source]
        valid[target] = True if reduced.valid is None else reduced.valid[source]

    def _core(self, part: Tile) -> Window:
        return self._reduced(part.core_window())

    def _reduced(self, window: Window) -> Window:
        return Window(*(-(-bound // self._factor) for bound in window))

    def _touched_by(self, place: Window) -> list[int]:
        rows = _overlapping_spans(self._rows, place.top, place.bottom)
        columns = _overlapping_spans(self._columns, place.left, place.right)
        return [row * len(self._columns) + column for row in rows for column in columns]


def _overlapping_spans(spans: list[tuple[int, int]], start: int, end: int) -> range:
    first = bisect_right(spans, start, key=lambda span: span[1])
    return range(first, bisect_left(spans, end, key=lambda span: span[0]))
