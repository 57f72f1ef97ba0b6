"""The coarse pass's windows, put together from the full pass's so that a scene is read once."""

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator

import numpy as np
from PIL import Image

from odet_edge.inference.tiling import Tile, Tiling
from odet_edge.scenes import Patch, Window


class CoarseWindows:
    """Holds only the windows that are partly filled: a row of them, if parts come row by row."""

    def __init__(self, tiling: Tiling, scene: Window, factor: int, parts: Iterable[Window]) -> None:
        """`parts` are the windows of the scene that will each be given to `add`."""
        self._factor = factor
        whole = self._reduced(scene)
        self._tiles = tiling.tiles(whole.width, whole.height)
        self._columns = sorted({(tile.window.left, tile.window.right) for tile in self._tiles})
        self._rows = sorted({(tile.window.top, tile.window.bottom) for tile in self._tiles})
        self._awaited = Counter(
            index for part in parts for index in self._touched_by(self._reduced(part))
        )
        self._filling: dict[int, tuple[np.ndarray, np.ndarray]] = {}

    def add(self, part: Window, patch: Patch | None) -> Iterator[tuple[Tile, Patch]]:
        """Take a part's pixels, or None for a hole, and yield the windows that it completes."""
        place = self._reduced(part)
        reduced = None if patch is None else self._reduced_patch(part, patch)
        for index in self._touched_by(place):
            if reduced is not None:
                self._paste(index, place, reduced)
            self._awaited[index] -= 1
            if not self._awaited[index] and index in self._filling:
                pixels, valid = self._filling.pop(index)
                yield self._tiles[index], Patch(pixels, None if valid.all() else valid)

    def _paste(self, index: int, place: Window, patch: Patch) -> None:
        window = self._tiles[index].window
        if index not in self._filling:
            shape = window.height, window.width
            self._filling[index] = np.zeros((*shape, 3), np.uint8), np.zeros(shape, bool)
        pixels, valid = self._filling[index]
        target = place.relative_to(window).within(window.width, window.height).slices
        source = window.relative_to(place).within(place.width, place.height).slices
        pixels[target] = patch.pixels[source]
        valid[target] = True if patch.valid is None else patch.valid[source]

    def _reduced(self, window: Window) -> Window:
        return Window(*(-(-bound // self._factor) for bound in window))

    def _reduced_patch(self, part: Window, patch: Patch) -> Patch:
        factor = self._factor
        # Squares on the scene's own grid, so that overlapping parts agree.
        left = -part.left % factor
        top = -part.top % factor
        pixels = np.asarray(Image.fromarray(patch.pixels[top:, left:]).reduce(factor))
        return Patch(
            pixels, None if patch.valid is None else patch.valid[top::factor, left::factor]
        )

    def _touched_by(self, place: Window) -> list[int]:
        rows = _spans_meeting(self._rows, place.top, place.bottom)
        columns = _spans_meeting(self._columns, place.left, place.right)
        return [row * len(self._columns) + column for row in rows for column in columns]


def _spans_meeting(spans: list[tuple[int, int]], start: int, end: int) -> range:
    first = bisect_right(spans, start, key=lambda span: span[1])
    return range(first, bisect_left(spans, end, key=lambda span: span[0]))
