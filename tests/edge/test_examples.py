"""The examples, on scenes whose changes are known."""

from dataclasses import replace
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
import rasterio

from examples.arrivals import changes
from examples.drone_video import annotate
from odet_edge.spec import ModelSpec
from tests.edge.made_up import made_up
from tests.support import HARBOUR, write_raster


def copy_of(path, name, pixels):
    with rasterio.open(path) as source:
        return write_raster(name, pixels, crs=source.crs, transform=source.transform)


def test_one_ship_leaves_and_arrives(detector, harbour):
    ship = detector.detect(HARBOUR, classes=["ship"])[0]
    (left, top), (right, bottom) = np.percentile(ship.corners()[0], [0, 100], axis=0).astype(int)
    emptied = harbour.copy()
    patch = emptied[max(top - 6, 0) : bottom + 6, max(left - 6, 0) : right + 6]
    patch[:] = np.random.default_rng(0).choice(harbour[harbour < 50], patch.shape)
    later = copy_of(HARBOUR, "later.tif", emptied)
    for scenes, change in (((HARBOUR, later), "left"), ((later, HARBOUR), "arrived")):
        changed = changes(detector, *scenes)
        assert changed.change.tolist() == [change]
        assert changed.length_m[0] == pytest.approx(ship.length_m[0], rel=0.05)
    nothing = copy_of(HARBOUR, "nothing.tif", np.zeros_like(harbour))
    assert set(changes(detector, HARBOUR, nothing).change) == {"left"}


def test_a_boat_leaves_its_harbor_by_its_own_threshold():
    spec = ModelSpec(("ship", "harbor"), "edge-s", class_thresholds={"ship": 0.2, "harbor": 0.5})
    boat, harbor = [100, 100, 20, 6, 0], [120, 100, 150, 60, 0]
    both = replace(
        made_up(count=2),
        boxes=np.array([boat, harbor], float),
        scores=np.array([0.25, 0.9]),  # the boat is under the model's shared threshold
        class_names=spec.classes,
    )
    results = {"before": both, "after": both[1:]}
    detector = SimpleNamespace(spec=spec, detect=lambda scene, score: results[scene])
    changed = changes(detector, "before", "after")
    assert changed[["class", "change"]].to_numpy().tolist() == [["ship", "left"]]


def test_a_shift_of_three_pixels_is_no_change(detector, data, marina):
    original = data / "rasters/marina.tif"
    shifted = copy_of(original, "shifted.tif", np.pad(marina, [(3, 0), (3, 0), (0, 0)])[:-3, :-3])
    assert len(detector.detect(original)) > 100
    assert len(changes(detector, original, shifted)) == 0


def test_boxes_on_a_video(detector, harbour):
    writer = cv2.VideoWriter("in.avi", cv2.VideoWriter_fourcc(*"FFV1"), 10, harbour.shape[::-1])
    for frame in (harbour, np.zeros_like(harbour)):
        writer.write(np.dstack([frame] * 3))
    writer.release()
    expected = detector.detect(np.dstack([harbour] * 3))
    assert annotate(detector, "in.avi", "out.mp4") == [expected.counts(), {}]
    _, frame = cv2.VideoCapture("out.mp4").read()
    x, y = expected.corners()[0, :2].mean(axis=0).astype(int)  # the middle of a long side
    blue, _, red = frame[y, x].astype(int)
    assert red - blue > 80
