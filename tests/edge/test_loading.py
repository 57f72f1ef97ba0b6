"""Saved results open again, as written and as GDAL or a spreadsheet saves them."""

import csv
import json
import pickle
import shutil
from dataclasses import replace
from pathlib import Path

import geopandas
import numpy as np
import pandas
import pytest
import shapely
from rasterio import Affine
from shapely import affinity

from odet_edge import OdetError, load
from odet_edge.formats import save
from odet_edge.scenes import reopen_scene
from tests.edge.made_up import RESULTS_0_1_0, made_up
from tests.edge.test_formats import HOSTILE, linear_rpc, lonlat_grid
from tests.support import HARBOUR, assert_refused, invoke

SUFFIXES = [".geojson", ".gpkg", ".csv", ".json"]
GEOREFERENCES = {
    "utm": {},
    "antimeridian": {"crs": "EPSG:4326", "transform": Affine(1e-5, 0, 179.998, 0, -1e-5, 0)},
    "gcps": lonlat_grid(20),
    "rpcs": linear_rpc(),
}


def class_column(found):
    return [found.class_names[label] for label in found.labels]


def assert_same_objects(loaded, found, pixels=0.05):
    assert class_column(loaded) == class_column(found)
    np.testing.assert_allclose(loaded.scores, found.scores, atol=1e-5)
    np.testing.assert_allclose(loaded.boxes, found.boxes, atol=pixels)
    if found.is_georeferenced:
        np.testing.assert_allclose(loaded.lonlat, found.lonlat, atol=1e-7)
        np.testing.assert_allclose(loaded.length_m, found.length_m, rtol=0.01)


def read_frame(path):
    return geopandas.read_file(path, layer="detections" if path.endswith(".gpkg") else None)


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("kind", GEOREFERENCES)
def test_a_result_loads_whole_without_its_scene(suffix, kind):
    found = made_up(**GEOREFERENCES[kind])
    notes = np.array([*HOSTILE, "'=1", *[None] * 15], object)
    found = replace(
        found,
        scene=replace(found.scene, acquired="2026-05-01T10:00:00Z"),
        columns={"zone": notes, '100% "sure"': notes[::-1]},
    )
    found.save(f"a{suffix}")
    Path("scene.tif").unlink()
    (loaded,) = load(f"a{suffix}")
    assert_same_objects(loaded, found, pixels=0.15)
    assert (loaded.scene.name, loaded.acquired) == ("scene.tif", "2026-05-01T10:00:00Z")
    assert {name: list(values) for name, values in loaded.columns.items()} == {
        name: list(values) for name, values in found.columns.items()
    }


@pytest.mark.parametrize("suffix", SUFFIXES[1:])
def test_pixels_with_a_stated_size_have_metres(suffix):
    found = made_up(crs=None, transform=None)
    found = replace(found, scene=replace(found.scene, pixel_size=(2, 2)))
    assert found.lonlat is None
    np.testing.assert_allclose(found.length_m, 2 * found.boxes[:, 2])
    found.save(f"a{suffix}")
    (loaded,) = load(f"a{suffix}")
    assert_same_objects(loaded, found)
    np.testing.assert_allclose(loaded.length_m, found.length_m, atol=0.01)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_scenes_of_one_name_and_other_classes_stay_apart(suffix):
    first, second = made_up("a/scene.tif"), made_up("b/scene.tif", seed=1)
    second = replace(second, class_names=("buoy", "raft"))
    save([first, second], f"both{suffix}")
    loaded = load(f"both{suffix}")
    assert [found.scene.name for found in loaded] == ["a/scene.tif", "b/scene.tif"]
    assert [found.scene.path for found in loaded] == [first.scene.path, second.scene.path]
    assert_same_objects(loaded[0], first)
    assert_same_objects(loaded[1], second)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_no_objects_load_and_convert(suffix):
    made_up(count=0).save(f"a{suffix}")
    for target in [*SUFFIXES, ".html", ".txt"]:
        assert invoke("convert", f"a{suffix}", "-o", f"b{target}").exit_code == 0
    assert [len(found) for found in load("b.geojson")] == [0]


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_results_of_0_1_0(suffix):
    expected = json.loads((RESULTS_0_1_0 / "harbour.json").read_text())["results"][0]
    frame = geopandas.read_file(RESULTS_0_1_0 / "harbour.geojson")
    shutil.copy(RESULTS_0_1_0 / f"harbour{suffix}", ".")
    (alone,) = load(f"harbour{suffix}")
    assert alone.counts() == {"ship": 12}
    if suffix != ".json":
        np.testing.assert_allclose(alone.length_m, frame.length_m, atol=0.01)
        alone.save("report.html")
    if suffix in (".geojson", ".gpkg"):
        assert_refused(invoke("convert", f"harbour{suffix}", "-o", "a.txt"), "--scenes")
    (found,) = load(f"harbour{suffix}", scenes=HARBOUR.parent)
    np.testing.assert_allclose(found.boxes, [p["bbox"] for p in expected["predictions"]], atol=0.01)
    np.testing.assert_allclose(found.length_m, frame.length_m, atol=0.01)


