import json
import logging
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image

from odet_edge import OdetError
from odet_edge.datasets import held_out_images, read_dataset
from odet_edge.geometry import box_corners, normalize_le90
from odet_edge.scenes import find_scenes
from tests.support import random_boxes

CLEAN = "imagesource:GoogleEarth\ngsd:0.5\n0 0 8 0 8 2 0 2 ship 0\n1 1 3 1 3 9 1 9 plane 1\n"


@pytest.fixture
def said(caplog, monkeypatch):
    """The package's messages, which a command in an earlier test keeps to itself."""
    monkeypatch.setattr(logging.getLogger("odet_edge"), "propagate", True)
    return caplog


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


def labelme(**shape):
    return json.dumps({"shapes": [{"label": "ship", **shape}]})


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
    "rolabelimg": {
        "val/a.png": None,
        "val/a.xml": voc(name="ship", robndbox=tags(cx=8, cy=4, w=4, h=12, angle=np.pi / 2)),
    },
    "upright voc": {
        "val/a.png": None,
        "val/a.xml": voc(name="ship", bndbox=tags(xmin=2, ymin=2, xmax=14, ymax=6)),
    },
    "upright yolo": {"val/a.png": None, "val/a.txt": "0 .5 .5 .75 .5", "obj.names": "ship"},
    "yolo outline": {
        "val/a.png": None,
        "val/a.txt": f"{YOLO} 0.125 0.5",
        "val/classes.txt": "car\nship",
    },
    "corners in z order": {"val/a.png": None, "val/a.txt": "2 2 14 2 2 6 14 6 ship"},
    "labelme": {
        "val/a.png": None,
        "val/a.json": labelme(shape_type="rectangle", points=[[14, 6], [2, 2]]),
    },
    "x-anylabeling": {
        "val/a.png": None,
        "val/a.json": labelme(shape_type="rotation", points=POINTS, direction=0.3),
    },
    "metadata beside the image": {
        "val/a.png": None,
        "val/a.txt": "2 2 14 2 14 6 2 6 ship",
        "val/a.json": '{"type": "Feature"}',
        "val/a.xml": "<isd/>",
    },
    "coco": {"images/a.png": None, "annotations/val2017.json": coco(QUAD)},
    "coco outline": {
        "val/a.png": None,
        "val/_annotations.coco.json": coco([8, 2, *QUAD[2:], 2, 2]),
    },
}


def write_files(files):
    """A dataset in `d`, with a 16 by 8 image wherever the text is None."""
    for name, text in files.items():
        (path := Path("d", name)).parent.mkdir(parents=True, exist_ok=True)
        if text is None:
            Image.new("RGB", (16, 8)).save(path)
        else:
            path.write_bytes(text.encode())
    return "d"


@pytest.mark.parametrize("files", LAYOUTS.values(), ids=LAYOUTS)
def test_layouts_are_recognised(files):
    write_files({name: text and f"\ufeff{text}\r\n" for name, text in files.items()})
    (image,) = read_dataset("d", "val")
    np.testing.assert_allclose(image.boxes, [BOX], atol=1e-9)
    assert (image.labels(["ship"]).tolist(), read_dataset("d", "train")) == ([0], [])


TURNED = {"xtl": 2, "ytl": 2, "xbr": 14, "ybr": 6, "rotation": 30}
CVAT_BOX = " ".join(f'{key}="{value}"' for key, value in TURNED.items())
CVAT_COCO = {
    "images": [{"id": "1", "file_name": "a.png"}],
    "categories": [{"id": 1, "name": "ship"}],
    "annotations": [
        {
            "image_id": 1,
            "category_id": "1",
            "iscrowd": "0",
            "segmentation": [],
            "bbox": [2, 2, 12, 4],
            "attributes": {"rotation": 30},
        }
    ],
}
CVAT = {
    "annotations/instances_default.json": json.dumps(CVAT_COCO),
    "annotations.xml": tags(
        annotations=f'<image name="a.png"><box label="ship" {CVAT_BOX}/></image>'
    ),
    "Annotations/a.xml": voc(
        name="ship",
        bndbox=tags(xmin=2, ymin=2, xmax=14, ymax=6),
        attributes=tags(attribute=tags(name="rotation", value=30)),
    ),
}


