"""What the pipeline asks of a network, whether ONNX Runtime or PyTorch runs it."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from odet_edge.geometry import rotated_nms
from odet_edge.geometry.iou import has_area
from odet_edge.scenes.rendering import packed
from odet_edge.spec import ModelSpec


class Candidates(NamedTuple):
    boxes: np.ndarray
    scores: np.ndarray
    labels: np.ndarray

    @classmethod
    def concatenate(cls, parts: Sequence["Candidates"]) -> "Candidates":
        nothing = cls(np.zeros((0, 5)), np.zeros(0, np.float32), np.zeros(0, np.int64))
        return cls(*map(np.concatenate, zip(nothing, *parts, strict=True)))

    def take(self, rows: Any) -> "Candidates":
        return Candidates(self.boxes[rows], self.scores[rows], self.labels[rows])

    def above(self, thresholds: np.ndarray) -> "Candidates":
        """Those that reach the threshold of their label."""
        return self.take(self.scores >= thresholds[self.labels])

    def after_nms(self, spec: ModelSpec) -> "Candidates":
        """Best first, and without boxes that have no area."""
        real = self.take(has_area(self.boxes))
        labels = None if spec.nms_across_classes else real.labels
        return real.take(rotated_nms(real.boxes, real.scores, spec.nms_iou, labels))


class Network(Protocol):
    def __call__(self, pixels: np.ndarray, score_threshold: float) -> Candidates:
        """Every box at or above the threshold in a uint8 `[H, W, 3]` window, before NMS."""
        ...


def pad_to(pixels: np.ndarray, height: int, width: int) -> np.ndarray:
    """Black at the right and bottom, which is how models are trained to see a scene end."""
    pixels = packed(pixels)
    if pixels.shape[:2] == (height, width):
        return pixels
    padded = np.zeros((height, width, 3), np.uint8)
    padded[: pixels.shape[0], : pixels.shape[1]] = pixels
    return padded
