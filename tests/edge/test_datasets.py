from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from odet_edge import OdetError
from odet_edge.datasets import LabelledImage, read_dataset
from odet_edge.evaluation import best_f1_threshold, rank_detections
from odet_edge.geometry import box_corners, normalize_le90
from tests.support import random_boxes

CLEAN = "imagesource:GoogleEarth\ngsd:0.5\n0 0 8 0 8 2 0 2 ship 0\n1 1 3 1 3 9 1 9 plane 1\n"


def dota_folder(text):
    for folder in ("d/train/images", "d/train/labelTxt"):
        Path(folder).mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (16, 16)).save("d/train/images/a.b.png")
    Path("d/train/labelTxt/a.b.txt").write_bytes(text if isinstance(text, bytes) else text.encode())
    return "d"


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n\r\n"),
        CLEAN.replace(" ", "\t").upper(),
        CLEAN.replace(" ", ", "),
        CLEAN.split("\n", 2)[2].replace("ship 0", "ship").strip(),
    ],
)
def test_dota_text_as_people_save_it(text):
    (image,) = read_dataset(dota_folder(text), "train")
    np.testing.assert_allclose(image.boxes, [(4, 1, 8, 2, 0), (2, 5, 8, 2, -np.pi / 2)])
    assert image.labels(["plane", "ship"]).tolist() == [1, 0]
    assert image.difficult.tolist() == [False, True]


def test_any_boxes_survive_the_text_format():
    boxes = normalize_le90(random_boxes(0, 200))
    lines = [
        " ".join(map(repr, quad)) + " ship 0" for quad in box_corners(boxes).reshape(-1, 8).tolist()
    ]
    np.testing.assert_allclose(read_dataset(dota_folder("\n".join(lines)), "train")[0].boxes, boxes)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CLEAN + "1 2 3 ship", r"a\.b\.txt, line 5"),
        (CLEAN + "0 0 8 0 8 2 0 nan ship", "line 5"),
        (CLEAN + "0 0 8 0 8 2 0 2", "class name is missing"),
        (CLEAN + "0,5 0,5 8,5 0,5 8,5 2,5 0,5 2,5 ship 0", "line 5"),
        (CLEAN + "0 0.1 0.1 0.8 0.1 0.8 0.2 0.1 0.2", "line 5"),
        (CLEAN + "0 0 8 0 8 2 0 2 ship 0.93", "line 5"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_bad_label_is_named_and_never_dropped(text, cause):
    with pytest.raises(OdetError, match=cause):
        read_dataset(dota_folder(text), "train")


def test_an_image_with_no_label_file_is_not_taken_for_empty():
    Image.new("RGB", (4, 4)).save(Path(dota_folder(CLEAN), "train/images/c.jpg"))
    with pytest.raises(OdetError, match=r"c\.jpg has no label file"):
        read_dataset("d", "train")


def test_real_datasets_have_their_published_counts(data):
    aerial = read_dataset(data / "aerial", "val")
    names = np.concatenate([image.names[~image.difficult] for image in aerial])
    assert (len(aerial), (names == "plane").sum(), (names == "ship").sum()) == (200, 418, 1894)
    assert [len(read_dataset(data / "ssdd", split)) for split in ("train", "val")] == [789, 114]


def ranking(detector, detections, objects, difficult=()):
    """Ship detections as (x, width, score), against ships that are 10 px squares at these x."""
    blank = detector.detect(np.zeros((1, 1), "u1"))
    boxes = np.reshape([(x, 0, width, 10, 0) for x, width, _ in detections], (-1, 5)).astype(float)
    scores = np.array([score for *_, score in detections])
    found = replace(blank, boxes=boxes, scores=scores, labels=np.ones(len(scores), int))
    squares = np.array([(x, 0, 10, 10, 0) for x in objects], float)
    truth = LabelledImage(
        Path(), squares, np.full(len(objects), "ship"), np.isin(objects, difficult)
    )
    (only,) = rank_detections([(found, truth)]).values()
    return only


@pytest.mark.parametrize(
    ("detections", "objects", "difficult", "expected"),
    [
        ([(0, 10, 0.9)], [0, 50], [], 6 / 11),
        ([(50, 10, 0.9), (0, 10, 0.8)], [0, 50], [50], 1),
        ([(0, 20, 0.9)], [0], [], 0),
        ([], [0], [], 0),
        ([(0, 10, 0.9), (1, 10, 0.8), (50, 10, 0.7)], [0, 50], [], (6 + 5 * 2 / 3) / 11),
    ],
    ids=["half found", "difficult ignored", "IoU exactly a half", "none", "a repeat is a miss"],
)
def test_average_precision(detector, detections, objects, difficult, expected):
    assert ranking(detector, detections, objects, difficult).average_precision() == pytest.approx(
        expected
    )


def test_the_best_threshold_parts_hits_from_misses(detector):
    ranked = ranking(detector, [(0, 10, 0.9), (50, 10, 0.6), (99, 10, 0.4)], [0, 50])
    assert 0.4 < best_f1_threshold([ranked]) <= 0.6
