"""A GeoTIFF, file to boxes: the starter against YOLO26n-obb and PyTorch; then by format."""

import sys
from contextlib import chdir
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import onnxruntime

from benchmarks.eager import in_pytorch
from benchmarks.interfaces import each_interface, helper
from benchmarks.peers import openvino, ultralytics
from benchmarks.scenes import mosaic, write_geotiff
from benchmarks.timing import race, report
from odet_edge import Detector


def export_yolo():
    """OpenVINO cannot load the graph that picks its own best boxes, and is spared that work."""
    whole = Path(ultralytics.export("yolo26n-obb", 1024, nms=False)).rename("whole.onnx")
    return whole, ultralytics.export("yolo26n-obb", 1024)


def yolo_contenders(whole, headless, pixels):
    """Its network alone, on windows that are already in memory: no reading and no merging."""
    session = onnxruntime.InferenceSession(whole)
    feeds = ultralytics.window_feeds(pixels)
    return {
        "YOLO26n, ONNX Runtime": lambda: [session.run(None, feed) for feed in feeds],
        "YOLO26n, OpenVINO": partial(openvino.runner(headless, "LATENCY"), feeds),
        "YOLO26n, OpenVINO streams": partial(openvino.runner(headless, "THROUGHPUT"), feeds),
    }


def against_peers(detector, pixels, yolo):
    path = write_geotiff("plain.tif", pixels)
    with helper() as process:
        ours = each_interface(detector, process, path)
        peers = {
            "starter in PyTorch eager": in_pytorch("starter", path),
            **yolo_contenders(*yolo, pixels),
        }
        title = f"{len(pixels)} px, {len(detector.detect(path)):,} objects"
        report(title, race(ours | peers, 7), list(ours))


def by_format(detector, pixels):
    doubled = pixels.repeat(2, axis=0).repeat(2, axis=1)
    files = {
        "tiled": write_geotiff("plain.tif", pixels),
        "striped": write_geotiff("striped.tif", pixels, tiled=False),
        "deflate": write_geotiff("deflate.tif", pixels, compress="deflate"),
        "JPEG, YCbCr": write_geotiff("ycbcr.tif", pixels, compress="jpeg", photometric="ycbcr"),
        "JPEG, RGB": write_geotiff("jpeg.tif", pixels, compress="jpeg"),
        "16-bit": write_geotiff("deep.tif", pixels.astype("u2") * 16),
    }
    larger = {
        "halved": write_geotiff("large.tif", doubled),
        "halved, with overviews": write_geotiff("cog.tif", doubled, overviews=[2, 4]),
    }
    work = {name: partial(detector.detect, file) for name, file in files.items()}
    work |= {name: partial(detector.detect, file, scale=0.5) for name, file in larger.items()}
    report("by how the scene is stored", race(work, 7), ["tiled"])


def main(images):
    detector = Detector(provider="cpu")
    with TemporaryDirectory() as folder, chdir(folder):
        yolo = export_yolo()
        for side in (1024, 4096):
            against_peers(detector, mosaic(images, side), yolo)
        by_format(detector, mosaic(images, 4096))


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
