"""What a model gets wrong at its thresholds: counted by image and by size, and the worst of it."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from odet_edge.evaluation.metrics import MATCH_IOU, Matching
from odet_edge.geometry import box_corners

_WORST_COUNT = 48  # of each kind: about two screens of crops
_FROM_ONE_IMAGE = 4  # at a time, so that one car park does not fill the list
_SIZE_EDGES = (8, 16, 32, 64, 128, 256, 512)  # of the long side, in pixels
_NEAR_IOU = 0.1  # below this, a detection only brushes an object


class Mistakes:
    """A confusion is a detection on an object of another class.

    The counts have it as a false alarm and a miss, as precision and recall do. The lists of the
    worst have it once, as a confusion.
    """

    def __init__(self, matching: Matching, thresholds: np.ndarray, names: Sequence[str]) -> None:
        self._matching = matching
        self._image_names = names
        found = matching.found
        objects = matching.objects
        nearest = matching.nearest
        is_kept = matching.reaches(thresholds)
        self._hits, counted = matching.judge(nearest.objects, is_kept & (nearest.iou > MATCH_IOU))
        self._is_scored = ~objects.difficult & (objects.labels >= 0)
        self._missed = self._is_scored.copy()
        self._missed[nearest.objects[self._hits]] = False
        # A class that the dataset does not label may well be there.
        is_labelled_class = np.isin(found.labels, objects.labels[self._is_scored])
        is_wrong = is_kept & counted & ~self._hits
        self._false = is_wrong & is_labelled_class

        pairs = matching.pairs
        self._other = matching.nearest_among(
            self._is_scored[pairs.objects]
            & (objects.labels[pairs.objects] != found.labels[pairs.detections])
        )
        self._confused = is_wrong & (self._other.iou > np.maximum(nearest.iou, MATCH_IOU))

    def by_image(self) -> list[dict[str, Any]]:
        """Those with the most mistakes first."""
        matching = self._matching
        counts = self._count(matching.objects.images, matching.found_images, len(self._image_names))
        rows = [{"image": name, **row} for name, row in zip(self._image_names, counts, strict=True)]
        return sorted(rows, key=lambda row: -row["missed"] - row["false_alarms"])

    def by_size(self) -> list[dict[str, Any]]:
        """An object counts under its own size, and a false alarm under its box's."""
        objects = np.digitize(self._matching.objects.boxes[:, 2], _SIZE_EDGES)
        detections = np.digitize(self._matching.found.boxes[:, 2], _SIZE_EDGES)
        counts = self._count(objects, detections, len(_SIZE_EDGES) + 1)
        ranges = zip((0, *_SIZE_EDGES), (*_SIZE_EDGES, None), strict=True)
        return [
            {"length_px": list(lengths), **row}
            for lengths, row in zip(ranges, counts, strict=True)
            if row["objects"] or row["false_alarms"]
        ]

    def false_alarms(self) -> list[dict[str, Any]]:
        """The most confident first."""
        nearest = self._matching.nearest
        rows = np.flatnonzero(self._false & ~self._confused)
        examples = []
        for row in _spread(rows, self._matching.found_images):
            iou = nearest.iou[row]
            if iou < _NEAR_IOU:
                examples.append(self._example("no label here", row, None))
            else:
                cause = "a second box on one object" if iou > MATCH_IOU else f"IoU {iou:.2f}"
                examples.append(self._example(cause, row, nearest.objects[row]))
        return examples

    def confusions(self) -> list[dict[str, Any]]:
        rows = _spread(np.flatnonzero(self._confused), self._matching.found_images)
        return [self._example("another class", row, self._other.objects[row]) for row in rows]

    def misses(self) -> list[dict[str, Any]]:
        """Those that the model came least near to finding first, and of those the largest."""
        found = self._matching.found
        objects = self._matching.objects
        missed = self._missed.copy()
        missed[self._other.objects[self._confused]] = False
        rows = np.flatnonzero(missed)

        attempts, attempt_iou = self._best_attempts()
        scores = np.append(found.scores, 0)[attempts]
        order = np.lexsort((-objects.boxes[rows, 2], scores[rows]))
        examples = []
        for row in _spread(rows[order], objects.images):
            if attempts[row] < 0:
                examples.append(self._example("not seen", None, row))
            else:
                iou = attempt_iou[row]
                cause = "below the threshold" if iou > MATCH_IOU else f"IoU {iou:.2f}"
                examples.append(self._example(cause, attempts[row], row))
        return examples

    def _best_attempts(self) -> tuple[np.ndarray, np.ndarray]:
        """For each object, the best detection of its class that aimed at it, or -1; and the IoU."""
        nearest = self._matching.nearest
        count = len(self._missed)
        rows = np.flatnonzero(nearest.iou >= _NEAR_IOU)
        objects, first = np.unique(nearest.objects[rows], return_index=True)
        attempts = np.full(count, -1)
        iou = np.zeros(count)
        attempts[objects] = rows[first]
        iou[objects] = nearest.iou[rows[first]]
        return attempts, iou

    def _count(
        self, object_groups: np.ndarray, detection_groups: np.ndarray, size: int
    ) -> list[dict[str, int]]:
        objects = np.bincount(object_groups[self._is_scored], minlength=size).tolist()
        missed = np.bincount(object_groups[self._missed], minlength=size).tolist()
        false = np.bincount(detection_groups[self._false], minlength=size).tolist()
        return [
            {"objects": total, "found": total - lost, "missed": lost, "false_alarms": extra}
            for total, lost, extra in zip(objects, missed, false, strict=True)
        ]

    def _example(self, cause: str, detection: int | None, labelled: int | None) -> dict[str, Any]:
        matching = self._matching
        example: dict[str, Any] = {"image": None, "cause": cause, "found": None, "label": None}
        if detection is not None:
            example["image"] = self._image_names[matching.found_images[detection]]
            example["found"] = {
                "class": matching.class_names[matching.found.labels[detection]],
                "score": round(float(matching.found.scores[detection]), 5),
                "corners": box_corners(matching.found.boxes[detection]).round(2).tolist(),
            }
        if labelled is not None:
            example["image"] = self._image_names[matching.objects.images[labelled]]
            example["label"] = {
                "class": matching.class_names[matching.objects.labels[labelled]],
                "corners": matching.objects.quads[labelled].round(2).tolist(),
            }
        return example


def _spread(rows: np.ndarray, images: np.ndarray) -> list[int]:
    """The first of `rows`, in their order, with each image taking turns."""
    seen: Counter[int] = Counter()
    turns = []
    for image in images[rows].tolist():
        turns.append(seen[image] // _FROM_ONE_IMAGE)
        seen[image] += 1
    chosen = np.sort(np.argsort(turns, kind="stable")[:_WORST_COUNT])
    return rows[chosen].tolist()
