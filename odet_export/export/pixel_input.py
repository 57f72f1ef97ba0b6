"""Two exact rewrites of how an INT8 graph's first convolution gets its pixels."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

_RUN = 4  # pixels side by side, whose 12 bytes become one position's channels
_EDGE_STEM = [[6, 6], [4, 4], [1, 1, 1, 1]]


def read_pixels_directly(graph: onnx.GraphProto) -> None:
    """Where casting, centring and quantising the pixels gives the pixels back, skip all three."""
    producers = {output: node for node in graph.node for output in node.output}
    constants = {tensor.name: tensor for tensor in graph.initializer}
    last = next((node for node in graph.node if node.op_type == "QuantizeLinear"), None)
    if last is None:
        return
    chain = [last]
    while chain[0].input[0] in producers:
        chain.insert(0, producers[chain[0].input[0]])
    if [node.op_type for node in chain] != ["Cast", "Sub", "Transpose", "QuantizeLinear"]:
        return
    cast, centre, transpose, _ = chain
    offset, scale, zero_point = (
        numpy_helper.to_array(constants[name]) for name in (centre.input[1], *last.input[1:])
    )
    if scale == 1 and (offset == zero_point).all():
        transpose.input[0], transpose.output[0] = cast.input[0], last.output[0]
        for node in (cast, centre, last):
            graph.node.remove(node)
        graph.initializer.remove(constants[centre.input[1]])
        conv = next(node for node in graph.node if node.op_type == "Conv")
        _read_in_runs(graph, transpose, conv, constants[producers[conv.input[1]].input[0]])


def _read_in_runs(
    graph: onnx.GraphProto,
    transpose: onnx.NodeProto,
    conv: onnx.NodeProto,
    kernel: onnx.TensorProto,
) -> None:
    """ONNX Runtime's fast INT8 convolution needs channels in fours, and pixels have three."""
    settings = {setting.name: setting.ints for setting in conv.attribute}
    if [list(settings[name]) for name in ("kernel_shape", "strides", "pads")] != _EDGE_STEM:
        return
    # Six taps reach one pixel into the runs on either side; the other taps there are zero.
    taps = np.pad(numpy_helper.to_array(kernel), [(0, 0), (0, 0), (0, 0), (_RUN - 1, _RUN - 1)])
    by_run = taps.reshape(len(taps), 3, 6, 3, _RUN).transpose(0, 4, 1, 2, 3)
    kernel.CopyFrom(numpy_helper.from_array(by_run.reshape(-1, 3 * _RUN, 6, 3), kernel.name))
    settings["kernel_shape"][1], settings["strides"][1] = 3, 1

    graph.initializer.append(numpy_helper.from_array(np.array([0, 0, -1, 3 * _RUN]), "run_shape"))
    graph.node.insert(0, helper.make_node("Reshape", [transpose.input[0], "run_shape"], ["runs"]))
    transpose.input[0] = "runs"
    graph.ClearField("value_info")  # it holds the old shapes
