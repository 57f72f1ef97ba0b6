"""Comparing an export with the PyTorch model that it came from."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from odet_edge.inference.agreement import TOLERANCES, best, match
from odet_edge.inference.network import Candidates, Network
from odet_edge.spec import ModelSpec
from odet_edge.words import counted

REQUIRED = {"float32": 0.98, "float16": 0.90, "int8": 0.90}
_FEWEST_BOXES = 5  # in a window
_MOST_BOXES = 200  # in a window, so that one crowded window does not decide
_FEWEST_IN_ALL = 30  # so that one tie that breaks the other way is not a failure
_MOST_CANDIDATES = 4000  # that go into NMS: a threshold of 0 gives one for every point
_SPARE_CANDIDATES = 500  # that the other side may offer, as near ties change places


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

    @property
    def error(self) -> float:
        """All the disagreement as one smooth number, to rank exports by."""
        return (1 - self.share) + (1 - self.mean_iou) + self.mean_score_gap

    def __str__(self) -> str:
        windows = counted(self.window_count, "window")
        return (
            f"agreement with PyTorch: {self.share:.1%} of {self.box_count:,} boxes in {windows} "
            f"({self.required:.0%} needed); mean IoU {self.mean_iou:.4f}, "
            f"mean score gap {self.mean_score_gap:.4f}"
        )


class Check:
    """The share of each side's best boxes that are among the other side's best candidates.

    A side's best boxes are those of half the default score. Where they are few, its next best make
    them up however low they score, so two models that find nothing must still agree on something.
    """

    def __init__(self, reference: Network, spec: ModelSpec, windows: Sequence[np.ndarray]) -> None:
        self._spec = spec
        self._windows = windows
        self._expected = [_candidates(reference, window) for window in windows]
        self._counts = [len(_best_boxes(found, spec, 0).scores) for found in self._expected]

    def __call__(self, export: Network, window_count: int | None = None) -> Agreement:
        spec = self._spec
        windows = self._windows[:window_count]
        matches = []
        # Only if need be: which background a two-stage model happens to propose is all but random.
        is_sparse = sum(self._counts[:window_count]) < _FEWEST_IN_ALL
        fewest = max(_FEWEST_BOXES, _FEWEST_IN_ALL // len(windows)) if is_sparse else 0
        for window, expected in zip(windows, self._expected, strict=False):
            sides = expected, _candidates(export, window)
            for ours, theirs in (sides, sides[::-1]):
                wanted = _best_boxes(ours, spec, fewest)
                # NMS can reach far down the ranking, so the other side gets to go further still.
                depth = int((ours.scores >= wanted.scores.min(initial=1)).sum())
                offered = best(theirs, 2 * depth + _SPARE_CANDIDATES)
                matches.append(match(wanted, offered, TOLERANCES[spec.precision]))
        found, iou, gap = map(np.concatenate, zip(*matches, strict=True))
        return Agreement(
            share=_mean(found),
            required=REQUIRED[spec.precision],
            box_count=len(found),
            window_count=len(windows),
            mean_iou=_mean(iou),
            mean_score_gap=_mean(gap),
        )


def _mean(values: np.ndarray) -> float:
    return float(values.mean()) if len(values) else 0.0


def _candidates(network: Network, window: np.ndarray) -> Candidates:
    return best(network(window, 0), 2 * _MOST_CANDIDATES + _SPARE_CANDIDATES)


def _best_boxes(candidates: Candidates, spec: ModelSpec, fewest: int) -> Candidates:
    kept = best(candidates, _MOST_CANDIDATES).after_nms(spec)
    count = np.clip((kept.scores >= spec.score_threshold / 2).sum(), fewest, _MOST_BOXES)
    return best(kept, int(count))
