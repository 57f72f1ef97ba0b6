"""Whether two runs of one model found the same things."""

from typing import NamedTuple

import numpy as np

from odet_edge.geometry.iou import has_area, overlapping_pairs
from odet_edge.inference.network import Candidates

# A weak model gives boxes far thinner than any object, whose IoU a rounding error would ruin.
_SHORTEST_SIDE = 1  # px
_LARGEST_ASPECT_RATIO = 100


class Tolerance(NamedTuple):
    iou: float
    logit: float  # scores are compared as log-odds, so that two low scores can still differ


TOLERANCES = {
    "float32": Tolerance(iou=0.99, logit=0.01),
    "float16": Tolerance(iou=0.9, logit=0.15),
    "int8": Tolerance(iou=0.7, logit=0.7),
}


class Matches(NamedTuple):
    """For each wanted box: whether it was found, and how near its closest candidate came."""

    found: np.ndarray
    iou: np.ndarray
    score_gap: np.ndarray


def best(candidates: Candidates, count: int) -> Candidates:
    return candidates.take(np.argsort(-candidates.scores, kind="stable")[:count])


def match(wanted: Candidates, offered: Candidates, tolerance: Tolerance) -> Matches:
    """Look for each wanted box among the offered ones, in any order."""
    offered = offered.take(has_area(offered.boxes))
    rows, cols, iou = overlapping_pairs(
        _widened(wanted.boxes), wanted.labels, _widened(offered.boxes), offered.labels
    )
    gap = np.abs(_logit(wanted.scores[rows]) - _logit(offered.scores[cols]))
    distance = np.maximum((1 - iou) / (1 - tolerance.iou), gap / tolerance.logit)
    order = np.argsort(distance)
    nearest = order[np.unique(rows[order], return_index=True)[1]]

    count = len(wanted.scores)
    rows = rows[nearest]
    cols = cols[nearest]
    result = Matches(np.zeros(count, bool), np.zeros(count), wanted.scores.astype(float))
    result.found[rows] = distance[nearest] <= 1
    result.iou[rows] = iou[nearest]
    result.score_gap[rows] = np.abs(wanted.scores[rows] - offered.scores[cols])
    return result


def _widened(boxes: np.ndarray) -> np.ndarray:
    boxes = boxes.astype(float)
    sides = boxes[:, 2:4]
    shortest = np.maximum(_SHORTEST_SIDE, sides.max(axis=1, keepdims=True) / _LARGEST_ASPECT_RATIO)
    boxes[:, 2:4] = np.maximum(sides, shortest)
    return boxes


def _logit(scores: np.ndarray) -> np.ndarray:
    scores = scores.astype(float).clip(1e-4, 0.99)  # past these, a fast sigmoid is too coarse
    return np.asarray(np.log(scores / (1 - scores)))
