"""The bundled models on two CPUs: `python -m tests.other_cpu record FILE SCENE... | compare FILE`.

`compare` needs only the runtime, and keeps its windows small, so that it can run in an emulator.
"""

import pickle
import platform
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from odet_edge import Detector
from odet_edge.inference.agreement import TOLERANCES, match
from odet_edge.inference.network import Candidates

MODELS = ["starter-int8", "starter-float", "sar-ships-int8", "sar-ships-float"]
KNOWN_ANSWER_SIDE = 512  # the drawn image with less black around it: a sixth of the work
CROP_SIDE = 192
SCORE = 0.3
# Two CPUs run the same file here, so INT8 is held far closer than it is to PyTorch.
TOLERANCE = {"int8": TOLERANCES["float16"], "float32": TOLERANCES["float32"]}


def detect(detector, scene, score):
    found = detector.detect(scene, score=score)
    return Candidates(found.boxes, found.scores, found.labels)


def crop_with_objects(detector, pixels):
    """A crop around one of the best boxes, and the boxes in it, or None."""
    for x, y in detect(detector, pixels, SCORE).boxes[:, :2].astype(int):
        left, top = max(0, x - CROP_SIDE // 2), max(0, y - CROP_SIDE // 2)
        crop = pixels[top : top + CROP_SIDE, left : left + CROP_SIDE]
        found = detect(detector, crop, SCORE / 2)
        if found.scores.max(initial=0) > 1.2 * SCORE:
            return crop, found
    return None


def record(file, *scenes):
    cases = {name: [] for name in MODELS}
    for name in MODELS:
        detector = Detector(name, "cpu")
        for scene in scenes:
            if case := crop_with_objects(detector, np.asarray(Image.open(scene))):
                cases[name].append((Path(scene).name, *case))
        assert cases[name], f"{name} finds nothing to compare"
    Path(file).write_bytes(pickle.dumps(cases))


def compare(file):
    for name, cases in pickle.loads(Path(file).read_bytes()).items():
        detector = Detector(name, "cpu", threads=1)
        spec = replace(detector.spec, window=KNOWN_ANSWER_SIDE)
        failure = detector.network.model.known_answer().failure(detector.network, spec)
        assert failure is None, f"{name}: {failure}"
        for scene, crop, expected in cases:
            Image.fromarray(crop).save(path := Path(file).with_suffix(".tif"))  # for GDAL to read
            found = detect(detector, path, SCORE / 2)
            # Each side's clear boxes must be the other's too, if perhaps with a lower score.
            for ours, theirs in ((expected, found), (found, expected)):
                matches = match(ours.take(ours.scores >= SCORE), theirs, TOLERANCE[spec.precision])
                assert len(matches.found) > 0, f"{name} finds nothing in {scene}"
                assert matches.found.all(), f"{name} in {scene}: {matches}"
            print(
                f"{platform.machine()}: {name} gives its known answer, and {len(matches.iou)} "
                f"boxes in {scene} at IoU {matches.iou.min():.4f} or more"
            )


if __name__ == "__main__":
    {"record": record, "compare": compare}[sys.argv[1]](*sys.argv[2:])
