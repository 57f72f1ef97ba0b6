"""A raster's decoded pixels, in chunks that threads share."""

from collections import OrderedDict, defaultdict
from collections.abc import Callable, Sequence
from threading import Lock
from weakref import finalize

import numpy as np

from odet_edge.scenes.raster import Masked, Raster
from odet_edge.scenes.window import Window

Decoder = Callable[[Sequence[int], Window], Masked]


class _Chunk:
    def __init__(self, window: Window) -> None:
        self.window = window
        self.decoding = Lock()
        self.content: Masked | None = None


class ChunkCache:
    """Decodes each chunk once, whichever threads ask. Those used longest ago make room."""

    def __init__(self, raster: Raster, chunk_size: tuple[int, int], most_bytes: int) -> None:
        self._raster = raster
        self._chunk_size = chunk_size
        self._most_bytes = most_bytes
        self._lock = Lock()
        self._chunks: OrderedDict[tuple[int, ...], _Chunk] = OrderedDict()  # oldest first
        self._spare_arrays: dict[tuple[int, ...], list[np.ndarray]] = defaultdict(list)  # by shape

    def read(self, bands: Sequence[int], window: Window, decode: Decoder) -> Masked:
        chunks = self._chunks_under(bands, window)
        # A chunk that another thread is decoding is left to last, when it is likely to be ready.
        for waits in (False, True):
            for chunk in chunks:
                if chunk.content is None and chunk.decoding.acquire(blocking=waits):
                    try:
                        if chunk.content is None:
                            self._fill(chunk, *decode(bands, chunk.window))
                    finally:
                        chunk.decoding.release()
        return _assemble(chunks, window)

    def clear(self) -> None:
        with self._lock:
            self._chunks.clear()
            self._spare_arrays.clear()

    def _chunks_under(self, bands: Sequence[int], window: Window) -> list[_Chunk]:
        """Decoded or not."""
        raster = self._raster
        width, height = self._chunk_size
        chunk_bytes = width * height * len(bands) * raster.dtype.itemsize
        chunks = []
        with self._lock:
            for top in range(window.top // height * height, window.bottom, height):
                for left in range(window.left // width * width, window.right, width):
                    key = left, top, *bands
                    if key not in self._chunks:
                        place = Window(left, top, left + width, top + height)
                        self._chunks[key] = _Chunk(place.within(raster.width, raster.height))
                    self._chunks.move_to_end(key)
                    chunks.append(self._chunks[key])
            capacity = max(len(chunks), -(-self._most_bytes // chunk_bytes))
            while len(self._chunks) > capacity:
                self._chunks.popitem(last=False)
        return chunks

    def _fill(self, chunk: _Chunk, values: np.ndarray, valid: np.ndarray | None) -> None:
        """Into the memory of a chunk that no thread needs any more, if there is one.

        glibc has a heap for each thread, and with new arrays each would grow to the cache's size.
        """
        with self._lock:
            spares = self._spare_arrays[values.shape]
            kept = spares.pop() if spares else values
        if kept is not values:
            kept[:] = values
        finalize(chunk, spares.append, kept)
        chunk.content = kept, valid


def _assemble(chunks: Sequence[_Chunk], window: Window) -> Masked:
    values = valid = None
    shape = window.height, window.width
    for chunk in chunks:
        assert chunk.content is not None
        its_values, its_valid = chunk.content
        shared = chunk.window.intersection(window)
        source = shared.relative_to(chunk.window).slices
        target = shared.relative_to(window).slices
        if values is None:
            values = np.empty((*shape, its_values.shape[2]), its_values.dtype)
        values[target] = its_values[source]
        if its_valid is not None:
            if valid is None:
                valid = np.ones(shape, bool)
            valid[target] = its_valid[source]
    assert values is not None
    return values, valid
