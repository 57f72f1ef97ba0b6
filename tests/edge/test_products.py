"""Scenes that are made of several files."""

import json
import logging
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import rasterio.shutil

from odet_edge import OdetError
from odet_edge.scenes import find_scenes, open_scene, scene_files
from tests.support import HARBOUR, UTM, assert_refused, assert_same, invoke, write_raster

S1_NAME = "s1a-iw-grd-{}-20210401t052623-20210401t052648-026269-032297-001"
S2_IMAGES = {
    "L2A": "GRANULE/L2A_T31UEV/IMG_DATA/R10m/T31UEV_20230625T104621_{}_10m.jp2",
    "L1C": "GRANULE/L1C_T31UEV/IMG_DATA/T31UEV_20230625T104621_{}.jp2",
}
NOWHERE = {"crs": None, "transform": None}

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")


@pytest.fixture(scope="module")
def colours():
    """Reflectance times 10,000, in which each band can be told from the others."""
    blocks = np.random.default_rng(0).integers(100, [3000, 2000, 1000], (16, 16, 3))
    return blocks.repeat(8, 0).repeat(8, 1).astype("u2")


def put(path, content, **profile):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, str):
        return Path(path).write_text(content)
    return write_raster(path, content, **profile)


def pixels_of(source):
    with open_scene(source) as scene:
        return scene.read_all()


def zipped(folder):
    return shutil.make_archive(Path(folder).stem, "zip", base_dir=folder)


def sentinel_1(folder, harbour):
    """As ESA lays it out, with its control points only in the annotation."""
    grid = "".join(
        f"<geolocationGridPoint><line>{row}</line><pixel>{column}</pixel>"
        f"<latitude>{50 - row * 9e-5}</latitude><longitude>{3 + column * 14e-5}</longitude>"
        "</geolocationGridPoint>"
        for row in (0, 256, 512)
        for column in (0, 448, 896)
    )
    for name, values in {"vv": harbour.astype("u2") * 4, "vh": harbour[::-1].astype("u2")}.items():
        put(f"{folder}/measurement/{S1_NAME.format(name)}.tiff", values, **NOWHERE)
        put(f"{folder}/annotation/{S1_NAME.format(name)}.xml", f"<product>{grid}</product>")
    put(f"{folder}/preview/icons/logo.png", "not even a picture")
    start = "<safe:startTime>2021-04-01T05:26:23.794457</safe:startTime>"
    put(f"{folder}/manifest.safe", f'<XFDU xmlns:safe="urn:safe">{start}</XFDU>')
    return folder


@pytest.mark.parametrize("pack", [str, zipped])
def test_a_sentinel_1_product_is_one_scene_on_its_control_points(detector, harbour, pack):
    found = detector.detect(pack(sentinel_1("S1A_IW_GRDH.SAFE", harbour)))
    assert_same(found, detector.detect(harbour.astype("u2") * 4, units="amplitude", pixel_size=10))
    assert found.scene.acquired == "2021-04-01T05:26:23Z"
    lonlat = found.scene.georeference.to_lonlat(np.array([[100.0, 200]]))
    np.testing.assert_allclose(lonlat, [[3.014, 49.982]], atol=1e-7)


def test_products_in_an_archive(harbour):
    sentinel_1("in/2021/one.SAFE", harbour)
    shutil.move(zipped(sentinel_1("two.SAFE", harbour)), "in")
    shutil.make_archive("in/papers", "zip", base_dir="two.SAFE/annotation")
    result = invoke("detect", "in", "-o", "out")
    assert result.exit_code == 0, result.stderr
    assert {"one.detections.geojson", "two.detections.geojson"} == {
        p.name for p in Path("out").glob("[!.]*")
    }
    assert result.stderr.splitlines()[-1] == "passed over 1 file that is not a scene (1 .zip)"
    assert "2 of 2 scenes were already" in invoke("detect", "in", "-o", "out", "--resume").stderr
    os.truncate("in/two.zip", 9999)
    assert_refused(invoke("detect", "in", "-o", "out"), "two.zip is truncated")


@pytest.mark.parametrize(("level", "pack"), [("L2A", zipped), ("L1C", str)])
def test_a_sentinel_2_product_is_true_colour_less_its_offset(colours, level, pack):
    tag = {"L2A": "BOA_ADD_OFFSET", "L1C": "RADIO_ADD_OFFSET"}[level]
    offsets = "".join(f'<{tag} band_id="{band}">-1000</{tag}>' for band in range(13))
    start = "<PRODUCT_START_TIME>2023-06-25T10:46:21.024Z</PRODUCT_START_TIME>"
    put(f"a.SAFE/MTD_MSI{level}.xml", f"<Product>{start}{offsets}</Product>")
    for index, band in enumerate(["B04", "B03", "B02", "B08"]):
        path, values = f"a.SAFE/{S2_IMAGES[level].format(band)}", colours[..., index % 3] + 1000
        put(path, values, driver="JP2OpenJPEG", reversible="yes", quality=100)
    with open_scene(pack("a.SAFE")) as scene:
        assert abs(scene.read_all().astype(int) - pixels_of(colours)).max() <= 1
        assert scene.info.acquired == "2023-06-25T10:46:21Z"
    os.remove(f"a.SAFE/{S2_IMAGES[level].format('B03')}")
    with pytest.raises(OdetError, match="band B03"):
        pixels_of("a.SAFE")


