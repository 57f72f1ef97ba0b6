"""Making a two-stage model faster by dropping the proposals that are plainly background.

The traced graph compares each proposal's objectness logit with a floor that is too low to matter.
This module raises that floor as far as the calibration windows show to be safe.
"""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from math import log

import numpy as np
import onnx
from onnx import numpy_helper

from odet_edge.inference.agreement import TOLERANCES, match
from odet_edge.inference.network import Network
from odet_edge.spec import ModelSpec
from odet_export.export.graph import copy_of, initializers

_FLOORS = [0.2 / 2**step for step in range(8)]  # objectness scores, each half of the last
_REQUIRED_RECALL = 0.995  # of the boxes that the model gives with no floor
_FEWEST_BOXES = 20  # with fewer, a recall says nothing
_MOST_WINDOWS = 24  # each is run once for every floor that is tried


def without_background(
    model: onnx.ModelProto,
    windows: Sequence[np.ndarray],
    spec: ModelSpec,
    load: Callable[[onnx.ModelProto], Network],
) -> onnx.ModelProto | None:
    """The model with a floor under its proposals, or None if it has none or no floor is safe.

    There are two margins for images that were not seen: the floor must keep boxes down to half
    the default threshold, and the one that is used is half the highest that does.
    """
    if _floor_comparison(model.graph) is None:
        return None
    windows = windows[:_MOST_WINDOWS]
    threshold = spec.score_threshold / 2
    original = load(model)
    expected = [original(window, threshold).after_nms(spec) for window in windows]
    if sum(len(found.scores) for found in expected) < _FEWEST_BOXES:
        return None

    def keeps_the_boxes(floor: float) -> bool:
        network = load(_with_floor(model, floor))
        recalled = []
        for window, wanted in zip(windows, expected, strict=True):
            offered = network(window, threshold)
            recalled.append(match(wanted, offered, TOLERANCES[spec.precision]).found)
        return bool(np.concatenate(recalled).mean() >= _REQUIRED_RECALL)

    # A lower floor keeps more, so this can be a binary search. The last floor has no half.
    candidates = _FLOORS[:-1]
    highest_safe = bisect_left(candidates, True, key=keeps_the_boxes)
    if highest_safe == len(candidates):
        return None
    return _with_floor(model, _FLOORS[highest_safe + 1])


def _floor_comparison(graph: onnx.GraphProto) -> onnx.NodeProto | None:
    """The node that compares the top proposals' logits with a constant."""
    top_logits = {node.output[0] for node in graph.node if node.op_type == "TopK"}
    constants = initializers(graph)
    for node in graph.node:
        is_comparison = node.op_type == "GreaterOrEqual"
        if is_comparison and node.input[0] in top_logits and node.input[1] in constants:
            return node
    return None


def _with_floor(model: onnx.ModelProto, floor: float) -> onnx.ModelProto:
    copy = copy_of(model)
    comparison = _floor_comparison(copy.graph)
    assert comparison is not None
    # A constant of its own: the simplifier lets nodes share constants that are equal.
    logit = np.array(log(floor / (1 - floor)), np.float32)
    copy.graph.initializer.append(numpy_helper.from_array(logit, "proposal_floor"))
    comparison.input[1] = "proposal_floor"
    return copy
