"""Only our own unedited output is replaced."""

import json
import os
import shutil
import sqlite3
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pyogrio
import pytest
import rasterio
from PIL import Image

from odet_edge import Detections, Detector, OdetError, load
from odet_edge.cli.destinations import Destinations
from odet_edge.files import replacing, require_replaceable
from odet_edge.formats import SUFFIXES, save
from odet_edge.inference.model_file import locate
from odet_edge.scenes import open_scene
from tests.edge.made_up import RESULTS_0_1_0, made_up
from tests.edge.test_vectors import SQUARES, write_layer
from tests.support import HARBOUR, assert_refused, invoke

RECORD = {"model": {"sha256": "a"}, "options": {"score": 0.5}}


def test_sealed_files_still_open():
    for name in ("a.png", "a.jpg"):
        with replacing(name, sealed=True) as draft:
            Image.new("L", (8, 8), 200).save(draft)
        assert Image.open(name).getpixel((7, 7)) == 200
        require_replaceable(name)
    with replacing("a.json", sealed=True) as draft:
        draft.write_text(json.dumps({"a": {"b": 1}}, indent=1))
    assert json.loads(Path("a.json").read_text())["a"] == {"b": 1}
    require_replaceable("a.json")


def test_a_model_from_another_run_is_kept():
    with replacing("m.onnx", sealed=True, origin="runs/a") as draft:
        shutil.copy(locate(None, "cpu"), draft)
    assert Detector("m.onnx").spec == Detector().spec
    assert onnx.load("m.onnx").metadata_props[-1].key == "odet_checksum"
    require_replaceable("m.onnx")
    require_replaceable("m.onnx", origin="runs/a")
    with pytest.raises(OdetError, match=r"another source.*--overwrite"):
        require_replaceable("m.onnx", origin="runs/b")


def edit(path):
    if path.endswith(".gpkg"):
        with closing(sqlite3.connect(path)) as database, database:
            database.execute("DELETE FROM detections WHERE fid = 2")
    else:
        Path(path).write_bytes(Path(path).read_bytes().replace(b"buoy", b"raft", 1))


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_our_output_is_replaced_until_it_is_edited(suffix):
    found, path = made_up(), f"a{suffix}"
    for results in ([found[:0]], [found[:0], found[:0]], [found[:5]], [found]):
        save(results, path)
    edit(path)
    edited = Path(path).read_bytes()
    with pytest.raises(OdetError, match=r"edited.*--overwrite"):
        found.save(path)
    assert Path(path).read_bytes() == edited
    found.save(path, overwrite=True)
    Path(path).chmod(0o444)
    with pytest.raises(OdetError, match="read-only"):
        found.save(path)


def test_a_private_file_stays_private():
    found = made_up()
    found.save("a.csv")
    Path("a.csv").chmod(0o600)
    mode = Path("a.csv").stat().st_mode
    found.save("a.csv")
    assert Path("a.csv").stat().st_mode == mode


def test_ground_truth_and_pictures_are_kept():
    Path("truth.txt").write_text("1 1 9 1 9 5 1 5 ship 0\n")
    Image.new("L", (64, 64)).save("source.png")
    assert_refused(invoke("detect", HARBOUR, "-o", "truth.txt"), "--overwrite")
    assert_refused(invoke("detect", HARBOUR, "--preview", "source.png"), "--overwrite")
    assert sorted(os.listdir()) == ["source.png", "truth.txt"]


def test_nothing_replaces_a_file_that_a_scene_is_read_from():
    Image.new("L", (64, 64)).save("source.png")
    source = '<SourceFilename relativeToVRT="1">source.png</SourceFilename>'
    band = f'<VRTRasterBand dataType="Byte"><SimpleSource>{source}</SimpleSource></VRTRasterBand>'
    Path("a.vrt").write_text(f'<VRTDataset rasterXSize="64" rasterYSize="64">{band}</VRTDataset>')
    with pytest.raises(OdetError, match="one of the inputs"):
        Destinations("a.json", "source.png", [Path("a.vrt")], [], overwrite=True)


def test_a_project_geopackage_keeps_its_layers_while_it_is_open():
    write_layer("project.gpkg", SQUARES, layer="berths")
    found = made_up()
    save([found, made_up("b.tif", crs="EPSG:32632")], "project.gpkg")
    with closing(sqlite3.connect("project.gpkg")) as gis:
        gis.execute("PRAGMA journal_mode = WAL")
        with gis:
            gis.execute("DELETE FROM berths WHERE fid = 1")  # this is only in the -wal file
        found[:3].save("project.gpkg")
        assert gis.execute("SELECT count(*) FROM detections").fetchone() == (3,)
    assert set(pyogrio.list_layers("project.gpkg")[:, 0]) == {
        "berths",
        "detections",
        "layer_styles",
    }
    assert len(pyogrio.raw.read("project.gpkg", layer="berths")[2]) == 2
    assert len(pyogrio.raw.read("project.gpkg", layer="detections")[2]) == 3


