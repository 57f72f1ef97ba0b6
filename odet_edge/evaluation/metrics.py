"""Average precision and F1 under the DOTA devkit's rules, with exact IoU."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from odet_edge.datasets import LabelledImage
from odet_edge.detections import Detections
from odet_edge.geometry.iou import overlapping_pairs
from odet_edge.inference.network import Candidates

Result = tuple[Detections | Candidates, LabelledImage]

_THRESHOLDS = np.arange(1, 100) / 100
_NEARLY_SQUARE = 1.2


@dataclass(frozen=True, eq=False)
class Ranking:
    """One class's detections over a dataset, best first, each a hit or a miss."""

    scores: np.ndarray
    hits: np.ndarray
    object_count: int

    def precision_at(self, recalls: np.ndarray) -> np.ndarray:
        """The best precision at each recall or more; 0 where it is never reached."""
        found = self.hits.cumsum()
        best = np.maximum.accumulate((found / np.arange(1, len(found) + 1))[::-1])[::-1]
        return np.append(best, 0)[found.searchsorted(recalls * self.object_count - 1e-9)]

    def average_precision(self, *, all_points: bool = False) -> float:
        """At recall 0, 0.1, ... 1, as the devkit has it; or else the area under the curve."""
        count = self.object_count
        recalls = np.arange(1, count + 1) / count if all_points else np.arange(11) / 10
        return float(self.precision_at(recalls).mean())

    def counts_at(self, thresholds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """How many detections reach each score, and how many of those are hits."""
        kept = np.searchsorted(-self.scores, -thresholds, side="right")
        return kept, np.concatenate([[0], self.hits.cumsum()])[kept]


class Matching:
    """A dataset's detections, best first, each beside the object that it overlaps most.

    Of the detections that overlap one object by more than a threshold, the best is a hit and the
    others are misses. Those on a difficult object count as neither.
    """

    def __init__(self, class_names: Sequence[str], results: Sequence[Result]) -> None:
        self.class_names = class_names
        found = Candidates.concatenate(
            [Candidates(f.boxes, f.scores, f.labels) for f, _ in results]
        )
        order = np.argsort(-found.scores, kind="stable")
        self._found = found.take(order)
        self._results, self._order = results, order
        self._object_labels = np.concatenate([t.labels(class_names) for _, t in results])
        self._object_boxes = np.concatenate([truth.boxes for _, truth in results])
        self._difficult = np.concatenate([truth.difficult for _, truth in results])
        self._objects, self._iou = self._nearest(by_class=True)

    def rankings(self, iou_threshold: float = 0.5) -> dict[str, Ranking]:
        """A ranking for each of the model's classes that the dataset labels."""
        hits, counted = self._judge(self._objects, self._iou > iou_threshold)
        rankings = {}
        for label, name in enumerate(self.class_names):
            if count := int((self._object_labels[~self._difficult] == label).sum()):
                rows = counted & (self._found.labels == label)
                rankings[name] = Ranking(self._found.scores[rows], hits[rows], count)
        return rankings

    def angle_errors(self, name: str) -> np.ndarray:
        """In degrees, for a class's hits. A nearly square object has no long side to get wrong."""
        hits, _ = self._judge(self._objects, self._iou > 0.5)
        hits &= self._found.labels == self.class_names.index(name)
        true = self._object_boxes[self._objects[hits]]
        period = np.where(true[:, 2] < _NEARLY_SQUARE * true[:, 3], 90, 180)
        difference = np.degrees(self._found.boxes[hits, 4] - true[:, 4])
        return np.abs((difference + period / 2) % period - period / 2)

    def confusion(self, score: float) -> np.ndarray:
        """True classes down and found ones across, each with a last place for "none"."""
        objects, iou = self._nearest(by_class=False)
        confident = self._found.scores >= score
        hits, counted = self._judge(objects, confident & (iou > 0.5))
        none = len(self.class_names)
        true = np.full(len(hits), none)
        true[hits] = self._object_labels[objects[hits]]
        missed = ~self._difficult & (self._object_labels >= 0)
        missed[objects[hits]] = False
        table = np.zeros((none + 1, none + 1), int)
        np.add.at(table, (true[confident & counted], self._found.labels[confident & counted]), 1)
        np.add.at(table, (self._object_labels[missed], none), 1)
        return table

    def _judge(self, objects: np.ndarray, near_enough: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Which detections are hits, and which count at all."""
        rows = np.flatnonzero(near_enough)
        hits, counted = np.zeros(len(objects), bool), np.ones(len(objects), bool)
        hits[rows[np.unique(objects[rows], return_index=True)[1]]] = True
        counted[rows] = ~self._difficult[objects[rows]]
        return hits & counted, counted

    def _nearest(self, by_class: bool) -> tuple[np.ndarray, np.ndarray]:
        """For each detection, the object in its image that it overlaps most, and their IoU."""
        objects, overlaps = np.zeros(len(self._order), int), np.zeros(len(self._order))
        first_row = first_object = 0
        for found, truth in self._results:
            labels = self._object_labels[first_object : first_object + len(truth.boxes)]
            keys = (found.labels, labels) if by_class else (found.labels >= 0, labels >= 0)
            rows, columns, iou = overlapping_pairs(found.boxes, keys[0], truth.boxes, keys[1])
            order = np.argsort(-iou, kind="stable")
            best = order[np.unique(rows[order], return_index=True)[1]]
            objects[first_row + rows[best]] = first_object + columns[best]
            overlaps[first_row + rows[best]] = iou[best]
            first_row, first_object = first_row + len(found.scores), first_object + len(labels)
        return objects[self._order], overlaps[self._order]


def mean_average_precision(rankings: Iterable[Ranking], *, all_points: bool = False) -> float:
    return float(np.mean([r.average_precision(all_points=all_points) for r in rankings]))


def best_f1(rankings: Iterable[Ranking]) -> tuple[float, float]:
    """The score threshold, to two places, with the best F1 averaged over rankings; and that F1."""
    curves = []
    for ranking in rankings:
        kept, found = ranking.counts_at(_THRESHOLDS)
        curves.append(2 * found / (kept + ranking.object_count))
    f1 = np.mean(curves, axis=0)
    return float(_THRESHOLDS[f1.argmax()]), float(f1.max())
