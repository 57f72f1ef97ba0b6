"""A GeoTIFF, file to boxes on an NVIDIA GPU: the starter against YOLO26n-obb and PyTorch."""

import sys
from contextlib import chdir
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import onnxruntime

from benchmarks.eager import in_pytorch
from benchmarks.interfaces import each_interface, helper
from benchmarks.peers import ultralytics
from benchmarks.scenes import mosaic, write_geotiff
from benchmarks.timing import race, report
from odet_edge import Detector
from odet_edge.inference.providers import CUDA


def main(images):
    detector = Detector(provider="cuda")
    on_cpu = Detector(provider="cpu")
    with TemporaryDirectory() as folder, chdir(folder), helper() as process:
        graph = ultralytics.export("yolo26n-obb", 1024, nms=False)
        yolo = onnxruntime.InferenceSession(graph, providers=[CUDA.onnx_name])
        assert CUDA.onnx_name in yolo.get_providers()

        def run_yolo(feeds):
            """Its network alone, on windows that are already in memory."""
            return [yolo.run(None, feed) for feed in feeds]

        for side in (1024, 4096):
            pixels = mosaic(images, side)
            path = write_geotiff(f"{side}.tif", pixels)
            ours = each_interface(detector, process, path)
            others = {
                "Python, INT8 on the CPU": partial(on_cpu.detect, path),
                "starter in PyTorch eager": in_pytorch("starter", path, "cuda"),
                "YOLO26n, ONNX Runtime": partial(run_yolo, ultralytics.window_feeds(pixels)),
            }
            title = f"{side} px, {len(detector.detect(path)):,} objects"
            report(title, race(ours | others, 5), list(ours))


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
