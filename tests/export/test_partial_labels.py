"""Training on labels that leave things out, and on those that a model made."""

import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image

from examples.make_harbour import SHIPS
from odet_edge import rotated_iou
from odet_edge.datasets import LabelledImage, read_dataset
from odet_edge.evaluation.metrics import Ranking
from odet_edge.geometry import box_corners
from odet_edge.spec import CoarsePass, ModelSpec
from odet_export import cli
from odet_export.checkpoint import Checkpoint
from odet_export.mining import mine_unlabelled
from odet_export.models import Objective, Targets, Unlabelled, build_model
from odet_export.training.corpus import Corpus
from odet_export.training.crops import Cropper
from odet_export.training.recipe import Augmentation, Source
from odet_export.training.validation import Scores, with_best_thresholds
from tests.export.conftest import PLAIN, SMALL_MODELS
from tests.support import HARBOUR, assert_refused, invoke

STILL = Augmentation(**PLAIN, rotate=0, scale=(1, 1), far_scale_share=0, background=0)


def corpus_of(boxes, names, flags, side=128, **source):
    Image.new("RGB", (side, side), "white").save("a.png")
    image = LabelledImage(Path("a.png"), np.array(boxes, float), np.array(names), np.array(flags))
    return Corpus([image], ["ship", "car"], Source(**source))


def is_ignored(crop, x, y, length):
    unlabelled = Unlabelled(torch.from_numpy(crop.unlabelled)[None])
    return unlabelled.ignore_mask(torch.tensor([x, y, length, 2, 0.0]), torch.tensor(0)).tolist()


def test_unlabelled_classes_and_sizes_are_ignored_but_not_on_a_labelled_object():
    corpus = corpus_of(
        [[64, 64, 60, 30, 0]], ["ship"], [False], labelled=["ship"], labelled_from={"ship": 20}
    )
    crop = Cropper(corpus, STILL).draw(128, np.random.default_rng(0))
    ((x, y, *_),) = crop.boxes
    assert is_ignored(crop, 2, 2, 15) == [True, True]
    assert is_ignored(crop, 2, 2, 25) == [False, True]
    assert is_ignored(crop, x, y, 15) == [False, False]


@pytest.mark.parametrize(("difficult", "count"), [("object", 2), ("ignore", 1)])
def test_a_difficult_object_is_taught_or_ignored(difficult, count):
    boxes = [[64, 64, 20, 10, 0], [90, 90, 20, 20, 0]]
    corpus = corpus_of(boxes, ["ship", "car"], [False, True], difficult=difficult)
    crop = Cropper(corpus, STILL).draw(128, np.random.default_rng(0))
    assert len(crop.boxes) == count
    assert not crop.unlabelled[0].any()
    assert (crop.unlabelled[1] > 20).sum() == pytest.approx(25 * (2 - count), abs=11)


def test_a_long_ship_is_taught_only_as_the_coarse_pass_sees_it():
    corpus = corpus_of([[400, 400, 600, 80, 0]], ["ship"], [False], side=800)
    cropper, rng = Cropper(corpus, STILL, CoarsePass()), np.random.default_rng(0)
    crops = [cropper.draw(256, rng) for _ in range(40)]
    assert {round(length) for crop in crops for length in crop.boxes[:, 2]} == {150}
    assert 0 < sum(not len(crop.boxes) for crop in crops) < 15  # its parts are background


def test_boxes_stay_on_their_pixels_in_mosaics_of_reduced_images():
    pixels = np.zeros((250, 250, 3), np.uint8)
    pixels[100:140, 60:180] = 99
    Image.fromarray(pixels).save("a.png")
    boxes = np.array([[120.0, 120, 120, 40, 0]])
    image = LabelledImage(Path("a.png"), boxes, np.array(["a"]), np.array([False]))
    cropper = Cropper(Corpus([image], ["a"], Source(scale=0.25)), STILL)
    crop = cropper.draw(256, np.random.default_rng(0))
    assert len(crop.boxes) == 16
    for corners in box_corners(crop.boxes):
        (left, top), (right, bottom) = corners.min(axis=0).round(), corners.max(axis=0).round()
        assert (crop.pixels[int(top) : int(bottom), int(left) : int(right)] == 99).all()
    assert (crop.pixels[..., 0] == 99).sum() == 16 * 30 * 10


@pytest.mark.parametrize("family", ["edge-n", "rotated_fcos", "rotated_retinanet", "oriented_rcnn"])
def test_an_unlabelled_class_is_never_pushed_down(family):
    torch.manual_seed(0)
    model = build_model(family, 2, SMALL_MODELS.get(family, {}))
    pixels = torch.randint(256, (2, 64, 64, 3), dtype=torch.uint8)
    targets = Targets(torch.tensor([[30.0, 30, 30, 12, 0]]), torch.tensor([0]), torch.tensor([0]))
    lengths = torch.zeros(2, 2, 16, 16)
    lengths[:, 1] = torch.inf
    is_car = torch.tensor(["car" in str(row) for row in model.class_rows(["ship", "car"])])

    def push(unlabelled):
        loss = model.losses(pixels, targets, Objective(), unlabelled)["class"]
        (gradient,) = torch.autograd.grad(loss, model.class_layers()[0].bias)
        return gradient[is_car].sum()

    assert push(None) > 0
    assert push(Unlabelled(lengths)) <= 0


