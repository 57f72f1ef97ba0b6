"""Cancelling the constant error that rounding a layer's weights adds to its output.

After a ReLU, inputs are far from zero on average, so the rounding errors of a kernel do not average
out: they shift its whole output, and the shifts add up through a network.
"""

from collections.abc import Mapping

import numpy as np
import onnx
from onnx import helper, numpy_helper

from odet_export.export.graph import LAYER_TYPES, Feeds, copy_of, hidden_nodes, initializers, probe
from odet_export.export.rounding import gptq_round

_INT32 = np.iinfo(np.int32)


def input_means(model: onnx.ModelProto, feeds: Feeds) -> dict[str, np.ndarray]:
    """Each hidden layer's mean input, by channel."""
    layers = [node for node in hidden_nodes(model) if node.op_type in LAYER_TYPES]
    probed = copy_of(model)
    outputs = [_add_mean_of_input(probed, layer) for layer in layers]
    by_layer = zip(*probe(probed, outputs, feeds), strict=True)
    # A region head that gets no proposals in a window has a mean of NaN there.
    return {
        layer.name: np.nan_to_num(by_window).mean(axis=0)
        for layer, by_window in zip(layers, by_layer, strict=True)
    }


def _add_mean_of_input(model: onnx.ModelProto, layer: onnx.NodeProto) -> str:
    """Add a node that averages the layer's input over all but its channels, and name its output."""
    if layer.op_type == "Conv":
        axes = [0, 2, 3]
    elif any(attribute.name == "transA" and attribute.i for attribute in layer.attribute):
        axes = [1]
    else:
        axes = [0]
    output = f"{layer.name}/mean"
    node = helper.make_node("ReduceMean", [layer.input[0]], [output], keepdims=0)
    if max(entry.version for entry in model.opset_import) >= 18:  # which made the axes an input
        node.input.append(f"{output}/axes")
        model.graph.initializer.append(numpy_helper.from_array(np.array(axes), f"{output}/axes"))
    else:
        node.attribute.append(helper.make_attribute("axes", axes))
    model.graph.node.append(node)
    return output


class _QuantizedConstant:
    """The integers and per-channel scales behind a DequantizeLinear node."""

    def __init__(self, node: onnx.NodeProto, constants: Mapping[str, onnx.TensorProto]) -> None:
        self._tensor = constants[node.input[0]]
        self.integers = numpy_helper.to_array(self._tensor)
        self.scales = numpy_helper.to_array(constants[node.input[1]])

    def store(self, integers: np.ndarray) -> None:
        self.integers = integers.reshape(self.integers.shape).astype(self.integers.dtype)
        self._tensor.CopyFrom(numpy_helper.from_array(self.integers, self._tensor.name))


def correct_rounding(
    quantized: onnx.GraphProto,
    original: onnx.GraphProto,
    means: Mapping[str, np.ndarray],
    covariances: Mapping[str, np.ndarray],
) -> None:
    """Correct each layer's bias, after rounding afresh those whose inputs' covariance is known."""
    constants = initializers(quantized)
    dequantizers = {
        node.output[0]: node for node in quantized.node if node.op_type == "DequantizeLinear"
    }
    original_constants = initializers(original)
    original_layers = {node.name: node for node in original.node}

    for layer in quantized.node:
        has_quantized_bias = len(layer.input) == 3 and layer.input[2] in dequantizers
        if layer.name not in means or not has_quantized_bias:
            continue
        weights = _QuantizedConstant(dequantizers[layer.input[1]], constants)
        bias = _QuantizedConstant(dequantizers[layer.input[2]], constants)
        kernel = numpy_helper.to_array(original_constants[original_layers[layer.name].input[1]])

        if layer.name in covariances:
            unrounded = kernel.reshape(len(kernel), -1) / weights.scales[:, None]
            limit = np.abs(weights.integers).max()
            weights.store(gptq_round(unrounded, covariances[layer.name], limit))

        lost = _mean_output_lost(kernel, weights, means[layer.name])
        corrected = np.round(bias.integers + lost / bias.scales)
        bias.store(corrected.clip(_INT32.min, _INT32.max))


def _mean_output_lost(
    kernel: np.ndarray, weights: _QuantizedConstant, mean_input: np.ndarray
) -> np.ndarray:
    """For each output channel, the float kernel's mean output less that of its rounded weights."""
    outputs, inputs_per_group = kernel.shape[:2]
    by_tap = (outputs, inputs_per_group, -1)
    rounded = weights.integers.reshape(by_tap) * weights.scales[:, None, None]
    error = (kernel.reshape(by_tap) - rounded).sum(axis=2)  # every tap sees the same mean

    # In a grouped convolution, each output sees only its own group's inputs.
    groups = len(mean_input) // inputs_per_group
    error = error.reshape(groups, outputs // groups, inputs_per_group)
    mean_input = mean_input.reshape(groups, 1, inputs_per_group)
    return (error * mean_input).sum(axis=2).ravel()
