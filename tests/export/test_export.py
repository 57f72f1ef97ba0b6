"""`odet-export onnx`: its sources, its check and its refusals."""

import hashlib
import json
import os
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from PIL import Image

from odet_edge import Detector, OdetError
from odet_edge.inference.network import Candidates
from odet_edge.spec import Skipping
from odet_export import cli
from odet_export.checkpoint import Checkpoint
from odet_export.export.check import Check
from odet_export.export.exporter import Source, export_onnx
from odet_export.export.images import sample_windows
from odet_export.export.skipping import measure_skipping
from odet_export.published import config as configs
from odet_export.published.zoo import ZOO
from odet_export.sources import load_checkpoint
from tests.edge.test_scales import SPEC as BLOBS_SPEC
from tests.edge.test_scales import NearSightedNetwork
from tests.support import HARBOUR, ROOT, assert_refused, f1, invoke, local_server, run

COCO_OF_B = {"images": [{"id": 1, "file_name": "b.png"}], "annotations": [], "categories": []}


def export(*arguments):
    return invoke("onnx", *arguments, command=cli.main)


def starter_with(change):
    checkpoint = Checkpoint.load("starter")
    weights = {key: value.float() for key, value in checkpoint.weights.items()}
    change(weights)
    return replace(checkpoint, weights=weights)


@pytest.mark.parametrize(
    ("options", "name"),
    [([], "starter"), (["--fp16"], "starter-fp16"), (["--int8", HARBOUR], "starter-int8")],
)
def test_the_starter_exports_and_says_how_well(options, name):
    result = export("starter", *options)
    assert "agreement with PyTorch: " in result.stderr
    assert (
        f1(Detector("starter-float").detect(HARBOUR), Detector(f"{name}.onnx").detect(HARBOUR)) == 1
    )


@pytest.mark.parametrize("silent", [False, True], ids=["detecting", "finding nothing"])
def test_an_export_that_disagrees_is_not_written(silent):
    class_count = len(Checkpoint.load("starter").spec.classes)

    def prepare(weights, shift=0.0):
        for level in range(3):
            weights[f"network.outputs.{level}.bias"][:class_count] -= 12 * silent
            weights[f"network.outputs.{level}.bias"][class_count] += shift

    right = Source.from_checkpoint(starter_with(prepare))
    wrong = replace(
        right, graph=Source.from_checkpoint(starter_with(lambda w: prepare(w, 0.3))).graph
    )
    assert export_onnx(right, "right.onnx").box_count >= 10
    assert (len(Detector("right.onnx").detect(HARBOUR)) == 0) == silent
    with pytest.raises(OdetError, match="--force"):
        export_onnx(wrong, "wrong.onnx")
    assert os.listdir() == ["right.onnx"]
    assert export_onnx(wrong, "wrong.onnx", force=True) is None
    assert Path("wrong.onnx").exists()


def test_a_layer_that_int8_ruins_is_left_in_float():
    def unbalance(weights):
        """The same network, with one channel 500 times the size of its neighbours."""
        for part in ("weight", "bias"):
            weights[f"network.stem.0.0.1.{part}"][:8] *= 500
        weights["network.stem.1.0.0.weight"][:, :8] /= 500

    starter_with(unbalance).save("touchy.pt")
    expected = Detector("starter-float").detect(HARBOUR)
    export("touchy.pt", "--int8", HARBOUR, "--force", "-o", "forced.onnx")
    assert f1(expected, Detector("forced.onnx").detect(HARBOUR), 0.8) < 0.8
    assert "layers stay in float" in export("touchy.pt", "--int8", HARBOUR).stderr
    assert f1(expected, Detector("touchy-int8.onnx").detect(HARBOUR), 0.8) == 1
    kernels = [
        t.data_type for t in onnx.load("touchy-int8.onnx").graph.initializer if len(t.dims) == 4
    ]
    assert kernels.count(onnx.TensorProto.INT8) >= 20


@pytest.mark.parametrize(
    ("training", "scored", "lists"),
    [
        ("train/a.png", "val/b.png", {}),
        ("images/train2017/a.png", "images/val2017/b.png", {}),
        ("Train/AllImages/a.png", "Test/AllImages/b.png", {}),
        ("JPEGImages/a.png", "JPEGImages/b.png", {"ImageSets/Main/test.txt": "\ufeffb\r\n"}),
        ("AllImages/a.png", "AllImages/b.png", {"ImageSets/val.txt": "b"}),
        ("images/a.png", "images/b.png", {"annotations/test2017.json": json.dumps(COCO_OF_B)}),
    ],
)
def test_calibration_leaves_out_the_images_that_are_scored(training, scored, lists):
    for name in (training, scored, *lists):
        Path("d", name).parent.mkdir(parents=True, exist_ok=True)
    for name, level in ((training, 10), (scored, 200)):
        Image.fromarray(np.eye(64, dtype="u1") * level).save(Path("d", name))
    for name, text in lists.items():
        Path("d", name).write_text(text, encoding="utf-8")
    windows = sample_windows(["d"], Checkpoint.load("starter").spec, 10)
    assert [window.max() for window in windows] == [10]


