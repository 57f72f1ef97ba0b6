"""Sparing a two-stage model's second stage the proposals that are plainly background."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from math import log

import numpy as np
import onnx
from onnx import numpy_helper

from odet_edge.inference.agreement import TOLERANCES, match
from odet_edge.inference.network import Network
from odet_edge.spec import ModelSpec
from odet_export.models.two_stage import NO_FLOOR

_CHANCES = [0.2 / 2**step for step in range(8)]  # that a proposal holds an object
_KEPT_SHARE, _FEWEST_BOXES, _MOST_WINDOWS = 0.995, 20, 24


def without_background(
    graph: onnx.ModelProto,
    windows: Sequence[np.ndarray],
    spec: ModelSpec,
    load: Callable[[onnx.ModelProto], Network],
) -> onnx.ModelProto | None:
    """The graph with a floor under its proposals, if it has any and `windows` show a safe one.

    That is half the highest floor that keeps the boxes of half the default score.
    """
    if not any(map(_is_floor, graph.graph.initializer)):
        return None
    windows, score, whole = windows[:_MOST_WINDOWS], spec.score_threshold / 2, load(graph)
    expected = [whole(window, score).after_nms(spec) for window in windows]
    if sum(len(found.scores) for found in expected) < _FEWEST_BOXES:
        return None

    def floored(chance: float) -> onnx.ModelProto:
        copy = onnx.ModelProto()
        copy.CopyFrom(graph)
        tensor = next(filter(_is_floor, copy.graph.initializer))
        logit = np.array(log(chance / (1 - chance)), np.float32)
        tensor.CopyFrom(numpy_helper.from_array(logit, tensor.name))
        return copy

    def keeps_enough(chance: float) -> bool:
        network = load(floored(chance))
        kept = [
            match(found, network(window, score), TOLERANCES[spec.precision]).found
            for found, window in zip(expected, windows, strict=True)
        ]
        return bool(np.concatenate(kept).mean() >= _KEPT_SHARE)

    safe = _CHANCES[bisect_left(_CHANCES, True, hi=len(_CHANCES) - 1, key=keeps_enough) + 1 :]
    return floored(safe[0]) if safe else None


def _is_floor(tensor: onnx.TensorProto) -> bool:
    return not tensor.dims and bool(numpy_helper.to_array(tensor) == NO_FLOOR)
