"""The command's peak memory and time as scenes grow: dense to 40,000 px, sparse to 100,000."""

import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import numpy as np
import rasterio
from PIL import Image

# A small parent, because on Linux a child starts with its parent's peak.
_WATCHER = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stderr=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def peak_of(*arguments):
    """Peak megabytes and seconds of Python with these arguments."""
    started = perf_counter()
    output = subprocess.check_output([sys.executable, "-c", _WATCHER, sys.executable, *arguments])
    unit = 1 if sys.platform == "darwin" else 1024
    return int(output.split()[-1]) * unit / 1e6, perf_counter() - started


def peak_megabytes(*arguments):
    """The same, of `odet-edge detect`."""
    with TemporaryDirectory() as folder:
        return peak_of("-m", "odet_edge", "detect", *arguments, "-o", folder)


def write_scene(path, tile, side, step, tiled):
    shape = {"width": side, "height": side, "count": 3, "dtype": "uint8"}
    place = {"crs": "EPSG:32631", "transform": rasterio.Affine(0.2, 0, 5e5, 0, -0.2, 5e6)}
    with rasterio.open(
        path, "w", **shape, **place, tiled=tiled, sparse_ok=True, bigtiff="yes"
    ) as file:
        block = np.tile(tile, (1, 1, side // 1000)) if step == 1000 else tile
        for top in range(0, side, step):
            for left in range(0, side, max(step, block.shape[2])):
                file.write(block, window=((top, top + 1000), (left, left + block.shape[2])))


def main(image):
    tile = np.moveaxis(np.asarray(Image.open(image))[:1000, :1000], 2, 0)
    scenes = {
        "4,000 px, dense": (4_000, 1000, True),
        "40,000 px, dense": (40_000, 1000, True),
        "40,000 px, dense, striped": (40_000, 1000, False),
        "100,000 px, sparse": (100_000, 20_000, True),
    }
    for name, layout in scenes.items():
        with TemporaryDirectory() as folder:
            write_scene(path := Path(folder, "scene.tif"), tile, *layout)
            print("{:<28}{:6.0f} MB {:6.1f} s".format(name, *peak_megabytes(path)), flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
