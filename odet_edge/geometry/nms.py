"""Greedy rotated non-maximum suppression, exact and near linear."""

from collections.abc import Callable
from typing import Any

import numpy as np
import shapely

from odet_edge.geometry.iou import as_box_rows, envelope_polygons, indexed_iou

Pairs = tuple[np.ndarray, np.ndarray]

_FIRST_BATCH, _LARGEST_BATCH = 128, 2048
_PAIRS_PER_BATCH = 100_000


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
    ranked = boxes[order]

    def duplicates(better: np.ndarray, worse: np.ndarray) -> np.ndarray:
        return indexed_iou(ranked, ranked, better, worse) > iou_threshold

    return order[suppress(ranked, labels[order], duplicates)]


def suppress(
    boxes: np.ndarray,
    labels: np.ndarray,
    duplicates: Callable[[np.ndarray, np.ndarray], np.ndarray],
) -> np.ndarray:
    """Which of `boxes`, given best first, greedy suppression keeps.

    `duplicates(better, worse)` judges pairs of nearby boxes of one class, by index.

    The best boxes still standing are settled among themselves, a batch at a time, and only the
    winners are then tested against the rest. A pile falls to its first winner without its pairs
    ever being listed, and a chain takes one pass per batch, not one per link.
    """
    outlines = envelope_polygons(boxes)
    everything = shapely.STRtree(outlines) if len(boxes) > _FIRST_BATCH else None
    standing = np.ones(len(boxes), bool)

    def conflicts(better: np.ndarray, worse: np.ndarray) -> Pairs:
        rivals = (better < worse) & standing[worse] & (labels[better] == labels[worse])
        better, worse = better[rivals], worse[rivals]
        same = duplicates(better, worse)
        return better[same], worse[same]

    start, size = 0, _FIRST_BATCH
    while start < len(boxes):
        reach = min(start + 16 * size, len(boxes))
        batch = start + np.flatnonzero(standing[start:reach])[: size + 1]
        start, batch = (batch[-1], batch[:-1]) if len(batch) > size else (reach, batch)

        inner = batch[shapely.STRtree(outlines[batch]).query(outlines[batch])]
        _settle(*conflicts(*inner), standing)
        pair_count = inner.shape[1]
        if everything is not None and start < len(boxes):
            winners = batch[standing[batch]]
            which, later = everything.query(outlines[winners])
            unsettled = later >= start
            standing[conflicts(winners[which[unsettled]], later[unsettled])[1]] = False
            pair_count += len(later)
        affordable = size * _PAIRS_PER_BATCH // max(pair_count, 1)
        size = max(16, min(2 * size, affordable, _LARGEST_BATCH))
    return standing


def _settle(better: np.ndarray, worse: np.ndarray, standing: np.ndarray) -> None:
    """Apply conflicts, sorted by their better box, so that a fallen box fells no other."""
    fallen: set[int] = set()
    for winner, loser in zip(better.tolist(), worse.tolist(), strict=True):
        if winner not in fallen:
            fallen.add(loser)
    standing[list(fallen)] = False
