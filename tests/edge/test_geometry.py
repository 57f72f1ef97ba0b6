import tracemalloc
from math import pi, radians

import cv2
import numpy as np
import pytest
import shapely
import torch
from shapely import affinity

from odet_edge import normalize_le90, rotated_iou, rotated_nms
from odet_edge.geometry import (
    box_corners,
    box_envelopes,
    from_le135,
    from_opencv,
    quad_to_box,
    transform_boxes,
)
from odet_edge.geometry.iou import overlapping_pairs, paired_iou, quad_iou
from odet_edge.geometry.outlines import smallest_rectangles, untangle
from tests.support import polygon, polygon_iou, random_boxes

ODD = (0, 0, 180.6422271729, 136.3633728027, 0.9559648633)
CROSSED = (0, 0, 100, 10, pi / 4), (0, 0, 100, 10, -pi / 4)
PARALLEL = (0, 0, 100, 10, pi / 4), (-12 / 2**0.5, 12 / 2**0.5, 100, 10, pi / 4)
KNOWN = {
    "itself": (ODD, ODD, 1),
    "shared edge": ((0, 0, 2, 2, 0), (0, 2, 2, 2, 0), 0),
    "turned shared edge": ((0, 0, 2, 2, 0.3), (-2 * np.sin(0.3), 2 * np.cos(0.3), 2, 2, 0.3), 0),
    "square": ((0, 0, 10, 10, 0), (0, 0, 10, 10, pi / 4), 0.707107),
    "wrap": ((0, 0, 100, 20, radians(89.9)), (0, 0, 100, 20, radians(-89.9)), 0.990977),
    "crossed": (*CROSSED, 0.052632),
    "parallel": (*PARALLEL, 0),
}


def assert_same_rectangles(a, b, tolerance=1e-6):
    iou = polygon_iou([polygon(box) for box in a], [polygon(box) for box in b])
    np.testing.assert_allclose(iou, 1, atol=tolerance)


def assert_le90(boxes):
    assert (boxes[:, 2] >= boxes[:, 3]).all()
    assert ((-pi / 2 <= boxes[:, 4]) & (boxes[:, 4] < pi / 2)).all()


@pytest.mark.parametrize(("a", "b", "expected"), KNOWN.values(), ids=KNOWN)
@pytest.mark.parametrize(
    ("shift", "dtype", "tolerance"),
    [(0, "f8", 1e-6), (5e6, "f8", 1e-6), (0, "f4", 1e-5), (0, "f2", 5e-3)],
)
def test_known_overlaps(a, b, expected, shift, dtype, tolerance):
    boxes = (np.array([a, b]) + [shift, shift, 0, 0, 0]).astype(dtype)
    iou = rotated_iou(boxes, boxes)
    assert [iou[0, 1], iou[1, 0]] == pytest.approx([expected] * 2, abs=tolerance)


@pytest.mark.parametrize("on_grid", [False, True])
def test_iou_agrees_with_shapely(on_grid):
    boxes = random_boxes(0, 150)
    if on_grid:  # shared edges, shared corners and parallel sides
        boxes = np.column_stack([np.ceil(boxes[:, :4] / 10) * 10, np.zeros(150)])
    shapes = np.array([polygon(box) for box in boxes])
    expected = polygon_iou(shapes[:, None], shapes)
    if on_grid:
        boxes[::2] = boxes[::2, [0, 1, 3, 2, 4]] + [0, 0, 0, 0, pi / 2]
    np.testing.assert_allclose(rotated_iou(boxes, boxes), expected, atol=1e-9)


def test_degenerate_boxes_overlap_nothing():
    boxes = [(0, 0, 0, 0, 0), (0, 0, 5, 0, 1), (np.nan,) * 5, (0, 0, np.inf, 1, 0), (0, 0, 4, 4, 0)]
    expected = np.diag([0, 0, 0, 0, 1])
    np.testing.assert_allclose(rotated_iou(boxes, boxes), expected)
    assert rotated_nms(boxes, [5, 4, 3, 2, 1], 0.5).tolist() == [0, 1, 4]
    assert rotated_iou(np.zeros((0, 5)), boxes).shape == (0, 5)


