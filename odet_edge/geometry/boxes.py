"""The le90 box, `(cx, cy, w, h, angle)`, and conversions to and from it.

    0 ------------> x
    |    c ------->        The angle runs from +x to the long side `w`, towards +y, in radians:
    |      `-. angle       clockwise on screen. `w >= h` and `-pi/2 <= angle < pi/2`, so an
    v y       `-> w        upright box has angle -pi/2.

Functions take `[..., 5]` NumPy arrays or tensors and never branch on values, so the runtime, the
losses and the exported graphs share them.
"""

from math import pi
from typing import Any

import numpy as np
from array_api_compat import array_namespace, is_torch_array

Array = Any  # a NumPy array or a tensor, as it came in

HALF_PI = pi / 2


def namespace(values: Array) -> Any:
    """The array functions that suit `values`."""
    # NumPy 2 follows the array standard itself, and its wrapper is slow to import.
    return array_namespace(values) if is_torch_array(values) else np


def as_boxes(values: Any) -> Array:
    """`values` as floating-point `[..., 5]` boxes; an empty list is no boxes."""
    return _as_floats(values, (5,))


def columns(values: Array) -> list[Array]:
    """Split the last axis."""
    return [values[..., index] for index in range(values.shape[-1])]


def normalize_le90(boxes: Array) -> Array:
    """The same rectangles with the long side first and the angle in `[-pi/2, pi/2)`.

    >>> normalize_le90([100, 100, 50, 100, pi]).round(4).tolist()
    [100.0, 100.0, 100.0, 50.0, -1.5708]
    >>> normalize_le90([]).shape
    (0, 5)
    """
    boxes = as_boxes(boxes)
    xp = namespace(boxes)
    cx, cy, w, h, angle = (boxes[..., index] for index in range(5))
    swap = w < h
    angle = xp.where(swap, angle + HALF_PI, angle)
    angle = angle - pi * xp.floor(angle / pi + 0.5)
    # Rounding can leave the angle a hair outside either end; both ends are the same box.
    angle = xp.where(xp.abs(angle) >= HALF_PI, xp.full_like(angle, -HALF_PI), angle)
    return xp.stack([cx, cy, xp.where(swap, h, w), xp.where(swap, w, h), angle], axis=-1)


def box_corners(boxes: Array) -> Array:
    """`[..., 4, 2]` corners, clockwise on screen; the first two span a `w` side.

    >>> box_corners([0, 0, 4, 2, 0]).tolist()
    [[-2.0, -1.0], [2.0, -1.0], [2.0, 1.0], [-2.0, 1.0]]
    """
    boxes = as_boxes(boxes)
    xp = namespace(boxes)
    cx, cy, w, h, angle = columns(boxes)
    xs, ys = corner_coordinates(cx, cy, w, h, angle)
    return xp.stack([xp.stack(xs, axis=-1), xp.stack(ys, axis=-1)], axis=-1)


def corner_coordinates(
    cx: Array, cy: Array, w: Array, h: Array, angle: Array
) -> tuple[list[Array], list[Array]]:
    """The four corners' x and y, unstacked, for callers that choose their own memory layout."""
    xp = namespace(angle)
    cos, sin = xp.cos(angle) / 2, xp.sin(angle) / 2
    wx, wy, hx, hy = w * cos, w * sin, -h * sin, h * cos
    return (
        [cx - wx - hx, cx + wx - hx, cx + wx + hx, cx - wx + hx],
        [cy - wy - hy, cy + wy - hy, cy + wy + hy, cy - wy + hy],
    )


def box_envelopes(boxes: Array) -> Array:
    """`[..., 4]` upright bounds: left, top, right, bottom.

    >>> box_envelopes([10, 10, 4, 2, 0]).tolist()
    [8.0, 9.0, 12.0, 11.0]
    """
    boxes = as_boxes(boxes)
    xp = namespace(boxes)
    cx, cy, w, h, angle = columns(boxes)
    cos, sin = xp.abs(xp.cos(angle)) / 2, xp.abs(xp.sin(angle)) / 2
    reach_x, reach_y = w * cos + h * sin, w * sin + h * cos
    return xp.stack([cx - reach_x, cy - reach_y, cx + reach_x, cy + reach_y], axis=-1)


def to_box_frame(boxes: Array, x: Array, y: Array) -> tuple[Array, Array]:
    """Where points lie from each box's centre: along its `w` side, and across it."""
    xp = namespace(boxes)
    cos, sin = xp.cos(boxes[..., 4]), xp.sin(boxes[..., 4])
    dx, dy = x - boxes[..., 0], y - boxes[..., 1]
    return dx * cos + dy * sin, dy * cos - dx * sin


