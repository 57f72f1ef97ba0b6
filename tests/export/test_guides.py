"""The guides that train or export, run from their pages with each run cut to seconds."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import geopandas
import pytest
import rasterio
from shapely import affinity

import odet_edge
from examples.make_harbour import SHIPS
from odet_edge import Detector, rotated_iou
from odet_edge.datasets import read_dataset
from odet_export import distill
from odet_export.training.recipe import load_recipe
from tests.manual import Guide
from tests.support import UTM, polygon, write_raster

SHORT_RUN = {"steps": 4, "crops": (128,), "batch_size": 4, "learning_rate": 1e-4}
TRANSFORM = UTM["transform"] @ rasterio.Affine.scale(6)  # the sample's pixels of 3 m
SIDE = 192
# The left and top of squares of the sample that hold whole ships.
CORNERS = {"north": (672, 0), "south": (672, 300), "east": (480, 0)}


def write_square(path, harbour, place):
    left, top = CORNERS[place]
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    pixels = harbour[top : top + SIDE, left : left + SIDE]
    write_raster(path, pixels, transform=TRANSFORM @ rasterio.Affine.translation(left, top))


def assert_finds_the_ship(path):
    """The square `east` has one."""
    (found,) = odet_edge.load(path)
    boxes = found.boxes + [*CORNERS["east"], 0, 0, 0]
    assert rotated_iou(boxes, SHIPS[[3]]).max() > 0.3


def correct_as_in_qgis(path):
    """Delete the model's boxes, and draw the true ones in the same layer."""
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("DELETE FROM detections")
    outlines = [affinity.affine_transform(polygon(box), TRANSFORM.to_shapely()) for box in SHIPS]
    drawn = geopandas.GeoDataFrame({"class": "ship", "geometry": outlines}, crs=UTM["crs"])
    drawn.to_file(path, layer="detections", mode="a")


def test_labelling_in_qgis_and_training(harbour):
    for split, place in (("train", "north"), ("train", "south"), ("val", "east")):
        write_square(f"my-dataset/{split}/{place}.tif", harbour, place)
    write_square("new-scene.tif", harbour, "east")
    # So short a run needs weights that already find these radar ships well.
    recipe = {"extends": "edge", "init": "sar-ships", **SHORT_RUN}
    Path("short.json").write_text(json.dumps(recipe))
    guide = Guide("train-with-qgis.md", {"train edge ": "train short.json ", " --minutes 30": ""})

    guide.follow(until="## 3. Label")
    correct_as_in_qgis("my-dataset/labels.gpkg")
    guide.follow()

    assert [len(image.boxes) for image in read_dataset("my-dataset", "train")] == [2, 3]
    assert Path("runs/mine/samples.png").exists()
    assert Path("mistakes.html").exists()
    spec = Detector("mine-int8.onnx").spec
    assert (spec.classes, spec.precision) == (("ship",), "int8")
    assert_finds_the_ship("found.gpkg")


@pytest.mark.xdist_group("rotated_rtmdet")
def test_making_a_published_model_fast(harbour, published, monkeypatch):
    for place in CORNERS:
        write_square(f"my-images/{place}.tif", harbour, place)
    write_square("scene.tif", harbour, "east")
    short = load_recipe("edge").model_copy(update=SHORT_RUN)
    monkeypatch.setattr(distill, "load_recipe", lambda name: short)
    changes = {
        # A test cannot count on the Hub for the published checkpoint, so a local one of the same
        # layout stands in. Its weights are noise, which fails the INT8 check and teaches nothing.
        "hf://rotated_rtmdet_dota_le90_3x": f"{published('rotated_rtmdet').path} --force",
        "distill rtmdet-int8.onnx": "distill sar-ships",
        " --minutes 20": "",
    }

    guide = Guide("speed-up-a-model.md", changes).follow()

    assert "\nrotated_rtmdet_dota_le90_3x " in guide.output  # the zoo lists the guide's model
    (found,) = odet_edge.load("found.gpkg")
    model = found.record["model"]
    assert (model["architecture"], model["precision"]) == ("rotated_rtmdet", "int8")
    assert "agreement with the teacher" in guide.output
    assert_finds_the_ship("found-fast.gpkg")