def test_wrong_shapes_are_refused():
    with pytest.raises(ValueError, match="shape"):
        rotated_iou(np.zeros((5, 4)), np.zeros((1, 5)))
    with pytest.raises(ValueError, match="as many scores"):
        rotated_nms(np.ones((2, 5)), [1], 0.5)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_normalising_keeps_the_rectangle(dtype):
    boxes = random_boxes(1, 300).astype(dtype)
    ends = np.arange(-4, 5, dtype=dtype) * (pi / 2)
    boxes[:27, 4] = np.concatenate([ends, np.nextafter(ends, 9), np.nextafter(ends, -9)])
    result = normalize_le90(boxes)
    assert_le90(result)
    assert_same_rectangles(boxes, result, 1e-4)
    np.testing.assert_array_equal(normalize_le90(result), result)


def test_an_upright_long_side_is_minus_ninety():
    assert normalize_le90([[0, 0, 9, 2, pi / 2], [0, 0, 2, 9, 0]])[:, 4].tolist() == [-pi / 2] * 2
    np.testing.assert_allclose(normalize_le90([0, 0, 20, 80, radians(120)]), [0, 0, 80, 20, pi / 6])


@pytest.mark.parametrize("start", range(4))
@pytest.mark.parametrize("direction", [1, -1])
def test_quads_give_their_box_from_any_corner(start, direction):
    boxes = normalize_le90(random_boxes(2, 100))
    quads = np.roll(box_corners(boxes), start, axis=1)[:, ::direction]
    np.testing.assert_allclose(quad_to_box(quads), boxes, atol=1e-9)


def test_a_skewed_quad_takes_mean_sides_and_its_top_edges_angle():
    box = quad_to_box([(1, 3), (0, 0), (10, 0), (9, 3)])
    np.testing.assert_allclose(box, [5, 1.5, 9, 10**0.5, 0])


def test_any_four_points_get_their_smallest_rectangle():
    quads = np.random.default_rng(0).uniform(0, 100, (500, 4, 2))
    boxes, points = smallest_rectangles(quads), shapely.multipoints(quads)
    assert_le90(boxes)
    theirs = shapely.area(shapely.oriented_envelope(points))
    np.testing.assert_allclose(boxes[:, 2] * boxes[:, 3], theirs, atol=1e-3)
    assert shapely.contains(shapely.buffer([polygon(box) for box in boxes], 1e-6), points).all()


def test_overlap_with_any_quad_is_shapelys():
    quads = untangle(np.random.default_rng(1).uniform(0, 100, (5000, 4, 2)))
    boxes = random_boxes(1, 5000)
    theirs = polygon_iou(shapely.polygons(box_corners(boxes)), shapely.polygons(quads))
    np.testing.assert_allclose(quad_iou(boxes, quads), theirs, atol=1e-9)


def test_corners_and_envelopes_are_shapelys():
    boxes = random_boxes(3, 50)
    shapes = [polygon(box) for box in boxes]
    np.testing.assert_allclose(polygon_iou(shapely.polygons(box_corners(boxes)), shapes), 1)
    np.testing.assert_allclose(box_envelopes(boxes), shapely.bounds(shapes))


def test_other_conventions():
    boxes = random_boxes(4, 50)
    rectangles = [cv2.minAreaRect(corners) for corners in box_corners(boxes).astype("f4")]
    assert_le90(from_opencv(rectangles))
    assert_same_rectangles(from_opencv(rectangles), boxes, 1e-3)
    np.testing.assert_allclose(from_le135([0, 0, 8, 2, radians(130)])[4], radians(-50))


@pytest.mark.parametrize(
    "matrix", [(0, -2, 5, 2, 0, 1), (-1, 0, 9, 0, 1, 0), (0.6, 0.8, 0, 0.8, -0.6, 3)]
)
def test_similarities_map_boxes_exactly(matrix):
    a, b, c, d, e, f = matrix
    boxes = random_boxes(5, 50)
    expected = [affinity.affine_transform(polygon(box), [a, b, d, e, c, f]) for box in boxes]
    mapped = transform_boxes(boxes, matrix)
    assert_le90(mapped)
    np.testing.assert_allclose(polygon_iou([polygon(box) for box in mapped], expected), 1)


