import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from odet_edge import OdetError, rotated_iou
from odet_edge.datasets import read_dataset
from odet_edge.geometry import box_corners, normalize_le90
from tests.support import HARBOUR, random_boxes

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


@pytest.mark.parametrize(("gsd", "metres"), [("0.5", 0.5), ("null", None), ("0", None)])
def test_the_gsd_header_is_the_pixel_size(gsd, metres):
    assert read_dataset(dota_folder(CLEAN.replace("0.5", gsd)), "train")[0].pixel_size == metres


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


BOX, QUAD = (8, 4, 12, 4, 0), [2, 2, 14, 2, 14, 6, 2, 6]
POINTS = list(zip(QUAD[::2], QUAD[1::2], strict=True))
CORNERS = ["left_top", "right_top", "right_bottom", "left_bottom"]


def tags(**values):
    return "".join(f"<{name}>{value}</{name}>" for name, value in values.items())


def voc(**members):
    return tags(annotation=tags(object=tags(**members)))


def coco(polygon):
    annotation = {"image_id": 7, "category_id": 3, "segmentation": [polygon]}
    image, category = {"id": 7, "file_name": "x/a.png"}, {"id": 3, "name": "ship"}
    return json.dumps({"images": [image], "annotations": [annotation], "categories": [category]})


SSDD = {
    f"{axis}{i}": v
    for i, point in enumerate(POINTS, 1)
    for axis, v in zip("xy", point, strict=True)
}
DIOR = dict(zip([f"{axis}_{corner}" for corner in CORNERS for axis in "xy"], QUAD, strict=True))
HRSC = tags(mbox_cx=8, mbox_cy=4, mbox_w=4, mbox_h=12, mbox_ang=np.pi / 2)
FAIR1M = "".join(tags(point=f"{x},{y}") for x, y in POINTS + POINTS[:1])
YOLO = "1 " + " ".join(f"{x / 16} {y / 8}" for x, y in POINTS)
LAYOUTS = {
    "ssdd": {
        "JPEGImages/a.jpg": None,
        "Annotations/a.xml": voc(name="ship", rotated_bndbox=tags(**SSDD)),
        "ImageSets/Main/val.txt": "a",
    },
    "dior-r": {
        "JPEGImages-trainval/a.jpg": None,
        "Annotations/Oriented Bounding Boxes/a.xml": voc(name="ship", robndbox=tags(**DIOR)),
        "Annotations/Horizontal Bounding Boxes/a.xml": voc(name="ship"),
        "ImageSets/Main/val.txt": "a",
    },
    "hrsc": {
        "FullDataSet/AllImages/a.bmp": None,
        "FullDataSet/Annotations/a.xml": tags(HRSC_Image=tags(HRSC_Objects=tags(HRSC_Object=HRSC))),
        "ImageSets/val.txt": "a",
    },
    "fair1m": {
        "validation/images/a.png": None,
        "validation/labelXml/a.xml": voc(possibleresult=tags(name="Ship"), points=FAIR1M),
    },
    "yolo": {
        "images/val/a.png": None,
        "labels/val/a.txt": YOLO,
        "data.yaml": "names: {0: no, 1: ship}",
    },
    "yolo by split": {
        "valid/images/a.png": None,
        "valid/labels/a.txt": YOLO,
        "classes.txt": "car\nship",
    },
    "coco": {"images/a.png": None, "annotations/val2017.json": coco(QUAD)},
    "coco outline": {
        "val/a.png": None,
        "val/_annotations.coco.json": coco([8, 2, *QUAD[2:], 2, 2]),
    },
}


@pytest.mark.parametrize("files", LAYOUTS.values(), ids=LAYOUTS)
def test_layouts_are_recognised(files):
    for name, text in files.items():
        (path := Path("d", name)).parent.mkdir(parents=True, exist_ok=True)
        if text is None:
            Image.new("RGB", (16, 8)).save(path)
        else:
            path.write_bytes(f"\ufeff{text}\r\n".encode())
    (image,) = read_dataset("d", "val")
    np.testing.assert_allclose(image.boxes, [BOX], atol=1e-9)
    assert (image.labels(["ship"]).tolist(), read_dataset("d", "train")) == ([0], [])


def test_geojson_beside_a_scene(detector):
    found = detector.detect(shutil.copy(HARBOUR, "a.tif"))
    found.save("a.geojson")
    (image,) = read_dataset(".", "train")
    np.testing.assert_allclose(rotated_iou(image.boxes, found.boxes).diagonal(), 1, atol=1e-3)


@pytest.mark.parametrize(
    ("folder", "marker"),
    [
        ("hrsc_xml", "<HRSC_Object>"),
        ("ssdd_xml", "<object>"),
        ("dior_r_xml", "<object>"),
        ("dota_header", None),
        ("dota_noheader", None),
        ("yolo_obb", None),
        ("hrsid_coco", '"segmentation"'),
    ],
)
def test_no_label_of_a_real_file_is_lost(data, folder, marker):
    expected = 0
    for path in (data / "labels" / folder).iterdir():
        text = Path(shutil.copy(path, path.name.replace("_test", ""))).read_text()
        lines = [line for line in text.splitlines() if line.count(" ") >= 8]
        expected += text.count(marker) if marker else len(lines)
        is_coco = path.suffix == ".json"
        for name in (
            [i["file_name"] for i in json.loads(text)["images"]] if is_coco else [path.name]
        ):
            Image.new("L", (1024, 1024)).save(Path(name).with_suffix(".png"))
    boxes = np.concatenate([image.boxes for image in read_dataset(".", "train")])
    assert len(boxes) == expected > 0
    assert boxes[:, 3].min() > 1
