import shutil
from itertools import product
from pathlib import Path

import numpy as np
import pytest
import shapely
from PIL import Image
from rasterio import Affine

from odet_edge.datasets import LabelledImage, hold_out
from odet_edge.scenes import open_scene
from tests.support import write_raster

SIDE = 64


def labelled(path, centres=((20, 20), (40, 40)), name="ship"):
    boxes = np.array([(x, y, 8, 4, 0.3) for x, y in centres], float)
    return LabelledImage(Path(path), boxes, np.full(len(boxes), name), np.zeros(len(boxes), bool))


def noise(seed, side=SIDE):
    return np.random.default_rng(seed).integers(1, 256, (side, side), np.uint8)


def pictures(names):
    for seed, name in enumerate(names):
        Image.fromarray(noise(seed)).save(f"{name}.png")
    return [labelled(f"{name}.png") for name in names]


def stems(images):
    return {image.path.stem for image in images}


@pytest.mark.parametrize(
    "pattern", ["S{}_{}_0", "S{}__1024__{}___0", "S{}_x{}_y0", "S{}_jpg.rf.{}abc"]
)
def test_a_scenes_tiles_stay_together(pattern):
    images = pictures([pattern.format(*pair) for pair in product(range(10), (0, 500, 1000))])
    train, val, _ = hold_out(images, "run")
    assert (len(train), len(val)) == (24, 6)
    assert not {stem[:2] for stem in stems(train)} & {stem[:2] for stem in stems(val)}
    assert stems(hold_out(images[::-1], "run").val) == stems(val)


def test_copies_stay_together_and_every_class_is_trained_on():
    images = pictures("abcdefghij")
    images += [labelled(shutil.copy(image.path, f"copy-{image.path}")) for image in images]
    for rare in range(10):
        with_rare = [*images]
        with_rare[rare] = labelled(images[rare].path, name="tug")
        train, val, _ = hold_out(with_rare, "run")
        assert len(val) == 4
        assert with_rare[rare] in train
        assert not {stem[-1] for stem in stems(train)} & {stem[-1] for stem in stems(val)}


@pytest.mark.parametrize("known_by", ["georeference", "pixels in the name", "row and column"])
def test_overlapping_tiles_of_one_scene_are_divided_by_ground(known_by):
    ground = {}
    for seed, (column, row) in enumerate(product(range(8), range(5))):
        x, y = 48 * column, 48 * row
        if known_by == "georeference":
            transform = Affine(0.5, 0, 500_000 + x / 2, 0, -0.5, 6_000_000 - y / 2)
            path = write_raster(f"{seed}.tif", noise(seed), transform=transform)
        else:
            path = Path(f"a_{x}_{y}.png" if "pixels" in known_by else f"a_{row}_{column}.png")
            Image.fromarray(noise(seed)).save(path)
        ground[path] = shapely.box(x, y, x + SIDE, y + SIDE)
    train, val, description = hold_out(list(map(labelled, ground)), "run")
    trained_on, scored = (
        shapely.union_all([ground[i.path] for i in part]) for part in (train, val)
    )
    assert not trained_on.intersects(scored)
    assert (len(val), len(train) >= 22, "left out" in description) == (8, True, True)


@pytest.mark.parametrize("dates", [1, 2])
def test_one_scene_is_cut_in_two(dates):
    centres = list(product(range(20, 500, 50), repeat=2))
    pixels = np.zeros((500, 500, 3), np.uint8)
    pixels[..., 0] = np.arange(500) // 2  # each pixel says where it is
    pixels[..., 1] = np.arange(500)[:, None] // 2
    for x, y in centres:
        pixels[y, x, 2] = 255
    images = [
        labelled(write_raster(f"{n}.tif", pixels + np.uint8(n)), centres) for n in range(dates)
    ]
    train, (val,), _ = hold_out(images, "run")
    assert ([len(image.boxes) for image in train], len(val.boxes)) == ([80] * dates, 20)

    places = []
    for image in (train[0], val):
        with open_scene(image.path) as scene:
            piece = scene.read_all()
            assert scene.georeference.pixel_size(0, 0) == pytest.approx((0.5, 0.5), rel=0.01)
        x, y = image.boxes[:, :2].astype(int).T
        assert (piece[y, x, 2] == 255).all()
        places.append(shapely.box(*piece[0, 0, :2], *piece[-1, -1, :2]))
    assert places[0].intersection(places[1]).area == 0


def test_a_piece_of_a_radar_scene_looks_as_it_did_in_the_whole():
    decibels = 10 * np.log10(np.random.default_rng(0).exponential(0.01, (300, 300)).astype("f4"))
    centres = list(product(range(20, 300, 50), repeat=2))
    image = labelled(write_raster("a.tif", decibels), centres)
    (piece,) = hold_out([image], "run").train
    with open_scene(image.path) as whole, open_scene(piece.path) as part:
        assert (whole.sensor_kind(), part.sensor_kind()) == ("sar", "sar")
        pixels = whole.read_all()
        ends = pixels[: part.height, : part.width], pixels[-part.height :, -part.width :]
        assert any(np.array_equal(part.read_all(), end) for end in ends)


def test_too_little_data_is_all_trained_on():
    images = pictures("a")
    assert hold_out(images, "run")[:2] == (images, [])
