"""Trace, lower the precision, check, write."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self

import onnx

from odet_edge import spec as spec_format
from odet_edge.errors import ModelError
from odet_edge.files import StrPath, replacing
from odet_edge.inference import known_answer
from odet_edge.inference.known_answer import KnownAnswer
from odet_edge.inference.model_file import ModelFile
from odet_edge.inference.network import Network
from odet_edge.inference.onnx_network import OnnxNetwork
from odet_edge.inference.providers import usable_cores
from odet_edge.spec import ModelSpec
from odet_export.checkpoint import Checkpoint
from odet_export.export.background import without_background
from odet_export.export.check import Agreement, Check
from odet_export.export.graph import trace_detector
from odet_export.export.half import to_half
from odet_export.export.images import built_in_image, built_in_window, sample_windows
from odet_export.export.quantize import Quantizer
from odet_export.export.sensitivity import most_harmful
from odet_export.export.skipping import measure_skipping
from odet_export.torch_network import TorchNetwork

log = logging.getLogger(__name__)

_WINDOWS = 120  # of 512 px: about 30 megapixels
_SEARCH_WINDOWS = 8  # for each of the many trials in the search for sensitive layers
_CHECKED_SHARE = 5  # one window in this many is kept back from calibration
_CLOSE_ENOUGH = 0.97  # below this agreement, INT8 looks for layers to leave in float
_SEARCH_ROUNDS = 3


@dataclass(frozen=True)
class Source:
    """A model to export: its float32 graph, and the network that the export must agree with."""

    spec: ModelSpec
    graph: onnx.ModelProto
    reference: Network

    @classmethod
    def from_checkpoint(cls, checkpoint: Checkpoint) -> Self:
        model = checkpoint.model()
        return cls(checkpoint.spec, trace_detector(model), TorchNetwork(model))


def export_onnx(
    source: Source,
    path: StrPath,
    *,
    precision: str = "float32",
    images: Sequence[StrPath] = (),
    force: bool = False,
    origin: str | None = None,
) -> Agreement | None:
    """Write a model file, unless it disagrees with its source. `force` skips that check.

    INT8 is calibrated on `images`. Where there are enough, the check uses others of them. `origin`
    names the source, for `require_replaceable`.
    """
    spec = replace(source.spec, precision=precision, skipping=None)
    count = _WINDOWS if precision == "int8" else _WINDOWS // _CHECKED_SHARE
    windows = sample_windows(images, spec, count) if images else [built_in_window()]
    kept_back = len(windows) // _CHECKED_SHARE if precision == "int8" else 0
    check = None if force else Check(source.reference, spec, windows[: kept_back or None])

    def load(graph: onnx.ModelProto) -> OnnxNetwork:
        onnx.helper.set_model_props(graph, {spec_format.METADATA_KEY: spec.to_json()})
        model = ModelFile.parse(graph.SerializeToString(), Path(path))
        return OnnxNetwork(model, "cpu", usable_cores())

    graph = to_half(source.graph) if precision == "float16" else source.graph
    agreement = None
    if precision == "int8":
        with TemporaryDirectory() as folder:
            quantizer = Quantizer(graph, windows[kept_back:], Path(folder))
            if check:
                graph, agreement = _quantize_sparing(quantizer, check, load)
            else:
                graph = quantizer.quantize()
    if check and agreement and (lean := without_background(graph, windows[kept_back:], spec, load)):
        if (its_agreement := check(load(lean))).holds:
            graph = lean
            agreement = its_agreement
            log.info("background proposals are dropped")
        else:
            log.info("every proposal is kept, as the agreement needs them")

    network = load(graph)
    if check and agreement is None:
        agreement = check(network)
    if agreement and not agreement.holds:
        raise ModelError(f"{agreement}. Nothing was written; --force writes it anyway")
    answer = KnownAnswer.record(network, spec, built_in_image())
    spec = replace(spec, skipping=measure_skipping(network, spec, images))
    metadata = {
        spec_format.METADATA_KEY: spec.to_json(),
        known_answer.METADATA_KEY: answer.to_json(),
    }
    onnx.helper.set_model_props(graph, metadata)
    with replacing(path, sealed=True, origin=origin) as draft:
        draft.write_bytes(graph.SerializeToString())
    return agreement


def _quantize_sparing(
    quantizer: Quantizer, check: Check, load: Callable[[onnx.ModelProto], Network]
) -> tuple[onnx.ModelProto, Agreement]:
    """Quantise all but the layers that cost too much agreement: at most half of them."""
    spared: list[str] = []

    def error_without(layers: Sequence[str]) -> float:
        return check(load(quantizer.quantize([*spared, *layers])), _SEARCH_WINDOWS).error

    graph = quantizer.quantize()
    agreement = check(load(graph))
    for _ in range(_SEARCH_ROUNDS):
        share = agreement.share
        if share >= _CLOSE_ENOUGH:
            break
        log.info("INT8 agrees on %.1f%% of boxes: looking for sensitive layers", 100 * share)
        found = most_harmful([n for n in quantizer.layers if n not in spared], error_without)
        if not found or 2 * len(spared + found) > len(quantizer.layers):
            break
        spared += found
        log.info("%d of %d layers stay in float", len(spared), len(quantizer.layers))
        graph = quantizer.quantize(spared)
        agreement = check(load(graph))
    return graph, agreement
