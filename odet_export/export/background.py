"""Sparing a two-stage model's second stage the proposals that are plainly background."""

import logging
from collections.abc import Callable, Sequence
from itertools import pairwise
from math import log as ln

import numpy as np
import onnx
from onnx import numpy_helper

from odet_edge.inference.agreement import TOLERANCES, match
from odet_edge.inference.network import Network
from odet_edge.spec import ModelSpec
from odet_export.models.two_stage import NO_FLOOR

log = logging.getLogger(__name__)

_CHANCES = (0.2, 0.05, 0.01, 0.002)  # that a proposal holds an object: the floors to try
_KEPT_SHARE, _FEWEST_BOXES, _MOST_WINDOWS = 0.995, 20, 24


def without_background(
    graph: onnx.ModelProto,
    windows: Sequence[np.ndarray],
    spec: ModelSpec,
    load: Callable[[onnx.ModelProto], Network],
) -> onnx.ModelProto | None:
    """The graph with a floor under its proposals, if it has any and `windows` show a safe one.

    That is one step below the highest floor that keeps the boxes of half the default score.
    """
    floors = [tensor for tensor in graph.graph.initializer if _is_floor(tensor)]
    if not floors:
        return None
    windows, score, whole = windows[:_MOST_WINDOWS], spec.score_threshold / 2, load(graph)
    expected = [whole(window, score).after_nms(spec) for window in windows]
    if sum(len(found.scores) for found in expected) < _FEWEST_BOXES:
        return None

    def floored(chance: float) -> onnx.ModelProto:
        copy = onnx.ModelProto()
        copy.CopyFrom(graph)
        tensor = next(filter(_is_floor, copy.graph.initializer))
        logit = np.array(ln(chance / (1 - chance)), np.float32)
        tensor.CopyFrom(numpy_helper.from_array(logit, tensor.name))
        return copy

    for chance, safer in pairwise(_CHANCES):
        network = load(floored(chance))
        kept = [
            match(found, network(window, score), TOLERANCES[spec.precision]).found
            for found, window in zip(expected, windows, strict=True)
        ]
        if np.concatenate(kept).mean() >= _KEPT_SHARE:
            log.info("dropping the proposals that score under %g", safer)
            return floored(safer)
    return None


def _is_floor(tensor: onnx.TensorProto) -> bool:
    return not tensor.dims and bool(numpy_helper.to_array(tensor) == NO_FLOOR)
