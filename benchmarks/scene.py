"""A 4096 px GeoTIFF, file to boxes: the starter against itself in PyTorch, and YOLO26n-obb."""

import sys
from contextlib import chdir
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnxruntime
import rasterio

from benchmarks.peers import ultralytics
from benchmarks.timing import mosaic, race, report
from odet_edge import Detector
from odet_edge.inference.pipeline import Pipeline
from odet_edge.inference.tiling import Tiling
from odet_edge.options import Options
from odet_edge.scenes import open_scene
from odet_export.checkpoint import Checkpoint
from odet_export.torch_network import TorchNetwork

SIDE = 4096


def write_geotiff(path, pixels, **layout):
    place = {"crs": "EPSG:32631", "transform": rasterio.Affine(0.3, 0, 5e5, 0, -0.3, 5e6)}
    shape = {"width": SIDE, "height": SIDE, "count": 3, "dtype": pixels.dtype, "photometric": "rgb"}
    with rasterio.open(path, "w", **place, **shape, **layout) as file:
        file.write(np.moveaxis(pixels, 2, 0))
    return path


def in_pytorch(path):
    checkpoint = Checkpoint.load("starter")
    pipeline = Pipeline(TorchNetwork(checkpoint.model()), checkpoint.spec, Options())

    def detect():
        with open_scene(path) as scene:
            return pipeline.run(scene)

    return detect


def yolo_windows(pixels):
    """Its network alone, on windows that are already in memory: no reading and no merging."""
    session = onnxruntime.InferenceSession(ultralytics.export("yolo26n-obb", 1024, nms=False))
    tiles = Tiling(1024, 200, free=False).tiles(SIDE, SIDE)
    windows = [np.moveaxis(pixels[tile.window.slices], 2, 0)[None] for tile in tiles]
    feeds = [{"images": np.ascontiguousarray(window, "f4") / 255} for window in windows]
    return lambda: [session.run(None, feed) for feed in feeds]


def main(images):
    pixels, detector = mosaic(images, SIDE), Detector(provider="cpu")
    with TemporaryDirectory() as folder, chdir(folder):
        path = write_geotiff("plain.tif", pixels, tiled=True)
        contenders = {
            "starter": partial(detector.detect, path),
            "starter in PyTorch eager": in_pytorch(path),
            "YOLO26n-obb, 25 windows": yolo_windows(pixels),
        }
        report(f"{len(detector.detect(path)):,} objects", race(contenders, 7), ["starter"])

        files = {
            "tiled": path,
            "striped": write_geotiff("striped.tif", pixels),
            "deflate": write_geotiff("deflate.tif", pixels, tiled=True, compress="deflate"),
            "JPEG": write_geotiff("jpeg.tif", pixels, tiled=True, compress="jpeg"),
            "16-bit": write_geotiff("deep.tif", pixels.astype("u2") * 16, tiled=True),
        }
        work = {name: partial(detector.detect, file) for name, file in files.items()}
        report("the starter, by how the scene is stored", race(work, 5), [])


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
