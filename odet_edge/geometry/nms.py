"""Greedy rotated non-maximum suppression, exact and near linear."""

from functools import cached_property
from typing import Any

import numpy as np
import shapely

from odet_edge.geometry.iou import as_box_rows, envelopes, indexed_iou, meeting

Pairs = tuple[np.ndarray, np.ndarray]

_FIRST_BATCH, _LARGEST_BATCH = 64, 2048
_PAIRS_PER_BATCH, _RIVALS_PER_BOX = 100_000, 8
_SCANS_PER_TREE = 256  # building a tree costs about as much as this many passes over the boxes
_MOST_CELLS = 1 << 25


def rotated_nms(boxes: Any, scores: Any, iou_threshold: float, labels: Any = None) -> np.ndarray:
    """Indices of the boxes that no better kept box overlaps by more than `iou_threshold`.

    They come best first, with ties in input order. With `labels`, classes do not suppress each
    other. A box with no area overlaps nothing and stays; one with a NaN box or score is dropped.

    >>> rotated_nms([[0, 0, 9, 3, 0], [1, 0, 9, 3, 0], [40, 0, 9, 3, 0]], [0.6, 0.9, 0.7], 0.5)
    array([1, 2])
    >>> rotated_nms([], [], 0.5).tolist()
    []
    """
    boxes, scores = as_box_rows(boxes), np.asarray(scores, float)
    labels = np.zeros(len(boxes), int) if labels is None else np.asarray(labels)
    if not scores.shape == labels.shape == (len(boxes),):
        raise ValueError(f"{len(boxes)} boxes need as many scores and labels")
    if not 0 <= iou_threshold <= 1:
        raise ValueError(f"iou_threshold must be from 0 to 1, not {iou_threshold}")
    order = np.argsort(-scores, kind="stable")
    order = order[(np.isfinite(boxes).all(axis=1) & ~np.isnan(scores))[order]]
    return order[_suppress(boxes[order], labels[order], iou_threshold)]


def _suppress(boxes: np.ndarray, labels: np.ndarray, iou_threshold: float) -> np.ndarray:
    """Which of `boxes`, given best first, greedy suppression keeps.

    The best boxes still standing are settled among themselves, a batch at a time, and only the
    winners are then tested against the rest. A pile falls to its first winner without its pairs
    ever being listed, and a chain takes one pass per batch, not one per link.
    """
    neighbours = _Neighbours(boxes)
    standing = np.ones(len(boxes), bool)

    def conflicts(better: np.ndarray, worse: np.ndarray) -> Pairs:
        rivals = standing[worse] & (labels[better] == labels[worse])
        better, worse = better[rivals], worse[rivals]
        same = indexed_iou(boxes, boxes, better, worse) > iou_threshold
        return better[same], worse[same]

    start, size = 0, _FIRST_BATCH
    while start < len(boxes):
        reach = min(start + 16 * size, len(boxes))
        batch = start + np.flatnonzero(standing[start:reach])[: size + 1]
        better, worse = neighbours.among(batch)
        # In a pile, the first few boxes are enough to find its winner.
        rivals = np.bincount(worse[better < worse]).cumsum()
        fit = int(rivals.searchsorted(_RIVALS_PER_BOX * size, "right"))
        count = min(size, fit if fit < len(rivals) else len(batch))
        start, batch = (batch[count] if count < len(batch) else reach), batch[:count]
        inside = (better < worse) & (worse < count)
        _settle(*conflicts(batch[better[inside]], batch[worse[inside]]), standing)

        pair_count = len(worse)
        if start < len(boxes):
            winners, later = neighbours.after(batch[standing[batch]], start)
            standing[conflicts(winners, later)[1]] = False
            pair_count += len(later)
        affordable = size * _PAIRS_PER_BATCH // max(pair_count, 1)
        size = max(16, min(2 * size, affordable, _LARGEST_BATCH))
    return standing


class _Neighbours:
    """Pairs of boxes whose envelopes meet: by scanning while that is cheaper than a tree."""

    def __init__(self, boxes: np.ndarray) -> None:
        self._bounds, self._scans = envelopes(boxes), 0

    @property
    def _has_tree(self) -> bool:
        return self._scans > _SCANS_PER_TREE or self._scans * self._bounds.shape[1] > _MOST_CELLS

    @cached_property
    def _tree(self) -> shapely.STRtree:
        return shapely.STRtree(shapely.box(*self._bounds))

    def among(self, batch: np.ndarray) -> tuple[np.ndarray, ...]:
        """Positions in `batch`, sorted by the first."""
        if len(batch) <= _SCANS_PER_TREE:
            return meeting(self._bounds[:, batch], self._bounds[:, batch])
        outlines = self._tree.geometries[batch]
        return tuple(shapely.STRtree(outlines).query(outlines))

    def after(self, winners: np.ndarray, start: int) -> Pairs:
        """Winners, and their neighbours from `start` on."""
        self._scans += len(winners)
        if not self._has_tree:
            which, later = meeting(self._bounds[:, winners], self._bounds[:, start:])
            return winners[which], later + start
        which, later = self._tree.query(self._tree.geometries[winners])
        return winners[which[later >= start]], later[later >= start]


def _settle(better: np.ndarray, worse: np.ndarray, standing: np.ndarray) -> None:
    """Apply conflicts, sorted by their better box, so that a fallen box fells no other."""
    fallen: set[int] = set()
    for winner, loser in zip(better.tolist(), worse.tolist(), strict=True):
        if winner not in fallen:
            fallen.add(loser)
    standing[list(fallen)] = False