def test_a_failed_write_leaves_a_geopackage_as_it_was():
    found = made_up()
    found.save("a.gpkg")
    with pytest.raises(OdetError, match="cannot write"):
        replace(found, columns={"note": np.array([object()] * 20)}).save("a.gpkg")
    assert len(load("a.gpkg")[0]) == 20


def test_the_users_own_layer_named_detections_is_kept():
    write_layer("a.gpkg", SQUARES, layer="detections")
    write_layer("a.gpkg", SQUARES, layer="detections_2")
    found = made_up()
    with pytest.raises(OdetError, match=r"another program.*--overwrite"):
        found.save("a.gpkg")
    save([found, made_up("b.tif", crs="EPSG:32632")], "a.gpkg", overwrite=True)
    assert len(pyogrio.raw.read("a.gpkg", layer="detections_2")[2]) == len(SQUARES)
    assert [len(each) for each in load("a.gpkg")] == [20, 20]


def resume(folder, *scenes, inputs=(), record=RECORD, overwrite=False):
    """What `detect --resume` does with its destinations. Gives the scenes that it searched."""
    paths = list(map(Path, scenes))
    destinations = Destinations(folder, None, paths, list(map(Path, inputs)), overwrite)
    wanted = [path for path in paths if not destinations.is_finished(path, record)]
    for path in wanted:
        with open_scene(path) as scene:
            destinations.check(scene.info)
            found = Detections(np.empty((0, 5)), np.empty(0), np.empty(0, int), (), scene.info)
        destinations.add(path, replace(found, record=record))
    return [path.as_posix() for path in wanted]


def test_resume_sees_a_change_in_any_of_a_scenes_files():
    made_up("a.tif", crs=None, transform=None)
    Path("aoi.geojson").write_text("1")

    def searched():
        return resume("out", "a.tif", inputs=["aoi.geojson"])

    assert (searched(), searched()) == (["a.tif"], [])
    made_up("a.tif", seed=1, crs=None, transform=None)
    os.utime("a.tif", (0, 0))
    assert (searched(), searched()) == (["a.tif"], [])
    Path("aoi.geojson").write_text("2")
    assert (searched(), searched()) == (["a.tif"], [])
    with rasterio.open("a.tif") as raster:
        raster.stats()  # as QGIS does, to show it
    assert Path("a.tif.aux.xml").exists()
    assert searched() == []
    Path("a.tfw").write_text("1\n0\n0\n-1\n500000\n6000000\n")
    Path("a.prj").write_text(rasterio.CRS.from_epsg(32631).to_wkt())
    assert searched() == ["a.tif"]
    assert os.listdir("out") == ["a.detections.geojson"]  # and no longer the one in pixels


def test_resume_survives_a_move():
    for seed, folder in enumerate("ab"):
        made_up(f"old/{folder}/scene.tif", seed=seed)
    resume("old/out", "old/a/scene.tif", "old/b/scene.tif")
    os.rename("old", "new")
    assert resume("new/out", "new/b/scene.tif") == []
    os.rename("new/a", "elsewhere")
    made_up("new/b/scene.tif", seed=2)
    assert resume("new/out", "new/b/scene.tif", "elsewhere/scene.tif") == ["new/b/scene.tif"]
    assert len(os.listdir("new/out")) == 2


def test_a_corrected_result_counts_as_finished_and_is_never_lost():
    made_up("a.tif")
    made_up("b.tif")
    resume("out", "b.tif")
    path = Path("out/b.detections.geojson")
    path.write_text(json.dumps(json.loads(path.read_text()), indent=2))
    assert resume("out", "b.tif") == []
    os.utime("b.tif", (0, 0))
    with pytest.raises(OdetError, match="--overwrite"):
        resume("out", "a.tif", "b.tif")
    assert os.listdir("out") == [path.name]  # refused before a.tif


def test_a_moved_result_of_0_1_0_is_not_doubled():
    shutil.copy(HARBOUR, ".")
    os.mkdir("out")
    path = Path(shutil.copy(RESULTS_0_1_0 / "harbour.geojson", "out/harbour.detections.geojson"))
    record = json.loads(path.read_text())["metadata"]
    assert resume("out", "harbour.tif", record=record) == []
    with pytest.raises(OdetError, match=r"0\.1\.0.*--overwrite"):
        resume("out", "harbour.tif")
    assert resume("out", "harbour.tif", overwrite=True) == ["harbour.tif"]
    assert os.listdir("out") == [path.name]


def test_two_commands_share_a_folder():
    results = [
        made_up(f"{name}/scene.tif", count) for name, count in (("a", 1), ("b", 2), ("a", 1))
    ]
    commands = [Destinations("out", None, [found.scene.path], []) for found in results]
    for destinations, found in zip(commands, results, strict=True):
        destinations.add(found.scene.path, found)
    assert sorted(len(load(path)[0]) for path in Path("out").iterdir()) == [1, 2]
