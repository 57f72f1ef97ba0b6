import json
import os
import shutil
import signal
import subprocess
import threading
from pathlib import Path

import numpy as np
import onnx
import pytest
import shapely
from PIL import Image

from odet_edge import Detector, OdetError
from odet_edge.helper.messages import options_of, scene_of
from odet_edge.inference.model_file import locate
from odet_edge.scenes import open_scene
from tests.support import BIN, HARBOUR, ROOT, assert_refused, assert_same, invoke, write_raster


def features(path):
    return json.loads(Path(path).read_text())["features"]


def listing(folder="."):
    return sorted(os.listdir(folder))


@pytest.fixture
def archive(harbour):
    """Three scenes that share a stem, the last with no georeference."""
    for folder in ("in/a", "in/b"):
        Path(folder).mkdir(parents=True)
        shutil.copy(HARBOUR, f"{folder}/scene.tif")
    Image.fromarray(harbour).save("in/b/scene.png")
    Path("in/notes.txt").write_text("not a scene")
    return "in"


def test_the_default_is_geojson_here_with_counts_on_standard_error():
    result = invoke("detect", HARBOUR, "--preview", "p.png")
    assert (result.exit_code, result.stdout) == (0, "")
    assert len(features("harbour.detections.geojson")) == 12
    assert "12 ship in 1 scene, by starter-int8.onnx on cpu" in result.stderr
    preview = np.asarray(Image.open("p.png"))
    assert preview.shape == (512, 896, 3)
    assert (preview[30:, :, 0] != preview[30:, :, 1]).sum() > 1000  # colour, on a grey scene


def test_standard_output_holds_the_results_alone(harbour):
    assert len(json.loads(invoke("detect", HARBOUR, "-o", "-").stdout)["features"]) == 12
    Image.fromarray(harbour).save("a.png")
    assert len(json.loads(invoke("detect", "a.png", "-o", "-").stdout)["results"]) == 1
    assert listing() == ["a.png"]


def test_score_and_classes():
    def count(*options):
        return len(json.loads(invoke("detect", HARBOUR, "-o", "-", *options).stdout)["features"])

    # A threshold, and not "the default". This model has no coarse pass to drop boxes as parts.
    assert count("--score", 0, "-m", ROOT / "tests/releases/0.1.0/model.onnx") > 1000
    assert (count("--classes", "Ship, plane"), count("--classes", "plane")) == (12, 0)


def test_scenes_that_share_a_stem_keep_their_own_files(archive):
    assert invoke("detect", archive, "-o", "out", "--preview", "pictures").exit_code == 0
    names = ["scene-2.detections.json", "scene-3.detections.geojson", "scene.detections.geojson"]
    assert listing("out") == names
    assert len(listing("pictures")) == 3
    for scene in ("in/a/scene.tif", "in/b/scene.tif", "in/a/scene.tif"):  # in separate calls too
        invoke("detect", scene, "-o", "apart")
    assert listing("apart") == ["scene-2.detections.geojson", "scene.detections.geojson"]


def test_one_bad_scene_is_reported_and_the_rest_finish(archive):
    Path("in/a/bad.tif").write_text("junk")
    assert_refused(invoke("detect", archive, "-o", "all.json"), "bad.tif")
    assert len(json.loads(Path("all.json").read_text())["results"]) == 3


def test_resume_redoes_only_what_is_missing_or_changed(archive):
    def resumed(*options):
        return invoke("detect", archive, "-o", "out", "--resume", *options).stderr

    assert "already" not in resumed()
    Path("out/scene-2.detections.json").unlink()
    assert "2 of 3 scenes were already finished" in resumed()
    Path("in/a/scene.tif").touch()
    assert "2 of 3" in resumed()
    assert "3 of 3" in resumed()
    assert "already" not in resumed("--score", 0.9)
    assert len(listing("out")) == 3


