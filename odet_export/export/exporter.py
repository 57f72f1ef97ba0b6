"""Trace, quantise, check, write."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import onnx

from odet_edge import spec as spec_format
from odet_edge.errors import ModelError
from odet_edge.files import StrPath, replacing
from odet_edge.inference import known_answer
from odet_edge.inference.known_answer import KnownAnswer
from odet_edge.inference.model_file import ModelFile
from odet_edge.inference.onnx_network import OnnxNetwork
from odet_edge.inference.providers import usable_cores
from odet_edge.spec import ModelSpec
from odet_export.checkpoint import Checkpoint
from odet_export.export.check import Agreement, compare
from odet_export.export.graph import float_nodes, trace
from odet_export.export.images import built_in_image, sample_windows
from odet_export.export.quantize import quantize
from odet_export.torch_network import TorchNetwork

_CALIBRATION_WINDOWS, _CHECK_WINDOWS = 96, 24


def export_onnx(
    checkpoint: Checkpoint,
    path: StrPath,
    *,
    precision: str = "float32",
    images: Sequence[StrPath] = (),
    force: bool = False,
) -> Agreement | None:
    """Write a model file, unless it disagrees with PyTorch. `force` skips that check.

    INT8 is calibrated on `images`. Where there are enough, the check uses others of them.
    """
    model, spec = checkpoint.model(), replace(checkpoint.spec, precision=precision)
    count = _CHECK_WINDOWS + (_CALIBRATION_WINDOWS if precision == "int8" else 0)
    windows = sample_windows(images, spec, count) if images else [built_in_image()]
    graph = trace(model)
    if precision == "int8":
        held_out = len(windows) * _CHECK_WINDOWS // count
        graph = quantize(graph, windows[held_out:], float_nodes(model, graph))
        windows = windows[: held_out or None]

    network = _load(graph, spec, Path(path))
    agreement = None if force else compare(TorchNetwork(model), network, spec, windows)
    if agreement and not agreement.holds:
        raise ModelError(f"{agreement}. Nothing was written; --force writes it anyway")
    answer = KnownAnswer.record(network, spec, built_in_image())
    graph.metadata_props.add(key=known_answer.METADATA_KEY, value=answer.to_json())
    with replacing(path) as draft:
        draft.write_bytes(graph.SerializeToString())
    return agreement


def _load(graph: onnx.ModelProto, spec: ModelSpec, path: Path) -> OnnxNetwork:
    """Stamp the graph with its spec, and open it as the runtime will."""
    onnx.helper.set_model_props(graph, {spec_format.METADATA_KEY: spec.to_json()})
    return OnnxNetwork(ModelFile.parse(graph.SerializeToString(), path), "cpu", usable_cores())
