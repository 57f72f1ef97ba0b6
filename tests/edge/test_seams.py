"""Tiling and merging, with a network that sees exactly what is in its window."""

from math import pi

import cv2
import numpy as np
import pytest

from odet_edge import rotated_iou
from odet_edge.geometry import box_corners, from_opencv
from odet_edge.inference.network import Candidates
from odet_edge.inference.pipeline import Pipeline
from odet_edge.inference.tiling import Tiling
from odet_edge.options import Options
from odet_edge.scenes import open_scene
from odet_edge.spec import ModelSpec
from tests.support import f1


class BlobNetwork:
    """Boxes each patch of one grey level."""

    def __init__(self):
        self.shapes = []

    def __call__(self, pixels, score_threshold):
        self.shapes.append(pixels.shape[:2])
        grey, rectangles = pixels[..., 0], []
        for level in np.flatnonzero(np.bincount(grey.ravel())[1:]) + 1:
            mask = (grey == level).astype(np.uint8)
            outlines, _ = cv2.findContours(mask, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
            rectangles += map(cv2.minAreaRect, outlines)
        boxes = from_opencv(rectangles) + [0.5, 0.5, 1, 1, 0]
        return Candidates(boxes, np.full(len(boxes), 0.9, "f4"), np.zeros(len(boxes), int))


def find(boxes, size, free=True, network=None, **options):
    canvas = np.zeros(size, np.uint8)
    for index, corners in enumerate(box_corners(boxes)):
        points = np.round((corners - 0.5) * 16).astype(np.int32)
        cv2.fillConvexPoly(canvas, points, 100 + index % 5, shift=4)
    spec = ModelSpec(("thing",), "blobs", free_windows=free)
    with open_scene(canvas) as scene:
        return Pipeline(network or BlobNetwork(), spec, Options(**options)).run(scene)


def assert_found_once(found, boxes, iou=0.8):
    assert len(found) == len(boxes)
    assert rotated_iou(boxes, found.boxes).max(axis=1).min() > iou


@pytest.mark.parametrize("free", [True, False])
@pytest.mark.parametrize("length", [40, 110], ids=["short", "longer than the overlap"])
@pytest.mark.parametrize("over_corner", [False, True])
def test_an_object_moved_over_a_seam_is_always_one_whole_box(free, length, over_corner):
    for x in range(130, 320):
        box = [(x, x if over_corner else 70, length, 18, 0.5)]
        assert_found_once(find(box, (448, 448), free, tile=256, overlap=64), box, 0.75)


@pytest.mark.parametrize("angle", [0, 0.3, pi / 4, -pi / 2])
@pytest.mark.parametrize("tile", [320, 1024])
def test_a_ship_longer_than_the_overlap_is_one_box(angle, tile):
    ship = [(924, 924, 600, 60, angle)]
    assert_found_once(find(ship, (1848, 1848), False, tile=tile, overlap=200), ship, 0.9)


@pytest.mark.parametrize("junction", range(700, 1150, 25))
def test_ships_end_to_end_stay_two(junction):
    ships = [(junction - 301, 200, 600, 60, 0), (junction + 301, 200, 600, 60, 0)]
    assert_found_once(find(ships, (400, 1848), False, tile=1024, overlap=200), ships, 0.9)


def test_long_boats_moored_side_by_side_stay_apart():
    boats = [(224, 60 + 17 * berth, 200, 15, 0.2) for berth in range(19)]
    assert_found_once(find(boats, (448, 448), tile=256, overlap=64), boats, 0.7)


def test_nothing_caps_the_count():
    boxes = [(8 + 16 * x, 8 + 16 * y, 11, 7, 0) for x in range(160) for y in range(125)]
    assert len(find(boxes, (2000, 2560), tile=1024)) == 20_000


def test_blank_windows_never_reach_the_network():
    network = BlobNetwork()
    assert len(find([(50, 50, 30, 10, 0)], (2000, 2000), network=network, tile=512)) == 1
    assert len(network.shapes) == 1


def test_fixed_windows_are_padded_and_free_ones_fitted():
    for free, shape in [(False, (1280, 1280)), (True, (128, 320))]:
        network = BlobNetwork()
        find([(50, 50, 30, 10, 0)], (100, 300), free, network)
        assert network.shapes == [shape]


@pytest.mark.parametrize("free", [True, False])
def test_windows_cover_the_scene_with_their_overlap(free):
    rng = np.random.default_rng(0)
    for _ in range(500):
        size, length = 32 * int(rng.integers(2, 40)), int(rng.integers(1, 9000))
        overlap = int(rng.integers(0, size // 2 + 1))
        tiles = Tiling(size, overlap, free).tiles(length, 1)
        left, _, right, _ = np.array([tile.window for tile in tiles]).T
        assert (left[0], right[-1]) == (0, length)
        assert (right - left <= size).all()
        assert (right[:-1] - left[1:] >= overlap).all()
        assert (np.diff(right) > 0).all()
        assert not (free and (left % 32).any())


@pytest.mark.parametrize(
    "name", ["rasters/marina.tif", "dota/images/P0706.png", "dota/images/P1888.png"]
)
@pytest.mark.parametrize(("tile", "overlap", "least"), [(512, 192, 0.97), (256, 64, 0.90)])
def test_the_starter_barely_notices_seams(detector, data, name, tile, overlap, least):
    whole = detector.detect(data / name, tile=2048)
    assert f1(whole, detector.detect(data / name, tile=tile, overlap=overlap), 0.7) >= least
