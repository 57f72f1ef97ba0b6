import json
import shutil
import subprocess
import time
from itertools import product
from pathlib import Path

import cv2
import numpy as np
import pytest
import rasterio
import torch

from odet_edge import Detector, rotated_iou
from odet_edge.datasets import LabelledImage, read_dataset
from odet_edge.geometry import box_corners, from_opencv
from odet_edge.spec import CoarsePass
from odet_export import cli
from odet_export.checkpoint import Checkpoint
from odet_export.training.batches import Batches
from odet_export.training.corpus import Corpus
from odet_export.training.crops import Cropper
from odet_export.training.image_cache import ImageCache
from odet_export.training.muon import Muon
from odet_export.training.recipe import Augmentation, Recipe, Source, built_in_recipes, load_recipe
from odet_export.training.trainer import Trainer
from tests.export.conftest import FAMILIES, PLAIN, recipe_file, train
from tests.support import BIN, UTM, assert_refused, invoke, random_boxes, write_raster


def test_from_labelled_images_to_int8_boxes(bars):
    result = train(recipe_file(steps=500, learning_rate=0.005), "--data", bars, "-o", "run")
    assert (result.exit_code, "mAP50" in result.stderr) == (0, True)
    assert "training on cpu with" in result.stderr
    assert invoke("onnx", "run", "--int8", bars, command=cli.main).exit_code == 0
    detector = Detector("run-int8.onnx")
    for image in read_dataset(bars, "val"):
        found = detector.detect(image.path)
        iou = rotated_iou(image.boxes, found.boxes)
        assert iou.max(axis=1).min() > 0.6
        assert [found.class_names[label] for label in found.labels[iou.argmax(axis=1)]] == list(
            image.names
        )


def test_a_killed_run_resumes_to_the_same_weights(bars):
    arguments = [recipe_file(steps=100), "--data", bars, "-o"]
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


def test_fine_tuning_keeps_the_known_classes_and_the_starters_terms(bars):
    renaming = [{"rename": {"red": "ship"}}]
    recipe = recipe_file(
        architecture="edge-s", init="starter", datasets=renaming, steps=1, learning_rate=1e-9
    )
    assert "Academic use only" in train(recipe, "--data", bars, "-o", "run").stderr
    tuned, starter = Checkpoint.load("run"), Checkpoint.load("starter")
    assert (tuned.spec.classes, tuned.spec.licence) == (("green", "ship"), starter.spec.licence)
    assert tuned.spec.origin.endswith(f"1 steps; before that, {starter.spec.origin}")
    ours, theirs = (c.weights["network.outputs.0.weight"].float() for c in (tuned, starter))
    torch.testing.assert_close(ours[1:], theirs[[1, *range(-7, 0)]])


def test_minutes_take_over_from_steps(bars):
    result = train(recipe_file(steps=10**9), "--data", bars, "-o", "run", "--minutes", 0.002)
    assert_refused(result, "too few to learn")
    assert Checkpoint.load("run").training["progress"] == 1


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"learning_rat": 1}, "learning_rat: unknown key"),
        ({"augmentation": {"rotation": 1}}, "augmentation.rotation: unknown key"),
        ({"loss": {"box": "l2"}}, "loss.box"),
        ({"milestones": [8]}, "counted in epochs"),
        ({"extends": "edgy"}, "not a built-in recipe"),
        ({"crops": [100]}, "multiple of 32"),
        ({"architecture": "edge-xl"}, "edge-n, edge-s, edge-m"),
        ({"classes": ["red", "blue"]}, "class blue"),
        ({"datasets": [{"labelled": ["blue"]}]}, "'blue', which is not one of its classes"),
        ({"datasets": [{"weight": 0}]}, "weight above 0"),
        ({"datasets": [{"augmentation": {"hase": 1}}]}, "unknown key"),
        ({"class_lengths": {"red": [9, 2]}}, "lower value comes first"),
        ({"datasets": [{"path": "train/images"}]}, "not a dataset"),
    ],
)
def test_a_bad_recipe(bars, changes, cause):
    assert_refused(train(recipe_file(**changes), "--data", bars, "-o", "run"), cause)
    assert not Path("run").exists()


def test_every_family_has_its_dota_recipes():
    recipes = {name: load_recipe(name) for name in built_in_recipes()}
    for family, (name, epochs) in product(FAMILIES, [("1x", 12), ("3x", 36)]):
        recipe = recipes[f"{family}_dota_le90_{name}"]
        assert (recipe.architecture, recipe.epochs) == (family, epochs)
    assert recipes["rotated_faster_rcnn_dota_le90_1x"].milestones == (8, 11)
    assert recipes["rotated_faster_rcnn_dota_le90_3x"].milestones == (24, 33)


