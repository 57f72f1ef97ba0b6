"""Half precision for the hidden layers. Inputs, outputs and decoding stay float32."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from odet_edge.errors import ModelError
from odet_export.export.graph import hidden_nodes, simplify

_LARGEST = float(np.finfo(np.float16).max)


def to_half(source: onnx.ModelProto) -> onnx.ModelProto:
    model = onnx.shape_inference.infer_shapes(source)
    graph = model.graph
    floats = {v.name for v in graph.value_info if v.type.tensor_type.elem_type == TensorProto.FLOAT}
    constants = {t.name: t for t in graph.initializer if t.data_type == TensorProto.FLOAT}
    hidden = {node.name for node in hidden_nodes(model)}
    halved: set[str] = set()
    nodes: list[onnx.NodeProto] = []

    def half_of(name: str) -> str:
        """The name of a tensor's float16 copy, which is made the first time."""
        half = f"{name}/half"
        if name in halved:
            return half
        if name in constants:
            values = numpy_helper.to_array(constants[name])
            if np.abs(values).max(initial=0) > _LARGEST:
                raise ModelError(f"{name} has values past the range of half precision")
            graph.initializer.append(numpy_helper.from_array(values.astype(np.float16), half))
        else:
            nodes.append(helper.make_node("Cast", [name], [half], to=TensorProto.FLOAT16))
        halved.add(name)
        return half

    for node in graph.node:
        if node.name not in hidden or not floats.intersection(node.output):
            nodes.append(node)
            continue
        for index, name in enumerate(node.input):
            is_scales = node.op_type == "Resize" and index > 0  # float32 by definition
            if (name in floats or name in constants) and not is_scales:
                node.input[index] = half_of(name)
        nodes.append(node)
        # Every output is also cast back; the casts that nothing reads are pruned below.
        for index, name in enumerate(node.output):
            halved.add(name)
            node.output[index] = f"{name}/half"
            nodes.append(helper.make_node("Cast", [f"{name}/half"], [name], to=TensorProto.FLOAT))

    rebuilt = helper.make_graph(nodes, graph.name, graph.input, graph.output, graph.initializer)
    graph.CopyFrom(rebuilt)
    return simplify(model)