def quad_to_box(quads: Any) -> Array:
    """le90 boxes from `[..., 4, 2]` outlines that start anywhere and run either way.

    Sides are the means of opposite edges. The angle is that of the edge which leaves the top-most
    (then left-most) corner clockwise on screen.

    >>> quad_to_box([[0, 0], [0, 2], [4, 2], [4, 0]]).tolist()
    [2.0, 1.0, 4.0, 2.0, 0.0]
    """
    quads = _as_floats(quads, (4, 2))
    xp = namespace(quads)
    first, second = quads[..., 2, :] - quads[..., 0, :], quads[..., 3, :] - quads[..., 1, :]
    clockwise = first[..., 0] * second[..., 1] >= first[..., 1] * second[..., 0]
    quads = xp.where(clockwise[..., None, None], quads, xp.flip(quads, axis=-2))
    x, y = columns(quads)
    top = y == xp.min(y, axis=-1, keepdims=True)
    start = xp.argmin(xp.where(top, x, xp.full_like(x, xp.inf)), axis=-1, keepdims=True)
    order = xp.concat([(start + step) % 4 for step in range(5)], axis=-1)
    dx, dy = (xp.diff(xp.take_along_axis(axis, order, axis=-1), axis=-1) for axis in (x, y))
    sides = xp.hypot(dx, dy)
    w, h = (sides[..., 0] + sides[..., 2]) / 2, (sides[..., 1] + sides[..., 3]) / 2
    angle = xp.atan2(dy[..., 0], dx[..., 0])
    centre = [xp.mean(x, axis=-1), xp.mean(y, axis=-1)]
    return normalize_le90(xp.stack([*centre, w, h, angle], axis=-1))


def from_le135(boxes: Array) -> Array:
    """le90 boxes from long-edge boxes whose angle lies in `[-pi/4, 3*pi/4)`.

    >>> from_le135([0, 0, 4, 2, 2.0]).round(4).tolist()
    [0.0, 0.0, 4.0, 2.0, -1.1416]
    """
    return normalize_le90(boxes)


def from_opencv(rectangles: Any) -> Array:
    """le90 boxes from `((cx, cy), (w, h), degrees)` rectangles, as `cv2.minAreaRect` gives.

    Takes one rectangle or a sequence of them, from any OpenCV version.

    >>> from_opencv(((5, 5), (2, 4), 90)).tolist()
    [5.0, 5.0, 4.0, 2.0, 0.0]
    """
    single = len(rectangles) == 3 and np.isscalar(rectangles[2])
    rows = [
        (*centre, *size, np.radians(degrees))
        for centre, size, degrees in ([rectangles] if single else rectangles)
    ]
    return normalize_le90(rows[0] if single else rows)


def transform_boxes(boxes: Array, matrix: Any) -> Array:
    """Map boxes through `x' = a x + b y + c, y' = d x + e y + f`.

    `matrix` is an `Affine`, a 2x3 or 3x3 array, or those six numbers. Shear and uneven scales turn
    a rectangle into a parallelogram: the result keeps its centre, its `w` axis and its area.

    >>> stretched = transform_boxes([0, 0, 100, 10, pi / 4], [2, 0, 0, 0, 1, 0])
    >>> round(float(np.degrees(stretched[4])), 3)
    26.565
    """
    a, b, c, d, e, f = np.asarray(matrix, float).ravel()[:6].tolist()
    boxes = as_boxes(boxes)
    xp = namespace(boxes)
    cx, cy, w, h, angle = columns(boxes)
    cos, sin = xp.cos(angle), xp.sin(angle)
    axis_x, axis_y = a * cos + b * sin, d * cos + e * sin
    stretch = xp.hypot(axis_x, axis_y)
    centre = [a * cx + b * cy + c, d * cx + e * cy + f]
    sides = [w * stretch, h * abs(a * e - b * d) / nonzero(stretch)]
    return normalize_le90(xp.stack([*centre, *sides, xp.atan2(axis_y, axis_x)], axis=-1))


def nonzero(divisor: Array) -> Array:
    """`divisor` with 1 for 0, for quotients whose value there does not matter."""
    return divisor + (divisor == 0)


def _as_floats(values: Any, trailing: tuple[int, ...]) -> Array:
    if is_torch_array(values):
        return values
    array = np.asarray(values)
    if array.shape == (0,):
        array = array.reshape(0, *trailing)
    if array.shape[-len(trailing) :] != trailing:
        wanted = ", ".join(map(str, trailing))
        raise ValueError(f"expected an array of shape [..., {wanted}], not {list(array.shape)}")
    return array if array.dtype.kind == "f" else array.astype(float)
