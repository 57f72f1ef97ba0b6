"""Outlines as people draw them: not quite rectangles, and with their corners in any order."""

import numpy as np
import shapely

from odet_edge.geometry.boxes import nonzero, normalize_le90

# A smallest rectangle has a side along the convex hull, which joins one of these pairs of corners.
_FROM_CORNER = [0, 1, 2, 3, 0, 1]
_TO_CORNER = [1, 2, 3, 0, 2, 3]

_ON_BORDER = 1e-3  # pixels
_ROUNDING = 1.5  # pixels: corners are often whole numbers
_LEAST_LEVERAGE = 0.02  # within about 6 degrees of upright, rounding would decide the depth


def smallest_rectangles(quads: np.ndarray) -> np.ndarray:
    """The le90 box of least area around each of `[N, 4, 2]` sets of corners.

    >>> smallest_rectangles(np.array([[[0, 0], [4, 0], [1, 2], [4, 2]]])).tolist()
    [[2.0, 1.0, 4.0, 2.0, 0.0]]
    """
    points = quads[..., 0] + 1j * quads[..., 1]
    angles = np.angle(points[:, _TO_CORNER] - points[:, _FROM_CORNER])
    turns = np.exp(1j * angles)
    turned = points.T[:, :, None] / turns  # [corner, quad, direction]
    low = turned.real.min(axis=0) + 1j * turned.imag.min(axis=0)
    high = turned.real.max(axis=0) + 1j * turned.imag.max(axis=0)
    sizes = high - low
    # Around a triangle, several rectangles have one area. The longest follows a cut-off object.
    cost = sizes.real * sizes.imag - 1e-6 * np.maximum(sizes.real, sizes.imag)
    best = np.arange(len(quads)), cost.argmin(axis=1)
    centre = (low[best] + high[best]) / 2 * turns[best]
    size = sizes[best].round(9)  # or rounding dust would give points in a row an area
    return normalize_le90(
        np.column_stack([centre.real, centre.imag, size.real, size.imag, angles[best]])
    )


def as_quad(points: np.ndarray) -> np.ndarray:
    """Four corners as they are, or those of the smallest rectangle around any other number."""
    if len(points) > 4 and (points[0] == points[-1]).all():
        points = points[:-1]
    if len(points) == 4:
        return points
    rectangle = shapely.oriented_envelope(shapely.multipoints(points))
    # Points in a row have a line for a rectangle.
    return shapely.get_coordinates(rectangle).take(range(4), axis=0, mode="clip")


def untangle(quads: np.ndarray) -> np.ndarray:
    """`[N, 4, 2]` corners in outline order. Only those of a quad that crosses itself are moved.

    >>> untangle(np.array([[[0, 0], [4, 0], [0, 2], [4, 2]]])).tolist()
    [[[0, 0], [4, 0], [4, 2], [0, 2]]]
    """
    is_simple = shapely.is_simple(shapely.linearrings(quads[:, [0, 1, 2, 3, 0]]))
    offsets = quads - quads.mean(axis=1, keepdims=True)
    order = np.arctan2(offsets[..., 1], offsets[..., 0]).argsort(axis=1)
    around_centre = np.take_along_axis(quads, order[..., None], axis=1)
    return np.where(is_simple[:, None, None], quads, around_centre)


def unclamp(quad: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Restore a rectangle whose corners were moved onto the border of an image of this size.

    A side with both its corners inside fixes a rectangle but for its depth, and a corner that was
    moved along one axis still gives that along the other. Any other quad is left as it is.
    """
    is_known = (np.abs(quad) > _ON_BORDER) & (np.abs(quad - size) > _ON_BORDER)
    if is_known.all():
        return quad
    for start in range(4):
        corners = np.roll(quad, -start, axis=0)
        known = np.roll(is_known, -start, axis=0)
        rectangle = _rectangle_on_first_side(corners, known[2:]) if known[:2].all() else None
        if rectangle is not None and np.abs(rectangle.clip(0, size) - corners).max() < _ROUNDING:
            return rectangle
    return quad


def _rectangle_on_first_side(quad: np.ndarray, is_known: np.ndarray) -> np.ndarray | None:
    """The best fit to those coordinates of the last two corners that are known."""
    run, rise = quad[1] - quad[0]
    normal = np.array([-rise, run]) / nonzero(np.hypot(run, rise))
    leverage = (is_known * normal**2).sum()
    if leverage < _LEAST_LEVERAGE:
        return None
    near_corners = quad[[1, 0]]
    depth = (is_known * normal * (quad[2:] - near_corners)).sum() / leverage
    return np.vstack([quad[:2], near_corners + depth * normal])
