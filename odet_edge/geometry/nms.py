"""Greedy rotated non-maximum suppression, exact and near linear.

The best boxes that are not yet suppressed are settled among themselves, a batch at a time, and only
the winners are then tested against the rest. A pile falls to its first winner without its pairs
ever being listed, and a chain takes one pass per batch, not one per link.
"""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import shapely

from odet_edge.geometry.iou import as_box_rows, envelopes, indexed_iou, overlapping_envelopes

# A batch doubles for as long as its pairs stay few.
_FIRST_BATCH = 64
_SMALLEST_BATCH = 16  # below this, NumPy's cost for each call outweighs the pairs that are saved
_LARGEST_BATCH = 2048
_PAIRS_PER_BATCH = 100_000
_PAIRS_PER_BOX = 8  # a batch with more is in a pile, whose first few boxes hold its winner
_LOOKAHEAD = 16  # batches: how far to look for boxes that are still there, to fill one
_SCANS_PER_TREE = 256  # building a tree costs about as much as this many passes over the boxes
_MOST_SCANNED_PAIRS = 1 << 25  # a scan holds a byte for each


class _Pairs(NamedTuple):
    """Indices of boxes that are ranked best first."""

    better: np.ndarray
    worse: np.ndarray

    def take(self, rows: np.ndarray) -> "_Pairs":
        return _Pairs(self.better[rows], self.worse[rows])


def rotated_nms(boxes: Any, scores: Any, iou_threshold: float, labels: Any = None) -> np.ndarray:
    """Indices of the boxes that no better kept box overlaps by more than `iou_threshold`.

    They come best first, with ties in input order. With `labels`, classes do not suppress each
    other. A box with no area overlaps nothing and stays; one with a NaN box or score is dropped.

    >>> boxes = [[0, 0, 9, 3, 0], [1, 0, 9, 3, 0], [40, 0, 9, 3, 0]]
    >>> rotated_nms(boxes, [0.6, 0.9, 0.7], 0.5).tolist()
    [1, 2]
    >>> rotated_nms([], [], 0.5).tolist()
    []
    """
    boxes = as_box_rows(boxes)
    scores = np.asarray(scores, float)
    labels = np.zeros(len(boxes), int) if labels is None else np.asarray(labels)
    if not scores.shape == labels.shape == (len(boxes),):
        raise ValueError(f"{len(boxes)} boxes need as many scores and labels")
    if not 0 <= iou_threshold <= 1:
        raise ValueError(f"iou_threshold must be from 0 to 1, not {iou_threshold}")
    is_valid = np.isfinite(boxes).all(axis=1) & ~np.isnan(scores)
    order = np.argsort(-scores, kind="stable")
    order = order[is_valid[order]]
    return order[_Suppression(boxes[order], labels[order], iou_threshold).run()]


class _Suppression:
    """Of boxes that are given best first."""

    def __init__(self, boxes: np.ndarray, labels: np.ndarray, iou_threshold: float) -> None:
        self._boxes = boxes
        self._labels = labels
        self._iou_threshold = iou_threshold
        self._neighbours = _Neighbours(boxes)
        self._kept = np.ones(len(boxes), bool)

    def run(self) -> np.ndarray:
        """Which boxes are kept."""
        start = 0
        size = _FIRST_BATCH
        while start < len(self._boxes):
            start, pair_count = self._settle_batch(start, size)
            affordable = size * _PAIRS_PER_BATCH // max(pair_count, 1)
            size = max(_SMALLEST_BATCH, min(2 * size, affordable, _LARGEST_BATCH))
        return self._kept

    def _settle_batch(self, start: int, size: int) -> tuple[int, int]:
        """Gives where the next batch starts, and how many pairs this one looked at."""
        end = min(start + _LOOKAHEAD * size, len(self._boxes))
        batch = start + np.flatnonzero(self._kept[start:end])[: size + 1]
        positions = self._neighbours.among(batch)
        pair_count = len(positions.worse)
        positions = positions.take(positions.better < positions.worse)

        count = min(size, _count_within_budget(positions, len(batch), _PAIRS_PER_BOX * size))
        if count < len(batch):
            end = batch[count]
            batch = batch[:count]
        positions = positions.take(positions.worse < count)
        self._suppress_in_order(_Pairs(batch[positions.better], batch[positions.worse]))

        if end < len(self._boxes):
            later = self._neighbours.after(batch[self._kept[batch]], end)
            self._kept[self._conflicts(later).worse] = False
            pair_count += len(later.worse)
        return end, pair_count

    def _conflicts(self, pairs: _Pairs) -> _Pairs:
        """The pairs whose better box would suppress the worse, which is still there."""
        is_same_class = self._labels[pairs.better] == self._labels[pairs.worse]
        pairs = pairs.take(is_same_class & self._kept[pairs.worse])
        return pairs.take(indexed_iou(self._boxes, self._boxes, *pairs) > self._iou_threshold)

    def _suppress_in_order(self, pairs: _Pairs) -> None:
        """`pairs` are sorted by their better box, so a suppressed box suppresses no other."""
        conflicts = self._conflicts(pairs)
        suppressed: set[int] = set()
        for better, worse in zip(conflicts.better.tolist(), conflicts.worse.tolist(), strict=True):
            if better not in suppressed:
                suppressed.add(worse)
        self._kept[list(suppressed)] = False


def _count_within_budget(positions: _Pairs, box_count: int, most_pairs: int) -> int:
    """How many of a batch's first boxes have at most this many pairs among themselves."""
    pairs_so_far = np.bincount(positions.worse, minlength=box_count).cumsum()
    return int(pairs_so_far.searchsorted(most_pairs, "right"))


class _Neighbours:
    """Pairs of boxes whose envelopes overlap: by scanning while that is cheaper than a tree."""

    def __init__(self, boxes: np.ndarray) -> None:
        self._bounds = envelopes(boxes)
        self._scans = 0

    def among(self, batch: np.ndarray) -> _Pairs:
        """Positions in `batch`, both ways round, and sorted by the first."""
        if len(batch) <= _SCANS_PER_TREE:
            bounds = self._bounds[:, batch]
            return _Pairs(*overlapping_envelopes(bounds, bounds))
        outlines = self._tree.geometries[batch]
        return _Pairs(*shapely.STRtree(outlines).query(outlines))

    def after(self, winners: np.ndarray, start: int) -> _Pairs:
        """Winners, and their neighbours from `start` on."""
        self._scans += len(winners)
        scanned_pairs = self._scans * self._bounds.shape[1]
        if self._scans <= _SCANS_PER_TREE and scanned_pairs <= _MOST_SCANNED_PAIRS:
            rows, later = overlapping_envelopes(self._bounds[:, winners], self._bounds[:, start:])
            return _Pairs(winners[rows], later + start)
        rows, others = self._tree.query(self._tree.geometries[winners])
        return _Pairs(winners[rows], others).take(others >= start)

    @cached_property
    def _tree(self) -> shapely.STRtree:
        return shapely.STRtree(shapely.box(*self._bounds))
