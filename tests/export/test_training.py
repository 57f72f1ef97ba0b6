import json
import subprocess
import time
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch

from odet_edge import Detector, normalize_le90, rotated_iou
from odet_edge.datasets import read_dataset
from odet_edge.geometry import box_corners, from_opencv
from odet_export import cli
from odet_export.checkpoint import Checkpoint
from odet_export.models import EDGE_SIZES, Edge, Targets, edge_coder
from odet_export.models.probiou import probiou
from odet_export.training.corpus import Corpus
from odet_export.training.crops import draw_crop
from odet_export.training.recipe import Augmentation, built_in_recipes, load_recipe
from tests.support import BIN, assert_refused, invoke, random_boxes

PLAIN = {"colour": 0, "grey": 0, "degrade": 0, "blank": 0}
RECIPE = {"architecture": "edge-n", "crops": [96], "batch_size": 6, "augmentation": PLAIN}


def train(*arguments):
    return invoke("train", *arguments, command=cli.main)


def recipe_file(**changes):
    Path("recipe.json").write_text(json.dumps(RECIPE | changes))
    return "recipe.json"


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    """Red and green bars on a dark ground, four to an image."""
    root, rng = tmp_path_factory.mktemp("bars"), np.random.default_rng(0)
    for split, count in (("train", 12), ("val", 4)):
        for folder in ("images", "labelTxt"):
            (root / split / folder).mkdir(parents=True)
        for number in range(count):
            pixels, lines = rng.integers(0, 40, (128, 128, 3), "u1"), []
            for index, (x, y) in enumerate([(32, 32), (96, 32), (32, 96), (96, 96)]):
                corners = box_corners([x, y, rng.uniform(30, 44), 14, rng.uniform(0, 3.14)])
                name, colour = [("green", (0, 200, 0)), ("red", (0, 0, 200))][index % 2]
                cv2.fillConvexPoly(
                    pixels, np.round((corners - 0.5) * 16).astype("i4"), colour, shift=4
                )
                lines.append(" ".join(map(str, corners.ravel())) + f" {name} 0")
            cv2.imwrite(str(root / split / f"images/{number}.png"), pixels)
            (root / split / f"labelTxt/{number}.txt").write_text("\n".join(lines))
    return root


def test_from_labelled_images_to_int8_boxes(dataset):
    result = train(recipe_file(steps=500, learning_rate=0.005), "--data", dataset, "-o", "run")
    assert "mAP50" in result.stderr
    assert invoke("onnx", "run", "--int8", dataset, command=cli.main).exit_code == 0
    detector = Detector("run-int8.onnx")
    for image in read_dataset(dataset, "val"):
        found = detector.detect(image.path)
        iou = rotated_iou(image.boxes, found.boxes)
        assert iou.max(axis=1).min() > 0.6
        assert [found.class_names[label] for label in found.labels[iou.argmax(axis=1)]] == list(
            image.names
        )


def test_a_killed_run_resumes_to_the_same_weights(dataset):
    arguments = [recipe_file(steps=100), "--data", dataset, "-o"]
    log = Path("killed/log.jsonl")
    with subprocess.Popen([BIN / "odet-export", "train", *arguments, "killed"]) as process:
        while process.poll() is None and not (log.exists() and log.stat().st_size):
            time.sleep(0.01)
        process.kill()
    assert "resuming at step" in train(*arguments, "killed").stderr
    train(*arguments, "whole")
    resumed, whole = Checkpoint.load("killed"), Checkpoint.load("whole")
    assert resumed.training["trainer"]["steps"] == 100
    torch.testing.assert_close(resumed.weights, whole.weights, rtol=0, atol=0)

    assert "already finished" in train(*arguments, "whole").stderr
    assert_refused(train(recipe_file(steps=101), *arguments[1:], "whole"), "another recipe")


def test_fine_tuning_keeps_the_known_classes_and_the_starters_terms(dataset):
    renaming = [{"rename": {"red": "ship"}}]
    recipe = recipe_file(
        architecture="edge-s", init="starter", datasets=renaming, steps=1, learning_rate=1e-9
    )
    train(recipe, "--data", dataset, "-o", "run")
    tuned, starter = Checkpoint.load("run"), Checkpoint.load("starter")
    assert (tuned.spec.classes, tuned.spec.licence) == (("green", "ship"), starter.spec.licence)
    ours, theirs = (c.weights["network.outputs.0.weight"].float() for c in (tuned, starter))
    torch.testing.assert_close(ours[1:], theirs[[1, *range(4, 11)]])


