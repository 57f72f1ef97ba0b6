"""Tracing a detector to ONNX."""

import io
import warnings

import onnx
import onnxsim
import torch

from odet_edge.inference.model_file import INPUTS, OUTPUTS
from odet_export.models import DetectorModule

OPSET = 17  # later ones lack CUDA kernels for common operators


def trace(model: DetectorModule) -> onnx.ModelProto:
    """The simplified float32 graph, for windows of any size."""
    pixels = torch.randint(256, (1, 256, 320, 3), dtype=torch.uint8)
    axes = {INPUTS[0]: {1: "height", 2: "width"}} | {name: {0: "count"} for name in OUTPUTS}
    file = io.BytesIO()
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        # The TorchScript exporter: the newer one starts at opset 18 and takes ten times as long.
        torch.onnx.export(
            model,
            (pixels, torch.tensor(0.0)),
            file,  # type: ignore[arg-type]
            input_names=INPUTS,
            output_names=OUTPUTS,
            dynamic_axes=axes,
            opset_version=OPSET,
            dynamo=False,
        )
    graph, _ = onnxsim.simplify(onnx.load_from_string(file.getvalue()))
    return graph


def float_nodes(model: DetectorModule, graph: onnx.ModelProto) -> set[str]:
    """The nodes that keep float32 at any precision: the output layers and all that follows."""
    outputs = {id(weight) for layer in model.output_layers() for weight in layer.parameters()}
    tainted = {name for name, weight in model.named_parameters() if id(weight) in outputs}
    names = set()
    for node in graph.graph.node:  # in topological order
        if tainted.intersection(node.input):
            tainted.update(node.output)
            names.add(node.name)
    return names
