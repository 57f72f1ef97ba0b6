"""Average precision and F1 under the DOTA devkit's rules, with exact IoU."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from odet_edge.datasets import LabelledImage
from odet_edge.detections import Detections
from odet_edge.geometry.iou import nearby_pairs, quad_iou
from odet_edge.geometry.outlines import smallest_rectangles, untangle
from odet_edge.inference.network import Candidates

Result = tuple[Detections | Candidates, LabelledImage]

MATCH_IOU = 0.5

_THRESHOLDS = np.arange(1, 100) / 100
_NEARLY_SQUARE = 1.2


@dataclass(frozen=True, eq=False)
class Ranking:
    """One class's detections over a dataset, best first, each a hit or a false alarm."""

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

    def f1_at(self, thresholds: np.ndarray, more_false: np.ndarray | int = 0) -> np.ndarray:
        """F1 at each threshold, charged with `more_false` boxes from other images."""
        kept, found = self.counts_at(thresholds)
        return np.asarray(2 * found / (kept + more_false + self.object_count))

    def counts_at(self, thresholds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """How many detections reach each score, and how many of those are hits."""
        kept = np.searchsorted(-self.scores, -thresholds, side="right")
        return kept, np.concatenate([[0], self.hits.cumsum()])[kept]


class Objects(NamedTuple):
    """The labelled objects of all images, as parallel arrays."""

    images: np.ndarray  # indices into the results
    boxes: np.ndarray
    quads: np.ndarray
    labels: np.ndarray  # -1 for a class that the model lacks
    difficult: np.ndarray


class Pairs(NamedTuple):
    """Detections and objects that overlap, with the greatest IoU first."""

    detections: np.ndarray
    objects: np.ndarray
    iou: np.ndarray


class Nearest(NamedTuple):
    """For each detection, the object that it overlaps most. With an IoU of 0, there is none."""

    objects: np.ndarray
    iou: np.ndarray


class Matching:
    """A dataset's detections, best first, each beside the object that it overlaps most.

    Of the detections that overlap one object by more than a threshold, the best is a hit and the
    others are false alarms. Those on a difficult object count as neither.
    """

    def __init__(self, class_names: Sequence[str], results: Sequence[Result]) -> None:
        self.class_names = class_names
        parts = [Candidates(found.boxes, found.scores, found.labels) for found, _ in results]
        truths = [truth for _, truth in results]
        found = Candidates.concatenate(parts)
        order = np.argsort(-found.scores, kind="stable")
        self.found = found.take(order)
        self.found_images = _owners([part.scores for part in parts])[order]
        quads = untangle(np.concatenate([truth.corners() for truth in truths]))
        self.objects = Objects(
            _owners([truth.names for truth in truths]),
            smallest_rectangles(quads),
            quads,
            np.concatenate([truth.labels(class_names) for truth in truths]),
            np.concatenate([truth.difficult for truth in truths]),
        )

        detections, objects = _nearby(parts, self.objects)
        detections = np.argsort(order)[detections]
        iou = quad_iou(self.found.boxes[detections], self.objects.quads[objects])
        best_first = np.argsort(-iou, kind="stable")[: np.count_nonzero(iou > 1e-9)]
        self.pairs = Pairs(detections[best_first], objects[best_first], iou[best_first])
        same_class = (
            self.found.labels[self.pairs.detections] == self.objects.labels[self.pairs.objects]
        )
        self.nearest = self.nearest_among(same_class)

    def rankings(self, iou_threshold: float = MATCH_IOU) -> dict[str, Ranking]:
        """A ranking for each of the model's classes that the dataset labels."""
        hits, counted = self.judge(self.nearest.objects, self.nearest.iou > iou_threshold)
        rankings = {}
        for label, name in enumerate(self.class_names):
            if count := int((self.objects.labels[~self.objects.difficult] == label).sum()):
                rows = counted & (self.found.labels == label)
                rankings[name] = Ranking(self.found.scores[rows], hits[rows], count)
        return rankings

    def angle_errors(self, name: str) -> np.ndarray:
        """In degrees, for a class's hits. A nearly square object has no long side to get wrong."""
        hits, _ = self.judge(self.nearest.objects, self.nearest.iou > MATCH_IOU)
        hits &= self.found.labels == self.class_names.index(name)
        true = self.objects.boxes[self.nearest.objects[hits]]
        period = np.where(true[:, 2] < _NEARLY_SQUARE * true[:, 3], 90, 180)
        difference = np.degrees(self.found.boxes[hits, 4] - true[:, 4])
        return np.abs((difference + period / 2) % period - period / 2)

    def confusion(self, thresholds: float | np.ndarray) -> np.ndarray:
        """True classes down and found ones across, each with a last place for "none"."""
        objects, iou = self._nearest_of_any_class
        confident = self.reaches(thresholds)
        hits, counted = self.judge(objects, confident & (iou > MATCH_IOU))
        none = len(self.class_names)
        true = np.full(len(hits), none)
        true[hits] = self.objects.labels[objects[hits]]
        missed = ~self.objects.difficult & (self.objects.labels >= 0)
        missed[objects[hits]] = False
        table = np.zeros((none + 1, none + 1), int)
        np.add.at(table, (true[confident & counted], self.found.labels[confident & counted]), 1)
        np.add.at(table, (self.objects.labels[missed], none), 1)
        return table

    def reaches(self, thresholds: float | np.ndarray) -> np.ndarray:
        """Which detections reach one score threshold, or their class's own."""
        by_class = np.broadcast_to(thresholds, len(self.class_names))
        return self.found.scores >= by_class[self.found.labels]

    def judge(self, objects: np.ndarray, near_enough: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Which detections are hits, and which count at all."""
        rows = np.flatnonzero(near_enough)
        hits = np.zeros(len(objects), bool)
        counted = np.ones(len(objects), bool)
        hits[rows[np.unique(objects[rows], return_index=True)[1]]] = True
        counted[rows] = ~self.objects.difficult[objects[rows]]
        return hits & counted, counted

    def nearest_among(self, is_wanted: np.ndarray) -> Nearest:
        """Each detection's best pair, of those that are wanted."""
        detections, objects, iou = (column[is_wanted] for column in self.pairs)
        rows, first = np.unique(detections, return_index=True)
        count = len(self.found.scores)
        nearest = Nearest(np.zeros(count, int), np.zeros(count))
        nearest.objects[rows] = objects[first]
        nearest.iou[rows] = iou[first]
        return nearest

    @cached_property
    def _nearest_of_any_class(self) -> Nearest:
        return self.nearest_among(self.objects.labels[self.pairs.objects] >= 0)


def _owners(parts: Sequence[np.ndarray]) -> np.ndarray:
    """For each row of the joined parts, the index of the part that it came from."""
    return np.repeat(np.arange(len(parts)), [len(part) for part in parts])


def _nearby(parts: Sequence[Candidates], objects: Objects) -> np.ndarray:
    """`[2, pairs]` detections and objects that may overlap, numbered through the whole dataset."""
    pairs = [np.zeros((2, 0), int)]
    first = np.zeros((2, 1), int)
    boxes_by_image = np.split(objects.boxes, objects.images.searchsorted(range(1, len(parts))))
    for found, boxes in zip(parts, boxes_by_image, strict=True):
        if len(found.boxes) and len(boxes):
            pairs.append(first + nearby_pairs(found.boxes, boxes))
        first += [[len(found.boxes)], [len(boxes)]]
    return np.concatenate(pairs, axis=1)


def mean_average_precision(rankings: Iterable[Ranking], *, all_points: bool = False) -> float:
    return float(np.mean([r.average_precision(all_points=all_points) for r in rankings]))


def best_f1(rankings: Iterable[Ranking]) -> tuple[float, float]:
    """The score threshold, to two places, with the best F1 averaged over rankings; and that F1."""
    f1 = np.mean([ranking.f1_at(_THRESHOLDS) for ranking in rankings], axis=0)
    # Small datasets give a range of thresholds one F1, and its middle is the safest of them.
    best = np.flatnonzero(f1 == f1.max())
    return float(_THRESHOLDS[best[len(best) // 2]]), float(f1.max())