def test_minutes_take_over_from_steps(dataset):
    train(recipe_file(steps=10**9), "--data", dataset, "-o", "run", "--minutes", 0.05)
    assert Checkpoint.load("run").training["progress"] == 1


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"learning_rat": 1}, "learning_rat: unknown key"),
        ({"augmentation": {"rotation": 1}}, "augmentation.rotation: unknown key"),
        ({"crops": [100]}, "multiple of 32"),
        ({"architecture": "edge-xl"}, "edge-n, edge-s, edge-m"),
        ({"classes": ["red", "blue"]}, "class blue"),
        ({"datasets": [{"path": "train/images"}]}, "not a dataset"),
    ],
)
def test_a_bad_recipe(dataset, changes, cause):
    assert_refused(train(recipe_file(**changes), "--data", dataset, "-o", "run"), cause)
    assert not Path("run").exists()


def test_built_in_recipes_load():
    assert {load_recipe(name).architecture for name in built_in_recipes()} == {"edge-s"}


def test_augmented_boxes_stay_on_their_pixels(dataset):
    corpus, rng = Corpus(read_dataset(dataset, "train"), ["green", "red"]), np.random.default_rng(0)
    errors = []
    for _ in range(60):
        pixels, boxes, labels = draw_crop(corpus, 160, Augmentation(**PLAIN), rng)
        green = (pixels[..., 1].astype(int) - pixels[..., 0] > 90).astype("u1")
        outlines, _ = cv2.findContours(green, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
        seen = from_opencv([cv2.minAreaRect(outline) for outline in outlines]) + [0.5, 0.5, 0, 0, 0]
        whole = boxes[(labels == 0) & (np.abs(box_corners(boxes) - 80) < 78).all(axis=(1, 2))]
        for box, iou in zip(whole, rotated_iou(whole, seen), strict=True):
            assert iou.max() > 0.75
            errors.append(seen[iou.argmax(), :2] - box[:2])
    assert len(errors) > 50
    assert np.abs(np.mean(errors, axis=0)).max() < 0.15  # no half-pixel slip


def test_the_box_code_round_trips_and_never_jumps():
    boxes = torch.tensor(normalize_le90(random_boxes(0, 300)))
    boxes[:50, 3] = boxes[:50, 2]
    points = torch.tensor([40.0, 56.0, 16.0]).expand(300, 3)
    decoded = edge_coder.decode(edge_coder.encode(boxes, points), points)
    np.testing.assert_allclose(rotated_iou(boxes, decoded).diagonal(), 1, atol=1e-6)
    across_the_wrap = torch.tensor([[0, 0, 40, 10, 1.5707], [0, 0, 40, 10, -1.5707]])
    across_a_swap = torch.tensor([[0, 0, 20.01, 20, 0.3], [0, 0, 20.01, 20, 0.3 - np.pi / 2]])
    for pair in (across_the_wrap, across_a_swap):
        assert edge_coder.encode(pair, points[:2]).diff(dim=0).abs().max() < 0.01


def test_probiou_is_the_hellinger_distance_by_its_definition():
    def density(box, grid):
        turn = np.array([[np.cos(box[4]), -np.sin(box[4])], [np.sin(box[4]), np.cos(box[4])]])
        covariance = torch.tensor(turn @ np.diag(np.square(box[2:4]) / 12) @ turn.T)
        return (
            torch.distributions.MultivariateNormal(torch.tensor(box[:2]), covariance)
            .log_prob(grid)
            .exp()
        )

    a, b = np.array([0, 0, 20, 6, 0.4]), np.array([2, 1, 14, 8, -0.3])
    grid = torch.cartesian_prod(*[torch.arange(-40, 40, 0.25, dtype=torch.float64)] * 2)
    overlap = (density(a, grid) * density(b, grid)).sqrt().sum() * 0.25**2
    assert probiou(torch.tensor(a), torch.tensor(b)).item() == pytest.approx(
        1 - (1 - overlap.item()) ** 0.5, abs=1e-4
    )


@pytest.mark.parametrize(
    "box", [(5, 5, 20, 4, 1), (5, 5, 9, 9, 0), (5, 5, 1e-4, 1e-4, 0), (5, 5, 4000, 0.1, 0.7)]
)
def test_probiou_has_finite_gradients_at_identical_boxes(box):
    predicted = torch.tensor(box, dtype=torch.float32, requires_grad=True)
    probiou(predicted, predicted.detach()).backward()
    assert predicted.grad.isfinite().all()


@pytest.mark.parametrize("size", EDGE_SIZES.values(), ids=EDGE_SIZES)
def test_a_batch_with_no_objects_trains(size):
    nothing = Targets(torch.zeros(0, 5), *torch.zeros(2, 0, dtype=torch.long))
    losses = Edge(size, 2).losses(torch.randint(256, (2, 64, 64, 3), dtype=torch.uint8), nothing)
    assert (losses["class"] > 0, losses["box"]) == (True, 0)
