"""The same scene, in the forms that people have it."""

import pickle
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import rasterio
from PIL import ExifTags, Image
from rasterio.control import GroundControlPoint
from rasterio.rpc import RPC

from odet_edge import OdetError
from odet_edge.options import Options
from odet_edge.scenes import Window, open_scene, reopen_scene
from odet_edge.scenes.gdal_raster import GdalRaster
from odet_edge.scenes.resolution import working_scale
from odet_edge.spec import ModelSpec
from tests.support import HARBOUR, UTM, assert_same, f1, invoke, write_raster

RGB = ["red", "green", "blue"]


@pytest.fixture(
    scope="module", params=["sample", pytest.param("marina", marks=pytest.mark.datasets)]
)
def colour(request, harbour):
    """8-bit RGB pixels with ships in them: the sample, and a real scene that needs the datasets."""
    if request.param == "marina":
        return request.getfixturevalue("marina")
    # Tinted like water, so that bands in the wrong order give other scores.
    return (255 - (255 - harbour[..., None]) * [1, 0.95, 0.9]).astype("u1")


@pytest.fixture(scope="module")
def plain(detector, colour):
    return detector.detect(colour, pixel_size=0.5)  # as `write_raster` has it


def with_band(pixels, band):
    return np.dstack([pixels, np.broadcast_to(band, pixels.shape[:2]).astype(pixels.dtype)])


def saved(image, name, **options):
    image.save(name, **options)
    return name


def mosaic(pixels):
    height, width, _ = pixels.shape
    half = (width + 1) // 2
    halves = [write_raster(f"{x}.tif", pixels[:, x : x + half]) for x in (0, half)]
    size = f'xSize="{half}" ySize="{height}"'
    bands = "".join(
        f'<VRTRasterBand dataType="Byte" band="{band}">'
        + "".join(
            f'<SimpleSource><SourceFilename relativeToVRT="1">{path}</SourceFilename>'
            f'<SourceBand>{band}</SourceBand><SrcRect xOff="0" yOff="0" {size}/>'
            f'<DstRect xOff="{path.stem}" yOff="0" {size}/></SimpleSource>'
            for path in halves
        )
        + "</VRTRasterBand>"
        for band in (1, 2, 3)
    )
    with open("a.vrt", "w") as file:
        file.write(f'<VRTDataset rasterXSize="{width}" rasterYSize="{height}">{bands}</VRTDataset>')
    return "a.vrt"


LOSSLESS = {
    "striped": lambda p: write_raster("a.tif", p),
    "tiled": lambda p: write_raster("a.tif", p, tiled=True, compress="deflate", interleave="band"),
    "cog": lambda p: write_raster("a.tif", p, driver="COG"),
    "bigtiff": lambda p: write_raster("a.tif", p, bigtiff="yes"),
    "jpeg 2000": lambda p: write_raster(
        "a.jp2", p, driver="JP2OpenJPEG", reversible="yes", quality=100
    ),
    "vrt": mosaic,
    "odd name": lambda p: write_raster("a.tif", p).rename("zip: ü #1?!.TIF"),
    "png": lambda p: saved(Image.fromarray(p), "a.png"),
    "png named jpg": lambda p: saved(Image.fromarray(p), "a.jpg", format="PNG"),
    "pil": Image.fromarray,
    "bands first": lambda p: np.moveaxis(p, 2, 0),
    "bgr": lambda p: write_raster("a.tif", p[..., ::-1], RGB[::-1]),
    "rgba": lambda p: write_raster("a.tif", with_band(p, 255), [*RGB, "alpha"]),
    "rgba array": lambda p: with_band(p, 255),
    # Water is black in the near-infrared, and GDAL marks a fourth band as alpha unasked.
    "rgb and nir": lambda p: write_raster("a.tif", with_band(p, p[..., 0] * (p[..., 0] > 60))),
}


@pytest.mark.parametrize("form", LOSSLESS.values(), ids=LOSSLESS)
def test_the_same_pixels_give_identical_boxes(detector, colour, plain, form):
    assert_same(detector.detect(form(colour), pixel_size=0.5), plain)


def test_bands_in_another_order_give_other_scores(detector, colour, plain):
    """Or the forms above could mix up their bands unnoticed."""
    swapped = detector.detect(colour[..., ::-1], pixel_size=0.5)
    assert swapped.scores.tolist() != plain.scores.tolist()


