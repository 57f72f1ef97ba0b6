import json
from pathlib import Path

import numpy as np
import pytest

import benchmarks.peers.oriented_det  # noqa: F401  (makes the peer importable)
from odet_edge.datasets import LabelledImage
from odet_edge.evaluation import Matching, summarize
from odet_edge.inference.network import Candidates
from tests.support import HARBOUR, assert_refused, invoke, random_boxes


def result(detections, objects, difficult=()):
    """Ship detections as (x, width, score), against ships that are 10 px squares at these x."""
    boxes = np.reshape([(x, 0, width, 10, 0) for x, width, _ in detections], (-1, 5)).astype(float)
    found = Candidates(boxes, np.array([row[2] for row in detections]), np.zeros(len(boxes), int))
    squares = np.reshape([(x, 0, 10, 10, 0) for x in objects], (-1, 5)).astype(float)
    names = np.full(len(objects), "ship")
    return found, LabelledImage(Path(), squares, names, np.isin(objects, difficult))


@pytest.mark.parametrize(
    ("results", "eleven_point", "all_point"),
    [
        ([result([(0, 10, 0.9)], [0, 50])], 6 / 11, 0.5),
        ([result([(50, 10, 0.9), (0, 10, 0.8)], [0, 50], difficult=[50])], 1, 1),
        ([result([(0, 20, 0.9)], [0])], 0, 0),
        ([result([], [0])], 0, 0),
        ([result([(0, 10, 0.9), (1, 10, 0.8), (50, 10, 0.7)], [0, 50])], (6 + 10 / 3) / 11, 5 / 6),
        ([result([(0, 10, 0.5)], [0]), result([(0, 10, 0.9)], [])], 0.5, 0.5),
    ],
    ids=["half found", "difficult", "IoU exactly a half", "none", "a repeat", "an empty image"],
)
def test_average_precision(results, eleven_point, all_point):
    summary = summarize(["ship", "unlabelled"], results)
    assert (summary["map50"], summary["map50_all_point"]) == pytest.approx(
        (eleven_point, all_point)
    )


def test_threshold_confusion_and_angle_error():
    found, truth = result(
        [(0, 10, 0.9), (50, 10, 0.8), (100, 10, 0.6), (300, 10, 0.4)], [0, 50, 100, 200]
    )
    found.labels[1], found.boxes[:, 4] = 1, np.radians(87)
    summary = summarize(["ship", "plane"], [(found, truth)])
    assert 0.4 < summary["best_f1"]["score"] <= 0.6
    assert summary["confusion"]["counts"] == [[2, 1, 1], [0, 0, 0], [0, 0, 0]]
    assert summary["classes"]["ship"]["angle_error_deg"] == pytest.approx(3)


def test_it_agrees_with_oriented_dets_evaluator():
    from oriented_det.data.evaluation import Detection, GroundTruth, compute_oriented_map
    from oriented_det.geometry import RBox

    rng, names, results = np.random.default_rng(0), np.array(["a", "b"]), []
    for seed in range(6):
        boxes = random_boxes(seed, 20) * [0, 0, 1, 1, 1] + [0, 0, 8, 8, 0]
        boxes[:, 0] = 200 * np.arange(20)  # apart: the protocols differ on objects that overlap
        labels, picks = rng.integers(2, size=20), rng.integers(20, size=30)
        guesses = boxes[picks] + rng.normal(0, [4, 4, 1, 1, 0.1], (30, 5))
        truth = LabelledImage(Path(str(seed)), boxes, names[labels], rng.random(20) < 0.2)
        results.append((Candidates(guesses, rng.random(30), labels[picks]), truth))
    detections = {
        t.path.name: [
            Detection(RBox(*box), score, label, names[label], t.path.name)
            for box, score, label in zip(*f, strict=True)
        ]
        for f, t in results
    }
    objects = {
        t.path.name: [
            GroundTruth(RBox(*box), int(name == "b"), name, int(hard), t.path.name)
            for box, name, hard in zip(t.boxes, t.names, t.difficult, strict=True)
        ]
        for _, t in results
    }
    _, theirs, _ = compute_oriented_map(detections, objects, show_progress=False)
    ours = Matching(["a", "b"], results).rankings()
    for name in "ab":
        assert 0.2 < ours[name].average_precision() == pytest.approx(theirs[name])


@pytest.fixture
def dataset(detector):
    """The sample scene, labelled by the model itself, under a name with dots in it."""
    Path("d/val").mkdir(parents=True)
    Path("d/val/a.b.tif").symlink_to(HARBOUR)
    detector.detect(HARBOUR).save("d/val/a.b.txt")
    return "d"


def test_the_command(dataset):
    assert "100.0" in invoke("eval", dataset, "-o", "r.json", "--task1", "task1").stdout
    assert json.loads(Path("r.json").read_text())["map50"] == 1
    first = Path("task1/Task1_ship.txt").read_text().splitlines()[0].split()
    assert (first[0], len(first)) == ("a.b", 10)

    invoke("detect", dataset, "-o", "p.json")
    Path("p.json").write_text(Path("p.json").read_text().replace('"ship"', '"<b>"'))
    assert_refused(invoke("eval", dataset, "--predictions", "p.json"), "--rename")
    assert_refused(invoke("eval", dataset, "--predictions", "p.json", "-o", "p.json"), "inputs")
    invoke("eval", dataset, "--predictions", "p.json", "--rename", "ship=<b>", "-o", "r.html")
    page = Path("r.html").read_text()
    assert ("<td>&lt;b&gt;</td><td>12</td><td>100.0</td>" in page, "<b>" in page) == (True, False)
