"""Each format, read back by an independent reader, and the ground truth of what it says."""

import csv
import json
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pyogrio
import pytest
import shapely
from PIL import Image
from pyproj import CRS, Geod, Transformer
from rasterio import Affine
from rasterio.control import GroundControlPoint
from rasterio.rpc import RPC

from odet_edge import OdetError
from odet_edge.formats import SUFFIXES, save
from odet_edge.formats.preview import save_preview
from tests.edge.made_up import made_up
from tests.support import HARBOUR, f1, polygon, polygon_iou, write_raster

WGS84 = Geod(ellps="WGS84")
HOSTILE = ('=cmd|"x"', "a'); DROP TABLE detections;--", "</script><b>", "navire à quai")


@pytest.fixture(scope="module")
def found(detector):
    return detector.detect(HARBOUR)


def read(path, **options):
    if path.endswith(".gpkg"):
        options.setdefault("layer", "detections")
    meta, _, shapes, columns = pyogrio.raw.read(path, **options)
    return meta, shapely.from_wkb(shapes), dict(zip(meta["fields"], columns, strict=True))


def placed(detector, box, **profile):
    """One given box in a blank scene with this georeference."""
    blank = detector.detect(write_raster("a.tif", np.zeros((64, 64), "u1"), **profile), scale=1)
    return replace(blank, boxes=np.array([box], float), scores=np.ones(1), labels=np.zeros(1, int))


def on_harbour_map(found):
    return shapely.transform(
        [polygon(box) for box in found.boxes], lambda xy: xy * [3, -3] + [5e5, 6e6]
    )


def test_geojson(found):
    found.save("a.geojson")
    _, shapes, columns = read("a.geojson")
    to_utm = Transformer.from_crs(4326, 32631, always_xy=True).transform
    in_utm = shapely.transform(shapes, to_utm, interleaved=False)
    np.testing.assert_allclose(polygon_iou(in_utm, on_harbour_map(found)), 1, atol=1e-3)
    assert shapely.is_ccw(shapely.get_exterior_ring(shapes)).all()
    assert set(columns["class"]) == {"ship"}
    np.testing.assert_allclose(columns["score"], found.scores, atol=1e-5)
    np.testing.assert_allclose(columns["width_m"], found.boxes[:, 3] * 3 / 0.9996, atol=0.01)
    record = json.loads(Path("a.geojson").read_text())["metadata"]
    assert (record["model"]["precision"], record["scenes"][0]["name"]) == ("int8", "harbour.tif")


def test_geopackage_is_in_each_scenes_own_crs(detector, found, harbour):
    custom = "+proj=laea +lat_0=50 +lon_0=5 +datum=WGS84"
    others = [placed(detector, (9, 9, 8, 2, 0), crs=custom, transform=Affine.scale(1, -1))]
    save([found, *others, detector.detect(harbour), found], "a.gpkg")
    meta, shapes, columns = read("a.gpkg", layer="detections")
    assert meta["crs"] == "EPSG:32631"
    np.testing.assert_allclose(polygon_iou(shapes, np.tile(on_harbour_map(found), 2)), 1, atol=1e-6)
    assert set(columns["scene"]) == {"harbour.tif"}
    assert CRS(read("a.gpkg", layer="detections_2")[0]["crs"]).equals(custom)
    assert polygon_iou(read("a.gpkg", layer="detections_3")[1][0], polygon(found.boxes[0])) > 0.999


def test_a_geopackage_has_an_extent_a_style_and_an_index_that_follows_edits():
    found = made_up(count=300)
    found.save("a.gpkg")
    shapes = read("a.gpkg")[1]
    info = pyogrio.read_info("a.gpkg", layer="detections")
    assert info["capabilities"]["fast_spatial_filter"]
    assert info["total_bounds"] == pytest.approx(shapely.total_bounds(shapes), abs=1e-6)
    window = 500_050, 5_999_940, 500_090, 5_999_970
    inside = shapely.intersects(shapes, shapely.box(*window)).sum()
    assert len(read("a.gpkg", bbox=window)[1]) == inside > 0
    added = shapely.to_wkb([shapely.box(*window)])
    options = {"layer": "detections", "geometry_type": "Polygon", "crs": "EPSG:32631"}
    pyogrio.raw.write("a.gpkg", added, [], [], append=True, **options)
    assert len(read("a.gpkg", bbox=window)[1]) == inside + 1
    style = ElementTree.fromstring(read("a.gpkg", layer="layer_styles")[2]["styleQML"][0])
    assert [item.get("value") for item in style.iter("category")] == ["ship", "buoy", ""]


