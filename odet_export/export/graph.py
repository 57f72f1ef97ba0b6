"""Tracing a module to ONNX, and finding the part of a graph that may lose precision."""

import io
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np
import onnx
import onnxsim
import torch
from onnx import helper
from torch import Tensor, nn

from odet_edge.inference.model_file import INPUTS, OUTPUTS
from odet_edge.inference.providers import usable_cores
from odet_edge.inference.sessions import cpu_session

Feeds = Iterable[Mapping[str, np.ndarray]]

OPSET = 17  # later ones lack CUDA kernels for common operators
LAYER_TYPES = ("Conv", "Gemm")
_FREE_AXES = {INPUTS[0]: {1: "height", 2: "width"}} | {name: {0: "count"} for name in OUTPUTS}


def trace_detector(model: nn.Module) -> onnx.ModelProto:
    """The simplified float32 graph, for windows of any size."""
    pixels = torch.randint(256, (1, 128, 160, 3), dtype=torch.uint8)
    inputs = dict(zip(INPUTS, (pixels, torch.tensor(0.0)), strict=True))
    return simplify(trace(model, inputs, OUTPUTS))


def trace(
    module: nn.Module,
    inputs: Mapping[str, Tensor],
    outputs: Sequence[str],
    free_axes: Mapping[str, Mapping[int, str]] | None = None,
) -> onnx.ModelProto:
    file = io.BytesIO()
    axes = {**_FREE_AXES, **(free_axes or {})}
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        # The TorchScript exporter, because the newer one starts at opset 18.
        torch.onnx.export(
            module,
            tuple(inputs.values()),
            file,  # type: ignore[arg-type]
            input_names=list(inputs),
            output_names=list(outputs),
            dynamic_axes={name: axes[name] for name in (*inputs, *outputs) if name in axes},
            opset_version=OPSET,
            dynamo=False,
        )
    return onnx.load_from_string(file.getvalue())


def simplify(model: onnx.ModelProto) -> onnx.ModelProto:
    """Through onnxsim, leaving every constant an initializer and every node its own name."""
    model, _ = onnxsim.simplify(model)
    graph = model.graph
    for index in reversed(range(len(graph.node))):
        node = graph.node[index]
        node.name = node.output[0]
        if node.op_type == "Constant" and node.attribute[0].name == "value":
            graph.initializer.append(node.attribute[0].t)
            graph.initializer[-1].name = node.output[0]
            del graph.node[index]
    return model


def copy_of(model: onnx.ModelProto) -> onnx.ModelProto:
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    return copy


def initializers(graph: onnx.GraphProto) -> dict[str, onnx.TensorProto]:
    """The graph's constants, by name."""
    return {tensor.name: tensor for tensor in graph.initializer}


def tensor_producers(graph: onnx.GraphProto) -> dict[str, onnx.NodeProto]:
    """The node that makes each tensor, by the tensor's name."""
    return {name: node for node in graph.node for name in node.output}


def remove_unused(graph: onnx.GraphProto) -> None:
    """Take out the nodes and constants that no output depends on."""
    needed = {output.name for output in graph.output}
    for index in reversed(range(len(graph.node))):
        if needed.intersection(graph.node[index].output):
            needed.update(graph.node[index].input)
        else:
            del graph.node[index]
    for index in reversed(range(len(graph.initializer))):
        if graph.initializer[index].name not in needed:
            del graph.initializer[index]


def hidden_nodes(model: onnx.ModelProto) -> list[onnx.NodeProto]:
    """The hidden layers and what lies between them, in order: all that INT8 or fp16 may change.

    The input's normalisation, each head's last layer, selection and decoding are left out.
    """
    nodes = list(model.graph.node)
    weights = initializers(model.graph)

    def has_weights(node: onnx.NodeProto, kind: str) -> bool:
        # Ultralytics takes a mean over box bins with a fixed one-output convolution.
        return node.op_type == kind and node.input[1] in weights and "dfl" not in node.name

    hidden: set[str] = set()
    for kind in LAYER_TYPES:
        layers = [node for node in nodes if has_weights(node, kind)]
        before_a_layer = _ancestors(nodes, {layer.input[0] for layer in layers})
        after_a_layer = _descendants(nodes, {layer.output[0] for layer in layers})
        layer_names = {layer.name for layer in layers}
        hidden |= before_a_layer & (after_a_layer | layer_names)
    return [node for node in nodes if node.name in hidden]


def probe(
    model: onnx.ModelProto, tensors: Sequence[str], feeds: Feeds
) -> Iterator[Sequence[np.ndarray]]:
    """The values of these float tensors, for each feed."""
    if not tensors:
        return
    probed = copy_of(model)
    probed.graph.ClearField("output")
    for name in dict.fromkeys(tensors):
        output = helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None)
        probed.graph.output.append(output)
    session = cpu_session(probed.SerializeToString(), usable_cores())
    del probed  # a copy of all the weights, which this generator would keep alive
    yield from (session.run(tensors, feed) for feed in feeds)


def _ancestors(nodes: Sequence[onnx.NodeProto], tensors: set[str]) -> set[str]:
    """The names of the nodes that these tensors are computed from. `nodes` are in running order."""
    names = set()
    for node in reversed(nodes):
        if tensors.intersection(node.output):
            names.add(node.name)
            tensors.update(filter(None, node.input))  # an omitted one has an empty name
    return names


def _descendants(nodes: Sequence[onnx.NodeProto], tensors: set[str]) -> set[str]:
    """The names of the nodes that depend on these tensors."""
    names = set()
    for node in nodes:
        if tensors.intersection(node.input):
            names.add(node.name)
            tensors.update(filter(None, node.output))
    return names