def test_a_jpeg_is_the_same_by_path_and_as_an_image(detector, colour):
    path = saved(Image.fromarray(colour), "a.jpg")
    assert_same(detector.detect(path), detector.detect(Image.open(path)))


def test_grey_forms(detector, harbour):
    grey = detector.detect(harbour)
    with_alpha = with_band(harbour, 255)
    for form in (HARBOUR, np.dstack([harbour] * 3), with_alpha, Image.fromarray(with_alpha)):
        assert_same(detector.detect(form), grey)


def test_palettes_are_looked_up(detector, colour):
    image = Image.fromarray(colour).quantize()
    expected = detector.detect(image.convert("RGB"), pixel_size=0.5)
    path = write_raster("a.tif", np.asarray(image), photometric="palette", crs=None)
    with rasterio.open(path, "r+") as file:
        file.write_colormap(1, dict(enumerate(np.reshape(image.getpalette(), (-1, 3)).tolist())))
    for form in (image, saved(image, "a.png"), path):
        assert_same(detector.detect(form, pixel_size=0.5), expected)


def test_white_is_zero_tiffs_are_not_negatives(detector, harbour):
    path = write_raster("a.tif", 255 - harbour, photometric="miniswhite")
    assert_same(detector.detect(path, scale=1), detector.detect(harbour))


DEEP = {
    "12-bit": lambda p: p.astype("u2") * 16,
    "16-bit": lambda p: p.astype("u2") * 257,
    "reflectance": lambda p: p.astype("f4") / 255,
}


@pytest.mark.parametrize("deepen", DEEP.values(), ids=DEEP)
@pytest.mark.parametrize(
    "name", ["rasters/marina.tif", "dota/images/P0706.png", "dota/images/P1888.png"]
)
@pytest.mark.parametrize("mode", ["RGB", "L"])
def test_deep_copies_agree_with_the_original(detector, data, deepen, name, mode):
    pixels = np.asarray(Image.open(data / name).convert(mode))
    found = detector.detect(write_raster("a.tif", deepen(pixels)))
    assert found.scene.stretch.kind == "optical"
    assert f1(detector.detect(pixels), found) >= 0.88


@pytest.mark.parametrize("deepen", DEEP.values(), ids=DEEP)
def test_deep_copies_of_the_sample_agree_with_it(detector, harbour, deepen):
    found = detector.detect(write_raster("a.tif", deepen(harbour)))
    assert found.scene.stretch.kind == "sar"
    assert f1(detector.detect(harbour), found) >= 0.88


def test_a_stated_range_restores_the_original(detector, colour, plain):
    deep = colour.astype("u2") * 16
    assert_same(detector.detect(deep, range=(0, 4080), pixel_size=0.5), plain)
    png = write_raster("a.png", deep, driver="PNG", crs=None, transform=None)
    assert_same(detector.detect(png, range="0,4080", pixel_size=0.5), plain)


def test_a_few_hot_pixels_and_an_offset_do_not_spoil_the_stretch(detector, colour, plain):
    deep = colour.astype("u2") * 8 + 5000
    deep[::200, ::200] = 65535
    assert f1(plain, detector.detect(deep)) >= 0.88


@pytest.mark.parametrize("form", ["amplitude", "decibels"])
def test_radar_is_told_by_its_speckle_and_its_sea_stays_dark(detector, harbour, form):
    amplitude = harbour * np.where(
        harbour == 255, np.random.default_rng(0).uniform(1, 30, harbour.shape), 1
    )
    values = amplitude * 7 if form == "amplitude" else 20 * np.log10(amplitude / 200)
    found = detector.detect(values.astype("f4"))
    assert found.scene.stretch.kind == "sar"
    assert f1(detector.detect(harbour), found) >= 0.88
    with reopen_scene(found.scene) as scene:
        assert scene.read_all()[:40, 400:].mean() < 50
    assert detector.detect(values, stretch="optical").scene.stretch.kind == "optical"


def test_nan_around_radar_is_not_taken_for_colour(detector, harbour):
    framed = np.pad(harbour.astype("f4"), 100, constant_values=np.nan)
    assert detector.detect(framed).scene.stretch.kind == "sar"


