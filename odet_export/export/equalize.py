"""Cross-layer equalisation: all of INT8's range for each channel that a head's last layer reads.

They share one step size, which the channels that score classes make too coarse for those that place
boxes. A gain passes through a ReLU, so the last layer can undo it, and float results do not change.
"""

from collections import Counter

import numpy as np
import onnx
from onnx import numpy_helper

from odet_export.export.graph import (
    Feeds,
    copy_of,
    hidden_nodes,
    initializers,
    probe,
    tensor_producers,
)

_MOST_GAIN = 16  # a channel that was quiet in calibration may not be elsewhere


def equalized(model: onnx.ModelProto, feeds: Feeds) -> onnx.ModelProto:
    pairs = head_conv_pairs(model)
    if not pairs:
        return model
    peaks_by_window = []
    for maps in probe(model, [last.input[0] for _, last in pairs], feeds):
        peaks_by_window.append([features.max(axis=(0, 2, 3)) for features in maps])
    peaks_by_pair = zip(*peaks_by_window, strict=True)

    result = copy_of(model)
    weights = initializers(result.graph)
    for (hidden, last), peaks in zip(pairs, peaks_by_pair, strict=True):
        channel_peaks = np.max(peaks, axis=0)
        highest = channel_peaks.max()
        if highest > 0:
            gains = highest / channel_peaks.clip(min=highest / _MOST_GAIN)
            for name in hidden.input[1:]:  # its kernel and its bias
                _multiply(weights[name], gains, axis=0)
            _multiply(weights[last.input[1]], 1 / gains, axis=1)
    return result


def _multiply(tensor: onnx.TensorProto, gains: np.ndarray, axis: int) -> None:
    values = numpy_helper.to_array(tensor).swapaxes(axis, -1) * gains
    tensor.CopyFrom(numpy_helper.from_array(values.swapaxes(axis, -1), tensor.name))


def head_conv_pairs(model: onnx.ModelProto) -> list[tuple[onnx.NodeProto, onnx.NodeProto]]:
    """Convolution, ReLU and last convolution, where nothing else uses their outputs or weights."""
    hidden = {node.name for node in hidden_nodes(model)}
    producers = tensor_producers(model.graph)
    uses = Counter(name for node in model.graph.node for name in node.input)
    pairs = []
    for last in model.graph.node:
        if last.op_type != "Conv" or last.name in hidden:
            continue
        relu = producers.get(last.input[0])
        if relu is None or relu.op_type != "Relu":
            continue
        conv = producers[relu.input[0]]
        rescaled = (*conv.input[1:], *relu.input, *last.input[:2])
        if conv.op_type == "Conv" and all(uses[name] == 1 for name in rescaled):
            pairs.append((conv, last))
    return pairs