@pytest.mark.parametrize("name", CVAT)
def test_cvat_turns_boxes_clockwise_about_their_centres(name):
    (image,) = read_dataset(write_files({"images/default/a.png": None, name: CVAT[name]}), "train")
    np.testing.assert_allclose(image.boxes, [(8, 4, 12, 4, np.radians(30))])
    assert not image.difficult.any()


@pytest.mark.parametrize(
    ("ending", "name", "difficult"),
    [
        ("Boeing 737", "Boeing 737", False),
        ("Boeing 737 1", "Boeing 737", True),
        ("ship 2", "ship", True),
        ("1 0", "1", False),
        ("7", "7", False),
    ],
)
def test_dota_class_names_may_have_numbers(ending, name, difficult):
    (image,) = read_dataset(dota_folder(f"0.0 0 8 0 8 2 0 2 {ending}"), "train")
    assert (image.names.tolist(), image.difficult.tolist()) == ([name], [difficult])


def test_yolo_corners_that_were_clamped_to_the_image_are_restored():
    rng = np.random.default_rng(0)
    boxes = rng.uniform([100, 0, 60, 10, 0.3], [300, 15, 120, 20, 1.3], (50, 5))
    boxes[::2, 1] += 185  # at the bottom
    fractions = (box_corners(boxes) / [400, 200]).clip(0, 1).reshape(-1, 8).round(6)
    write_files({"a.txt": "\n".join("0 " + " ".join(map(str, row)) for row in fractions)})
    Image.new("L", (400, 200)).save("d/a.png")
    np.testing.assert_allclose(read_dataset("d", "train")[0].boxes, boxes, atol=0.02)


def test_yolo_fractions_are_of_the_image_as_exif_turns_it():
    write_files({"a.txt": "0 .5 .5 .75 .5"})
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.new("RGB", (8, 16)).save("d/a.jpg", exif=exif)
    np.testing.assert_allclose(read_dataset("d", "train")[0].boxes, [BOX])


def test_upright_boxes_are_pointed_out(said):
    read_dataset(write_files(LAYOUTS["upright yolo"]), "val")
    assert "teach no angle" in said.text


def yolo_files(*images):
    labels = {name.replace("images", "labels") + ".txt": YOLO for name in images}
    return labels | {f"{name}.png": None for name in images}


def stems(source, split):
    return "".join(image.path.stem for image in read_dataset(source, split))


NAMES = "\nnames: [car, ship]"
FOLDERS = yolo_files("images/x/a", "images/x/b", "images/y/c")
SPLITS = {
    "folders": FOLDERS | {"data.yaml": "train: images/x\nval: [images/y]" + NAMES},
    "another machine's root": FOLDERS
    | {"data.yaml": "path: /content/d\ntrain: images/x\nval: images/y\ntest:" + NAMES},
    "windows paths": FOLDERS
    | {"data.yaml": "train: C:\\d\\images\\x\nval: C:\\d\\images\\y" + NAMES},
    "val inside train": FOLDERS | {"data.yaml": "train: images\nval: images/y" + NAMES},
    "only val": FOLDERS | {"ships.yaml": "val: images/y" + NAMES, "args.yaml": "val: true"},
    "lists": yolo_files("images/a", "images/b", "images/c", "images/unlisted")
    | {
        "data.yaml": "path: .\ntrain: t.txt\nval: v.txt\nnames: car, ship",
        "t.txt": "./images/a.png\r\n\r\n./images/b.png",
        "v.txt": "data/images/c.png",
    },
    "lists that no yaml names": FOLDERS
    | {
        "data.yaml": NAMES,
        "train.txt": "data/images/x/a.png\ndata/images/x/b.png",
        "valid.txt": "C:\\d\\images\\y\\c.png",
    },
    "roboflow": yolo_files("train/images/a", "train/images/b", "valid/images/c")
    | {"data.yaml": "train: ../train/images\nval: ../valid/images\ntest: ../test/images" + NAMES},
    "extras": yolo_files("images/train/a", "images/train/b", "images/val/c")
    | {
        "data.yaml": NAMES,
        "classes.txt": "ship\ncar",
        "labels/train_original/a.txt": CLEAN,
        "labels/val_original/c.txt": CLEAN,
        "run/recipe.json": "{}",
        "run/checkpoint.pt": "",
        "run/progress.png": None,
    },
}


