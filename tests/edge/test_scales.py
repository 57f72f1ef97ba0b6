"""The coarse pass and the limits on each class, with a network that sees only what fits it."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
import rasterio
import shapely
from PIL import Image

from odet_edge import OdetError, rotated_iou
from odet_edge.geometry import box_corners, from_opencv
from odet_edge.inference.coarse_windows import CoarseWindows, reduced_patch
from odet_edge.inference.network import Candidates
from odet_edge.inference.pipeline import Pipeline
from odet_edge.inference.scales import merge_scales
from odet_edge.inference.tiling import Tiling
from odet_edge.inference.workers import Workers
from odet_edge.options import Options
from odet_edge.scenes import Patch, Window, open_scene
from odet_edge.spec import CoarsePass, ModelSpec
from tests.support import write_raster

SHIP, CAR, HARBOR = range(3)
SPEC = ModelSpec(
    ("ship", "car", "harbor"),
    "blobs",
    score_threshold=0.5,
    coarse_pass=CoarsePass(),
    class_lengths={"ship": (3, 400), "car": (2, 10)},
    class_parts={"ship": ["car"]},
)
ANY_SCORE = np.zeros(3)


class NearSightedNetwork:
    """Boxes each bright patch of a colour channel, as that class, up to 256 px long."""

    def __call__(self, pixels, score_threshold):
        parts = []
        for label in range(3):
            mask = (pixels[..., label] > 127).astype(np.uint8)
            outlines, _ = cv2.findContours(mask, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
            boxes = from_opencv(list(map(cv2.minAreaRect, outlines))) + [0.5, 0.5, 1, 1, 0]
            boxes = boxes[boxes[:, 2] <= 256]
            parts.append(
                Candidates(boxes, np.full(len(boxes), 0.9, "f4"), np.full(len(boxes), label))
            )
        return Candidates.concatenate(parts)


def draw(objects, side=1200):
    canvas = np.zeros((3, side, side), np.uint8)
    for *box, label in objects:
        points = np.round((box_corners(box) - 0.5) * 16).astype(np.int32)
        cv2.fillConvexPoly(canvas[label], points, 255, shift=4)
    return np.dstack(canvas)


def find(scene, spec=SPEC, **settings):
    options = Options(**settings)
    with open_scene(scene, options) as opened:
        network = NearSightedNetwork()
        return Pipeline(network, spec, options, Workers(2, lambda _: network)).run(opened)


def one(box, score, label=SHIP):
    return Candidates(np.array([box], float), np.array([score], "f4"), np.array([label]))


def at_resolution(metres, objects):
    transform = rasterio.Affine(metres, 0, 500_000, 0, -metres, 6_000_000)
    return write_raster("scene.tif", draw(objects, 300), transform=transform)


@pytest.mark.parametrize("tile", [1280, 640])
@pytest.mark.parametrize("length", [12, 47, 49, 120, 250, 400, 800])
def test_an_object_of_any_size_is_one_box(length, tile):
    ship = (610, 590, length, max(8, length / 6), 0.4)
    found = find(draw([(*ship, SHIP)]), tile=tile)
    assert len(found) == 1
    assert rotated_iou([ship], found.boxes).item() > 0.65


def test_a_model_of_format_1_has_no_coarse_pass():
    stored = (
        '{"format_version": 1, "classes": ["a", "b", "c"], "architecture": "x", "gsd_ranges": {}}'
    )
    spec = ModelSpec.from_json(stored, "a file")
    assert len(find(draw([(600, 600, 400, 60, 0, SHIP)]), spec)) == 0
    assert ModelSpec.from_json(SPEC.to_json(), "a file") == SPEC


def test_a_deck_holds_no_cars_and_a_harbor_keeps_its_boats():
    scene = draw(
        [
            (600, 200, 600, 90, 0, SHIP),
            (500, 200, 30, 12, 0, CAR),
            (500, 262, 40, 12, 0, SHIP),
            (600, 800, 600, 200, 0, HARBOR),
            (500, 800, 40, 12, 0, SHIP),
            (700, 800, 30, 12, 0, CAR),
        ]
    )
    assert find(scene).counts() == {"ship": 3, "car": 1, "harbor": 1}
    assert find(scene, classes=["car"]).counts() == {"car": 1}


@pytest.mark.parametrize(("whole_score", "count"), [(0.6, 1), (0.2, 2)])
def test_a_part_goes_only_if_its_whole_is_likely(whole_score, count):
    part, whole = one([400, 200, 40, 12, 0], 0.9), one([300, 200, 500, 80, 0], whole_score)
    assert len(merge_scales(part, whole, SPEC, ANY_SCORE).scores) == count


@pytest.mark.parametrize(
    ("length", "coarse_score", "coarse_label", "scores"),
    [
        (40, 0.05, SHIP, [0.8]),  # too short for the coarse pass to judge
        (84, 0.05, SHIP, [0.6]),
        (200, 0.05, SHIP, []),  # a quay, say
        (200, 0.4, SHIP, [0.6]),
        (200, 0.4, HARBOR, []),
        (200, 0.9, SHIP, [0.8]),
    ],
)
def test_the_coarse_pass_has_a_say_in_a_long_box(length, coarse_score, coarse_label, scores):
    box = [300, 200, length, 20, 0]
    coarse = one(box, coarse_score, coarse_label)
    merged = merge_scales(one(box, 0.8), coarse, SPEC, SPEC.thresholds())
    assert merged.scores.tolist() == pytest.approx(scores)


@pytest.mark.parametrize(("car_score", "labels"), [(0.6, [SHIP]), (0.3, [SHIP, CAR])])
def test_an_object_has_one_class_but_a_low_score_shows_second_guesses(car_score, labels):
    box = [300, 200, 50, 20, 0]
    merged = merge_scales(one(box, 0.9), one(box, car_score, CAR), SPEC, ANY_SCORE)
    assert merged.labels.tolist() == labels


def test_a_box_of_the_coarse_pass_counts_in_favour_even_under_the_threshold():
    def unsure_when_coarse(pixels, score_threshold):
        found = NearSightedNetwork()(pixels, score_threshold)
        found.scores[found.boxes[:, 2] < 100] = 0.3
        return found.take(found.scores >= score_threshold)

    with open_scene(draw([(600, 600, 200, 40, 0, SHIP)])) as scene:
        found = Pipeline(unsure_when_coarse, SPEC, Options()).run(scene)
    assert found.scores.tolist() == pytest.approx([0.6])


@pytest.mark.parametrize("free", [True, False])
def test_coarse_windows_are_those_of_the_reduced_scene(free):
    rng = np.random.default_rng(0)
    for _ in range(20):
        width, height = rng.integers(1, 900, 2).tolist()
        pixels = rng.integers(0, 256, (height, width, 3), "u1")
        whole_blocks = np.pad(pixels, [(0, -height % 4), (0, -width % 4), (0, 0)], "edge")
        reduced = np.asarray(Image.fromarray(whole_blocks).reduce(4))
        tiling = Tiling(96, 32, free)
        parts = tiling.tiles(width, height)
        windows = CoarseWindows(tiling, Window(0, 0, width, height), 4, parts)
        made = []
        for index in rng.permutation(len(parts)):
            window = parts[index].window
            patch = reduced_patch(Patch(pixels[window.slices], None), window, 4)
            made += windows.add(parts[index], patch)
        assert sorted(tile.window for tile, _ in made) == sorted(
            tile.window for tile in tiling.tiles(*reduced.shape[1::-1])
        )
        for tile, patch in made:
            np.testing.assert_array_equal(patch.pixels, reduced[tile.window.slices])
            assert patch.valid is None


def test_no_box_is_longer_than_its_class_can_be_but_for_blur():
    # At 30 m: a 350 m hull as radar blurs it, and something of 1.2 km.
    found = find(at_resolution(30, [(100, 100, 500 / 30, 6, 0, SHIP), (200, 200, 40, 8, 0, SHIP)]))
    assert found.boxes[:, 0].round().tolist() == [100]


@pytest.mark.parametrize(
    ("cars", "length", "settings", "is_kept"),
    [
        (5, 85, {}, False),
        (3, 85, {}, True),
        (5, 30, {}, True),
        (5, 85, {"scale": 1}, True),
    ],
)
def test_with_no_pixel_size_the_cars_show_what_is_too_small(cars, length, settings, is_kept):
    road = [(100 + 150 * place, 300, length, length / 2.5, 0, CAR) for place in range(cars)]
    person = (400, 500, 17, 10, 0, CAR)
    assert len(find(draw([*road, person]), **settings)) == cars + is_kept


def test_a_class_too_small_to_see_is_named_and_not_searched(caplog):
    scene = at_resolution(3, [(100, 100, 7, 5, 0, CAR), (200, 200, 40, 8, 0, SHIP)])
    with caplog.at_level("INFO", "odet_edge"):
        assert find(scene).counts() == {"ship": 1}
    assert "not searched for: car" in caplog.text
    assert find(scene, scale=1).counts() == {"ship": 1, "car": 1}


def test_a_scene_too_coarse_for_every_class_is_refused():
    scene = at_resolution(100, [(200, 200, 40, 8, 0, SHIP)])
    with pytest.raises(OdetError, match=r"too coarse to show any ship, car.*40 m or finer"):
        find(scene, classes=["ship", "car"])
    assert find(scene, classes=["ship", "car"], scale=1).counts() == {"ship": 1}


def test_each_class_has_its_own_threshold_unless_one_is_given():
    spec = replace(SPEC, class_thresholds={"car": 0.95})
    scene = draw([(100, 100, 30, 12, 0, CAR), (200, 200, 40, 8, 0, SHIP)], 300)
    assert find(scene, spec).counts() == {"ship": 1}
    assert find(scene, spec, score=0.8).counts() == {"ship": 1, "car": 1}


def test_a_long_ship_that_reaches_out_of_the_aoi_is_whole():
    ship = (600, 600, 780, 90, 0)
    scene = write_raster("scene.tif", draw([(*ship, SHIP)]))
    aoi = shapely.Point(find(scene).lonlat[0]).buffer(1e-4)
    assert rotated_iou([ship], find(scene, aoi=aoi, tile=256).boxes).item() > 0.85


def test_one_box_around_a_row_of_better_ones_goes_and_they_stay():
    boats = np.array([[260 + 30 * berth, 200, 70, 24, -np.pi / 2] for berth in range(4)])
    fine = Candidates(boats, np.full(4, 0.8, "f4"), np.full(4, SHIP))
    row = Candidates(np.array([[305.0, 200, 150, 80, 0]]), np.array([0.6], "f4"), np.array([SHIP]))
    np.testing.assert_array_equal(merge_scales(fine, row, SPEC, ANY_SCORE).boxes, boats)