def test_false_boxes_in_an_empty_set_raise_only_their_own_classs_threshold():
    scores = np.linspace(0.9, 0.3, 40)
    ranking = Ranking(scores, np.ones(40, bool), 40)
    labelled = Scores({"ship": ranking, "car": ranking}, {})
    empty = Scores({}, {"ship": np.full(30, 0.4)})
    spec = with_best_thresholds(ModelSpec(("ship", "car"), "edge-n"), [labelled, empty])
    assert 0.4 < spec.class_thresholds["ship"] < 0.45
    assert spec.class_thresholds["car"] <= 0.3


def odet_export(*arguments):
    return invoke(*arguments, command=cli.main)


def test_mining_marks_what_has_no_label_as_a_false_alarm():
    Path("data").mkdir()
    shutil.copy(HARBOUR, "data/a.tif")
    rows = [" ".join(map(str, corners.ravel())) + " ship 0" for corners in box_corners(SHIPS[:9])]
    Path("data/a.txt").write_text("\n".join(rows))
    result = odet_export("mine", "data", "-m", "sar-ships", "-o", "mined")
    assert "model-labelled" in result.stderr
    (image,) = read_dataset("mined", "train")
    false = image.boxes[image.names == "false-alarm"]
    assert (image.names == "ship").sum() == 9
    assert rotated_iou(SHIPS[9:], false).max(axis=1).min() > 0.5
    assert rotated_iou(SHIPS[:9], false).max() <= 0.1
    assert_refused(odet_export("mine", "data", "-o", "mined"), "choose a new folder")


def test_a_dataset_of_dark_images_does_not_get_a_line_for_each():
    Path("dark").mkdir()
    bands = np.arange(96, dtype="u1")[:, None, None] // 24 * np.array([12, 10, 8], "u1") + 5
    for index in range(9):
        grain = np.random.default_rng(index).integers(0, 3, (96, 96, 3), "u1")
        Image.fromarray(bands + grain).save(f"dark/{index}.png")
    assert invoke("detect", "dark", "-o", "all.json").stderr.count("dark or hazy") == 9
    mined = odet_export("mine", "dark", "--unlabelled", "-o", "mined").stderr
    assert (mined.count("dark or hazy"), mined.count("left out")) == (5, 1)
    assert "in 9 images" in mined


def test_mining_unlabelled_images_keeps_their_objects():
    odet_export("mine", HARBOUR, "--unlabelled", "-m", "sar-ships", "-o", "mined")
    (image,) = read_dataset("mined", "train")
    assert rotated_iou(SHIPS, image.boxes[image.names == "ship"]).max(axis=1).min() > 0.5


@pytest.mark.parametrize(
    ("scores", "labels"),
    [
        ([0.65, 0.3, 0.1], ["ship", "difficult", "false-alarm"]),
        ([0.65] + [0.1] * 9, ["ship"] + ["false-alarm"] * 9),
        ([0.8, 0.65] + [0.3] * 5, ["difficult"] + ["false-alarm"] * 6),
    ],
)
def test_unlabelled_boxes_are_judged_by_their_scores_and_their_crowding(scores, labels):
    found = SimpleNamespace(
        boxes=np.zeros((len(scores), 5)),
        scores=np.array(scores),
        labels=np.zeros(len(scores), int),
        class_names=["ship"],
    )
    detector = SimpleNamespace(detect_many=lambda *_, **__: [found])
    (image,) = mine_unlabelled(detector, [HARBOUR], None)
    assert np.where(image.difficult, "difficult", image.names).tolist() == labels


def test_crops_seek_out_false_alarms_and_teach_them_as_background():
    corpus = corpus_of([[900, 900, 20, 10, 0]], ["false-alarm"], [False], side=1000)
    index, focus = corpus.draw_focus(np.random.default_rng(0))
    assert focus[:2].tolist() == [900, 900]
    assert len(corpus.objects(index).boxes) == 0


@pytest.mark.parametrize("teacher", ["sar-ships", "sar-ships-int8"])
def test_a_student_keeps_its_teachers_classes_and_terms(harbour, teacher):
    Path("images").mkdir()
    for number in range(5):
        pixels = np.rot90(harbour, number)[:, :: -1 if number == 4 else 1]
        Image.fromarray(pixels).save(f"images/{number}.png")
    arguments = ["--images", "images", "-o", "run", "--minutes", 0.002]
    assert_refused(odet_export("distill", teacher, *arguments), "too few to learn")
    student, original = Checkpoint.load("run"), Checkpoint.load("sar-ships").spec
    assert (student.spec.classes, student.spec.licence) == (original.classes, original.licence)
    assert f"model-labelled by {teacher}" in student.spec.origin
    labels = json.loads(Path("run/teacher-labels.json").read_text())["labels"]
    assert [each["doubtful"].count(False) for each in labels.values()] == [len(SHIPS)] * 5
    if teacher == "sar-ships":  # a checkpoint of our own family is also where the student starts
        assert student.training["history"][-1]["map50"]["the teacher's labels"] > 0.9
    assert_refused(odet_export("distill", "starter", *arguments), "another teacher")
