import base64
import importlib
import io
import json
import re
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import shapely
from PIL import Image

from odet_edge.datasets import LabelledImage
from odet_edge.datasets.labels import Outline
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


def test_a_label_is_scored_as_the_polygon_that_was_drawn():
    trapezoid = Outline([0, 0, 20, 0, 14, 10, 6, 10], "ship")  # 0.7 of its rectangle
    found = Candidates(np.array([[10, 5, 20, 10, 0.0]]), np.ones(1), np.zeros(1, int))
    matching = Matching(["ship"], [(found, LabelledImage.from_outlines(Path(), [trapezoid]))])
    assert [matching.rankings(iou)["ship"].hits.tolist() for iou in (0.69, 0.71)] == [[1], [0]]


def test_mistakes_are_those_at_detects_thresholds():
    detections = [(0, 10, 0.9), (1, 10, 0.8), (50, 10, 0.7), (300, 40, 0.6), (100, 10, 0.2)]
    found, truth = result(detections, [0, 50, 100, 200, 400], difficult=[400])
    found.labels[2] = 1
    results = [(found, replace(truth, path=Path("x/a.png")))]
    nothing, empty = result([], [])
    results.append((nothing, replace(empty, path=Path("y/a.png"))))
    summary = summarize(["ship", "plane"], results, [0.5, 0.65])

    ship, mistakes = summary["classes"]["ship"], summary["mistakes"]
    assert (ship["at_detect"]["precision"], ship["at_detect"]["recall"]) == (1 / 3, 1 / 4)
    assert (ship["at_best"]["precision"], ship["at_best"]["recall"]) == (1 / 2, 1 / 2)
    causes = {kind: [m["cause"] for m in mistakes[kind]] for kind in ("false_alarms", "misses")}
    assert causes == {
        "false_alarms": ["a second box on one object", "no label here"],
        "misses": ["not seen", "below the threshold"],
    }
    (confusion,) = mistakes["confusions"]
    assert (confusion["label"]["class"], confusion["found"]["class"]) == ("ship", "plane")
    assert [list(row.values()) for row in mistakes["by_image"]] == [
        ["x/a.png", 4, 1, 3, 2],
        ["y/a.png", 0, 0, 0, 0],
    ]
    assert [list(row.values()) for row in mistakes["by_size"]] == [
        [[8, 16], 4, 1, 3, 1],
        [[32, 64], 0, 0, 0, 1],
    ]


def test_it_agrees_with_oriented_dets_evaluator():
    importlib.import_module("benchmarks.peers.oriented_det")  # makes the peer importable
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
    assert ("<td>&lt;b&gt;</td>" in page, "<b>" in page) == (True, False)


def test_precision_and_recall_are_given_at_detects_threshold(dataset, detector):
    invoke("eval", dataset, "-o", "r.json")
    point = json.loads(Path("r.json").read_text())["classes"]["ship"]["at_detect"]
    threshold = detector.spec.class_thresholds.get("ship", detector.spec.score_threshold)
    assert point == {"score": threshold, "precision": 1, "recall": 1, "f1": 1}


def test_scene_options_reach_the_detector_and_labels_outside_the_aoi_are_no_misses(
    dataset, detector
):
    found = detector.detect(HARBOUR)
    Path("aoi.geojson").write_text(shapely.to_geojson(shapely.Point(found.lonlat[0]).buffer(1e-4)))
    invoke("eval", dataset, "--aoi", "aoi.geojson", "-o", "r.json")
    (row,) = json.loads(Path("r.json").read_text())["mistakes"]["by_image"]
    assert (row["objects"], row["found"], row["false_alarms"]) == (1, 1, 0)
    assert_refused(invoke("eval", dataset, "--bands", "7"), "band")
    assert_refused(invoke("eval", dataset, "--scale", 2, "--predictions", "p.json"), "--scale")


def predictions(*changes, images=("a.png",)):
    """A dataset whose one object is a white bar, and a prediction of it with each change."""
    pixels = np.zeros((400, 600), np.uint8)
    pixels[100:140, 200:500] = 255
    for name in images:
        (path := Path("d", name)).parent.mkdir(exist_ok=True, parents=True)
        Image.fromarray(pixels).save(path)
        path.with_suffix(".txt").write_text("200 100 500 100 500 140 200 140 ship 0")
    row = {"bbox": [350, 120, 300, 40, 0], "score": 0.9, "class_name": "ship"}
    results = [{"image_name": n, "predictions": [row | c for c in changes]} for n in images]
    content = {"metadata": {"class_names": ["ship"]}, "results": results}
    Path("p.json").write_text(json.dumps(content))
    return "eval", "d", "--predictions", "p.json"


def test_predictions_match_in_any_letter_case_and_by_folder():
    invoke(*predictions({"class_name": "SHIP"}, images=["x/a.png", "y/a.png"]), "-o", "r.json")
    assert json.loads(Path("r.json").read_text())["map50"] == 1


@pytest.mark.parametrize(
    "change", [{"class_name": None}, {"score": None}, {"bbox": [None, 1, 1, 1, 0]}, {"bbox": [1]}]
)
def test_a_bad_prediction_is_named(change):
    assert_refused(invoke(*predictions({}, change)), "a.png, prediction 2")


def test_the_report_shows_a_miss_under_its_label():
    invoke(*predictions({"bbox": [9000, 9000, 20, 10, 0]}), "-o", "r.html")  # outside the image
    gallery = Path("r.html").read_text().partition('id="misses"')[2]
    crop = ElementTree.fromstring(re.search("<svg.*?</svg>", gallery)[0])
    image, outline = crop.find("image"), crop.find("polygon")
    jpeg = base64.b64decode(image.get("href").partition(",")[2])
    picture = Image.open(io.BytesIO(jpeg)).convert("L")
    x, y, width, height = (float(image.get(key)) for key in ("x", "y", "width", "height"))
    bar = np.reshape(picture.point(lambda value: 255 * (value > 128)).getbbox(), (2, 2))
    corners = np.array([point.split(",") for point in outline.get("points").split()], float)
    np.testing.assert_allclose(bar / picture.size * [width, height] + [x, y], corners[::2], atol=3)


@pytest.mark.parametrize("has_empty_labels", [False, True])
def test_task1_files_need_no_labels(has_empty_labels):
    command = predictions({}, images=["trainval/a.png", "test/b.png"])
    Path("d/test/b.txt").write_text("")
    if not has_empty_labels:
        Path("d/test/b.txt").unlink()
    assert_refused(invoke(*command), "test split", "--task1")
    for _ in range(2):  # it replaces its own files
        assert invoke(*command, "--split", "test", "--task1", "out").exit_code == 0
    name, *numbers = Path("out/Task1_ship.txt").read_text().split()
    assert (name, *map(float, numbers)) == ("b", 0.9, 200, 100, 500, 100, 500, 140, 200, 140)


@pytest.mark.parametrize(
    ("option", "file"), [("--output=r.json", "r.json"), ("--task1=.", "Task1_ship.txt")]
)
def test_the_users_files_are_not_replaced_unasked(option, file):
    Path(file).write_text("mine")
    assert_refused(invoke(*predictions({}), option), "--overwrite")
    assert Path(file).read_text() == "mine"
    invoke(*predictions({}), option, "--overwrite")
    assert Path(file).read_text() != "mine"
