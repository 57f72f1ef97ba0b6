"""A raster that many threads read at once, with each of its blocks decoded only once.

A GDAL dataset serves one thread at a time, and caches blocks for itself. So each thread borrows
a reader of its own, and they all share one cache of decoded chunks.
"""

from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import chain
from threading import Lock, get_ident

import numpy as np

from odet_edge.executors import executor_of
from odet_edge.scenes.gdal_cache import cache_of
from odet_edge.scenes.metadata import BandMetadata
from odet_edge.scenes.raster import FileRaster, Masked, Raster, Result
from odet_edge.scenes.sampling import PATCH_SIDE
from odet_edge.scenes.window import Window

# GDAL's own default is a twentieth of the machine's memory, which a large scene would fill.
_LEAST_CACHE_BYTES = 112 << 20
_GDAL_CACHE_BESIDE_CHUNKS = 24 << 20  # it only passes blocks on, and serves the sample's patches
_FEWEST_PATCHES_PER_THREAD = 16  # for fewer, opening a reader costs more than it saves


class _Chunk:
    def __init__(self, window: Window) -> None:
        self.window = window
        self.decoding = Lock()
        self.content: Masked | None = None


class SharedRaster(Raster):
    """If the file has no `chunk_size`, the threads take turns at its one reader."""

    def __init__(self, raster: FileRaster, resources: ExitStack) -> None:
        self.describe_as(raster)
        self._first = raster
        self._resources = resources
        self._overviews: dict[int, Raster] = {}
        self._lock = Lock()
        self._idle_readers = {get_ident(): raster}  # by the thread that last used each
        self._chunks: OrderedDict[tuple[object, ...], _Chunk] = OrderedDict()  # oldest first
        self._cache_bytes = max(_LEAST_CACHE_BYTES, raster.cache_bytes)
        gdal_bytes = _GDAL_CACHE_BESIDE_CHUNKS if raster.chunk_size else self._cache_bytes
        resources.enter_context(cache_of(gdal_bytes))
        resources.callback(self._chunks.clear)

    def band_metadata(self, band: int) -> BandMetadata:
        return self._first.band_metadata(band)

    def read(self, bands: Sequence[int], window: Window) -> Masked:
        if self._first.chunk_size is None or self._is_quicker_without_chunks(window):
            with self._reader() as reader:
                return reader.read(bands, window)
        chunks = self._chunks_under(bands, window, *self._first.chunk_size)
        self._first.in_one_go(partial(self._decode, bands, chunks))
        return _assemble(chunks, window)

    def read_each(
        self, read: Callable[[Window], Result], windows: Sequence[Window]
    ) -> list[Result]:
        if self._first.chunk_size is None:
            return self._first.read_each(read, windows)
        groups = _grouped_by_chunk(windows, *self._first.chunk_size)
        groups.reverse()  # so that the chunks left in the cache are those that a search starts with
        fewest = 1 if self._first.has_large_blocks else _FEWEST_PATCHES_PER_THREAD
        threads = max(1, min(self.threads, len(windows) // fewest))
        shares = [list(chain(*groups[index::threads])) for index in range(threads)]
        read_share = partial(self._first.read_each, read)
        with executor_of(threads) as executor:
            results = chain(*executor.map(read_share, shares))
        result_of = dict(zip(chain(*shares), results, strict=True))
        return [result_of[window] for window in windows]

    def is_unwritten(self, window: Window) -> bool:
        with self._reader() as reader:
            return reader.is_unwritten(window)

    def known_data(self) -> Window | None:
        with self._reader() as reader:
            return reader.known_data()

    def overview(self, scale: float) -> Raster:
        with self._reader() as reader:
            overview = reader.overview(scale)
        if overview.width == self.width:
            return self
        if overview.width not in self._overviews:
            self._overviews[overview.width] = SharedRaster(overview, self._resources)
        return self._overviews[overview.width]

    def _is_quicker_without_chunks(self, window: Window) -> bool:
        is_whole = (window.width, window.height) == (self.width, self.height)
        is_patch = max(window.width, window.height) <= PATCH_SIDE
        is_cheap_patch = is_patch and not self._first.has_large_blocks
        return is_whole or is_cheap_patch or self._first.has_raw_tiles

    @contextmanager
    def _reader(self) -> Iterator[FileRaster]:
        if self._first.chunk_size is None:
            with self._lock:
                yield self._first
            return
        with self._lock:
            reader = self._idle_readers.pop(get_ident(), None)
            if reader is None and self._idle_readers:
                _, reader = self._idle_readers.popitem()
        reader = reader or self._first.reopened(self._resources)
        try:
            yield reader
        finally:
            with self._lock:
                self._idle_readers[get_ident()] = reader

    def _chunks_under(
        self, bands: Sequence[int], window: Window, width: int, height: int
    ) -> list[_Chunk]:
        """Decoded or not. Those that were used longest ago make room for them."""
        chunk_bytes = width * height * len(bands) * self.dtype.itemsize
        chunks = []
        with self._lock:
            for top in range(window.top // height * height, window.bottom, height):
                for left in range(window.left // width * width, window.right, width):
                    key = left, top, *bands
                    if key not in self._chunks:
                        place = Window(left, top, left + width, top + height)
                        self._chunks[key] = _Chunk(place.within(self.width, self.height))
                    self._chunks.move_to_end(key)
                    chunks.append(self._chunks[key])
            capacity = max(len(chunks), -(-self._cache_bytes // chunk_bytes))
            while len(self._chunks) > capacity:
                self._chunks.popitem(last=False)
        return chunks

    def _decode(self, bands: Sequence[int], chunks: Sequence[_Chunk]) -> None:
        # A chunk that another thread is decoding is left to last, when it is likely to be ready.
        for waits in (False, True):
            for chunk in chunks:
                if chunk.content is None and chunk.decoding.acquire(blocking=waits):
                    try:
                        if chunk.content is None:
                            with self._reader() as reader:
                                chunk.content = reader.read(bands, chunk.window)
                    finally:
                        chunk.decoding.release()


def _grouped_by_chunk(windows: Sequence[Window], width: int, height: int) -> list[list[Window]]:
    """In file order. Reading a group in one go decodes its blocks once."""
    groups = defaultdict(list)
    for window in windows:
        groups[window.top // height, window.left // width].append(window)
    return [groups[place] for place in sorted(groups)]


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
