"""Timing rivals in turn, so that a slow spell of the machine falls on all of them."""

from pathlib import Path
from statistics import median
from time import perf_counter, sleep

import numpy as np
import rasterio
from PIL import Image

from odet_edge.scenes import find_scenes


def once(work):
    """Milliseconds."""
    sleep(0.05)  # the last one's threads may still be spinning
    started = perf_counter()
    work()
    return 1000 * (perf_counter() - started)


def race(contenders, rounds, patience=20_000):
    """Median milliseconds after a warm-up, or the warm-up's own if it outlasts `patience`."""
    first = {name: once(work) for name, work in contenders.items()}
    quick = [name for name in first if first[name] <= patience]
    laps = [[once(contenders[name]) for name in quick] for _ in range(rounds)]
    return first | dict(zip(quick, map(median, zip(*laps, strict=True)), strict=True))


def report(title, milliseconds, ours):
    """Print each time, and how many times faster than it each of `ours` is."""
    print(title)
    for name, value in milliseconds.items():
        ratios = (
            [] if name in ours else [f"{mine} {value / milliseconds[mine]:.2f}x" for mine in ours]
        )
        print(f"  {name:<28}{value:10.1f} ms   {', '.join(ratios)}", flush=True)


def mosaic(folder, side):
    """A square of real imagery: the top left 1024 px of each large enough image, in turn."""
    images = [np.asarray(Image.open(path).convert("RGB")) for path in find_scenes([folder])]
    tiles = [image[:1024, :1024] for image in images if min(image.shape[:2]) >= 1024]
    count = side // 1024
    rows = [[tiles[(y * count + x) % len(tiles)] for x in range(count)] for y in range(count)]
    return np.vstack([np.hstack(row) for row in rows])


def write_geotiff(path, pixels, overviews=(), **layout):
    place = {"crs": "EPSG:32631", "transform": rasterio.Affine(0.3, 0, 5e5, 0, -0.3, 5e6)}
    shape = {"width": pixels.shape[1], "height": len(pixels), "count": 3, "dtype": pixels.dtype}
    with rasterio.open(
        path, "w", **place, **shape, **{"tiled": True, "photometric": "rgb"} | layout
    ) as file:
        file.write(np.moveaxis(pixels, 2, 0))
        file.build_overviews(overviews)
    return Path(path).absolute()
