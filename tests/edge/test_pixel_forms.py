"""However its numbers are stored, a scene gives the boxes of its clean form."""

import json

import numpy as np
import pytest
import rasterio
from PIL import Image

from odet_edge import Detector
from odet_edge.options import Options
from odet_edge.scenes import Window, open_scene, reopen_scene
from odet_edge.scenes.fill import has_only_islands, without_islands
from tests.support import assert_same, f1, invoke, write_raster

BOTH_SENSORS = ("optical", "sar")
FLOAT_MINIMUM = np.finfo("f4").min


@pytest.fixture(scope="module")
def radar_model():
    return Detector("sar-ships", provider="cpu")


@pytest.fixture(scope="module")
def amplitude(harbour):
    return harbour.clip(1).astype("f4") / 255


@pytest.fixture(scope="module")
def ships(radar_model, amplitude):
    return radar_model.detect(amplitude)


@pytest.fixture(scope="module")
def town():
    """Blocks of colour from black to white, with a little noise."""
    rng = np.random.default_rng(0)
    blocks = rng.integers(12, 244, (64, 64, 1)) + rng.integers(-8, 8, (64, 64, 3))
    return (blocks.repeat(8, 0).repeat(8, 1) + rng.integers(-2, 3, (512, 512, 3))).astype("u1")


def decibels(amplitude):
    return 20 * np.log10(amplitude)


def seen(source, **options):
    with open_scene(source, Options(**options), BOTH_SENSORS) as scene:
        return scene.read_all().astype(int)


def edited(path, tags=None, **attributes):
    with rasterio.open(path, "r+") as file:
        file.update_tags(**(tags or {}))
        for name, value in attributes.items():
            setattr(file, name, value)
    return path


def composite(amplitude):
    vv = decibels(amplitude)
    vh = vv - 7 + np.random.default_rng(0).normal(0, 2, vv.shape).astype("f4")
    return np.dstack([vh, vv, vv - vh])


def darkened(amplitude, by):
    return amplitude * np.where(np.arange(amplitude.shape[1]) > 600, 10 ** (-by / 20), 1)


RADAR = {
    "power": (lambda a: a**2, "power"),
    "integer amplitude": (lambda a: (a * 2000).astype("u2"), "amplitude"),
    "complex": (lambda a: a * np.exp(1j * np.arange(a.shape[1])), "amplitude"),
    "decibels": (decibels, "db"),
    "positive decibels": (lambda a: decibels(a) + 62, "db"),
    "hundredths": (lambda a: (100 * decibels(a)).astype("i2"), "db"),
    "a logarithm from 0 to 1": (lambda a: 1 + decibels(a) / 50, "db"),
    "composite": (composite, "db"),
    "log picture": (lambda a: (255 + 7 * decibels(a)).clip(0).astype("u1"), "db"),
    "calm water": (lambda a: darkened(a, 14), "amplitude"),
    "noise border": (lambda a: darkened(a, 23) ** 2, "power"),
}


@pytest.mark.parametrize(("form", "units"), RADAR.values(), ids=RADAR)
def test_radar_forms(radar_model, amplitude, ships, form, units):
    assert f1(ships, radar_model.detect(form(amplitude))) >= 0.95
    with open_scene(form(amplitude), sensors=BOTH_SENSORS) as scene:
        pixels = scene.read_all()
        meaning = scene.info.interpretation
    assert (meaning.sensor, meaning.units) == ("sar", units)
    assert 15 < np.median(pixels[:, 650:]) < 35  # open sea


def test_clipped_land_is_not_taken_for_the_sea():
    rng = np.random.default_rng(0)
    coast = 0.1 * np.sqrt(rng.gamma(4, 1 / 4, (256, 512)))
    coast[:, 200:] *= 7
    coast[100:120, 200:] /= 7  # a channel, too narrow for a gain of its own
    pixels = seen(coast.clip(max=1), units="amplitude")
    assert pixels[100:120, 200:].mean() == pytest.approx(25, abs=2)


def test_options_outrank_metadata_which_outranks_the_model_and_a_guess(
    detector, radar_model, amplitude
):
    def resolved(model, path, **options):
        meaning = model.detect(path, scale=1, **options).scene.interpretation
        return meaning.sources["sensor"], meaning.units, meaning.sources["units"]

    path = write_raster("a.tif", amplitude[:256, :256])
    assert resolved(detector, path) == ("guess", "amplitude", "guess")
    assert resolved(radar_model, path) == ("model", "amplitude", "guess")
    edited(path, descriptions=["Sigma0_VV"])
    assert resolved(radar_model, path) == ("metadata", "power", "metadata")
    assert resolved(radar_model, path, units="db") == ("option", "db", "option")