def test_radar_is_told_by_its_band_names(detector, harbour):
    path = write_raster("a.tif", np.dstack([harbour // 4, harbour]).astype("u2"))
    with rasterio.open(path, "r+") as file:
        file.descriptions = "Sigma0_VH", "Sigma0_VV"
    scene = detector.detect(path, scale=1).scene
    assert (scene.bands, scene.stretch.kind) == ((2,), "sar")


@pytest.mark.parametrize(
    "sea",
    [
        lambda rng: rng.normal(300, 6, (700, 700, 3)) * [0.6, 0.9, 1],
        lambda rng: rng.normal(9000, 20, (700, 700)),
        lambda rng: 80 * np.sqrt(rng.gamma(4.4, 1 / 4.4, (700, 700))),
        lambda rng: 80 * np.sqrt(rng.exponential(1, (700, 700))),
    ],
    ids=["colour", "panchromatic", "radar", "single-look radar"],
)
def test_empty_sea_is_not_stretched_into_ships(detector, sea):
    found = detector.detect(sea(np.random.default_rng(0)).astype("u2"))
    assert len(found) == 0
    with reopen_scene(found.scene) as scene:
        assert scene.read_all().std(axis=(0, 1)).max() < 25


@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_is_the_frame_that_a_viewer_shows(detector, harbour, orientation):
    turn = Image.Transpose
    undo = [None, turn.FLIP_LEFT_RIGHT, turn.ROTATE_180, turn.FLIP_TOP_BOTTOM]
    undo += [turn.TRANSPOSE, turn.ROTATE_90, turn.TRANSVERSE, turn.ROTATE_270]
    upright, exif = Image.fromarray(harbour), Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    stored = upright.transpose(undo[orientation - 1]) if orientation > 1 else upright
    found = detector.detect(saved(stored, "a.jpg", exif=exif, quality=98), preview="p.png")
    assert (found.scene.width, found.scene.height) == upright.size == Image.open("p.png").size
    assert f1(detector.detect(harbour), found, 0.8) == 1


@pytest.mark.parametrize("how", ["value", "alpha", "mask", "nan", "masked array"])
def test_nodata_is_skipped_and_leaves_no_boxes(detector, colour, how):
    pixels = np.tile(colour.clip(1, 254), (2, 2, 1))
    y, x = np.indices(pixels.shape[:2])
    valid = x + y < 1020  # a corner of the scene; under a mask, the rest still has its boats
    if how == "value":
        scene = write_raster("a.tif", np.where(valid[..., None], pixels, 255), nodata=255)
    elif how == "alpha":
        scene = write_raster("a.tif", with_band(pixels, valid * 255), [*RGB, "alpha"])
    elif how == "nan":
        scene = write_raster("a.tif", np.where(valid[..., None], pixels, np.nan).astype("f4"))
    elif how == "masked array":
        scene = np.ma.array(pixels, mask=np.dstack([~valid] * 3))
    else:
        with rasterio.open(scene := write_raster("a.tif", pixels), "r+") as file:
            file.write_mask(valid)
    found = detector.detect(scene, tile=640)
    assert (found.boxes[:, :2].sum(axis=1) < 1025).all()
    assert f1(detector.detect(pixels * valid[..., None], tile=640), found) >= 0.9


@pytest.mark.parametrize(
    "pixels",
    [
        np.zeros((300, 300, 3), "u1"),
        np.full((300, 300, 3), 255, "u1"),
        np.random.default_rng(0).integers(0, 256, (600, 600, 3), "u1"),
        np.full((1, 1, 3), 9, "u1"),
        np.full((1, 1), 900, "u2"),
        np.full((300, 300), np.nan),
        np.eye(3, dtype=bool),
    ],
    ids=["black", "white", "noise", "one pixel", "one deep pixel", "nan", "bool"],
)
def test_scenes_with_nothing_in_them(detector, pixels):
    found = detector.detect(pixels, preview="p.png")
    assert (found.boxes.shape, found.counts()) == ((0, 5), {})


@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
def test_a_sparse_giant_is_found_where_it_has_data(detector, colour, plain, dtype):
    size = {"width": 100_000, "height": 100_000, "count": 3, "dtype": dtype, "photometric": "rgb"}
    height, width, _ = colour.shape
    window = (64_000, 64_000 + height), (96_000, 96_000 + width)
    with rasterio.open(
        "a.tif", "w", **size, **UTM, tiled=True, sparse_ok=True, bigtiff="yes"
    ) as file:
        file.write(np.moveaxis(colour, 2, 0), window=window)
    found = detector.detect("a.tif")
    found.boxes[:, :2] -= 96_000, 64_000
    assert f1(plain, found) >= 0.88


@pytest.mark.parametrize("overviews", [False, True])
def test_fine_imagery_is_reduced_to_what_the_model_knows(detector, colour, overviews):
    original = colour[:400, :600]
    enlarged = np.asarray(Image.fromarray(original).resize((2400, 1600), Image.Resampling.BICUBIC))
    path = write_raster("a.tif", enlarged, transform=UTM["transform"] @ rasterio.Affine.scale(0.05))
    if overviews:
        with rasterio.open(path, "r+") as file:
            file.build_overviews([2, 4], rasterio.enums.Resampling.average)
        with rasterio.open(path, "r+") as file:  # only the overviews still show boats
            file.write(np.zeros((3, 1600, 2400), "u1"))
    found = detector.detect(path)
    assert found.scene.scale == pytest.approx((0.25, 0.25), abs=1e-3)
    found.boxes[:, :4] /= 4
    assert f1(detector.detect(original), found) >= 0.88
    assert detector.detect(path, gsd=0.2).scene.scale == pytest.approx((0.125, 0.125), abs=1e-3)


def test_coarse_imagery_gets_a_message(harbour):
    write_raster("a.tif", harbour, transform=UTM["transform"] @ rasterio.Affine.scale(20))
    assert "not searched for: plane, small-vehicle" in invoke("detect", "a.tif").stderr
    assert "not searched" not in invoke("detect", "a.tif", "--scale", 2).stderr


def test_imagery_far_coarser_than_a_models_data_gets_a_warning(harbour, caplog):
    path = write_raster("a.tif", harbour, transform=UTM["transform"] @ rasterio.Affine.scale(20))
    spec = ModelSpec(("ship",), "edge-s", gsd_ranges={"sar": (1, 3)})
    with open_scene(path) as scene:
        assert working_scale(scene, spec, Options()) == (1, 1)
    assert "much coarser" in caplog.text


def test_unmarked_bands_are_named_and_can_be_chosen(detector, colour, plain):
    stack = np.dstack([colour[..., ::-1], colour[..., :2]])
    path = write_raster("a.tif", stack, photometric="minisblack")
    assert "using 1,2,3" in invoke("detect", path).stderr
    assert_same(detector.detect(path, bands=[3, 2, 1]), plain)


@pytest.mark.parametrize(
    ("scene", "cause"),
    [
        (np.zeros((2, 9, 9, 3), "u1"), "not an image"),
        (np.zeros((0, 9), "u1"), "not an image"),
        ([[1, 2]], "not a list"),
    ],
)
def test_what_is_not_a_scene_is_refused(detector, scene, cause):
    with pytest.raises(OdetError, match=cause):
        detector.detect(scene)


def test_every_sample_raster_is_searched_unless_it_is_too_coarse(data, tmp_path):
    said = invoke("detect", data / "rasters", "-o", "fine").stderr.splitlines()
    errors = [line for line in said if line.startswith("error: ")]
    metres = [float(re.search(r"pixels of (\S+) m are too coarse", line)[1]) for line in errors]
    assert min(metres) > 50
    assert len(errors) + len(list(Path("fine").iterdir())) == 27

    result = invoke("detect", data / "rasters", "-o", "out", "--scale", 1)
    assert result.exit_code == 0
    names = {path.name for path in (tmp_path / "out").iterdir()}
    assert len(names) == 27
    assert {"cog_gcps.detections.geojson", "cog_nonearth.detections.json"} <= names
    assert "cog_nonearth.tif is not georeferenced" in result.stderr


def test_a_detector_is_thread_safe_and_picklable(detector):
    expected = detector.detect(HARBOUR, tile=256)
    with ThreadPoolExecutor(4) as pool:
        for found in pool.map(lambda _: detector.detect(HARBOUR, tile=256), range(8)):
            assert_same(found, expected)
    copy = pickle.loads(pickle.dumps(detector))
    assert_same(pickle.loads(pickle.dumps(copy.detect(HARBOUR, tile=256))), expected)


def test_a_stated_pixel_size_applies_only_with_no_georeference(detector, harbour):
    assert detector.detect(harbour, pixel_size=2).scene.pixel_size == (2, 2)
    placed = detector.detect(write_raster("a.tif", harbour), pixel_size=2)
    assert placed.scene.pixel_size == pytest.approx((0.5, 0.5), rel=1e-3)


def test_the_height_of_the_ground_moves_a_scene_with_rpcs(detector, harbour):
    def terms(**nonzero):
        return [nonzero.get(f"t{index}", 0) for index in range(20)]

    # Seen from the west: a point 400 m higher appears 0.002 degrees further east.
    rpcs = RPC(
        height_off=100, height_scale=400, lat_off=0, lat_scale=0.01, long_off=30, long_scale=0.01,
        line_off=256, line_scale=256, samp_off=448, samp_scale=256,
        line_num_coeff=terms(t2=-1), line_den_coeff=terms(t0=1),
        samp_num_coeff=terms(t1=1, t3=0.2), samp_den_coeff=terms(t0=1),
    )  # fmt: skip
    path = write_raster("a.tif", harbour, crs=None, transform=None, rpcs=rpcs)
    centre = np.array([[448.5, 256.5]])
    for height, longitude in [(None, 30), (500, 29.998)]:
        place = detector.detect(path, height=height).scene.georeference
        assert place.to_lonlat(centre)[0, 0] == pytest.approx(longitude, abs=1e-6)
    assert "at 100 m (see --height)" in invoke("detect", path, "-o", "-").stderr
    assert "--height" not in invoke("detect", path, "-o", "-", "--height", 0).stderr


@pytest.mark.parametrize("count", [1, 2, 3])
def test_control_points_in_a_line_are_no_georeference(harbour, count):
    gcps = [GroundControlPoint(90 * n, 90 * n, 3 + n / 99, 50 - n / 99) for n in range(count)]
    with open_scene(
        write_raster("a.tif", harbour, crs="EPSG:4326", transform=None, gcps=gcps)
    ) as scene:
        assert scene.georeference is None


@pytest.mark.parametrize(
    ("tags", "acquired"),
    [
        ({}, None),
        ({"TIFFTAG_DATETIME": "2024:05:06 07:08:09"}, "2024-05-06T07:08:09"),
        (
            {"TIFFTAG_DATETIME": "2025:01:01 00:00:00", "ACQUISITION_DATE": "2024-05-06"},
            "2024-05-06",
        ),
        ({"ACQUISITION_START_TIME": "2024-05-06T07:08:09.25Z"}, "2024-05-06T07:08:09Z"),
        ({"NITF_IDATIM": "20240506070809"}, "2024-05-06T07:08:09Z"),
        ({"ACQUISITION_DATE": "last spring"}, None),
    ],
)
def test_the_time_of_acquisition(harbour, tags, acquired):
    with rasterio.open(write_raster("a.tif", harbour), "r+") as file:
        file.update_tags(**tags)
    with open_scene("a.tif") as scene:
        assert scene.info.acquired == acquired


def test_a_giant_vrt_is_sampled_late_and_only_in_part(harbour, monkeypatch):
    write_raster("a.tif", harbour.astype("u2") * 9)
    place = 'xSize="896" ySize="512"'
    Path("a.vrt").write_text(
        '<VRTDataset rasterXSize="100000" rasterYSize="100000"><VRTRasterBand dataType="UInt16">'
        '<SimpleSource><SourceFilename relativeToVRT="1">a.tif</SourceFilename>'
        f'<SrcRect xOff="0" yOff="0" {place}/><DstRect xOff="70000" yOff="9000" {place}/>'
        "</SimpleSource></VRTRasterBand></VRTDataset>"
    )
    windows, read = [], GdalRaster.read
    monkeypatch.setattr(GdalRaster, "read", lambda *given: windows.append(given[2]) or read(*given))
    with open_scene("a.vrt") as scene:
        assert (scene.scaled(0.5, 0.5).info.scale, windows) == ((0.5, 0.5), [])
        assert scene.sensor_kind() == "sar"
        assert not scene.read(Window(0, 0, 512, 512)).pixels.any()
        pixels = scene.read(Window(70_000, 9000, 70_896, 9512)).pixels
    assert abs(pixels[..., 0].astype(int) - harbour).max() <= 1
    assert sum(window.width * window.height for window in windows) < 60_000_000
