"""A window and a scene, pixels to final boxes, for each published family against oriented-det."""

import subprocess
import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import click
import torch
from PIL import Image

from benchmarks.memory import peak_megabytes
from benchmarks.peers import oriented_det as peer
from benchmarks.scenes import mosaic
from benchmarks.timing import race, report
from odet_edge import Detector
from odet_edge.inference.tiling import Tiling
from odet_export.export.exporter import export_onnx
from odet_export.sources import open_source

SIDE = 1024
SCENE_SIDE = 1848  # four windows, on their grid and on ours
SCENE_PATIENCE = 5000  # ms: a warm-up is a small part of a longer call, which is timed once


def detectors(family, pixels, folder):
    """Calls that take a scene. Theirs get its windows, and are spared merging them."""
    config = peer.published_config(peer.SLUGS[family])
    score = config["production"]["score_threshold"]
    # No floor below the score that is asked for, so that neither side's NMS has more to do.
    config["production"]["inference_pre_nms_score_threshold"] = score
    config["production"] |= {"final_nms_use_cpu": True, "max_detections_per_image": 3000}
    weights = folder / "weights.pth"
    peer.generate(config, weights, pixels, firing_share=0.002)
    model = peer.load(weights)
    Image.fromarray(pixels).save(folder / "window.png")
    source, work = open_source(str(weights)), {}
    for name, precision in (("float", "float32"), ("INT8", "int8")):
        path, images = folder / f"{name}.onnx", [folder / "window.png"]
        export_onnx(source, path, precision=precision, images=images, force=True)
        work[name] = Detector(path, "cpu").detect

    eager = torch.no_grad()(lambda window: model([peer.normalized(window, config)]))
    work["oriented-det, PyTorch eager"] = by_window(eager)
    if family in peer.EXPORTED:
        theirs = peer.onnx_detector(model, config, pixels, folder / "theirs.onnx")
        work["oriented-det, ONNX"] = by_window(theirs)
    return work


def by_window(detect):
    tiles = Tiling(SIDE, 200, free=False).tiles
    return lambda scene: [detect(scene[tile.window.slices]) for tile in tiles(*scene.shape[:2])]


@click.command()
@click.argument("images")
@click.option("--family", "families", multiple=True, default=list(peer.SLUGS))
@click.option("--rounds", default=3)
def main(images, families, rounds):
    if len(families) > 1:  # a process each: their graphs hold gigabytes
        for family in families:
            arguments = [images, "--family", family, "--rounds", str(rounds)]
            subprocess.run([sys.executable, "-m", __spec__.name, *arguments], check=True)
        return
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        window, scene = mosaic(images, SIDE), mosaic(images, 2 * SIDE)[:SCENE_SIDE, :SCENE_SIDE]
        work = detectors(families[0], window, folder)
        title = f"{families[0]}, a window: {len(work['float'](window))} objects"
        times = race({name: partial(detect, window) for name, detect in work.items()}, rounds)
        report(title, times, ["float", "INT8"])
        calls = {name: partial(detect, scene) for name, detect in work.items()}
        times = race(calls, rounds, patience=SCENE_PATIENCE)
        report(f"{families[0]}, a scene", times, ["float", "INT8"])
        for name in ("float", "INT8"):
            peak, _ = peak_megabytes(folder / "window.png", "-m", folder / f"{name}.onnx")
            print(f"  odet-edge detect, {name}: peak {peak:.0f} MB")


if __name__ == "__main__":
    main()
