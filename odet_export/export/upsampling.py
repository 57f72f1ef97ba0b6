"""An exact rewrite of an INT8 graph's upsampling, which ONNX Runtime does byte by byte.

Its INT8 layers keep channels last. In that layout, doubling a map is copying whole runs of memory.
"""

import numpy as np
import onnx
from onnx import helper, numpy_helper

from odet_export.export.graph import initializers, remove_unused, tensor_producers

_NEAREST = {
    "mode": b"nearest",
    "nearest_mode": b"floor",
    "coordinate_transformation_mode": b"asymmetric",
}
_DOUBLED = [1, 1, 2, 2]


def upsample_by_copying(graph: onnx.GraphProto) -> None:
    """Replace each 2x nearest-neighbour Resize that lies between two quantised tensors."""
    producers = tensor_producers(graph)
    constants = initializers(graph)
    nodes: list[onnx.NodeProto] = []
    for node in graph.node:
        source = _doubled_tensor(node, producers, constants)
        nodes += [node] if source is None else _doubling_nodes(graph, source, node.output[0])
    del graph.node[:]
    graph.node.extend(nodes)
    remove_unused(graph)


def _doubled_tensor(
    quantize: onnx.NodeProto,
    producers: dict[str, onnx.NodeProto],
    constants: dict[str, onnx.TensorProto],
) -> str | None:
    """The quantised tensor that this node's output is a doubled copy of, if there is one."""
    resize = producers.get(quantize.input[0]) if quantize.op_type == "QuantizeLinear" else None
    if resize is None or not _is_doubling(resize, constants):
        return None
    dequantize = producers[resize.input[0]]
    if dequantize.op_type != "DequantizeLinear" or dequantize.input[1:] != quantize.input[1:]:
        return None
    return str(dequantize.input[0])


def _is_doubling(node: onnx.NodeProto, constants: dict[str, onnx.TensorProto]) -> bool:
    if node.op_type != "Resize" or len(node.input) != 3 or node.input[2] not in constants:
        return False
    attributes = {attribute.name: attribute.s for attribute in node.attribute}
    scales = numpy_helper.to_array(constants[node.input[2]]).tolist()
    return scales == _DOUBLED and _NEAREST.items() <= attributes.items()


def _doubling_nodes(graph: onnx.GraphProto, source: str, target: str) -> list[onnx.NodeProto]:
    """The runtime cancels the two transposes against those that it adds itself."""
    before = f"{target}/before"
    size = f"{target}/size"
    factors = f"{target}/factors"
    doubled_size = f"{target}/doubled_size"
    wide = f"{target}/each_cell_twice"
    tall = f"{target}/each_row_twice"
    after = f"{target}/after"
    graph.initializer.append(numpy_helper.from_array(np.array([1, 2, 2, 1]), factors))
    return [
        helper.make_node("Transpose", [source], [before], perm=[0, 2, 3, 1]),
        helper.make_node("Concat", [before, before], [wide], axis=3),
        helper.make_node("Concat", [wide, wide], [tall], axis=2),
        helper.make_node("Shape", [before], [size]),
        helper.make_node("Mul", [size, factors], [doubled_size]),
        helper.make_node("Reshape", [tall, doubled_size], [after]),
        helper.make_node("Transpose", [after], [target], perm=[0, 3, 1, 2]),
    ]
