"""A raster that many threads read at once, with each of its blocks decoded only once.

A GDAL dataset serves one thread at a time, and caches blocks for itself. So each thread borrows
a reader of its own, and they all share one cache of decoded chunks.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import chain
from threading import Lock, get_ident

from odet_edge.executors import executor_of
from odet_edge.scenes.chunk_cache import ChunkCache
from odet_edge.scenes.gdal_cache import cache_of
from odet_edge.scenes.metadata import BandMetadata
from odet_edge.scenes.raster import FileRaster, Masked, Raster, Result
from odet_edge.scenes.sampling import PATCH_SIDE
from odet_edge.scenes.window import Window

# GDAL's own default is a twentieth of the machine's memory, which a large scene would fill.
_LEAST_CACHE_BYTES = 112 << 20
_GDAL_CACHE_BESIDE_CHUNKS = 24 << 20  # it only passes blocks on, and serves the sample's patches
_FEWEST_PATCHES_PER_THREAD = 16  # for fewer, opening a reader costs more than it saves


class SharedRaster(Raster):
    """If the file has no `chunk_size`, the threads take turns at its one reader."""

    def __init__(self, raster: FileRaster, resources: ExitStack) -> None:
        self.describe_as(raster)
        self._first = raster
        self._resources = resources
        self._overviews: dict[int, Raster] = {}
        self._lock = Lock()
        self._idle_readers = {get_ident(): raster}  # by the thread that last used each
        cache_bytes = max(_LEAST_CACHE_BYTES, raster.cache_bytes)
        self._cache = None
        if raster.chunk_size:
            self._cache = ChunkCache(raster, raster.chunk_size, cache_bytes)
        resources.enter_context(cache_of(_GDAL_CACHE_BESIDE_CHUNKS if self._cache else cache_bytes))
        resources.callback(self.drop_cache)

    def band_metadata(self, band: int) -> BandMetadata:
        return self._first.band_metadata(band)

    def read(self, bands: Sequence[int], window: Window) -> Masked:
        if self._cache is None or self._is_quicker_without_chunks(window):
            return self._decode(bands, window)
        return self._first.in_one_go(partial(self._cache.read, bands, window, self._decode))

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

    def drop_cache(self) -> None:
        if self._cache:
            self._cache.clear()
        for overview in self._overviews.values():
            overview.drop_cache()

    def _decode(self, bands: Sequence[int], window: Window) -> Masked:
        with self._reader() as reader:
            return reader.read(bands, window)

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


def _grouped_by_chunk(windows: Sequence[Window], width: int, height: int) -> list[list[Window]]:
    """In file order. Reading a group in one go decodes its blocks once."""
    groups = defaultdict(list)
    for window in windows:
        groups[window.top // height, window.left // width].append(window)
    return [groups[place] for place in sorted(groups)]
