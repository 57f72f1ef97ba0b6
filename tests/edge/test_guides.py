"""The guides that need only the runtime, run from their pages."""

import csv
import json
import shutil
import sys
from collections import Counter
from pathlib import Path

import geopandas
import numpy as np
import pytest
import rasterio
import shapely
from PIL import Image, ImageDraw
from rasterio.windows import Window

import odet_edge
from examples.make_harbour import SHIPS
from tests.edge.test_products import sentinel_1, zipped
from tests.manual import Guide
from tests.support import HARBOUR, UTM, polygon, write_raster

# rasterio's window functions use an operator that affine is retiring.
pytestmark = pytest.mark.filterwarnings("ignore::PendingDeprecationWarning:rasterio")


def read_csv(path):
    with open(path, encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_ships_in_a_sentinel_1_product(harbour):
    # The product's pixels are 10 m, so the sample is shrunk to give its ships possible lengths.
    product = zipped(sentinel_1("S1A_IW_GRDH.SAFE", harbour[1::3, 1::3]))
    true_ships = SHIPS / [3, 3, 3, 3, 1]
    Path("archive").mkdir()
    for name in ("monday.zip", "tuesday.zip"):
        shutil.copy(product, f"archive/{name}")
    # The mask reaches past the coast to column 127, so that it hides three ships.
    land = shapely.box(2.9, 49.9, 3 + 127 * 14e-5, 50.1)
    geopandas.GeoSeries([land], crs=4326).to_file("land.gpkg")
    at_sea = true_ships[true_ships[:, 0] > 127]

    guide = Guide("sentinel-1-ships.md").follow()

    (ships,) = odet_edge.load("ships.gpkg")
    assert len(ships) == len(at_sea) == len(guide.variables["ships"])
    for x, y, *_ in at_sea:
        assert np.hypot(*(ships.boxes[:, :2] - [x, y]).T).min() < 3
    assert "data:image/" in Path("report.html").read_text(encoding="utf-8")
    large_lengths = [float(row["length_m"]) for row in read_csv("large-ships.csv")]
    is_large = (ships.length_m >= 200) & (ships.length_m <= 400)
    assert 0 < is_large.sum() < len(ships)
    assert large_lengths == pytest.approx(ships.length_m[is_large], abs=0.01)
    assert [len(found) for found in odet_edge.load("all-ships.gpkg")] == [len(ships)] * 2


def drawn_orthomosaic():
    """Two rows of cars in marked bays, at 5 cm."""
    rng = np.random.default_rng(0)
    image = Image.new("RGB", (1024, 512), (95, 95, 92))
    draw = ImageDraw.Draw(image)
    for y in (150, 360):
        for x in range(80, 960, 60):
            draw.line([x - 30, y - 55, x - 30, y + 55], (210, 210, 205), width=2)
            paint = tuple(rng.integers(20, 256, 3).tolist())
            draw.rounded_rectangle([x - 14, y - 41, x + 24, y + 51], 10, (45, 45, 48))  # its shadow
            draw.rounded_rectangle([x - 18, y - 45, x + 18, y + 45], 10, paint)
            for offset, depth in ((-15, 14), (29, 9)):
                glass = polygon([x, y + offset, 29, depth, 0])
                draw.polygon(list(glass.exterior.coords), (30, 35, 45))
    pixels = np.asarray(image) + rng.normal(0, 4, (512, 1024, 3))
    transform = UTM["transform"] @ rasterio.Affine.scale(0.1)
    write_raster("ortho.tif", pixels.clip(0, 255).astype("u1"), transform=transform)


def follow_the_drone_guide():
    """On `ortho.tif`, whose halves become the two tiles and the two car parks. Gives its cars."""
    Path("tiles").mkdir()
    outlines = {}
    with rasterio.open("ortho.tif") as ortho:
        pixels = np.moveaxis(ortho.read([1, 2, 3]), 0, -1)
        half = ortho.width // 2
        for name, left in (("west", 0), ("east", half)):
            window = Window(left, 0, half, ortho.height)
            georeference = {"crs": ortho.crs, "transform": ortho.window_transform(window)}
            write_raster(f"tiles/{name}.tif", pixels[window.toslices()], **georeference)
            outlines[name] = shapely.box(*ortho.window_bounds(window))
        columns = {"name": list(outlines), "geometry": list(outlines.values())}
        geopandas.GeoDataFrame(columns, crs=ortho.crs).to_file("car-parks.geojson")
    Image.fromarray(pixels).save("photo.jpg", quality=95)

    guide = Guide("drone-cars.md").follow()

    (cars,) = odet_edge.load("cars.gpkg")
    zones = Counter(np.where(cars.boxes[:, 0] < half, "west", "east").tolist())
    assert Counter(row["zone"] for row in read_csv("parked.csv")) == zones
    assert Counter(guide.variables["cars"].zone.tolist()) == zones
    assert set(cars.counts()) <= {"small-vehicle", "large-vehicle"}
    assert Path("cars.png").exists()
    (from_tiles,) = odet_edge.load("mosaic.gpkg")
    assert len(from_tiles) == pytest.approx(len(cars), rel=0.1)
    return cars, guide


def test_cars_in_a_drawn_orthomosaic():
    """Whether a model takes a drawing for a car is chance, so the next test counts real ones."""
    drawn_orthomosaic()
    _, guide = follow_the_drone_guide()
    for name in ("ortho.tif", "photo.jpg"):
        assert f"{name}: pixels of 0.05 x 0.05 m resampled to 0.1 m" in guide.output


def test_cars_in_a_real_orthomosaic(data):
    shutil.copyfile(data / "products/drone_orthomosaic.tif", "ortho.tif")
    cars, _ = follow_the_drone_guide()
    assert cars.counts()["small-vehicle"] > 30


@pytest.mark.skipif(sys.platform == "win32", reason="the guide's pipe needs a POSIX shell")
def test_deploying_on_a_device():
    Path("inbox").mkdir()
    shutil.copy(HARBOUR, "inbox/scene.tif")

    # Freezing is slow, and test_helper.py runs a frozen app.
    guide = Guide("deploy.md", skipped=["odet-edge freeze"]).follow()

    assert "passes its known-answer test" in guide.output
    for path in ("results/scene.detections.geojson", "latest.geojson"):
        assert [len(found) for found in odet_edge.load(path)] == [len(SHIPS)]
    last_reply = json.loads(Path("replies.jsonl").read_text().splitlines()[-1])
    assert len(last_reply["detections"]) == len(SHIPS)