@pytest.mark.parametrize("suffix", [".geojson", ".gpkg", ".csv"])
def test_a_layer_that_was_corrected_in_a_gis(suffix):
    found = made_up()
    found.save("a.gpkg")
    frame = read_frame("a.gpkg").drop(index=1)
    frame.loc[0, "geometry"] = affinity.translate(frame.geometry[0], 5, 0)
    frame.loc[2, "class"] = "wreck"
    frame.loc[3, "class"] = "Buoy "
    frame["checked_by"] = "Zoë"
    corners = [(500_010, 5_999_950), (500_040, 5_999_950), (500_040, 5_999_956)]
    drawn = shapely.Polygon([*corners, (500_020, 5_999_956), (500_010, 5_999_954)])
    added = geopandas.GeoDataFrame({"class": ["ship"] * 2}, geometry=[drawn, None], crs=frame.crs)
    frame = pandas.concat([frame, added], ignore_index=True)
    frame.geometry = [shapely.MultiPolygon([p]) if p else None for p in frame.geometry]
    options = {"GEOMETRY": "AS_WKT"} if suffix == ".csv" else {}
    frame.to_crs(4326 if options else 3857).to_file(f"edited{suffix}", **options)

    messages = invoke("convert", f"edited{suffix}", "-o", "b.json").stderr
    for words in ("21 was left out", "given the score 1", "20 was made the smallest rectangle"):
        assert words in messages
    (loaded,) = load("b.json")
    assert loaded.counts() == {"ship": 10, "wreck": 1, "buoy": 9}
    np.testing.assert_allclose(loaded.boxes[0], [50, 94, 60, 12, 0], atol=0.2)
    np.testing.assert_allclose(loaded.boxes[1], found.boxes[0] + [10, 0, 0, 0, 0], atol=0.1)
    assert loaded.columns["checked_by"].tolist() == [None] + ["Zoë"] * 19


def test_scenes_that_0_1_0_gave_one_name_load_apart():
    document = json.loads((RESULTS_0_1_0 / "harbour.json").read_text())
    document["results"] *= 2
    document["metadata"]["scenes"] *= 2
    Path("a.json").write_text(json.dumps(document))
    assert [len(found) for found in load("a.json")] == [12, 12]


def test_a_csv_with_only_centres_and_measures_keeps_its_outlines():
    found = made_up()
    found.save("a.csv")
    pandas.read_csv("a.csv").drop(columns=["wkt", "cx", "cy", "w", "h", "angle"]).to_csv("b.csv")
    assert_same_objects(load("b.csv")[0], found)


def test_the_ground_height_of_rpcs_is_kept():
    profile = linear_rpc()
    profile["rpcs"].samp_num_coeff[3] = 0.1  # a view from off nadir
    found = made_up(**profile)
    raised = replace(found.scene, georeference=replace(found.scene.georeference, height=400))
    found = replace(found, scene=raised)
    found.save("a.json")
    assert_same_objects(load("a.json")[0], found)


