"""Giving each channel that a head's last layer reads the whole of INT8's range.

They share one step size, which the channels that score classes make too coarse for those that place
boxes. A gain passes through a ReLU, so the last layer can undo it, and float results do not change.
"""

from collections import Counter

import numpy as np
import onnx
from onnx import numpy_helper

from odet_export.export.graph import Feeds, hidden_nodes, probe

_MOST_GAIN = 16  # a channel that was quiet in calibration may not be elsewhere


def equalized(model: onnx.ModelProto, feeds: Feeds) -> onnx.ModelProto:
    if not (pairs := last_pairs(model)):
        return model
    result = onnx.ModelProto()
    result.CopyFrom(model)
    weights = {tensor.name: tensor for tensor in result.graph.initializer}

    def multiply(name: str, gains: np.ndarray, axis: int) -> None:
        values = numpy_helper.to_array(weights[name]).swapaxes(axis, -1) * gains
        weights[name].CopyFrom(numpy_helper.from_array(values.swapaxes(axis, -1), name))

    runs = probe(model, [last.input[0] for _, last in pairs], feeds)
    peaks = zip(
        *([features.max(axis=(0, 2, 3)) for features in maps] for maps in runs), strict=True
    )
    for (hidden, last), by_window in zip(pairs, peaks, strict=True):
        peak = np.max(by_window, axis=0)
        if peak.max() > 0:
            gains = peak.max() / peak.clip(min=peak.max() / _MOST_GAIN)
            for name in hidden.input[1:]:
                multiply(name, gains, axis=0)
            multiply(last.input[1], 1 / gains, axis=1)
    return result


def last_pairs(model: onnx.ModelProto) -> list[tuple[onnx.NodeProto, onnx.NodeProto]]:
    """Convolution, ReLU and last convolution, where nothing else uses their outputs or weights."""
    hidden = {node.name for node in hidden_nodes(model)}
    producers = {node.output[0]: node for node in model.graph.node}
    uses = Counter(name for node in model.graph.node for name in node.input)
    pairs = []
    for last in model.graph.node:
        relu = producers.get(last.input[0]) if last.op_type == "Conv" else None
        if relu and relu.op_type == "Relu" and last.name not in hidden:
            conv = producers[relu.input[0]]
            private = (*conv.input[1:], *relu.input, *last.input[:2])
            if conv.op_type == "Conv" and all(uses[name] == 1 for name in private):
                pairs.append((conv, last))
    return pairs
