"""Which of a crop's objects are taught, and where the crop is neither object nor background."""

import cv2
import numpy as np
from numpy.random import Generator

from odet_edge.geometry import box_corners
from odet_edge.spec import CoarsePass
from odet_export.models.losses.unlabelled import CELL
from odet_export.training.corpus import Objects

# Seen from the coarse pass, a car park is hundreds of specks, which would outweigh all else.
_SPECK_LENGTH = 6  # px
_MOST_SPECKS = 6
# Up to this many times the longest taught length an object is ignored; past it, it is background.
_OVERSIZE_MARGIN = 1.5
_LENGTH_SLACK = 2  # a box this many times as long as an ignored object is not that object
_SUBPIXEL_BITS = 4


def supervise(
    objects: Objects,
    unlabelled_below: np.ndarray,
    side: int,
    coarse_pass: CoarsePass | None,
    rng: Generator,
) -> tuple[Objects, np.ndarray]:
    """The objects to teach, and the crop's `unlabelled_map`."""
    lengths = objects.boxes[:, 2]
    ignored = objects.ignored.copy()
    is_oversize = np.zeros(len(lengths), bool)
    if coarse_pass:
        specks = np.flatnonzero((lengths < _SPECK_LENGTH) & ~ignored)
        ignored[rng.permutation(specks)[_MOST_SPECKS:]] = True
        is_oversize = lengths > coarse_pass.longest
        ignored |= is_oversize & (lengths < _OVERSIZE_MARGIN * coarse_pass.longest)
    unlabelled = unlabelled_map(objects._replace(ignored=ignored), unlabelled_below, side)
    return objects.take(~ignored & ~is_oversize), unlabelled


def unlabelled_map(objects: Objects, unlabelled_below: np.ndarray, side: int) -> np.ndarray:
    """For each class and cell, the length under which an object there may have no label."""
    cells = side // CELL
    # The ground that a labelled object covers is known: a deck holds no unlabelled boats.
    is_open = np.ones((cells, cells), np.uint8)
    if unlabelled_below.any():
        for outline in _outlines(objects.boxes):
            cv2.fillConvexPoly(is_open, outline, 0, shift=_SUBPIXEL_BITS)
    lengths = np.where(is_open, unlabelled_below.astype(np.float32)[:, None, None], np.float32(0))

    boxes, labels, _ = objects.take(objects.ignored)
    for outline, label, length in zip(_outlines(boxes), labels, boxes[:, 2], strict=True):
        ignored_below = _LENGTH_SLACK * (length + CELL)
        cv2.fillConvexPoly(lengths[label], outline, ignored_below, shift=_SUBPIXEL_BITS)
    return lengths


def _outlines(boxes: np.ndarray) -> np.ndarray:
    """In cells, as OpenCV's fixed-point numbers."""
    if not len(boxes):
        return boxes
    return np.round((box_corners(boxes) / CELL - 0.5) * 2**_SUBPIXEL_BITS).astype(np.int32)