def test_a_csv_from_a_european_spreadsheet():
    found = made_up()
    found.save("a.csv")
    pandas.read_csv("a.csv").to_csv(
        "b.csv", sep=";", decimal=",", index=False, encoding="utf-8-sig"
    )
    assert_same_objects(load("b.csv")[0], found)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_damaged_file_is_named(suffix):
    made_up().save(f"a{suffix}")
    content = Path(f"a{suffix}").read_bytes()
    for damaged in (b"", b"\xff\xfe\xfd junk", content[: len(content) * 3 // 5 - 7]):
        Path(f"b{suffix}").write_bytes(damaged)
        with pytest.raises(OdetError, match=rf"b\{suffix}"):
            load(f"b{suffix}")


def test_another_scene_of_the_same_name_is_not_shown():
    made_up().save("a.geojson")
    made_up(seed=1)
    assert load("a.geojson")[0].scene.path is None


def test_a_mosaic_is_resumed_and_shown_after_a_move():
    made_up("old/tiles/a.tif")
    made_up("old/tiles/b.tif", transform=Affine(0.5, 0, 500_200, 0, -0.5, 6_000_000))
    invoke("detect", "old/tiles", "--mosaic", "-o", "old/out")
    Path("old").rename("new")
    again = invoke("detect", "new/tiles", "--mosaic", "-o", "new/out", "--resume")
    assert "already finished" in again.stderr
    (result,) = Path("new/out").iterdir()
    with reopen_scene(load(result)[0].scene) as scene:
        assert scene.read_all().shape == (200, 800, 3)


def test_convert_filters_and_joins():
    east = made_up("east.tif", transform=Affine(0.5, 0, 500_200, 0, -0.5, 6_000_000))
    west = made_up("west.tif", seed=1)
    east.save("out/east.detections.geojson")
    west.save("out/west.detections.gpkg")
    options = "--score", 0.5, "--classes", "Ship", "--length", "10,"
    result = invoke("convert", "out", "-o", "all.csv", *options)
    kept = [f[(f.scores >= 0.5) & (f.labels == 0) & (f.length_m >= 10)] for f in (east, west)]
    rows = list(csv.DictReader(Path("all.csv").read_text().splitlines()))
    assert [row["scene"] for row in rows] == [f.scene.name for f in kept for _ in range(len(f))]
    assert f"{len(rows)} ship in 2 scenes; filtered out {40 - len(rows)}" in result.stderr
    assert "overlap" not in result.stderr  # they only touch
    made_up("middle.tif", transform=Affine(0.5, 0, 500_100, 0, -0.5, 6_000_000)).save("c.json")
    assert invoke("convert", "out", "c.json", "-o", "all.csv").stderr.count("overlap") == 1
    assert_refused(invoke("convert", "out", "-o", "x.csv", "--classes", "car"), "ship, buoy")
    assert_refused(invoke("convert", "c.json", "-o", "c.json", "--overwrite"), "one of the inputs")


def test_geopandas_takes_detections_in_one_call():
    found = made_up()
    found.save("a.geojson")
    frame, saved = geopandas.GeoDataFrame.from_features(found), read_frame("a.geojson")
    assert shapely.equals_exact(frame.geometry.values, saved.geometry.values, 1e-7).all()
    assert frame.drop(columns="geometry").to_dict() == saved.drop(columns="geometry").to_dict()
    np.testing.assert_allclose(shapely.get_coordinates(frame.centroid), found.lonlat, atol=1e-8)


def test_a_pickle_carries_no_pixels(detector, harbour):
    found = detector.detect(harbour)
    pickled = pickle.dumps(found)
    assert len(pickled) < harbour.size / 20
    assert_same_objects(pickle.loads(pickled), found, pixels=0)
    assert pickle.loads(pickle.dumps(made_up())).scene.path.name == "scene.tif"
