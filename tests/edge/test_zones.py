"""Zones, exclusions and lengths, against Shapely in the scene's own CRS."""

import geopandas
import numpy as np
import pytest
import shapely

from odet_edge import OdetError, load
from odet_edge.area import Area
from odet_edge.scenes import Window, open_scene
from odet_edge.selection import select
from tests.edge.made_up import made_up
from tests.edge.test_vectors import reproject, write_layer
from tests.support import invoke


def on_map(left, top, right, bottom):
    """A rectangle of the made-up scene's pixels, in UTM."""
    return shapely.box(5e5 + left / 2, 6e6 - bottom / 2, 5e5 + right / 2, 6e6 - top / 2)


@pytest.mark.parametrize("suffix", [".geojson", ".gpkg", ".shp"])
def test_zones_and_an_exclusion(suffix):
    found = made_up(count=200)
    found.save("a.gpkg")
    zones = [on_map(0, 0, 100, 200), on_map(0, 0, 200, 200), on_map(300, 0, 400, 200)]
    write_layer(f"zones{suffix}", reproject(zones, 32631, 3035), 3035, ["berth", "port", None])
    write_layer(f"land{suffix}", [on_map(0, 0, 400, 60)], 32631)
    options = "--aoi", f"zones{suffix}", "--exclude", f"land{suffix}"
    messages = invoke("convert", "a.gpkg", "-o", "b.geojson", *options).stderr

    x, y = found.boxes[:, :2].T
    expected = found[((x < 200) | (x > 300)) & (y > 60)]
    x = expected.boxes[:, 0]
    (kept,) = load("b.geojson")
    assert kept.zone.tolist() == np.select([x < 100, x < 200], ["berth", "port"], None).tolist()
    berth = expected[x < 100].counts()
    assert kept.counts_by_zone()["berth"] == berth
    assert f"berth: {berth['ship']} ship, {berth['buoy']} buoy" in messages


def test_a_projected_geodataframe_is_an_aoi():
    found = made_up()
    aoi = geopandas.GeoDataFrame({"NAME": [7]}, geometry=[on_map(0, 0, 200, 200)], crs=32631)
    assert select(found, aoi).zone.tolist() == ["7"] * (found.boxes[:, 0] < 200).sum()


def test_only_windows_that_are_wholly_excluded_are_skipped():
    made_up()
    lake = on_map(20, 120, 30, 130)
    land = [on_map(-9, -9, 150, 209).difference(lake), on_map(150, -9, 250, 209)]
    with open_scene("scene.tif") as scene:
        area = Area(None, scene, write_layer("land.gpkg", land, 32631))
        far_away = Area(None, scene, shapely.box(100, 0, 101, 1))
    windows = Window(0, 0, 400, 200).split(100)
    assert [area.touches(window) for window in windows] == [0, 0, 1, 1, 1, 0, 1, 1]
    assert all(map(far_away.touches, windows))


def test_lengths_are_in_metres():
    found = made_up()
    metres = found.boxes[:, 2] / 2
    assert len(select(found, length=(10, 15))) == ((metres >= 10) & (metres <= 15)).sum() > 0
    assert len(select(found, length=",10")) == (metres <= 10).sum() > 0
    for bad in ("5", "9,1", "a,b", "nan,1", (-1, 2)):
        with pytest.raises(OdetError, match="MIN,MAX"):
            select(found, length=bad)
    with pytest.raises(OdetError, match="--pixel-size"):
        select(made_up(crs=None, transform=None), length=(1, 2))