@pytest.mark.parametrize(
    ("pattern", "bands", "others"),
    [
        ("{}.tif", ["B04", "B03", "B02", "B08"], ["SCL.tif", "TCI.tif"]),
        ("2023_L2A_{}_(Raw).tiff", ["B04", "B03", "B02"], []),
        (
            "LC08_L2SP_SR_{}.TIF",
            ["B4", "B3", "B2", "B1"],
            ["LC08_L2SP_QA_PIXEL.TIF", "LC08_L2SP_ST_B10.TIF"],
        ),
        ("LE07_L1TP_{}.TIF", ["B3", "B2", "B1", "B4"], []),
        ("port.{}.tif", ["red", "green", "blue"], []),
    ],
)
def test_band_files_are_one_scene(colours, pattern, bands, others):
    for index, name in enumerate([*map(pattern.format, bands), *others]):
        put(f"in/{name}", colours[..., index % 3] // (1 + index // 3))
    assert find_scenes(["in"]) == [Path("in")]
    np.testing.assert_array_equal(pixels_of("in"), pixels_of(colours))
    assert [path.name for path in scene_files("in")] == [pattern.format(b) for b in bands[:3]]


def test_several_band_sets_in_a_folder_and_map_sheets_that_only_look_like_one(colours):
    for index, band in enumerate(["B4", "B3", "B2"]):
        put(f"in/may_{band}.tif", colours[..., index])
        put(f"in/june_{band}.tif", colours[::-1, :, index])
        moved = UTM["transform"] @ rasterio.Affine.translation(128 * index, 0)
        put(f"in/sheet_{band}.tif", colours[..., 0], transform=moved)
    june, may, *sheets = find_scenes(["in"])
    assert (june.stem, may.stem, len(sheets)) == ("june", "may", 3)
    np.testing.assert_array_equal(pixels_of(may), pixels_of(colours))
    np.testing.assert_array_equal(pixels_of(june), pixels_of(colours[::-1]))


@pytest.mark.parametrize("count", [12, 13])
def test_a_sentinel_2_stack_is_shown_in_true_colour(colours, count):
    stack = np.ones((128, 128, count), "u2")
    stack[..., [3, 2, 1]] = colours
    np.testing.assert_array_equal(pixels_of(write_raster("a.tif", stack)), pixels_of(colours))


def test_real_products(data):
    (bucket,) = (data / "products").glob("S1A_*")
    (safe,) = (data / "products").glob("S1B_*")
    bands = data / "products/s2_honolulu_bands"
    assert {bucket, safe, bands} <= set(find_scenes([data / "products"]))
    with open_scene(bucket) as scene:
        assert (scene.info.files[0].name, scene.info.acquired) == (
            "iw-vv.tiff",
            "2018-07-16T00:40:42Z",
        )
    with open_scene(safe) as scene:
        assert scene.pixel_size() == pytest.approx((10, 10), rel=0.15)


def test_a_folder_finds_every_format_and_counts_the_rest(harbour):
    put("in/a.nitf", harbour[:64, :64], driver="NITF", **NOWHERE)
    put("in/b.gpkg", harbour[:64, :64], driver="GPKG")
    put("in/c.dat", harbour[:64, :64], driver="ENVI")
    put("in/notes.dat", "no header")
    put("in/notes.txt", "no pixels")
    invoke("detect", HARBOUR, "-o", "in/ships.gpkg")
    result = invoke("detect", "in", "-o", "all.json")
    assert len(json.loads(Path("all.json").read_text())["results"]) == 3
    last = "passed over 3 files that are not scenes (1 .dat, 1 .txt, 1 .gpkg)"
    assert result.stderr.splitlines()[-1] == last


def test_an_unreadable_folder_is_counted(harbour, monkeypatch):
    put("in/a.tif", harbour[:64, :64])
    put("in/locked/b.tif", harbour[:64, :64])
    scandir = os.scandir

    def refuse(path):  # permissions do not stop the root user, who may be running the tests
        if Path(str(path)).name == "locked":
            raise PermissionError(13, "Permission denied", path)
        return scandir(path)

    monkeypatch.setattr(os, "scandir", refuse)
    assert "1 unreadable folder" in invoke("detect", "in").stderr.splitlines()[-1]


def test_a_truncated_envi_file_is_an_error(harbour):
    os.truncate(write_raster("a.dat", harbour, driver="ENVI"), harbour.size - 1)
    assert_refused(invoke("detect", "a.dat"), "a.dat is truncated")


@pytest.mark.skipif(sys.platform != "linux", reason="other systems allow only Unicode names")
def test_names_that_are_not_utf_8(detector, harbour, request):
    # A pytest-xdist worker dies on a captured log that is not UTF-8.
    logging.disable()
    request.addfinalizer(lambda: logging.disable(logging.NOTSET))
    put("in/a.tif", harbour, profile="baseline", tfw="yes")
    expected = detector.detect("in/a.tif")
    for name in os.listdir("in"):
        os.renames(f"in/{name}", os.fsdecode(b"qu\xe9bec/h\xe9" + name.encode()))
    (path,) = find_scenes(["."])
    found = detector.detect(path)
    assert_same(found, expected)
    assert found.scene.pixel_size == expected.scene.pixel_size
    assert invoke("detect", path, "-o", "out").exit_code == 0


def test_a_scenes_files_include_its_sources_and_their_sidecars(detector, harbour):
    write_raster("a.tif", harbour, profile="baseline", tfw="yes")
    write_raster("other.tif", harbour)
    rasterio.shutil.copy("a.tif", "a.vrt", driver="VRT")
    names = [path.name for path in scene_files("a.vrt")]
    assert names == ["a.vrt", "a.tif", "a.tfw", "a.tif.aux.xml"]
    assert detector.detect("a.vrt").scene.files == tuple(Path(name).absolute() for name in names)
    assert detector.detect(harbour).scene.files == ()
