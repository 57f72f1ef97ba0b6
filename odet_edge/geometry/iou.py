"""Exact overlap of rotated boxes, with no polygon clipping."""

from typing import Any

import numpy as np
import shapely

from odet_edge.geometry.boxes import (
    Array,
    as_boxes,
    box_envelopes,
    corner_coordinates,
    namespace,
    nonzero,
    to_box_frame,
)

_PAIRS_PER_PASS = 4096  # keeps the temporaries in cache
_CELLS_PER_BLOCK = 1 << 20
_MOST_PAIRS_WITHOUT_TREE = 100_000  # trying so many is quicker than building one
_QUERIES_PER_PASS = 1 << 14  # Shapely takes 500 bytes for each, where a box takes 40


def intersection_area(a: Array, b: Array) -> Array:
    """The area that each box of `a` shares with its partner in `b`. Broadcasts."""
    xp = namespace(a)
    cx, cy = to_box_frame(b, a[..., 0], a[..., 1])
    xs, ys = corner_coordinates(cx, cy, a[..., 2], a[..., 3], a[..., 4] - b[..., 4])
    return _area_inside(xp.stack([*xs, xs[0]]), xp.stack([*ys, ys[0]]), b)


def _area_inside(x: Array, y: Array, b: Array) -> Array:
    """The area within each box `b` of a closed outline, whose points run down the first axis.

    `x` and `y` are in b's frame. Clamping them to b's extent flattens all that lies outside b onto
    b's border, so the integral of clamp(y) d clamp(x) around the outline is the shared area.
    """
    xp = namespace(x)
    half_w = b[..., 2] / 2
    half_h = b[..., 3] / 2

    # Cut each edge down to the part within b's width.
    inner_x = xp.minimum(xp.maximum(x, -half_w), half_w)
    run = nonzero(x[1:] - x[:-1])
    rise = y[1:] - y[:-1]
    y_in = y[:-1] + rise * ((inner_x[:-1] - x[:-1]) / run).clip(0, 1)
    y_out = y[:-1] + rise * ((inner_x[1:] - x[:-1]) / run).clip(0, 1)

    # Along that part clamp(y) is flat, then slopes, then is flat again.
    first = xp.minimum(xp.maximum(y_in, -half_h), half_h)
    last = xp.minimum(xp.maximum(y_out, -half_h), half_h)
    climb = nonzero(y_out - y_in)
    mid_slope = (((first - y_in) / climb).clip(0, 1) + ((last - y_in) / climb).clip(0, 1)) / 2
    mean_y = last + (first - last) * mid_slope
    return xp.abs(xp.sum(mean_y * (inner_x[1:] - inner_x[:-1]), axis=0))


def paired_iou(a: Array, b: Array) -> Array:
    """The IoU of each box of `a` with its partner in `b`. Broadcasts; boxes must be finite."""
    shared = intersection_area(a, b)
    union = a[..., 2] * a[..., 3] + b[..., 2] * b[..., 3] - shared
    return (shared / nonzero(union)).clip(0, 1)


def quad_iou(boxes: np.ndarray, quads: np.ndarray) -> np.ndarray:
    """The IoU of each box with its partner in `[N, 4, 2]` quads, which must not cross themselves.

    >>> diamond = [[1, 0], [0, 1], [-1, 0], [0, -1]]
    >>> quad_iou(np.array([[0, 0, 2, 2, 0]]), np.array([diamond])).round(6).tolist()
    [0.5]
    """
    iou = np.empty(len(boxes))
    for start in range(0, len(boxes), _PAIRS_PER_PASS):
        part = slice(start, start + _PAIRS_PER_PASS)
        x, y = to_box_frame(boxes[part], *quads[part, [0, 1, 2, 3, 0]].T)
        shared = _area_inside(x, y, boxes[part])
        quad_area = np.abs((x[:-1] * y[1:] - x[1:] * y[:-1]).sum(axis=0)) / 2
        iou[part] = shared / nonzero(boxes[part, 2] * boxes[part, 3] + quad_area - shared)
    return iou