def test_a_small_box_shows_in_the_preview_of_a_large_scene(detector):
    blank = detector.detect(np.zeros((400, 12_000), "u1"), scale=0.1)
    box = np.array([[9000.0, 200, 12, 5, 0.3]])
    save_preview(replace(blank, boxes=box, scores=np.ones(1), labels=np.zeros(1, int)), "a.png")
    on_screen = np.asarray(Image.open("a.png").reduce(4))[:, 512:]  # clear of the legend
    assert (on_screen[..., 0] > 200).sum() >= 4


def test_csv(found):
    found.save("a.csv")
    found.save("a.geojson")
    _, shapes, columns = read("a.csv")
    assert shapely.equals_exact(shapes, read("a.geojson")[1], 1e-7).all()
    boxes = np.array([columns[name] for name in ("cx", "cy", "w", "h", "angle")], float).T
    np.testing.assert_allclose(boxes, found.boxes, atol=1e-3)
    assert shapely.contains_xy(
        shapes, *np.array([columns["longitude"], columns["latitude"]], float)
    ).all()


def test_dota_text(found):
    found.save("a.txt")
    table = np.loadtxt("a.txt", str)
    shapes = shapely.polygons(table[:, :8].astype(float).reshape(-1, 4, 2))
    np.testing.assert_allclose(polygon_iou(shapes, [polygon(b) for b in found.boxes]), 1, atol=0.01)
    assert {tuple(row) for row in table[:, 8:]} == {("ship", "0")}


def test_predictions_json(found):
    save([found, found[:0]], "a.json")
    full, empty = json.loads(Path("a.json").read_text())["results"]
    assert (full["image_name"], empty["predictions"]) == ("harbour.tif", [])
    np.testing.assert_allclose([row["bbox"] for row in full["predictions"]], found.boxes, atol=1e-3)
    assert {(row["class_name"], row["label"]) for row in full["predictions"]} == {("ship", 2)}


@pytest.mark.parametrize("suffix", [".geojson", ".gpkg", ".csv"])
@pytest.mark.parametrize("count", [0, 45_000])
def test_no_objects_and_many(found, suffix, count):
    found[np.arange(count) % len(found)].save(f"a{suffix}")
    assert len(read(f"a{suffix}")[1]) == count


def test_names_stay_text(found):
    odd = replace(found[:4], class_names=HOSTILE, labels=np.arange(4))
    odd = replace(odd, scene=replace(odd.scene, name="@SUM(1).tif"))
    for suffix in SUFFIXES:
        odd.save(f"a{suffix}")
    for suffix in (".geojson", ".gpkg"):
        assert tuple(read(f"a{suffix}")[2]["class"]) == HOSTILE
    rows = list(csv.DictReader(Path("a.csv").read_text("utf-8").splitlines()))
    assert [row["class"] for row in rows] == ["'" + HOSTILE[0], *HOSTILE[1:]]
    assert rows[0]["scene"] == "'@SUM(1).tif"
    assert {len(line.split()) for line in Path("a.txt").read_text("utf-8").splitlines()} == {10}


@pytest.mark.parametrize(
    ("crs", "lon", "lat"),
    [
        (32635, 24.5, 60),
        (4326, 24.5, 60),
        (3857, 24.5, 60),
        (3879, 24.9, 60),
        (2263, -74, 40.7),
        (3031, 100, -80),
    ],
)
@pytest.mark.parametrize("turn", [0, 25])
def test_true_metres_and_azimuth_in_any_crs(detector, crs, lon, lat, turn):
    to_map = Transformer.from_crs(4326, crs, always_xy=True).transform
    stern, bow = np.array(to_map(lon, lat)), np.array(to_map(*WGS84.fwd(lon, lat, 40, 100)[:2]))
    step = np.hypot(*(bow - stern)) / 50
    transform = Affine.translation(*stern) @ Affine.rotation(turn) @ Affine.scale(step, -step)
    x, y = ~transform @ tuple(bow)
    box = x / 2, y / 2, 50, 5, np.arctan2(y, x)
    placed(detector, box, crs=f"EPSG:{crs}", transform=transform).save("a.geojson")
    _, shapes, columns = read("a.geojson")
    assert (columns["length_m"][0], columns["azimuth_deg"][0]) == pytest.approx((100, 40), abs=0.02)
    area = WGS84.geometry_area_perimeter(shapes[0])[0]
    assert columns["width_m"][0] == pytest.approx(area / 100, rel=2e-3)


def test_a_northing_first_crs(detector):
    transform = Affine(1, 0, 25493659.37, 0, -1, 6692072.13)
    placed(detector, (0, 0, 4, 2, 0), crs="EPSG:3879", transform=transform).save("a.geojson")
    assert read("a.geojson")[1][0].centroid.coords[0] == pytest.approx((24.887, 60.340), abs=3e-3)


