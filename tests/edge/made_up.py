"""Results that no model had to find, for the tests of what is done with them."""

from pathlib import Path

import numpy as np

from odet_edge import Detections, normalize_le90
from odet_edge.scenes import open_scene
from tests.support import write_raster

RESULTS_0_1_0 = Path(__file__).with_name("results-0.1.0")  # of the sample scene


def made_up(path="scene.tif", count=20, seed=0, **profile):
    """Random boxes on a scene of 400 by 200 px: by default in UTM, at 0.5 m."""
    rng = np.random.default_rng(seed)
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    write_raster(path, rng.integers(0, 255, (200, 400), "u1"), **profile)
    with open_scene(path) as scene:
        info = scene.info
    boxes = normalize_le90(rng.uniform([20, 20, 12, 3, -1.5], [380, 180, 40, 10, 1.5], (count, 5)))
    scores = np.linspace(0.9, 0.1, count).round(4)
    return Detections(boxes, scores, np.arange(count) % 2, ("ship", "buoy"), info)
