"""The one loop on every family, and from every kind of start."""

import os
import sys
from functools import cache, partial
from pathlib import Path

import numpy as np
import pytest
import torch
from huggingface_hub import hf_hub_download
from PIL import Image
from safetensors.torch import load_file

from odet_edge import Detector, rotated_iou
from odet_edge.datasets import read_dataset
from odet_export import cli
from odet_export.checkpoint import Checkpoint
from odet_export.published import zoo
from odet_export.sources import load_checkpoint
from odet_export.training.processes import Process
from odet_export.training.recipe import load_recipe
from odet_export.training.run import Run
from tests.export.conftest import FAMILIES, SMALL_MODELS, recipe_file, train
from tests.support import BIN, assert_refused, f1, invoke, run

LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"
STILL = {"steps": 1, "learning_rate": 1e-12, "frozen_norms": True}


@pytest.fixture(scope="module")
def overfitted(one_image, tmp_path_factory):
    @cache
    def make(family):
        flips = {"rotate": 0, "scale": [1, 1], "far_scale_share": 0, "background": 0}
        keys = {"steps": 160, "crops": [128], "batch_size": 2, "augmentation": flips}
        recipe = recipe_file(architecture=family, model=SMALL_MODELS[family], **keys)
        train(recipe, "--data", one_image, "-o", folder := tmp_path_factory.mktemp(family))
        return folder

    return make


@pytest.mark.parametrize("family", FAMILIES)
def test_every_family_overfits_and_exports(overfitted, one_image, family):
    assert invoke("onnx", overfitted(family), "-o", "run.onnx", command=cli.main).exit_code == 0
    detector = Detector("run.onnx")
    assert (detector.spec.window, detector.spec.free_windows) == (128, False)
    for image in read_dataset(one_image, "train"):
        found = detector.detect(image.path, score=0.05)[: len(image.boxes)]
        iou = rotated_iou(image.boxes, found.boxes)
        assert iou.max(axis=1).min() > 0.5
        assert found.labels[iou.argmax(axis=1)].tolist() == [0, 1, 0, 1]


@pytest.mark.xdist_group("oriented_rcnn")
def test_int8_drops_background_proposals_and_keeps_the_objects(overfitted, one_image):
    pixels = np.asarray(Image.open(one_image / "0.png"))
    Image.fromarray(np.tile(pixels, (7, 7, 1))).save("a.png")  # 30 objects for the check
    run = overfitted("oriented_rcnn")
    export = partial(invoke, "onnx", run, command=cli.main)
    assert "proposals are dropped" in export("--int8", "a.png", "-o", "lean.onnx").stderr
    export("-o", "whole.onnx", "--force")  # in float32, which keeps every proposal
    lean, whole = Detector("lean.onnx"), Detector("whole.onnx")
    few, many = (len(detector.network(pixels, 0).scores) for detector in (lean, whole))
    assert few < many / 2
    assert f1(whole.detect(pixels), lean.detect(pixels), iou=0.8) == 1


@pytest.mark.parametrize("family", FAMILIES)
def test_fine_tuning_a_published_model_keeps_what_it_knew(
    one_image, published, monkeypatch, family
):
    weights = published(family).path
    monkeypatch.setattr(zoo.Entry, "download", lambda _: weights)
    source = "hf://" + next(e.slug for e in zoo.ZOO.values() if e.family == family)
    recipe = recipe_file(architecture=family, datasets=[{"rename": {"red": "Ship"}}], **STILL)
    train(recipe, "--data", one_image, "-o", "run", "--init", source)
    tuned, parent = Checkpoint.load("run"), load_checkpoint(source)
    assert tuned.spec.classes == ("green", "Ship")
    assert (tuned.spec.licence, tuned.settings) == (parent.spec.licence, parent.settings)

    def scores(checkpoint, label):
        model, outputs = checkpoint.model(), []
        model.class_layers()[0].register_forward_hook(lambda *call: outputs.append(call[2]))
        pixels = torch.arange(64 * 64 * 3).view(1, 64, 64, 3).to(torch.uint8)
        model(pixels, torch.tensor(2.0))
        count = len(checkpoint.spec.classes)
        return outputs[0][:, label + 1] if "rcnn" in family else outputs[0][:, label::count]

    ship = parent.spec.classes.index("ship")
    torch.testing.assert_close(scores(tuned, 1), scores(parent, ship), atol=1e-3, rtol=1e-3)


def test_an_imagenet_backbone_comes_from_timm(one_image):
    try:
        imagenet = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
    except OSError:
        pytest.skip("needs the Hugging Face Hub")
    model = {"backbone": "resnet18.a1_in1k", "fpn_channels": 32}
    recipe = recipe_file(architecture="rotated_fcos", model=model, imagenet=True, **STILL)
    train(recipe, "--data", one_image, "-o", "run")
    weights = Checkpoint.load("run").weights
    for key in ("conv1.weight", "layer4.1.bn2.running_var"):
        torch.testing.assert_close(weights[f"backbone.body.{key}"], imagenet[key])


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"architecture": "rotated_fcos", "model": {"backbone": "resnet19"}}, "timm's models"),
        ({"architecture": "rotated_fcos", "model": {"backbone": "test_vit"}}, "test_vit"),
        ({"architecture": "rotated_fcos", "model": {"backbon": "a"}}, "backbon: unknown key"),
        ({"architecture": "rotated_rtmdet", "imagenet": True}, "no ImageNet weights"),
        ({"model": {"backbone": "resnet18"}}, "for the published families"),
        ({"extends": "fine_tune"}, "give --init"),
        ({"architecture": "yolo_obb", "init": "starter"}, "starter is edge-s"),
    ],
)
def test_a_start_that_cannot_be(bars, changes, cause):
    assert_refused(train(recipe_file(**changes), "--data", bars, "-o", "run"), cause)
    assert not Path("run").exists()


def test_two_processes_share_their_gradients(one_image):
    """One step of SGD is linear in the gradient, so theirs is the mean of each one's own."""
    keys = {"steps": 1, "optimizer": "sgd", "learning_rate": 1, "precision": "float32"}
    arguments = [recipe_file(**keys), "--data", one_image, "-o"]
    launch = [
        BIN / "torchrun",
        "--nproc-per-node=2",
        "--master-addr=127.0.0.1",
        "-m",
        "odet_export",
    ]
    done = run(
        *launch, "train", *arguments, "both", env=os.environ | {"GLOO_SOCKET_IFNAME": LOOPBACK}
    )
    assert done.stderr.count("`odet-export onnx` exports it") == 1
    alone = [
        Run(
            load_recipe(arguments[0]),
            one_image,
            f"run{rank}",
            None,
            Process(torch.device("cpu"), rank),
        )
        .train()
        .weights["network.outputs.0.weight"]
        for rank in range(2)
    ]
    assert (alone[0] - alone[1]).abs().max() > 1e-3
    together = Checkpoint.load("both").weights["network.outputs.0.weight"]
    torch.testing.assert_close(together, sum(alone) / 2, atol=2e-4, rtol=0)