@pytest.mark.parametrize("files", SPLITS.values(), ids=SPLITS)
def test_a_yaml_decides_the_splits_and_the_names(files):
    write_files(files)
    for source in ("d", Path("d").absolute(), *Path("d").glob("[ds]*.yaml")):
        assert (stems(source, "train"), stems(source, "val")) == ("ab", "c")
        assert read_dataset(source, "val")[0].names.tolist() == ["ship"]
    assert [path.stem for path in held_out_images("d") if path in find_scenes(["d"])] == ["c"]


def test_a_yaml_may_be_kept_apart_from_its_dataset():
    write_files(FOLDERS)
    Path("configs").mkdir()
    Path("configs/a.yaml").write_text("path: ../d\ntrain: images/x\nval: images/y" + NAMES)
    assert read_dataset("configs/a.yaml", "val")[0].names.tolist() == ["ship"]


def test_a_val_that_is_all_of_train_holds_nothing_out():
    write_files(FOLDERS | {"data.yaml": "train: images\nval: images" + NAMES})
    assert (stems("d", "train"), stems("d", "val")) == ("abc", "")


def test_each_folder_may_have_its_own_names_and_the_same_stems():
    lists = {"labels/x/classes.txt": "car\nship", "labels/y/classes.txt": "ship\nplane"}
    write_files(yolo_files("images/x/a", "images/y/a") | lists)
    assert [image.names.tolist() for image in read_dataset("d", "train")] == [["ship"], ["plane"]]


def test_yolo_is_recognised_after_many_empty_files():
    files = {f"{n}.{end}": text for n in range(101) for end, text in [("png", None), ("txt", "")]}
    images = read_dataset(write_files(files | yolo_files("z") | {"zz.png": None}), "train")
    assert (len(images), sum(len(image.boxes) for image in images)) == (103, 1)


def test_images_that_a_labelling_tool_has_not_saved_are_left_out(said):
    write_files(LAYOUTS["labelme"] | {"val/b.png": None, "val/c.png": None, "val/c.json": ""})
    assert stems("d", "val") == "ac"
    assert "b.png" in said.text


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        (FOLDERS | {"data.yaml": "train: images/typo" + NAMES}, "images/typo, which does not"),
        (FOLDERS | {"data.yaml": "nc: 3" + NAMES}, "nc: 3, but 2 names"),
        (FOLDERS | {"a.yaml": NAMES, "b.yaml": NAMES}, "both list classes"),
        (FOLDERS | {"labels/x/a.txt": YOLO + " 0.9"}, "line 1: .*score"),
        (FOLDERS | {"labels/x/a.txt": "0 2 2 14 2 14 6 2 6"}, "from 0 to 1"),
        (FOLDERS | {"labels/x/lost.txt": YOLO}, "lost.txt has no image"),
        (FOLDERS | {"images/x/a.jpg": None}, "rename one"),
        (FOLDERS | {"images/x/a.json": labelme(points=POINTS)}, "differently"),
        ({"a.png": None, "a.json": labelme(shape_type="point", points=[[1, 1]])}, "shape 1"),
        ({"b.png": None, "all.json": coco(QUAD)}, "no such image"),
        ({"a.png": None, "all.json": coco(QUAD)[:-9]}, "not valid JSON"),
    ],
)
def test_what_is_unclear_is_refused(files, cause):
    with pytest.raises(OdetError, match=cause):
        read_dataset(write_files(files), "train")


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
