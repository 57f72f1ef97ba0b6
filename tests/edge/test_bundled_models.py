"""The bundled models."""

from functools import partial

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
    ("name", "dataset", "least"),
    [("starter", "aerial", 82.5), ("starter", "ssdd", 89.5), ("sar-ships", "ssdd", 90)],
)
def test_accuracy_in_int8_and_in_float(data, name, dataset, least):
    images = read_dataset(data / dataset, "val")
    int8, full = (
        average_precisions(partial(Detector(f"{name}-{kind}").detect, score=0.01), images)
        for kind in ("int8", "float")
    )
    assert int8["mAP50"] >= least
    assert int8["mAP50"] >= full["mAP50"] - 1
    # Among SSDD's 240 ships, one box can move the 11-point AP75 by two points.
    assert int8["mAP75"] >= full["mAP75"] - (2 if dataset == "aerial" else 4)


def test_its_files_fit_in_fifteen_megabytes():
    files = list(ROOT.glob("odet_*/*/starter*"))
    assert len(files) == 3
    assert sum(file.stat().st_size for file in files) <= 15e6


def test_sar_ships_owes_nothing_to_academic_data():
    spec = Detector("sar-ships").spec
    assert (spec.classes, spec.licence.split(",")[0]) == (("ship",), "Apache-2.0")
    assert "cademic" not in spec.licence