@pytest.mark.parametrize(
    "name", ["strips.tif", "tiles.tif", "jpeg.tif", "a.png", "16.png", "a.jpg", "a.jp2"]
)
@pytest.mark.parametrize("share", [0.001, 0.5, 0.95])
def test_truncated_scenes(harbour, name, share):
    if name in ("a.png", "a.jpg"):
        Image.fromarray(harbour).save(name)
    elif name == "16.png":
        Image.fromarray(harbour.astype("u2") * 9).save(name)
    else:
        profiles = {
            "a.jp2": {"driver": "JP2OpenJPEG"},
            "strips.tif": {"tiled": False},
            "tiles.tif": {"tiled": True},
            "jpeg.tif": {"compress": "jpeg", "tiled": True},
        }
        write_raster(name, harbour, **profiles[name])
    os.truncate(name, int(os.path.getsize(name) * share))
    before = listing()
    assert_refused(invoke("detect", name, "-o", "out.json", "--preview", "p.png"), name)
    assert listing() == before


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["missing.tif"], "missing.tif does not exist"),
        (["empty.tif"], "is empty"),
        (["text.tif"], "not an image"),
        (["folder"], "holds no images"),
        (["huge.png"], "convert it to a tiled GeoTIFF"),
        (["a.png", "-o", "a.geojson"], "not georeferenced"),
        (["a.png", "--gsd", 1], "--scale"),
        (["a.png", "--preview", "./a.png"], "one of the inputs"),
        (["a.png", "-o", "link.json"], "one of the inputs"),
        (["a.png", "-o", "a.shp"], ".gpkg"),
        (["a.png", "-o", "a.png/b.json"], "not a folder"),
        (["a.png", HARBOUR, "--preview", "p.png"], "takes a folder"),
        (["a.png", "-o", "a.json", "--resume"], "needs a folder"),
        (["a.png", "--classes", "boat"], "it has plane, ship"),
        (["a.png", "--score", "nan"], "from 0 to 1"),
        (["a.png", "--tile", 100_000], "8192"),
        (["a.png", "--tile", 256, "--overlap", 256], "overlap may be"),
        (["a.png", "--scale", 1000], "to 16"),
        (["a.png", "--scale", 2, "--gsd", 1], "not both"),
        ([HARBOUR, "--gsd", 0.001], "scale limits"),
        (["a.png", "--bands", "1,2,9"], "no band 9"),
        (["a.png", "--range", "9,1"], "range"),
        (["a.png", "--threads", 0], "threads"),
        ([HARBOUR, "--aoi", "text.tif"], "not valid GeoJSON"),
        ([HARBOUR, "--aoi", "nan.json"], "not valid GeoJSON"),
        (["a.png", "--provider", "cuda"], "onnxruntime-gpu"),
        (["a.png", "--provider", "coreml"], "macOS"),
        (["a.png", "-m", "missing.onnx"], "does not exist"),
        (["a.png", "-m", "empty.tif"], "not an ONNX model"),
        (["a.png", "-m", "a.png"], "not an ONNX model"),
        (["a.png", "-m", "cut.onnx"], "truncated"),
    ],
    ids=str,
)
def test_bad_input_gets_one_line_and_no_output(arguments, cause):
    Image.new("RGB", (40, 40)).save("a.png")
    os.link("a.png", "link.json")
    Path("folder").mkdir()
    Path("empty.tif").touch()
    Path("nan.json").write_text('{"type": "Polygon", "coordinates": [[[NaN, 1], [2, 2], [3, 1]]]}')
    Path("text.tif").write_text("hello")
    Path("cut.onnx").write_bytes(locate(None, "cpu").read_bytes()[:500_000])
    if "huge.png" in arguments:
        Image.new("1", (30_000, 20_000)).save("huge.png", compress_level=1)
    before = listing()
    assert_refused(invoke("detect", *arguments), cause)
    assert listing() == before


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"format_version": 99}, "upgrade odet-edge"),
        ({"window": -1280}, "damaged spec"),
        ({"coarse_pass": {"factor": 0}}, "damaged spec"),
        ({"class_parts": {"ship": ["mast"]}}, "damaged spec"),
        ({"classes": ["plane"], "class_parts": {}}, "more classes than its spec"),
    ],
)
def test_a_spec_that_cannot_be_trusted(changes, cause):
    model = onnx.load(locate(None, "cpu"))
    spec = model.metadata_props[0]
    spec.value = json.dumps(json.loads(spec.value) | changes)
    onnx.save(model, "m.onnx")
    assert_refused(invoke("detect", HARBOUR, "-m", "m.onnx"), cause)


