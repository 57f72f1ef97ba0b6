"""Reading and searching a scene on many threads."""

import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
import rasterio
import rasterio.shutil
from rasterio.vrt import WarpedVRT

from odet_edge import Detector
from odet_edge.options import Options
from odet_edge.scenes import Window, open_scene
from odet_edge.scenes.gdal_raster import GdalRaster
from odet_edge.scenes.sampling import PATCH_SIDE
from tests.support import assert_refused, assert_same, invoke, write_raster

LAYOUTS = {
    "tiled": {"tiled": True, "compress": "deflate"},
    "uncompressed tiles": {"tiled": True},
    "striped": {"compress": "deflate"},
    "one strip": {"compress": "deflate", "blockysize": 2048},
    "JPEG 2000": {"driver": "JP2OpenJPEG", "reversible": True, "quality": 100},
}


@pytest.fixture(scope="module")
def scene(harbour):
    return np.tile(harbour, (4, 2))


@pytest.fixture(scope="module")
def six_threads():
    return Detector(provider="cpu", threads=6)


@pytest.mark.parametrize("scale", [1, 0.7])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_threads_and_layout_change_no_box(scene, six_threads, layout, scale):
    options = {"tile": 512, "scale": scale, "stretch": "sar"}
    expected = Detector(provider="cpu", threads=1).detect(scene, **options)
    path = write_raster("scene.jp2" if "JPEG" in layout else "scene.tif", scene, **LAYOUTS[layout])
    assert_same(six_threads.detect(path, **options), expected)


@pytest.mark.parametrize("interleave", ["pixel", "band"])
def test_all_of_a_colour_tiff_of_one_strip_is_searched(scene, six_threads, interleave):
    pixels = np.dstack([scene] * 3)
    path = write_raster("scene.tif", pixels, interleave=interleave, **LAYOUTS["one strip"])
    options = {"tile": 512, "scale": 1, "range": (0, 255)}
    assert_same(six_threads.detect(path, **options), six_threads.detect(pixels, **options))


def test_a_mask_holds_on_every_thread(scene, six_threads):
    hidden = np.zeros(scene.shape, bool)
    hidden[300:1400, 700:1500] = True
    path = write_raster("scene.tif", scene, tiled=True)
    with rasterio.open(path, "r+") as file:
        file.write_mask(~hidden)
    options = {"tile": 512, "scale": 1, "stretch": "sar"}
    found = six_threads.detect(path, **options)
    assert_same(found, six_threads.detect(np.ma.masked_array(scene, hidden), **options))
    assert len(found) < len(six_threads.detect(scene, **options))


def write_vrt(path, pixels):
    """Of three tiled files side by side, whose blocks do not line up with each other."""
    height, width = pixels.shape
    sources = ""
    for left, right in pairwise([0, 300, 1100, width]):
        write_raster(f"{left}.tif", pixels[:, left:right], **LAYOUTS["tiled"])
        size = f'xSize="{right - left}" ySize="{height}"'
        sources += (
            f'<SimpleSource><SourceFilename relativeToVRT="1">{left}.tif</SourceFilename>'
            f'<SrcRect xOff="0" yOff="0" {size}/><DstRect xOff="{left}" yOff="0" {size}/>'
            "</SimpleSource>"
        )
    Path(path).write_text(
        f'<VRTDataset rasterXSize="{width}" rasterYSize="{height}">'
        f'<VRTRasterBand dataType="Byte">{sources}</VRTRasterBand></VRTDataset>'
    )
    return path


@pytest.mark.parametrize("kind", ["mosaic", "warped", "with a damaged .prj"])
def test_threads_change_no_box_in_a_vrt(scene, six_threads, kind):
    if kind == "warped":
        tiles = write_raster("scene.tif", scene, **LAYOUTS["tiled"])
        with rasterio.open(tiles) as file, WarpedVRT(file) as warped:
            rasterio.shutil.copy(warped, "scene.vrt", driver="VRT")
    else:
        write_vrt("scene.vrt", scene)
    if kind == "with a damaged .prj":
        write_raster("0.tif", scene[:, :300], crs=None, **LAYOUTS["tiled"])
        Path("0.prj").write_text("unknown")
    options = {"tile": 512, "scale": 1, "stretch": "sar"}
    assert_same(six_threads.detect("scene.vrt", **options), six_threads.detect(scene, **options))


@pytest.mark.parametrize("layout", ["tiled", "striped", "VRT"])
def test_each_pixel_is_decoded_once_and_not_all_by_one_thread(
    scene, six_threads, layout, monkeypatch
):
    if layout == "VRT":
        path = write_vrt("scene.vrt", scene)
    else:
        path = write_raster("scene.tif", scene, **LAYOUTS[layout])
    decoded = Counter()
    read = GdalRaster.read

    def counted(raster, bands, window):
        if max(window.width, window.height) > PATCH_SIDE:  # the sample is read apart
            decoded[threading.get_ident()] += window.width * window.height
        return read(raster, bands, window)

    monkeypatch.setattr(GdalRaster, "read", counted)
    six_threads.detect(path, tile=512, scale=1)
    assert decoded.total() == scene.size
    assert len(decoded) > 1


@pytest.mark.parametrize("layout", ["tiled", "striped"])
def test_pixels_stay_right_when_threads_reuse_the_memory_of_a_full_cache(layout, monkeypatch):
    monkeypatch.setattr("odet_edge.scenes.shared_raster._LEAST_CACHE_BYTES", 0)
    rng = np.random.default_rng(0)
    pixels = rng.integers(1, 255, (8000, 1500), "u1")
    path = write_raster("scene.tif", pixels, **LAYOUTS[layout])
    windows = [Window(x, y, x + 700, y + 700) for x, y in rng.integers(0, (800, 7300), (200, 2))]
    with open_scene(path, Options(range=(0, 255))) as opened, ThreadPoolExecutor(6) as pool:
        opened.prepare(windows[0])
        for window, patch in zip(windows, pool.map(opened.read, windows), strict=True):
            assert np.array_equal(patch.pixels[..., 0], pixels[window.slices])


def test_large_blocks_are_decoded_once_for_the_sample_and_once_for_the_search(monkeypatch):
    """As Sentinel-2's are: three rows of them lie under a row of windows, and fill the cache."""
    block, width, height = 1024, 10_980, 6144
    speckle = np.random.default_rng(0).integers(900, 1000, (block, block, 3), "u2")
    pixels = np.tile(speckle, (6, 11, 1))[:height, :width]
    layout = {"tiled": True, "blockxsize": block, "blockysize": block, "compress": "packbits"}
    path = write_raster("scene.tif", pixels, **layout)
    decoded = Counter()
    read = GdalRaster.read

    def counted(raster, bands, window):
        decoded[window.top // block, window.left // block] += 1
        return read(raster, bands, window)

    monkeypatch.setattr(GdalRaster, "read", counted)
    Detector(provider="cpu", threads=2).detect(path, scale=1)
    assert len(decoded) == 6 * 11
    assert decoded.total() < 2 * len(decoded)


def test_damage_that_one_thread_meets_fails_the_scene(scene):
    path = write_raster("scene.tif", scene, **LAYOUTS["tiled"])
    path.write_bytes(path.read_bytes()[:-50_000])
    result = invoke("detect", path, "--tile", 512, "--scale", 1, "--threads", 6)
    assert_refused(result, "truncated or damaged")
