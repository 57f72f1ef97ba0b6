"""Comparing an export with the PyTorch model that it came from."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from odet_edge.inference.agreement import TOLERANCES, best, match
from odet_edge.inference.network import Candidates, Network
from odet_edge.spec import ModelSpec

REQUIRED = {"float32": 0.99, "float16": 0.97, "int8": 0.90}
_FEWEST_BOXES, _MOST_BOXES = 5, 200
_CANDIDATES_PER_BOX = 30


@dataclass(frozen=True)
class Agreement:
    share: float
    required: float
    box_count: int
    window_count: int
    mean_iou: float
    mean_score_gap: float

    @property
    def holds(self) -> bool:
        return self.share >= self.required

    def __str__(self) -> str:
        return (
            f"agreement with PyTorch: {self.share:.1%} of {self.box_count:,} boxes in "
            f"{self.window_count} windows ({self.required:.0%} needed); mean IoU "
            f"{self.mean_iou:.4f}, mean score gap {self.mean_score_gap:.4f}"
        )


def compare(
    reference: Network, export: Network, spec: ModelSpec, windows: Sequence[np.ndarray]
) -> Agreement:
    """The share of each side's best boxes that are among the other side's best candidates.

    A side's best boxes are its detections, made up to a few with its next best however low they
    score, so two models that find nothing still have to agree on something.
    """
    tolerance, matches = TOLERANCES[spec.precision], []
    for window in windows:
        sides = [
            best(network(window, 0), _CANDIDATES_PER_BOX * _MOST_BOXES)
            for network in (reference, export)
        ]
        for ours, theirs in (sides, sides[::-1]):
            wanted = _best_boxes(ours, spec)
            offered = best(theirs, _CANDIDATES_PER_BOX * max(len(wanted.scores), 20))
            matches.append(match(wanted, offered, tolerance))
    found, iou, gap = map(np.concatenate, zip(*matches, strict=True))
    share, mean_iou, mean_gap = (float(v.mean()) if len(v) else 0.0 for v in (found, iou, gap))
    return Agreement(share, REQUIRED[spec.precision], len(found), len(windows), mean_iou, mean_gap)


def _best_boxes(candidates: Candidates, spec: ModelSpec) -> Candidates:
    kept = candidates.after_nms(spec.nms_iou)
    count = np.clip((kept.scores >= spec.score_threshold).sum(), _FEWEST_BOXES, _MOST_BOXES)
    return best(kept, int(count))