def indexed_iou(a: np.ndarray, b: np.ndarray, rows: np.ndarray, cols: np.ndarray) -> np.ndarray:
    """The IoU of `a[rows]` with `b[cols]`, in bounded memory."""
    iou = np.empty(len(rows))
    for start in range(0, len(rows), _PAIRS_PER_PASS):
        part = slice(start, start + _PAIRS_PER_PASS)
        iou[part] = paired_iou(a.take(rows[part], axis=0), b.take(cols[part], axis=0))
    # Boxes that only touch leave rounding dust, which a threshold of 0 would take for overlap.
    iou[iou < 1e-9] = 0
    return iou


def has_area(boxes: np.ndarray) -> np.ndarray:
    """Which boxes are finite with positive sides. The others overlap nothing."""
    return np.isfinite(boxes).all(axis=-1) & (boxes[..., 2] > 0) & (boxes[..., 3] > 0)


def envelopes(boxes: np.ndarray) -> np.ndarray:
    """`[4, N]` upright bounds. Those of a box with no area are NaN, and meet nothing."""
    with np.errstate(invalid="ignore"):
        return np.ascontiguousarray(np.where(has_area(boxes), box_envelopes(boxes).T, np.nan))


def overlapping_envelopes(a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, ...]:
    """The pairs of `envelopes` that meet, by trying them all: for when `a` or `b` is few."""
    x0, y0, x1, y1 = a[..., None]
    cells = np.flatnonzero((x0 < b[2]) & (x1 > b[0]) & (y0 < b[3]) & (y1 > b[1]))
    return np.divmod(cells, b.shape[1] or 1)  # many times faster than a 2-D `nonzero`


def nearby_pairs(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """`[2, pairs]` rows of `a` and of `b`, for the boxes whose envelopes meet, in any order."""
    if len(a) * len(b) <= _MOST_PAIRS_WITHOUT_TREE:
        return np.array(overlapping_envelopes(envelopes(a), envelopes(b)))
    if len(a) < len(b):
        return nearby_pairs(b, a)[::-1]  # so that the tree holds the fewer
    tree = shapely.STRtree(shapely.box(*envelopes(b)))
    parts = []
    for start in range(0, len(a), _QUERIES_PER_PASS):
        rows, cols = tree.query(shapely.box(*envelopes(a[start : start + _QUERIES_PER_PASS])))
        parts.append([start + rows, cols])
    return np.concatenate(parts, axis=1)


def overlapping_pairs(
    a: np.ndarray, a_labels: np.ndarray, b: np.ndarray, b_labels: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Rows of `a`, rows of `b` and IoU, for the pairs of one class that overlap."""
    pairs = nearby_pairs(a, b)
    rows, cols = pairs[:, a_labels[pairs[0]] == b_labels[pairs[1]]]
    iou = indexed_iou(a, b, rows, cols)
    return rows[iou > 0], cols[iou > 0], iou[iou > 0]


def as_box_rows(boxes: Any) -> np.ndarray:
    """`boxes` as a float64 `[N, 5]` array."""
    return as_boxes(np.asarray(boxes, float)).reshape(-1, 5)


def rotated_iou(a: Any, b: Any) -> np.ndarray:
    """The exact `[N, M]` IoU of N boxes with M boxes. Empty and NaN boxes give 0.

    >>> rotated_iou([[0, 0, 4, 2, 0]], [[1, 0, 4, 2, 0], [50, 0, 4, 4, 0]]).round(6).tolist()
    [[0.6, 0.0]]
    >>> rotated_iou([], [[0, 0, 1, 1, 0]]).shape
    (0, 1)
    """
    a = as_box_rows(a)
    b = as_box_rows(b)
    iou = np.zeros((len(a), len(b)))
    a_bounds = envelopes(a)
    b_bounds = envelopes(b)
    step = max(1, _CELLS_PER_BLOCK // max(1, len(b)))
    for start in range(0, len(a), step):
        rows, cols = overlapping_envelopes(a_bounds[:, start : start + step], b_bounds)
        iou[rows + start, cols] = indexed_iou(a, b, rows + start, cols)
    return iou
