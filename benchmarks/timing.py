"""Timing rivals in turn, so that a slow spell of the machine falls on all of them."""

from statistics import median
from time import perf_counter, sleep

import numpy as np
from PIL import Image

from odet_edge.scenes import find_scenes


def race(contenders, rounds):
    """Each contender's median milliseconds, after a run to warm up."""
    times = {name: [] for name in contenders}
    for _ in range(rounds + 1):
        for name, work in contenders.items():
            sleep(0.05)  # the last one's threads may still be spinning
            started = perf_counter()
            work()
            times[name].append(perf_counter() - started)
    return {name: 1000 * median(values[1:]) for name, values in times.items()}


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
