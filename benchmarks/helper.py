"""The frozen helper: size, launch, cost over a direct call, idle CPU and memory. Linux only."""

import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter, sleep

import numpy as np
from PIL import Image

from benchmarks.interfaces import ask, helper
from benchmarks.timing import race
from odet_edge import Detector
from odet_edge.helper.freezing import freeze


def usage(process):
    """CPU ticks so far, and resident megabytes."""
    fields = Path(f"/proc/{process.pid}/stat").read_text().split()
    return int(fields[13]) + int(fields[14]), int(fields[23]) * 4096 / 1e6


def measure(folder, png, pixels):
    detector, started = Detector(provider="cpu"), perf_counter()
    with helper(folder / "odet-edge") as process:
        shape = {"width": 1024, "height": 1024, "channels": 3}
        by_pixels = partial(ask, process, pixels.tobytes(), pixels=shape)
        by_path = partial(ask, process, path=str(png))
        by_pixels()
        print(f"  launch to first answer: {perf_counter() - started:.2f} s")
        for name, scene, request in (("path", png, by_path), ("pixels", pixels, by_pixels)):
            pair = {"own": partial(detector.detect, scene), "helper": request}
            own, served = race(pair, 41).values()
            print(f"  by {name}: {served:.1f} ms; direct, {own:.1f} ({served / own - 1:+.0%})")
        _, before = usage(process)
        for _ in range(1000):
            by_pixels()
        sleep(0.2)
        ticks, after = usage(process)
        sleep(3)
        print(f"  1,000 requests: {before:.0f} MB to {after:.0f} MB")
        print(f"  3 s idle: {usage(process)[0] - ticks} CPU ticks")


def main(image):
    pixels = np.ascontiguousarray(np.asarray(Image.open(image))[:1024, :1024])
    with TemporaryDirectory() as scratch:
        Image.fromarray(pixels).save(png := Path(scratch, "window.png"))
        for name, with_gdal in (("without GDAL", False), ("with GDAL", True)):
            freeze(None, folder := Path(scratch, name), with_gdal=with_gdal)
            print(f"{name}: {sum(path.lstat().st_size for path in folder.rglob('*')) / 1e6:.0f} MB")
        measure(folder, png, pixels)


if __name__ == "__main__":
    main(sys.argv[1])
