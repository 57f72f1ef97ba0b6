"""Scenes that are made of several files."""

from pathlib import Path

import rasterio.shutil

from odet_edge.scenes import scene_files
from tests.support import write_raster


def test_a_scenes_files_include_its_sources_and_their_sidecars(detector, harbour):
    write_raster("a.tif", harbour, profile="baseline", tfw="yes")
    write_raster("other.tif", harbour)
    rasterio.shutil.copy("a.tif", "a.vrt", driver="VRT")
    names = [path.name for path in scene_files("a.vrt")]
    assert names == ["a.vrt", "a.tif", "a.tfw", "a.tif.aux.xml"]
    assert detector.detect("a.vrt").scene.files == tuple(Path(name).absolute() for name in names)
    assert detector.detect(harbour).scene.files == ()
