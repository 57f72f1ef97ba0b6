"""Cancelling the constant error that rounding a layer's weights adds to its output.

After a ReLU, inputs are far from zero on average, so the rounding errors of a kernel do not average
out: they shift its whole output, and the shifts add up through a network.
"""

from collections.abc import Mapping

import numpy as np
import onnx
from onnx import helper, numpy_helper

from odet_export.export.graph import LAYER_TYPES, Feeds, hidden_nodes, probe
from odet_export.export.rounding import round_together


def input_means(model: onnx.ModelProto, feeds: Feeds) -> dict[str, np.ndarray]:
    """Each hidden layer's mean input, by channel."""
    probed = onnx.ModelProto()
    probed.CopyFrom(model)
    layers = [node for node in hidden_nodes(model) if node.op_type in LAYER_TYPES]
    takes_axes_as_input = max(entry.version for entry in model.opset_import) >= 18
    for layer in layers:
        is_turned = any(setting.name == "transA" and setting.i for setting in layer.attribute)
        name, axes = (
            f"{layer.name}/mean",
            [0, 2, 3] if layer.op_type == "Conv" else [int(is_turned)],
        )
        node = helper.make_node("ReduceMean", layer.input[:1], [name], keepdims=0)
        if takes_axes_as_input:
            node.input.append(f"{name}/axes")
            probed.graph.initializer.append(numpy_helper.from_array(np.array(axes), node.input[1]))
        else:
            node.attribute.append(helper.make_attribute("axes", axes))
        probed.graph.node.append(node)
    runs = zip(*probe(probed, [f"{layer.name}/mean" for layer in layers], feeds), strict=True)
    return {
        layer.name: np.nan_to_num(means).mean(0) for layer, means in zip(layers, runs, strict=True)
    }


def correct_rounding(
    quantized: onnx.GraphProto,
    original: onnx.GraphProto,
    means: Mapping[str, np.ndarray],
    covariances: Mapping[str, np.ndarray],
) -> None:
    """Correct each layer's bias, after rounding afresh those whose inputs' covariance is known."""
    stored = {tensor.name: tensor for tensor in quantized.initializer}
    exact = {tensor.name: tensor for tensor in original.initializer}
    kernels = {node.name: exact[node.input[1]] for node in original.node if node.name in means}
    restored = {n.output[0]: n.input for n in quantized.node if n.op_type == "DequantizeLinear"}

    def store(dequantized: str, values: np.ndarray) -> None:
        name = restored[dequantized][0]
        stored[name].CopyFrom(numpy_helper.from_array(values, name))

    for node in quantized.node:
        if node.name not in means or len(node.input) < 3 or node.input[2] not in restored:
            continue
        steps, step_size, bias, bias_step = (
            numpy_helper.to_array(stored[name]) for t in node.input[1:] for name in restored[t][:2]
        )
        shape = len(steps), steps.shape[1], -1  # outputs, inputs of a group, taps
        kernel = numpy_helper.to_array(kernels[node.name]).reshape(shape)
        if node.name in covariances:
            in_steps = kernel.reshape(len(kernel), -1) / step_size[:, None]
            better = round_together(in_steps, covariances[node.name], np.abs(steps).max())
            steps = better.reshape(steps.shape).astype(steps.dtype)
            store(node.input[1], steps)
        error = (kernel - steps.reshape(shape) * step_size[:, None, None]).sum(axis=2)
        by_group = means[node.name].reshape(-1, 1, shape[1])
        shift = (error.reshape(len(by_group), -1, shape[1]) * by_group).sum(axis=2).ravel()
        corrected = np.round(bias + shift / bias_step).clip(-(2**31), 2**31 - 1).astype(np.int32)
        store(node.input[2], corrected)
