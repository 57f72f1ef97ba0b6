"""The models, results and helper clients of 0.1.0 keep working."""

import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import odet_edge
from odet_edge import Detector, OdetError, rotated_iou
from odet_edge.datasets import read_dataset
from tests.support import BIN, ROOT, assert_refused, invoke

RELEASE = ROOT / "tests/releases/0.1.0"
# INT8 kernels round a little differently from one CPU and one ONNX Runtime to the next.
INT8_PIXELS, INT8_SCORE = 0.3, 0.02

RUNS_EMPTY_WINDOWS = tuple(map(int, onnxruntime.__version__.split(".")[:2])) >= (1, 32)
needs_new_runtime = pytest.mark.skipif(not RUNS_EMPTY_WINDOWS, reason="needs ONNX Runtime 1.32")


@pytest.fixture(autouse=True)
def _beside_the_files(_in_scratch_folder):
    shutil.copytree(RELEASE, ".", dirs_exist_ok=True, ignore=shutil.ignore_patterns("run"))


def predictions(path):
    """The classes, boxes and scores in a JSON result, green first and then from left to right."""
    (scene,) = json.loads(Path(path).read_bytes())["results"]
    return in_order((row["class_name"], row["bbox"], row["score"]) for row in scene["predictions"])


def in_order(rows):
    rows = sorted(rows, key=lambda row: (row[0], round(row[1][0] / 64), row[1][1]))
    return [list(column) for column in zip(*rows, strict=True)]


def assert_alike(new, old, pixels, score):
    assert new[0] == old[0]
    np.testing.assert_allclose(new[1], old[1], atol=pixels)
    np.testing.assert_allclose(new[2], old[2], atol=score)


def test_its_model_gives_the_same_boxes():
    result = invoke("detect", "scene.tif", "-m", "model.onnx", "--score", 0.3, "-o", "new.json")
    assert result.exit_code == 0
    old = predictions("results/scene.json")
    assert old[0] == ["green", "green", "red", "red"]
    assert_alike(predictions("new.json"), old, INT8_PIXELS, INT8_SCORE)


@pytest.mark.parametrize("suffix", ["geojson", "gpkg", "csv", "json"])
def test_its_results_load_whole(suffix):
    (found,) = odet_edge.load(f"results/scene.{suffix}", scenes="scene.tif")
    names = [found.class_names[label] for label in found.labels]
    loaded = in_order(zip(names, found.boxes.tolist(), found.scores, strict=True))
    assert_alike(loaded, predictions("results/scene.json"), pixels=0.01, score=1e-5)


def test_its_label_files_are_read_as_a_dataset():
    Path("data").mkdir()
    shutil.copy("scene.tif", "data")
    shutil.copy("results/scene.txt", "data")
    (image,) = read_dataset("data", "train")
    names, boxes, _ = predictions("results/scene.json")
    assert sorted(image.names) == names
    assert (rotated_iou(boxes, image.boxes).max(axis=1) > 0.99).all()


@needs_new_runtime
def test_its_model_runs_an_empty_window_and_gives_its_known_answer():
    detector = Detector("model.onnx")
    assert len(detector.detect(np.full((64, 64, 3), 20, "u1"), score=0.9)) == 0
    assert detector.network.model.known_answer().failure(detector.network, detector.spec) is None


@pytest.mark.skipif(RUNS_EMPTY_WINDOWS, reason="needs ONNX Runtime before 1.32")
def test_an_older_runtime_names_the_remedy_for_an_empty_window():
    remedy = 'pip install "onnxruntime>=1.32"'
    with pytest.raises(OdetError, match=remedy):
        Detector("model.onnx").detect("scene.tif", score=0.999)
    assert_refused(invoke("detect", "scene.tif", "-m", "model.onnx", "--score", 0.999), remedy)
    (reply,) = replies_to(b"")
    assert (reply["event"], remedy in reply["message"]) == ("error", True)


def replies_to(requests):
    command = [BIN / "odet-edge", "serve", "-m", "model.onnx"]
    return outcomes(subprocess.run(command, input=requests, capture_output=True).stdout)


def outcomes(lines):
    return [reply for reply in map(json.loads, lines.splitlines()) if reply["event"] != "progress"]


@needs_new_runtime
def test_a_protocol_1_client_gets_all_that_it_got():
    before = outcomes(Path("helper/replies.jsonl").read_bytes())
    now = replies_to(Path("helper/requests.bin").read_bytes())
    assert [reply["event"] for reply in now] == ["ready", *["result"] * 4, "error"]
    for new, old in zip(now, before, strict=True):
        assert new.keys() >= old.keys()
        for key in old.keys() & {"id", "protocol", "provider", "classes", "width", "height"}:
            assert new[key] == old[key]
        assert new.get("model", {}).items() >= old.get("model", {}).items()
        if "geojson" in old:
            features = [json.loads(reply["geojson"])["features"] for reply in (new, old)]
            assert len(features[0]) == len(features[1])
            assert features[0][0]["properties"].keys() >= features[1][0]["properties"].keys()
        if "detections" in old:
            assert new["detections"][0].keys() >= old["detections"][0].keys()
            found = (
                in_order((row["class"], row["box"], row["score"]) for row in reply["detections"])
                for reply in (new, old)
            )
            assert_alike(*found, INT8_PIXELS, INT8_SCORE)