class Payload:
    def __reduce__(self):
        return os.mkdir, ("ran",)


@pytest.mark.parametrize("zipped", [True, False])
def test_pickled_code_is_never_run(zipped):
    torch.save({"model_state_dict": Payload()}, "a.pth", _use_new_zipfile_serialization=zipped)
    assert_refused(export("a.pth"), "pickled code")
    assert os.listdir() == ["a.pth"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["missing"], "does not exist"),
        (["cut.pt"], "truncated"),
        (["cut.pth"], "truncated"),
        (["future.pt"], "upgrade odet-edge"),
        (["bare.pth"], "--config"),
        (["bare.pth", "--config", "loop.json"], "inherits from itself"),
        (["bare.pth", "--config", "cut.pt"], "not valid JSON"),
        (["starter", "--config", "loop.json"], "describes itself"),
        (["starter", "-o", "cut.pt"], "ends in .onnx"),
        (["starter", "--int8", "nowhere"], "nowhere does not exist"),
        (["starter", "--int8", HARBOUR, "--fp16"], "not both"),
        (["hf://rotated_faster_rcnn_dota_le90_3x_ce"], "no longer published"),
        (["hf://oriented_rcnn_dota_3x"], "Did you mean oriented_rcnn_dota_le90_3x"),
    ],
    ids=str,
)
def test_bad_input(arguments, cause):
    Checkpoint.load("starter").save("cut.pt")
    torch.save(torch.load("cut.pt") | {"format_version": 2}, "future.pt")
    for name in ("bare.pth", "cut.pth"):
        torch.save({"w": torch.ones(9999)}, name, _use_new_zipfile_serialization=False)
    for name in ("cut.pt", "cut.pth"):
        os.truncate(name, 9999)
    Path("loop.json").write_text('{"_base_": "loop.json"}')
    assert_refused(export(*arguments), cause)
    assert not list(Path().glob("*.onnx"))


@pytest.mark.xdist_group("yolo_obb")
def test_a_users_checkpoint_with_inheritance_a_prefix_and_an_average(published):
    model = published("yolo_obb")
    state = model.theirs.state_dict()
    average = {f"module.{key}": value for key, value in state.items() if value.is_floating_point()}
    raw = {f"module.{key}": value * 0 for key, value in state.items()}
    torch.save({"model_state_dict": raw, "ema_state_dict": {"shadow": average}}, "epoch.pth")
    Path("base").mkdir()
    Path("base/a.json").write_text(json.dumps(model.config))
    child = {
        "_base_": ["base/a.json"],
        "production": {"score_threshold": 0.7, "nms_class_agnostic": True},
    }
    Path("child.json").write_text("\ufeff" + json.dumps(child), encoding="utf-8")

    checkpoint = load_checkpoint("epoch.pth", "child.json")
    assert checkpoint.spec.classes[9] == "ship"
    assert (checkpoint.spec.score_threshold, checkpoint.spec.nms_iou) == (0.7, 0.1)
    assert checkpoint.spec.nms_across_classes
    assert all(
        torch.equal(checkpoint.weights[key.removeprefix("module.")], v)
        for key, v in average.items()
    )


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (
            lambda state: state.pop("backbone.neck.down4.bn.bias"),
            "backbone.neck.down4.bn.bias is missing",
        ),
        (lambda state: state.update({"head.extra": torch.ones(1)}), "head.extra is not part"),
        (
            lambda state: state.update({"head.angle_scales.0.scale": torch.ones(2)}),
            "scale has shape [2], not []",
        ),
    ],
)
@pytest.mark.xdist_group("yolo_obb")
def test_weights_that_do_not_fit_are_named(published, change, cause):
    model = published("yolo_obb")
    change(state := dict(model.theirs.state_dict()))
    torch.save(state, "a.pth")
    assert_refused(export("a.pth", "--config", model.path.with_suffix(".json")), cause)


def test_the_zoo_lists_every_slug_with_its_terms():
    lines = invoke("zoo", command=cli.main).stdout.splitlines()
    assert sum("academic use only" in line for line in lines) == 13
    assert sum(line.split()[1:2] == ["ship"] for line in lines) == 3
    assert any(
        line.split()[:4] == ["rotated_rtmdet_dota_le90_3x_ms", "15", "DOTA", "80.13"]
        for line in lines
    )


def test_the_zoos_pins_are_the_released_manifests():
    import oriented_det

    manifest = json.loads(
        Path(oriented_det.__file__).with_name("pretrained").joinpath("manifest.json").read_text()
    )
    assert len(manifest["assets"]) == 14
    for slug, asset in manifest["assets"].items():
        assert (ZOO[slug].file, ZOO[slug].sha256) == (asset["filename"], asset["sha256"])


