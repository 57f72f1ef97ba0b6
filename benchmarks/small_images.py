"""Where fixed costs show: a folder of 500 small images, and a cold command on one."""

import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image

from benchmarks.interfaces import ask, command, helper
from benchmarks.timing import race, report
from odet_edge import Detector
from odet_edge.inference.network import pad_to
from odet_edge.inference.tiling import round_up
from odet_edge.scenes import find_scenes
from odet_edge.scenes.resampling import block_means


def time_folder(source, scratch):
    (folder := scratch / "images").mkdir()
    paths = [shutil.copy(path, folder) for path in find_scenes([source])[:500]]
    images = (np.asarray(Image.open(path).convert("RGB")) for path in paths)
    detector = Detector(provider="cpu")
    factor = detector.spec.coarse_pass.factor
    both_passes = (each for image in images for each in (image, block_means(image, factor)))
    windows = [pad_to(image, *map(round_up, image.shape[:2])) for image in both_passes]
    score = detector.spec.score_threshold
    with helper() as process:
        contenders = {
            "the network alone": lambda: [detector.network(window, score) for window in windows],
            "command, into one file": partial(
                command, "detect", folder, "-o", scratch / "all.json"
            ),
            "command, a file each": partial(command, "detect", folder, "-o", scratch / "each"),
            "Python, detect_many": lambda: list(detector.detect_many(paths)),
            "Python, detect": lambda: list(map(detector.detect, paths)),
            "helper": lambda: [ask(process, path=path) for path in paths],
        }
        report(f"{len(paths)} images of {source}", race(contenders, 3), ["the network alone"])


def time_cold_start(scenes, scratch):
    work = {path.name: partial(command, "detect", path, "-o", scratch) for path in scenes}
    imports = [sys.executable, "-c", "import torch, torchvision"]
    times = race(work | {imports[2]: partial(subprocess.run, imports, check=True)}, 5)
    report("a cold command", times, list(work))


def main(geotiff, *folders):
    for source in folders:
        with TemporaryDirectory() as scratch:
            time_folder(source, Path(scratch))
    with TemporaryDirectory() as scratch:
        time_cold_start([find_scenes(folders)[0], Path(geotiff)], scratch)


if __name__ == "__main__":
    main(*sys.argv[1:])