def test_a_bands_scale_and_offset_apply(amplitude):
    stored = np.rint((decibels(amplitude) + 50) / 0.002).astype("u2")
    path = edited(write_raster("a.tif", stored), scales=[0.002], offsets=[-50])
    assert abs(seen(path) - seen(amplitude)).max() <= 1


def test_guesses_are_said_in_one_line_and_recorded(amplitude):
    write_raster("a.tif", np.pad(amplitude**2, 3, constant_values=-9999))
    lines = invoke("detect", "a.tif", "-o", "a.json").stderr.splitlines()
    (line,) = (line for line in lines if "guessed" in line)
    assert "radar (see --stretch), power (see --units), -9999 is no data" in line
    with open("a.json") as file:
        (scene,) = json.load(file)["metadata"]["scenes"]
    assert scene["interpretation"]["sources"] == dict.fromkeys(["sensor", "units", "fill"], "guess")


@pytest.mark.parametrize("width", [2, 300])
@pytest.mark.parametrize("fill", [65535, -32768, -9999, -99, -1234, FLOAT_MINIMUM])
def test_undeclared_fill_is_no_data(amplitude, town, fill, width):
    for clean in (decibels(amplitude), town.astype("f4") * 8):
        height, side = clean.shape[:2]
        padding = [(0, width), (0, width), (0, 0)][: clean.ndim]
        pixels = seen(np.pad(clean, padding, constant_values=fill))
        assert abs(pixels[:height, :side] - seen(clean)).mean() < 3
        if fill != -1234 or clean.ndim == 2:  # which is near enough to optical data to be black
            assert not pixels[height:].any()


def test_a_border_of_zeros_is_not_zero_decibels(amplitude):
    assert not seen(np.pad(decibels(amplitude), 60))[:60].any()


def test_islands_of_the_nodata_value_are_data(detector, harbour):
    framed = np.pad(harbour, [(0, 3), (0, 200)], constant_values=255)
    path = write_raster("a.tif", framed, nodata=255)
    assert (harbour == 255).sum() > 1000
    np.testing.assert_array_equal(seen(path)[:500, :880, 0], harbour[:500, :880])
    assert not seen(path)[512:].any()
    assert not seen(path)[:, 896:].any()


@pytest.mark.parametrize("form", ["calm water", "nodata"])
def test_a_pixel_is_the_same_in_every_window(amplitude, harbour, form):
    holed = harbour.copy()
    holed[100:300, 200:500] = holed[400:430, 600:700] = 255
    source = (
        darkened(amplitude, 20)
        if form == "calm water"
        else write_raster("a.tif", holed, nodata=255)
    )
    rng = np.random.default_rng(0)
    with open_scene(source) as scene:
        whole = scene.read_all()
        for left, top, width, height in rng.integers(1, [800, 500, 300, 300], (40, 4)).tolist():
            window = Window(left, top, left + width, top + height).within(896, 512)
            np.testing.assert_array_equal(scene.read(window).pixels, whole[window.slices])


@pytest.mark.parametrize(
    ("place", "level"),
    [(np.s_[10:34, 10:34], 65535), (np.s_[:, :150], 12_000), (np.s_[:250], 7000)],
    ids=["saturated spot", "cloud", "half snow"],
)
def test_glare_does_not_darken_the_ground(town, place, level):
    clean = town.astype("u2") * 12
    covered = clean.copy()
    covered[place] = level - np.random.default_rng(0).integers(0, 50, covered[place].shape)
    assert abs(seen(covered) - seen(clean))[330:, 330:].mean() < 4


def test_land_beside_empty_water_is_not_cloud(town):
    coast = town.astype("u2") * 8 + 900
    coast[:, :320] = np.random.default_rng(0).normal(300, 6, (512, 320, 3))
    assert seen(coast)[:, 320:].mean() == pytest.approx(255 * 1920 / 2900, abs=12)


def test_a_city_beside_rough_water_is_not_cloud():
    rng = np.random.default_rng(0)
    port = rng.uniform(6000, 20_000, (512, 512, 1)) * [1, 0.9, 0.8]
    waves = np.kron(rng.uniform(600, 2800, (64, 40, 1)), np.ones((8, 8, 1)))
    port[:, :320] = waves * [0.6, 1, 1] + rng.normal(0, 20, (512, 320, 3))
    assert (seen(port.astype("u2"))[:, 330:] == 255).mean() < 0.01


