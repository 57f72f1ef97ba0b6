"""The bundled models."""

from functools import cache, partial

import numpy as np
import pytest

from benchmarks.accuracy import average_precisions
from examples.make_harbour import SHIPS, simulate
from odet_edge import Detector, rotated_iou
from odet_edge.datasets import read_dataset
from tests.support import HARBOUR, ROOT, f1


def test_the_sample_scene_is_what_its_script_makes(harbour):
    assert np.abs(simulate().astype(int) - harbour).max() <= 1


@pytest.mark.parametrize("model", ["starter-int8", "starter-float", "sar-ships"])
def test_it_finds_the_simulated_ships_and_nothing_else(model):
    found = Detector(model).detect(HARBOUR)
    assert found.counts() == {"ship": len(SHIPS)}
    assert rotated_iou(SHIPS, found.boxes).max(axis=1).min() > 0.5


def test_it_boxes_the_marinas_boats_in_colour_and_in_grey(detector, data, marina):
    found = detector.detect(data / "rasters/marina.tif")
    assert found.counts()["ship"] >= 150
    assert f1(found, detector.detect(marina.mean(axis=2).astype("u1"))) > 0.8


@pytest.mark.parametrize(
    ("name", "dataset", "classes", "least"),
    [
        ("starter", "aerial", ["plane", "ship", "small-vehicle", "large-vehicle"], 82.5),
        ("starter", "ssdd", ["ship"], 89.5),
        ("sar-ships", "ssdd", ["ship"], 90),
    ],
)
def test_accuracy_in_int8_and_in_float(data, name, dataset, classes, least):
    int8, full = (
        cache(partial(Detector(f"{name}-{kind}").detect, score=0.01)) for kind in ("int8", "float")
    )
    images = read_dataset(data / dataset, "val")
    scores = average_precisions(int8, images)
    assert np.mean([scores[each] for each in classes]) >= least
    assert scores["mAP50"] >= average_precisions(full, images)["mAP50"] - 1

    if dataset == "ssdd":
        # Over val's 240 ships, chance moves the gap in AP75 by three points, and over 1,100 by
        # one. Training images serve as well, as this only compares two precisions.
        images = [*images, *read_dataset(data / dataset, "train")]
    assert sum(len(image.boxes) for image in images) > 1000
    int8_map75 = average_precisions(int8, images)["mAP75"]
    assert int8_map75 >= average_precisions(full, images)["mAP75"] - 2


def test_its_files_fit_in_fifteen_megabytes():
    files = list(ROOT.glob("odet_*/*/starter*"))
    assert len(files) == 3
    assert sum(file.stat().st_size for file in files) <= 15e6
