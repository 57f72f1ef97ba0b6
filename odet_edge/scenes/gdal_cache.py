"""GDAL's block cache, which the whole process shares."""

from collections.abc import Iterator
from contextlib import contextmanager
from threading import Lock

from rasterio.env import get_gdal_config, set_gdal_config

_lock = Lock()
_wanted: list[int] = []  # by each open file
_hosts_size = 0


@contextmanager
def cache_of(size: int) -> Iterator[None]:
    """Give the cache the most that any open file wants. The last to close restores the host's."""
    global _hosts_size
    with _lock:
        if not _wanted:
            _hosts_size = get_gdal_config("GDAL_CACHEMAX")
        _wanted.append(size)
        set_gdal_config("GDAL_CACHEMAX", max(_wanted))
    try:
        yield
    finally:
        with _lock:
            _wanted.remove(size)
            set_gdal_config("GDAL_CACHEMAX", max(_wanted, default=_hosts_size))