def test_the_zoos_settings_are_those_of_the_published_configs(data):
    shared = ["backbone", "normalize_mean", "normalize_std"]
    anchors = ["anchor_ratios", "anchor_angles", "target_", "roi_norm_factor"]
    used = {
        "rcnn": [*anchors, "anchor_scales", "roi_", "rpn_"],
        "retinanet": [*anchors, "anchor_octave", "anchor_scales_per", "retinanet_", "fpn_"],
        "fcos": ["fcos_", "fpn_"],
        "rtmdet": ["rtmdet_"],
    }
    paths = list(data.glob("zoo-configs/*.json"))
    assert len(paths) == 14
    for path in paths:
        (entry,) = (entry for entry in ZOO.values() if entry.file == f"{path.stem}.pth")
        pair = configs.read_config(path), entry.config()
        theirs, ours = (configs.spec(config, configs.class_names(config), "") for config in pair)
        assert ours == theirs
        prefixes = (*shared, *used[entry.family.rpartition("_")[2]])
        theirs, ours = map(configs.settings, pair)
        for key, value in theirs:
            assert not key.startswith(prefixes) or getattr(ours, key) == pytest.approx(value), key


@pytest.mark.xdist_group("yolo_obb")
def test_a_download_is_verified_and_then_works_offline(published, tmp_path):
    weights = published("yolo_obb").path.read_bytes()
    digest = hashlib.sha256(weights).hexdigest()
    script = """if True:
        import dataclasses, sys
        from odet_export.published.zoo import ZOO
        from odet_export.sources import load_checkpoint
        slug = "yolo_obb_dota_le90_12x"
        for pin in sys.argv[1:]:
            ZOO[slug] = dataclasses.replace(ZOO[slug], sha256=pin)
            try:
                print(load_checkpoint("hf://" + slug).spec.score_threshold)
            except Exception as error:
                print(error)
    """
    with local_server(weights, {"X-Repo-Commit": "1" * 40, "ETag": f'"{digest}"'}) as (
        url,
        requests,
    ):
        hub = {"HF_ENDPOINT": url, "HF_HOME": str(tmp_path), "HF_HUB_DISABLE_TELEMETRY": "1"}
        wrong, right = run(
            sys.executable, "-c", script, "0" * 64, digest, env=hub
        ).stdout.splitlines()
        assert ("pinned SHA-256" in wrong, right) == (True, "0.2")
        assert (
            "/dl4eo/oriented-det-pretrained/resolve/main/yolo_obb_s_dota_le90_12x-fb2a43bd.pth"
            in requests
        )
        requests.clear()
        assert run(sys.executable, "-c", script, digest, env=hub).stdout == "0.2\n"
        assert requests == []


def test_an_export_replaces_only_its_own_unedited_model():
    def export(*arguments):
        return invoke("onnx", *arguments, "--force", command=cli.main)

    for folder in ("a", "b"):
        Checkpoint.load(ROOT / "tests/releases/0.1.0/run").halved().save(f"{folder}/best.pt")
    assert [export("a/best.pt").exit_code for _ in range(2)] == [0, 0]
    assert_refused(export("b/best.pt"), "another source", "--overwrite")
    Path("best.onnx").write_bytes(b"the user's own")
    assert_refused(export("a/best.pt", "-o", "best.onnx"), "--overwrite")
    assert export("b/best.pt", "--overwrite").exit_code == 0
    assert Detector("best.onnx").spec.architecture == "edge-n"


@pytest.mark.parametrize(
    ("side", "spacing", "is_skipped"),
    [(12, 32, True), (1, 32, False), (12, 256, False)],
    ids=["safe", "objects too thin to show", "too few objects"],
)
def test_skipping_is_on_only_where_it_was_measured_to_be_safe(side, spacing, is_skipped):
    pixels = np.full((1024, 1024, 3), 20, "u1")
    for x, y in np.mgrid[8:1024:spacing, 8:1024:spacing].reshape(2, -1).T:
        pixels[y : y + side, x : x + 12, 0] = 255
    Image.fromarray(pixels).save("boats.png")
    skipping = measure_skipping(NearSightedNetwork(), BLOBS_SPEC, ["boats.png"])
    assert skipping == (Skipping(skipping.threshold, 0, 1024) if is_skipped else None)


@pytest.mark.parametrize(
    ("sides", "shift", "holds"),
    [
        ((19, 0.0003), 0.0002, True),
        ((50_000, 4), 0.2, True),
        ((19, 0.0003), 0.2, False),
        ((40, 4), 0.2, False),
    ],
)
def test_the_check_allows_a_hairline_box_its_rounding_and_no_more(sides, shift, holds):
    """A briefly trained model gives such boxes, and its export is not wrong for that."""

    def network_at(y):
        found = Candidates(np.array([[100, y, *sides, 0]]), np.array([0.9]), np.array([0]))
        return lambda pixels, score_threshold: found

    check = Check(network_at(100), BLOBS_SPEC, [np.zeros((256, 256, 3), "u1")])
    assert check(network_at(100 + shift)).holds == holds
