"""Two exact rewrites of how an INT8 graph's first convolution gets its pixels."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

from odet_export.export.graph import initializers, tensor_producers

_RUN = 4  # pixels side by side, whose 12 bytes become one position's channels
# The one convolution that can read runs: its stride is a run, and it reaches a pixel further.
_STEM = {"kernel_shape": [6, 6], "strides": [4, 4], "pads": [1, 1, 1, 1]}


def read_pixels_directly(graph: onnx.GraphProto) -> None:
    """Where casting, centring and quantising the pixels gives the pixels back, skip all three."""
    producers = tensor_producers(graph)
    constants = initializers(graph)
    quantize = next((node for node in graph.node if node.op_type == "QuantizeLinear"), None)
    if quantize is None:
        return
    chain = [quantize]
    while chain[0].input[0] in producers:
        chain.insert(0, producers[chain[0].input[0]])
    if [node.op_type for node in chain] != ["Cast", "Sub", "Transpose", "QuantizeLinear"]:
        return

    cast, subtract, transpose, _ = chain
    offset = numpy_helper.to_array(constants[subtract.input[1]])
    scale = numpy_helper.to_array(constants[quantize.input[1]])
    zero_point = numpy_helper.to_array(constants[quantize.input[2]])
    if scale != 1 or (offset != zero_point).any():
        return

    transpose.input[0] = cast.input[0]
    transpose.output[0] = quantize.output[0]
    for node in (cast, subtract, quantize):
        graph.node.remove(node)
    graph.initializer.remove(constants[subtract.input[1]])

    conv = next(node for node in graph.node if node.op_type == "Conv")
    dequantize_kernel = producers[conv.input[1]]
    _read_in_runs(graph, transpose, conv, constants[dequantize_kernel.input[0]])


def _read_in_runs(
    graph: onnx.GraphProto,
    transpose: onnx.NodeProto,
    conv: onnx.NodeProto,
    kernel: onnx.TensorProto,
) -> None:
    """ONNX Runtime's fast INT8 convolution needs channels in fours, and pixels have three."""
    attributes = {attribute.name: attribute.ints for attribute in conv.attribute}
    if {name: list(attributes[name]) for name in _STEM} != _STEM:
        return
    # Six taps reach one pixel into the runs on either side; the other taps there are zero.
    taps = np.pad(numpy_helper.to_array(kernel), [(0, 0), (0, 0), (0, 0), (_RUN - 1, _RUN - 1)])
    outputs, colours, rows, columns = taps.shape
    runs = columns // _RUN
    # A pixel's place in its run moves from the kernel's columns to its input channels.
    by_run = taps.reshape(outputs, colours, rows, runs, _RUN).transpose(0, 4, 1, 2, 3)
    run_kernel = by_run.reshape(outputs, _RUN * colours, rows, runs)
    kernel.CopyFrom(numpy_helper.from_array(run_kernel, kernel.name))
    attributes["kernel_shape"][1] = runs
    attributes["strides"][1] = 1

    run_shape = np.array([0, 0, -1, _RUN * colours])  # a 0 keeps that axis as it is
    graph.initializer.append(numpy_helper.from_array(run_shape, "run_shape"))
    graph.node.insert(0, helper.make_node("Reshape", [transpose.input[0], "run_shape"], ["runs"]))
    transpose.input[0] = "runs"
    graph.ClearField("value_info")  # it holds the old shapes
