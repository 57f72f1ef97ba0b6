"""The frozen helper: size, launch, cost over a direct call, idle CPU and memory. Linux only."""

import base64
import json
import subprocess
import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter, sleep

import numpy as np
from PIL import Image

from benchmarks.timing import race
from odet_edge import Detector
from odet_edge.helper.freezing import freeze


def line(**members):
    return json.dumps({"id": 1, "method": "detect", **members}).encode() + b"\n"


def ask(helper, request):
    helper.stdin.write(request)
    helper.stdin.flush()
    while b'"event":"result"' not in (reply := helper.stdout.readline())[:40]:
        assert reply
        assert b'"event":"error"' not in reply, reply


def usage(helper):
    """CPU ticks so far, and resident megabytes."""
    fields = Path(f"/proc/{helper.pid}/stat").read_text().split()
    return int(fields[13]) + int(fields[14]), int(fields[23]) * 4096 / 1e6


def measure(folder, png, pixels):
    data = base64.b64encode(pixels.tobytes()).decode()
    by_pixels = line(pixels={"width": 1024, "height": 1024, "channels": 3, "data": data})
    by_path, detector = line(path=str(png)), Detector(provider="cpu")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    started = perf_counter()
    with subprocess.Popen([folder / "odet-edge", "serve"], env={}, **pipes) as helper:
        ask(helper, by_pixels)
        print(f"  launch to first answer: {perf_counter() - started:.2f} s")
        for name, scene, request in (("path", png, by_path), ("pixels", pixels, by_pixels)):
            pair = {"own": partial(detector.detect, scene), "helper": partial(ask, helper, request)}
            own, served = race(pair, 41).values()
            print(f"  by {name}: {served:.1f} ms; direct, {own:.1f} ({served / own - 1:+.0%})")
        _, before = usage(helper)
        for _ in range(1000):
            ask(helper, by_pixels)
        sleep(0.2)
        ticks, after = usage(helper)
        sleep(3)
        print(f"  1,000 requests: {before:.0f} MB to {after:.0f} MB")
        print(f"  3 s idle: {usage(helper)[0] - ticks} CPU ticks")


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