@pytest.mark.parametrize(("gain", "haze"), [(0.25, 0), (0.35, 150), (0.6, 95)])
def test_dark_and_hazy_8_bit_scenes_are_stretched_and_clean_ones_are_not(town, gain, haze):
    dull = (town * gain + haze).astype("u1")
    assert abs(seen(dull) - town).mean() < 16
    np.testing.assert_array_equal(seen(dull, range=(0, 255)), dull)
    np.testing.assert_array_equal(seen(town), town)


def test_a_place_name_is_not_a_sensor(town):
    def sensor(pixels, **tags):
        with open_scene(edited(write_raster("a.tif", pixels), tags)) as scene:
            return scene.sensor_kind()

    assert sensor(town, TIFFTAG_COPYRIGHT="Hong Kong SAR") == "optical"
    assert sensor(town[..., 0], TIFFTAG_COPYRIGHT="Hong Kong SAR") == "optical"
    assert sensor(town[..., 0], SENSOR="C-band SAR") == "sar"


def test_a_noisy_dark_band_is_not_radar(town):
    rng = np.random.default_rng(0)
    ground = town[:64, :64, 0].repeat(8, 0).repeat(8, 1) / 5 + 5
    for noisy in (rng.normal(ground, 4).clip(0), rng.poisson(ground)):
        with open_scene(noisy.astype("u2")) as scene:
            assert scene.sensor_kind() == "optical"


def test_real_single_bands(data):
    def sensor(path, band):
        with rasterio.open(path) as file, open_scene(file.read(band)) as scene:  # with no names
            return scene.sensor_kind()

    products = data / "products"
    optical = [products / "spacenet_pan.tif", *(products / "s2_honolulu_bands").iterdir()]
    assert {sensor(path, 1) for path in optical} == {"optical"}
    assert sensor(products / "s2_land_spain_13band.tif", 8) == "optical"
    radar = ["s1_los_angeles_db.tif", "s1_land_spain_db.tif", "umbra_mount_yasur.tiff"]
    assert {sensor(products / name, 1) for name in radar} == {"sar"}


def test_a_radar_model_says_when_a_scene_is_in_colour(town, harbour):
    Image.fromarray(town).save("colour.png")
    Image.fromarray(harbour).convert("RGB").save("grey.jpg")
    assert "is in colour" in invoke("detect", "colour.png", "-m", "sar-ships").stderr
    assert "is in colour" not in invoke("detect", "grey.jpg", "-m", "sar-ships").stderr


def test_dark_radar_that_compression_has_tinted_is_not_called_colour(harbour):
    tint = np.random.default_rng(0).integers(0, 2, (*harbour.shape, 3), "u1")
    Image.fromarray(harbour[..., None] // 4 + tint).save("dark.png")
    messages = invoke("detect", "dark.png", "-m", "sar-ships").stderr
    assert "colour" not in messages
    assert "co-polarised" not in messages


def test_flat_final_pixels_are_named(amplitude):
    write_raster("a.tif", amplitude)
    assert "one or two grey levels" in invoke("detect", "a.tif", "--range", "0,4095").stderr
    assert "one or two grey levels" not in invoke("detect", "a.tif", "--score", 1).stderr


def test_a_generator_may_reuse_its_path_or_its_buffer(detector, harbour):
    frames = [np.roll(harbour, 90 * number, axis=1) for number in range(4)]

    def through_a_file():
        for frame in frames:
            Image.fromarray(frame).save("frame.bmp")
            yield "frame.bmp"

    def through_a_buffer():
        buffer = np.empty_like(harbour)
        for frame in frames:
            buffer[:] = frame
            yield buffer

    expected = [detector.detect(frame) for frame in frames]
    for grabber in (through_a_file, through_a_buffer):
        results = list(detector.detect_many(grabber()))
        for found, alone in zip(results, expected, strict=True):
            assert_same(found, alone)
    with reopen_scene(results[0].scene) as scene:
        np.testing.assert_array_equal(scene.read_all()[..., 0], frames[0])


def test_the_quick_test_for_islands_never_passes_real_fill():
    rng = np.random.default_rng(0)
    verdicts = set()
    for _ in range(500):
        values = np.ones((*rng.integers(1, 200, 2), 1), "u1")
        top, left = rng.integers(-50, 200, 2)
        height, width = rng.integers(30, 70, 2)
        values[max(top, 0) : max(top + height, 0), max(left, 0) : max(left + width, 0)] = 0
        is_fill_left = without_islands(values[..., 0] == 0).any()
        verdicts.add((has_only_islands(values, 0), bool(is_fill_left)))
    assert verdicts == {(True, False), (False, False), (False, True)}