def lonlat_grid(west):
    corners = [(row, column) for row in (0, 64) for column in (0, 64)]
    points = [
        GroundControlPoint(r, c, (west + c / 1e4 + 180) % 360 - 180, 10 - r / 1e4)
        for r, c in corners
    ]
    return {"crs": "EPSG:4326", "transform": None, "gcps": points}


def linear_rpc():
    def term(index, value=1.0):
        return [value * (position == index) for position in range(20)]

    scales = {"height_off": 0, "height_scale": 100, "lat_scale": 0.0032, "long_scale": 0.0032}
    centre = {"lat_off": 9.9968, "long_off": 20.0032, "line_off": 31.5, "samp_off": 31.5}
    rows = {"line_scale": 32, "line_num_coeff": term(2, -1.0), "line_den_coeff": term(0)}
    columns = {"samp_scale": 32, "samp_num_coeff": term(1), "samp_den_coeff": term(0)}
    return {"crs": None, "transform": None, "rpcs": RPC(**scales, **centre, **rows, **columns)}


@pytest.mark.parametrize("profile", [lonlat_grid(20), linear_rpc()], ids=["gcps", "rpcs"])
def test_scenes_with_no_geotransform(detector, profile):
    placed(detector, (40, 10, 20, 4, 0), **profile).save("a.geojson")
    assert read("a.geojson")[1][0].bounds == pytest.approx(
        (20.003, 9.9988, 20.005, 9.9992), abs=1e-6
    )


@pytest.mark.parametrize(
    "profile",
    [
        {"crs": "EPSG:4326", "transform": Affine(1e-4, 0, 179.996, 0, -1e-4, 10)},
        lonlat_grid(179.996),
    ],
    ids=["transform", "gcps"],
)
def test_a_box_across_the_antimeridian_is_cut_in_two(detector, profile):
    placed(detector, (40, 10, 20, 4, 0), **profile).save("a.geojson")
    _, (shape,), columns = read("a.geojson")
    spans = sorted(part.bounds[::2] for part in shape.geoms)
    np.testing.assert_allclose(spans, [(-180, -179.999), (179.999, 180)], atol=1e-6)
    assert (columns["length_m"][0], columns["azimuth_deg"][0]) == pytest.approx(
        (219.3, 90), abs=0.1
    )


def test_a_world_file_with_its_prj_places_a_picture(detector, harbour, found):
    Image.fromarray(harbour).save("a.png")
    Path("a.pgw").write_text("3\r\n0\r\n0\r\n-3\r\n500001.5\r\n5999998.5\r\n")
    assert detector.detect("a.png").scene.georeference is None
    Path("a.prj").write_text(CRS(32631).to_wkt("WKT1_ESRI"))
    detector.detect("a.png").save("a.geojson")
    found.save("b.geojson")
    assert shapely.equals_exact(read("a.geojson")[1], read("b.geojson")[1], 1e-7).all()


def test_oblong_pixels_in_degrees_are_squared_for_the_network(detector, harbour):
    step = WGS84.fwd(20, 60, 0, 3)[1] - 60
    stretched = np.repeat(harbour, 2, axis=1)  # at 60 degrees north, a degree east is half as long
    path = write_raster(
        "a.tif", stretched, crs="EPSG:4326", transform=Affine(step, 0, 20, 0, -step, 60)
    )
    detector.detect(path).save("a.geojson")
    expected = np.sort(detector.detect(harbour).boxes[:, 2]) * 3
    assert np.abs(np.sort(read("a.geojson")[2]["length_m"]) / expected - 1).mean() < 0.1


@pytest.mark.parametrize("in_utm", [False, True])
def test_an_aoi_limits_the_work(detector, found, in_utm):
    area = shapely.box(500_000, 5_999_300, 501_500, 6_000_000)
    to_lonlat = Transformer.from_crs(32631, 4326, always_xy=True).transform
    shape = area if in_utm else shapely.transform(area, to_lonlat, interleaved=False)
    crs = "EPSG:32631" if in_utm else "EPSG:4326"
    pyogrio.raw.write(
        "aoi.geojson", shapely.to_wkb([shape]), [], [], crs=crs, geometry_type="Polygon"
    )
    totals = []
    inside = detector.detect(
        HARBOUR, aoi="aoi.geojson", tile=256, progress=lambda _, n: totals.append(n)
    )
    assert f1(found[shapely.contains(area, shapely.centroid(on_harbour_map(found)))], inside) == 1
    assert totals[0] == 6  # of 15


def test_a_failed_write_leaves_what_was_there(detector, harbour, tmp_path):
    Path("a.geojson").write_text("earlier")
    with pytest.raises(OdetError, match="not georeferenced"):
        detector.detect(harbour).save("a.geojson")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [
        ("a.geojson", "earlier")
    ]