def test_a_broken_proj_database_is_not_taken_for_another_planet(tmp_path):
    command, environment = [BIN / "odet-edge", "detect", HARBOUR], {"PROJ_DATA": str(tmp_path)}
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert (done.returncode, "PROJ_DATA" in done.stderr, listing()) == (1, True, [])


def test_info_states_the_starters_terms():
    text = invoke("info").stdout
    assert "plane, ship, small-vehicle, large-vehicle" in text
    assert "academic use only" in text.lower()


def test_ctrl_c_stops_a_long_scene_and_leaves_no_file(harbour):
    write_raster("a.tif", harbour.astype("u2"))
    command = [
        BIN / "odet-edge",
        "detect",
        "a.tif",
        "--scale",
        "16",
        "--tile",
        "128",
        "--overlap",
        "96",
    ]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        assert "stretched" in process.stderr.readline()
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=20)[1] == "interrupted\n"
    assert (process.returncode, listing()) == (130, ["a.tif"])


def test_ctrl_c_is_one_line_even_if_it_breaks_a_wait(monkeypatch):
    def interrupted_while_waiting(*_, **__):
        with (condition := threading.Condition()):
            condition.release()  # as `wait` does first
            raise KeyboardInterrupt

    monkeypatch.setattr(Detector, "run", interrupted_while_waiting)
    result = invoke("detect", HARBOUR)
    assert (result.exit_code, result.stderr) == (130, "interrupted\n")


def test_many_scenes_give_what_each_gives_alone(detector, harbour):
    """Small files run side by side, and an array or a large file between them takes its turn."""
    scenes = []
    for number in range(12):
        scenes.append(f"{number:02}.png")
        Image.fromarray(np.roll(harbour, 40 * number, axis=1)).save(scenes[-1])
    scenes[5] = write_raster("05.tif", np.tile(harbour, (4, 3)))
    expected = [detector.detect(scene) for scene in (*scenes, harbour)]
    for alone, together in zip(expected, detector.detect_many([*scenes, harbour]), strict=True):
        assert_same(alone, together)

    Path("03.png").write_text("junk")
    results = detector.detect_many(scenes)
    assert [next(results).scene.name for _ in range(3)] == scenes[:3]
    with pytest.raises(OdetError, match=r"03\.png"):
        next(results)
    assert_refused(invoke("detect", *scenes, "-o", "all.json"), "03.png")
    written = json.loads(Path("all.json").read_text())["results"]
    assert [(r["image_name"], r["num_pred"]) for r in written] == [
        (found.scene.name, len(found)) for found in expected[:3] + expected[4:12]
    ]


def test_exclude_and_length_in_the_command_python_and_the_helper(detector):
    every = detector.detect(HARBOUR)
    lon, lat = np.median(every.lonlat, axis=0)
    west = shapely.box(lon - 1, lat - 1, lon + 1e-6, lat + 1)
    Path("west.json").write_text(shapely.to_geojson(west))
    shortest = float(np.sort(every.length_m)[3] - 0.01)
    expected = every[(every.lonlat[:, 0] > lon + 1e-6) & (every.length_m >= shortest)]
    assert 0 < len(expected) < len(every) / 2
    assert_same(detector.detect(HARBOUR, exclude=west, length=(shortest, None)), expected)
    invoke("detect", HARBOUR, "--exclude", "west.json", "--length", f"{shortest},")
    assert len(features("harbour.detections.geojson")) == len(expected)
    request = {"options": {"exclude": "west.json", "length": [shortest, 9999], "mosaic": True}}
    with scene_of(request | {"path": [str(HARBOUR)]}, b"") as source, open_scene(source) as scene:
        assert len(detector.run(scene, options_of(request))) == len(expected)


def test_overwrite_replaces_a_file_that_is_not_ours():
    Path("a.csv").write_text("mine")
    assert_refused(invoke("detect", HARBOUR, "-o", "a.csv"), "--overwrite")
    assert invoke("detect", HARBOUR, "-o", "a.csv", "--overwrite").exit_code == 0
    assert "ship" in Path("a.csv").read_text()