def test_stretching_turns_the_axis():
    _, _, w, h, angle = transform_boxes([0, 0, 100, 10, pi / 4], np.diag([2, 1, 1]))
    assert (w, np.degrees(angle), w * h) == pytest.approx((158.114, 26.565, 2000), abs=1e-3)


@pytest.mark.parametrize(
    "function",
    [
        normalize_le90,
        box_corners,
        box_envelopes,
        lambda boxes: quad_to_box(box_corners(boxes)),
        lambda boxes: transform_boxes(boxes, [2, 1, 0, 0, 1, 3]),
        lambda boxes: paired_iou(boxes[:, None], boxes[None]),
    ],
)
def test_tensors_give_what_arrays_do(function):
    boxes = random_boxes(6, 40)
    np.testing.assert_allclose(function(torch.tensor(boxes)), function(boxes), atol=1e-9)


@pytest.mark.parametrize("pair", [CROSSED, PARALLEL])
def test_nms_keeps_boxes_whose_envelopes_alone_overlap(pair):
    assert rotated_nms(pair, [0.5, 0.9], 0.1).tolist() == [1, 0]


@pytest.mark.parametrize("threshold", [0, 0.1, 0.5, 0.8])
@pytest.mark.parametrize("class_count", [1, 3])
def test_nms_is_plain_greedy_nms(threshold, class_count):
    rng = np.random.default_rng(7)
    boxes = np.repeat(random_boxes(7, 200, field=500), 4, axis=0) + rng.normal(0, 0.2, (800, 5))
    boxes[:, 2:4] = np.abs(boxes[:, 2:4])
    scores, labels = rng.random(800).round(2), rng.integers(class_count, size=800)
    shapes = np.array([polygon(box) for box in boxes])
    expected = []
    for row in np.argsort(-scores, kind="stable"):
        rivals = shapes[[kept for kept in expected if labels[kept] == labels[row]]]
        if not (
            polygon_iou(rivals[shapely.intersects(rivals, shapes[row])], shapes[row]) > threshold
        ).any():
            expected.append(row)
    assert rotated_nms(boxes, scores, threshold, labels).tolist() == expected


@pytest.mark.parametrize("seed", range(4))
def test_nms_is_greedy_among_piles_and_scattered_boxes(seed):
    rng = np.random.default_rng(seed)
    piles = random_boxes(seed, 3, 900).repeat(200, axis=0) + rng.normal(0, 0.5, (600, 5))
    boxes = rng.permutation(np.vstack([piles, random_boxes(seed + 9, 1400, 900)]))
    boxes = boxes[
        np.argsort(rng.random(2000) + seed * np.isin(boxes[:, 0], piles[:, 0], invert=True))
    ]
    iou, kept = rotated_iou(boxes, boxes), []
    for index in range(len(boxes)):
        if not (iou[index, kept] > 0.3).any():
            kept.append(index)
    assert rotated_nms(boxes, -np.arange(2000), 0.3).tolist() == kept


def test_nms_on_a_long_chain_keeps_every_other_link():
    boxes = np.tile([0.0, 0, 10, 10, 0], (20_000, 1))
    boxes[:, 0] = np.arange(20_000) * 6
    assert rotated_nms(boxes, -boxes[:, 0], 0.2).tolist() == list(range(0, 20_000, 2))


def test_nms_never_lists_the_pairs_of_a_pile():
    rng = np.random.default_rng(8)
    boxes, scores = rng.normal([50, 50, 40, 20, 0], 0.02, (33_000, 5)), rng.random(33_000)
    tracemalloc.start()
    kept = rotated_nms(boxes, scores, 0.5)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert kept.tolist() == [scores.argmax()]
    assert peak < 30e6


def test_the_pairs_of_many_boxes_and_a_few_are_those_of_the_iou_matrix():
    rng = np.random.default_rng(9)
    many, few = (rng.uniform(0, [3000, 3000, 60, 30, 3], (count, 5)) for count in (40_000, 50))
    for a, b in ((many, few), (few, many)):
        rows, cols, iou = overlapping_pairs(a, np.zeros(len(a)), b, np.zeros(len(b)))
        matrix = np.zeros((len(a), len(b)))
        np.add.at(matrix, (rows, cols), iou)
        assert len(iou) > 100
        np.testing.assert_allclose(matrix, rotated_iou(a, b), atol=1e-9)
