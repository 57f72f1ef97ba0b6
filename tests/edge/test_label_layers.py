"""Labels from a GIS, and our own results as labels."""

import json
import shutil
from pathlib import Path

import numpy as np
import pyogrio.raw
import pytest
import shapely
from PIL import Image
from rasterio import Affine
from shapely import affinity

from odet_edge import OdetError, rotated_iou
from odet_edge.datasets import read_dataset
from tests.support import HARBOUR, UTM, invoke, polygon, write_raster

BOXES = np.array([[30, 30, 40, 10, 0.5], [70, 70, 30, 10, -1], [150, 50, 40, 10, 0.2]])


def scenes(*names):
    """100 px scenes side by side, so the first has two of `BOXES` and the second has one."""
    for column, name in enumerate(names):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        transform = Affine(0.5, 0, 500_000 + 50 * column, 0, -0.5, 6_000_000)
        write_raster(name, np.zeros((100, 100), np.uint8), transform=transform)


def on_map(box):
    return affinity.affine_transform(polygon(box), UTM["transform"].to_shapely())


def write_layer(path, shapes, layer=None, **fields):
    columns = [
        np.array(values, object if isinstance(values[0], str) else None)
        for values in fields.values()
    ]
    wkb = shapely.to_wkb(np.array(shapes, object))
    pyogrio.raw.write(
        path, wkb, columns, list(fields), layer=layer, crs=UTM["crs"], geometry_type="Unknown"
    )


@pytest.mark.parametrize("name", ["labels.geojson", "labels.gpkg", "labels/ships.shp"])
def test_one_layer_labels_many_scenes(name):
    scenes("train/a.tif", "val/b.tif", "val/empty.tif")
    Path("labels").mkdir()
    two_ships = shapely.MultiPolygon([on_map(BOXES[0]), on_map(BOXES[1])])
    far_away = on_map([5000, 0, 40, 10, 0])
    write_layer(name, [two_ships, None, on_map(BOXES[2]), far_away], Class=["ship"] * 4)
    write_layer("zones.geojson", [on_map([50, 50, 90, 90, 0])], name=["north basin"])
    (a,), (b, empty) = read_dataset(".", "train"), read_dataset(".", "val")
    np.testing.assert_allclose(a.boxes, BOXES[:2], atol=0.01)
    np.testing.assert_allclose(b.boxes, BOXES[2:] - [100, 0, 0, 0, 0], atol=0.01)
    assert (a.names.tolist(), len(empty.boxes)) == (["ship", "ship"], 0)


def test_an_object_that_is_mostly_outside_its_scene_is_difficult():
    scenes("a.tif")
    boxes = [[x, 50, 40, 10, 0] for x in (85, 110, 130)]
    write_layer("a.geojson", list(map(on_map, boxes)), class_id=[1, 0, 0])
    Path("classes.txt").write_text("car\nship")
    (image,) = read_dataset(".", "train")
    assert (image.names.tolist(), image.difficult.tolist()) == (["ship", "car"], [False, True])


def test_layers_add_up_but_a_copy_does_not():
    scenes("a.tif")
    write_layer("all.gpkg", [on_map(BOXES[0])], layer="ships", label=["ship"])
    write_layer("all.gpkg", [on_map(BOXES[1])], layer="cars", label=["car"])
    write_layer("copy.geojson", [on_map(BOXES[1])], label=["car"])
    assert sorted(read_dataset(".", "train")[0].names) == ["car", "ship"]
    write_layer("edited.geojson", list(map(on_map, BOXES)), label=["ship"] * 3)
    with pytest.raises(OdetError, match="differently"):
        read_dataset(".", "train")


def test_an_object_across_the_antimeridian_is_one():
    transform = Affine(1e-5, 0, 179.9995, 0, -1e-5, 0.0005)
    write_raster("a.tif", np.zeros((100, 100), np.uint8), crs="EPSG:4326", transform=transform)
    halves = shapely.box(179.9998, 0, 180, 1e-4) | shapely.box(-180, 0, -179.9998, 1e-4)
    feature = {"geometry": halves.__geo_interface__, "properties": {"class": "ship"}}
    Path("ships.geojson").write_text(json.dumps({"features": [feature]}))
    np.testing.assert_allclose(
        read_dataset(".", "train")[0].boxes, [[50, 45, 40, 10, 0]], atol=0.01
    )


@pytest.mark.parametrize(
    ("shapes", "fields", "cause"),
    [
        ([on_map(BOXES[0])], {"vessel": ["tug"]}, "called class.*vessel"),
        ([on_map(box) for box in BOXES[:2]], {"label": ["tug", None]}, "feature 2: the class"),
        ([on_map([9000, 0, 9, 9, 0])], {"label": ["tug"]}, "CRS"),
        ([on_map(BOXES[0]), on_map(BOXES[1]).centroid], {"label": ["a", "b"]}, "2: it is a Point"),
    ],
)
def test_a_layer_that_cannot_be_labels_is_refused(shapes, fields, cause):
    scenes("a.tif")
    write_layer("labels.geojson", shapes, **fields)
    with pytest.raises(OdetError, match=cause):
        read_dataset(".", "train")


@pytest.mark.parametrize(
    ("scene", "output"),
    [
        ("a.tif", "d"),
        ("a.png", "d"),
        ("a.png", "d/labels/"),
        ("a.tif", "d/a.geojson"),
        ("a.tif", "d/all.gpkg"),
        ("a.png", "d/all.gpkg"),
        ("a.png", "d/a.gpkg"),
        ("a.tif", "d/a.json"),
    ],
)
def test_our_results_are_labels(detector, harbour, scene, output):
    Path("d").mkdir()
    if scene.endswith(".tif"):
        shutil.copy(HARBOUR, Path("d", scene))
    else:
        Image.fromarray(harbour).save(Path("d", scene))
    invoke("detect", "d", "-o", output, "--provider", "cpu")
    found = detector.detect(Path("d", scene))
    (image,) = read_dataset("d", "train")
    assert image.labels(found.class_names).tolist() == found.labels.tolist() != []
    np.testing.assert_allclose(rotated_iou(image.boxes, found.boxes).diagonal(), 1, atol=0.01)

    for name in ("a.geojson", "a.gpkg"):  # under the scene's own stem, these would be rivals
        Path("d", name).unlink(missing_ok=True)
    Path("d/a.txt").write_text("0 0 8 0 8 2 0 2 corrected")
    assert read_dataset("d", "train")[0].names.tolist() == ["corrected"]


def test_results_of_overlapping_scenes_keep_to_their_own():
    for name in ("may.tif", "june.tif"):
        scenes(name)
    fields = {"class": ["ship"] * 2, "scene": ["may.tif", None]}  # the second was drawn in later
    write_layer("ships.gpkg", list(map(on_map, BOXES[:2])), **fields)
    assert [len(image.boxes) for image in read_dataset(".", "train")] == [1, 2]
