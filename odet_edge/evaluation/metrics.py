"""Average precision and F1 under the DOTA devkit's rules."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from odet_edge.datasets import LabelledImage
from odet_edge.detections import Detections
from odet_edge.geometry.iou import overlapping_pairs


@dataclass(frozen=True, eq=False)
class Ranking:
    """One class's detections over a dataset, best first, each a hit or a miss."""

    scores: np.ndarray
    hits: np.ndarray
    object_count: int

    def average_precision(self) -> float:
        """The mean of the best precision at recall 0, 0.1, ... 1 or more."""
        found = self.hits.cumsum()
        precision = found / np.arange(1, len(found) + 1)
        reached = (10 * found >= tenths * self.object_count for tenths in range(11))
        return float(np.mean([precision[enough].max(initial=0) for enough in reached]))


def rank_detections(
    results: Sequence[tuple[Detections, LabelledImage]], iou_threshold: float = 0.5
) -> dict[str, Ranking]:
    """A ranking for each of the model's classes that the images label.

    A detection answers for the object of its class that it overlaps most, if by more than the
    threshold. The best such detection is a hit, later ones are misses, and those on difficult
    objects are left out.
    """
    if not results:
        return {}
    judged = [_judge(found, truth, iou_threshold) for found, truth in results]
    scores, labels, hits, objects = map(np.concatenate, zip(*judged, strict=True))
    order = np.argsort(-scores, kind="stable")
    rankings = {}
    for label, name in enumerate(results[0][0].class_names):
        if count := int((objects == label).sum()):
            rows = order[labels[order] == label]
            rankings[name] = Ranking(scores[rows], hits[rows], count)
    return rankings


def mean_average_precision(rankings: Iterable[Ranking]) -> float:
    return float(np.mean([ranking.average_precision() for ranking in rankings]))


def best_f1_threshold(rankings: Iterable[Ranking]) -> float:
    """The score threshold, to two places, with the best F1 averaged over the rankings."""
    thresholds = np.arange(1, 100) / 100
    f1 = np.zeros(len(thresholds))
    for ranking in rankings:
        kept = np.searchsorted(-ranking.scores, -thresholds, side="right")
        found = np.concatenate([[0], ranking.hits.cumsum()])[kept]
        f1 += 2 * found / (kept + ranking.object_count)
    return float(thresholds[f1.argmax()])


def _judge(found: Detections, truth: LabelledImage, iou_threshold: float) -> tuple[np.ndarray, ...]:
    """The counted detections' scores, labels and hits, and the counted objects' labels."""
    true_labels = truth.labels(found.class_names)
    rows, objects, iou = overlapping_pairs(found.boxes, found.labels, truth.boxes, true_labels)
    order = np.lexsort((-iou, rows, -found.scores[rows]))
    order = order[iou[order] > iou_threshold]
    order = order[np.sort(np.unique(rows[order], return_index=True)[1])]
    rows, objects = rows[order], objects[order]

    hits, counted = np.zeros(len(found), bool), np.ones(len(found), bool)
    hits[rows[np.unique(objects, return_index=True)[1]]] = True
    counted[rows[truth.difficult[objects]]] = False
    counted_objects = true_labels[~truth.difficult]
    return found.scores[counted], found.labels[counted], hits[counted], counted_objects