def test_augmented_boxes_stay_on_their_pixels(bars):
    corpus, rng = Corpus(read_dataset(bars, "train"), ["green", "red"]), np.random.default_rng(0)
    errors = []
    for _ in range(120):  # in crops too small for a mosaic, whose seams would cut the bars
        pixels, boxes, labels, _ = Cropper(corpus, Augmentation(**PLAIN)).draw(120, rng)
        green = (pixels[..., 1].astype(int) - pixels[..., 0] > 90).astype("u1")
        outlines, _ = cv2.findContours(green, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
        seen = from_opencv([cv2.minAreaRect(outline) for outline in outlines]) + [0.5, 0.5, 0, 0, 0]
        whole = boxes[(labels == 0) & (np.abs(box_corners(boxes) - 60) < 58).all(axis=(1, 2))]
        for box, iou in zip(whole, rotated_iou(whole, seen), strict=True):
            assert iou.max() > 0.75
            errors.append(seen[iou.argmax(), :2] - box[:2])
    assert len(errors) > 50
    assert np.abs(np.mean(errors, axis=0)).max() < 0.15  # no half-pixel slip


def test_a_scene_too_large_to_hold_gives_the_crops_of_one_in_memory(harbour):
    write_raster("a.tif", harbour.astype("u2") * 40, tiled=True)
    image = LabelledImage(Path("a.tif"), random_boxes(0, 40, 500), np.array(["a"] * 40), None)
    held, streamed = (
        Batches([Corpus([image], ["a"], cache=ImageCache(folder))], Recipe(), CoarsePass())
        for folder in (Path("cache"), None)
    )
    torch.testing.assert_close(held[3], streamed[3], rtol=0, atol=0)
    assert len(list(Path("cache").iterdir())) > 1  # the image, and reductions of it


def test_a_scene_of_ten_gigapixels_trains():
    with rasterio.open(
        "a.tif",
        "w",
        width=10**5,
        height=10**5,
        count=1,
        dtype="uint8",
        tiled=True,
        sparse_ok=True,
        **UTM,
    ) as file:
        file.write(np.full((1, 10, 30), 200, "u1"), window=((90_000, 90_010), (70_000, 70_030)))
    boxes = np.array([[70_015.0, 90_005, 30, 10, 0]])
    corpus = Corpus([LabelledImage(Path("a.tif"), boxes, np.array(["a"]), None)], ["a"])
    amounts = Augmentation(**PLAIN, background=0)
    pixels, ((x, y, *_),), *_ = Cropper(corpus, amounts).draw(128, np.random.default_rng(0))
    assert pixels[int(y), int(x), 0] == 200


def test_a_kept_offset_points_the_same_way_in_every_crop(bars):
    images = read_dataset(bars, "train")
    sources = (Source(offset=(1, 2), keep_offset=keep) for keep in (False, True))
    corpora = (Corpus(images, ["green", "red"], source) for source in sources)
    plain, kept = (Batches([corpus], Recipe())[0].targets.boxes for corpus in corpora)
    torch.testing.assert_close(
        plain - kept, torch.tensor([1.0, 2, 0, 0, 0]).expand_as(kept), atol=1e-4, rtol=0
    )


@pytest.mark.parametrize(("change", "is_on_object"), [("paint", True), ("shadow", False)])
def test_paint_is_only_on_an_object_and_its_shadow_only_beside_it(change, is_on_object):
    pixels = np.full((128, 128, 3), 90, np.uint8)
    pixels[58:70, 44:84] = 240
    cv2.imwrite("bus.png", pixels)
    bus = LabelledImage(Path("bus.png"), np.array([[64.0, 64, 48, 18, 0]]), np.array(["bus"]), None)
    corpus = Corpus([bus], ["bus"])
    plain = Augmentation(**PLAIN, background=0, rotate=1e-9)  # so that no crop is resampled
    changed_pixels = []
    for seed in range(8):
        before, after = (
            Cropper(corpus, amounts).draw(128, np.random.default_rng(seed)).pixels
            for amounts in (plain, plain.model_copy(update={change: 1}))
        )
        changed_pixels += before[(before != after).any(axis=2), 0].tolist()
    assert set(changed_pixels) == {240 if is_on_object else 90}


def test_epochs_and_milestones(bars, monkeypatch):
    rates, step = [], Trainer.step
    monkeypatch.setattr(Trainer, "step", lambda *call: rates.append(call[-1]) or step(*call))
    keys = {"epochs": 12, "milestones": [8, 11], "crops": [128], "optimizer": "sgd"}
    train(recipe_file(**keys), "--data", bars, "-o", "run")
    # 12 images in batches of 6 are two steps an epoch. The first is the warm-up.
    assert rates[1:] == pytest.approx([5e-3] * 15 + [5e-4] * 6 + [5e-5] * 2)


def test_float16_scales_its_loss_and_learns(bars):
    keys = {"steps": 20, "precision": "float16", "crops": [64], "batch_size": 2}
    train(recipe_file(**keys), "--data", bars, "-o", "run")
    state = Checkpoint.load("run").training["trainer"]
    assert 0 < state["optimizers"][0]["state"][0]["step"] < 20  # the first steps overflowed


def test_the_runs_folder(bars):
    recipe = recipe_file(steps=10, datasets=[{"rename": {"red": "$a_$"}}])
    train(recipe, "--data", bars, "-o", "run")
    names = {"checkpoint.pt", "recipe.json", "log.jsonl", "progress.png", "samples.png"}
    assert {path.name for path in Path("run").iterdir()} == names
    assert json.loads(Path("run/log.jsonl").read_text().splitlines()[-1])["map50"]
    assert "already finished" in train("run/recipe.json", "--data", bars, "-o", "run").stderr


def test_labels_that_go_unused_are_named(one_image):
    shutil.copytree(one_image, "data")
    with Path("data/0.txt").open("a") as file:
        file.write("\n5 5 9 9 9 9 5 5 red 0")
    recipe = recipe_file(steps=1, classes=["red"], datasets=[{"rename": {"gren": "red"}}])
    said = train(recipe, "--data", "data", "-o", "run").stderr
    for words in ("no class gren", "no area", "background: green", "no val split"):
        assert words in said


def test_loader_processes_give_the_same_batches(bars):
    """A GPU's batches come from other processes, which macOS starts afresh."""
    batches = Batches([Corpus(read_dataset(bars, "train"), ["green", "red"])], Recipe(crops=[64]))
    (loaded,) = torch.utils.data.DataLoader(
        batches, None, sampler=[7], num_workers=1, multiprocessing_context="spawn"
    )
    torch.testing.assert_close(loaded, batches[7], rtol=0, atol=0)


@pytest.mark.parametrize("shape", [(16, 40), (40, 16)])
def test_muon_in_float32_steps_as_pytorchs_does_in_bfloat16(shape):
    torch.manual_seed(0)
    start, *gradients = torch.randn(4, *shape)
    ours, theirs = start.clone(), start.clone()
    optimizers = (
        Muon([ours], 0.05, torch.float32),
        torch.optim.Muon([theirs], weight_decay=0.05, adjust_lr_fn="match_rms_adamw"),
    )
    for gradient, optimizer in product(gradients, optimizers):
        ours.grad = theirs.grad = gradient
        optimizer.param_groups[0]["lr"] = 0.1
        optimizer.step()
    assert (ours - theirs).norm() < 0.03 * (theirs - start).norm()


def test_a_run_that_finds_nothing_is_no_success(bars):
    for _ in range(2):  # nor when it is asked again
        result = train(recipe_file(steps=1, learning_rate=1e-9), "--data", bars, "-o", "run")
        assert_refused(result, "finds none of its val objects")


def test_a_run_resumes_on_moved_data_but_not_on_other_data(bars):
    recipe = recipe_file(steps=1)
    train(recipe, "--data", bars, "-o", "run")
    for name in ("moved", "relabelled", "repainted"):
        shutil.copytree(bars, name)
    shutil.copy(bars / "train/labelTxt/1.txt", "relabelled/train/labelTxt/0.txt")
    shutil.copy(bars / "train/images/1.png", "repainted/train/images/0.png")
    assert "already finished" in train(recipe, "--data", "moved", "-o", "run").stderr
    for name in ("relabelled", "repainted"):
        assert_refused(train(recipe, "--data", name, "-o", "run"), "other images or labels")


def test_a_run_replaces_no_file_of_the_users(bars):
    before = Path(recipe_file(steps=1)).read_bytes()
    assert_refused(train("recipe.json", "--data", bars, "-o", "."), "would replace its recipe.json")
    assert Path("recipe.json").read_bytes() == before


def test_with_no_val_split_one_is_held_out(bars):
    shutil.copytree(bars / "train", "data")
    assert "held out" in train(recipe_file(steps=1), "--data", "data", "-o", "run").stderr
    assert "data" in Checkpoint.load("run").training["history"][-1]["map50"]


def test_a_model_records_its_datas_resolution_and_lengths(one_image):
    shutil.copytree(one_image, "data")
    pixels = cv2.imread("data/0.png")
    Path("data/0.png").unlink()
    write_raster("data/0.tif", pixels)  # 0.5 m
    train(recipe_file(steps=1), "--data", "data", "-o", "run")
    spec = Checkpoint.load("run").spec
    assert spec.gsd_ranges == {"optical": pytest.approx((0.5, 0.5), rel=0.01)}
    (image,) = read_dataset(one_image, "train")
    metres = image.boxes[image.names == "red", 2] / 2
    assert spec.class_lengths["red"] == pytest.approx((min(metres) / 2, max(metres) * 2), rel=0.01)
