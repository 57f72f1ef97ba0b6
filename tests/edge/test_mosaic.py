"""Several files searched as one scene."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest
from rasterio import Affine

from odet_edge.scenes import open_scene
from odet_edge.scenes.folders import mosaic_of
from tests.support import UTM, assert_refused, assert_same, invoke, write_raster


def cut(pixels, name, left, top, right, bottom, zoom=1, **profile):
    Path("in").mkdir(exist_ok=True)
    transform = UTM["transform"] @ Affine.translation(left, top) @ Affine.scale(zoom)
    part = pixels[top:bottom:zoom, left:right:zoom]
    return write_raster(f"in/{name}.tif", part, **{"transform": transform} | profile)


def pixels_of(source):
    with open_scene(mosaic_of(source)) as scene:
        return scene.read_all()[..., 0]


@pytest.mark.parametrize(("collar", "nodata"), [(0, 0), (255, 255), (0, None), (255, None)])
def test_overlapping_cuts_with_collars_give_the_whole_scenes_boxes(
    detector, harbour, collar, nodata
):
    scene = harbour.clip(1, 254)
    whole = detector.detect(write_raster("whole.tif", scene), scale=1)
    first = scene.copy()
    first[:, 430:] = collar
    cut(first, "a", 0, 0, 500, 512, nodata=nodata)
    cut(scene, "b", 400, 0, 896, 300, nodata=nodata)
    cut(scene, "c", 380, 250, 896, 512)
    found = detector.detect("in", mosaic=True, scale=1)
    assert_same(found, whole)
    np.testing.assert_allclose(found.lonlat, whole.lonlat, atol=1e-9)
    assert len(pickle.loads(pickle.dumps(found)).scene.files) == 3


def test_more_files_than_may_be_open_with_a_gap(harbour):
    expected = harbour[:96, :96].copy()
    paths = [
        cut(expected, f"{x}-{y}", x, y, x + 8, y + 8)
        for x in range(0, 96, 8)
        for y in range(0, 48, 8)
        if (x, y) != (8, 8)
    ]
    expected[8:16, 8:16] = 0
    np.testing.assert_array_equal(pixels_of(paths[::-1]), expected[:48])


def test_a_coarser_file_is_brought_to_the_finest_grid(harbour):
    blocks = harbour[:64, :128].repeat(2, 0).repeat(2, 1)
    paths = [cut(blocks, "a", 0, 0, 100, 128, zoom=2), cut(blocks, "b", 100, 0, 256, 128)]
    np.testing.assert_array_equal(pixels_of(paths), blocks)


def test_the_command_writes_one_result_and_protects_every_part(harbour):
    cut(harbour, "a", 0, 0, 600, 512)
    cut(harbour, "b", 300, 0, 896, 512, driver="PNG").rename("b.png")
    Path("in/b.tif.aux.xml").rename("b.png.aux.xml")
    result = invoke("detect", "in", "b.png", "--mosaic", "-o", "out")
    assert (result.exit_code, "overlap" in result.stderr) == (0, False)
    (scene,) = json.loads(Path("out/a-mosaic.detections.geojson").read_text())["metadata"]["scenes"]
    assert (scene["width"], scene["height"]) == (896, 512)
    refused = invoke("detect", "in", "b.png", "--mosaic", "--preview", "b.png", "--overwrite")
    assert_refused(refused, "one of the inputs")


@pytest.mark.parametrize(
    ("profile", "cause"),
    [
        ({"crs": "EPSG:32632"}, "coordinate systems differ"),
        ({"crs": None}, "not georeferenced"),
        ({"dtype": "uint16"}, "pixel types differ"),
        ({"transform": UTM["transform"] @ Affine.rotation(5)}, "turned"),
    ],
)
def test_files_that_cannot_be_joined(harbour, profile, cause):
    cut(harbour, "a", 0, 0, 64, 64)
    cut(harbour, "b", 64, 0, 128, 64, **profile)
    assert_refused(invoke("detect", "in", "--mosaic"), "b.tif", cause)
