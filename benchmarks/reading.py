"""Where reading is much of the work: how it scales with cores, and full-size Sentinel scenes."""

import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from time import perf_counter, process_time

import numpy as np
import rasterio
import rasterio.shutil

from benchmarks.scenes import (
    GRD_SHAPE,
    SENTINEL_2_SIDE,
    mosaic,
    radar_sea,
    write_geotiff,
    write_sentinel_2,
)
from benchmarks.timing import race, report
from odet_edge import Detector
from odet_edge.inference.providers import usable_cores

BAND_ROWS = 1024  # that GDAL reads at a time: whole blocks of every layout here


def scaling(pixels):
    deep = pixels.astype("u2") * 16
    doubled = deep.repeat(2, axis=0).repeat(2, axis=1)
    scenes = {
        "tiled": (write_geotiff("plain.tif", pixels), 1),
        "striped": (write_geotiff("striped.tif", pixels, tiled=False), 1),
        "deflate": (write_geotiff("deflate.tif", pixels, compress="deflate"), 1),
        "JPEG": (write_geotiff("jpeg.tif", pixels, compress="jpeg", photometric="ycbcr"), 1),
        "16-bit deflate": (write_geotiff("deep.tif", deep, compress="deflate"), 1),
        "the same at 8192 px, halved": (write_geotiff("8k.tif", doubled, compress="deflate"), 0.5),
    }
    rasterio.shutil.copy("8k.tif", "8k.vrt", driver="VRT")
    scenes["that through a VRT"] = ("8k.vrt", 0.5)
    cores = usable_cores()
    detectors = {threads: Detector(provider="cpu", threads=threads) for threads in (1, cores)}
    print(f"1 thread against {cores}")
    for name, (path, scale) in scenes.items():
        work = {key: partial(each.detect, path, scale=scale) for key, each in detectors.items()}
        times = race(work, 5)
        gain = times[1] / times[cores]
        idle = median(idle_share(work[cores], cores) for _ in range(3))
        print(f"  {name:<30}{times[1]:7.0f} {times[cores]:7.0f} ms {gain:6.2f}x {idle:6.0%} serial")


def idle_share(work, cores):
    """The share of the work during which the other cores were idle."""
    started, cpu_started = perf_counter(), process_time()
    work()
    wall, cpu = perf_counter() - started, process_time() - cpu_started
    return (cores * wall - cpu) / (cores - 1) / cpu


def read_with_gdal(paths):
    """Every pixel once, in bands of rows on every core."""

    def read(path, top):
        with rasterio.open(path) as file:
            file.read(window=((top, min(top + BAND_ROWS, file.height)), (0, file.width)))

    with rasterio.open(paths[0]) as file:
        tops = range(0, file.height, BAND_ROWS)
    with ThreadPoolExecutor(usable_cores()) as pool:
        for future in [pool.submit(read, path, top) for path in paths for top in tops]:
            future.result()


def sentinel(pixels):
    detector = Detector(provider="cpu")
    ships = np.random.default_rng(0).integers(100, min(GRD_SHAPE) - 100, (50, 2))
    radar = radar_sea(GRD_SHAPE, ships)
    scenes = {
        "Sentinel-1 GRD": write_geotiff("grd.tif", radar, metres=10, tiled=False),
        "Sentinel-1 GRD as a COG": write_geotiff(
            "cog.tif", radar, metres=10, compress="deflate", blockxsize=1024, blockysize=1024
        ),
        "Sentinel-2": write_sentinel_2("bands", pixels),
    }
    for name, path in scenes.items():
        files = sorted(path.glob("*.jp2")) if path.is_dir() else [path]
        work = {"GDAL": partial(read_with_gdal, files), "detect": partial(detector.detect, path)}
        report(name, race(work, 3, patience=5000), ["GDAL"])


def main(images):
    with TemporaryDirectory() as folder, chdir(folder):
        scaling(mosaic(images, 4096))
        sentinel(mosaic(images, SENTINEL_2_SIDE))


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
