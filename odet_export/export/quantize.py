"""Static INT8 in the QDQ form that ONNX Runtime's CPU kernels fuse."""

import logging
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import onnx
from onnxruntime.quantization import CalibrationDataReader, QuantType, quantize_static
from onnxruntime.quantization.calibrate import TensorData, create_calibrator, save_tensors_data

from odet_edge.inference.model_file import INPUTS
from odet_export.export.bias_correction import correct_rounding, input_means
from odet_export.export.equalize import equalized, last_pairs
from odet_export.export.graph import LAYER_TYPES, hidden_nodes
from odet_export.export.pixel_input import read_pixels_directly
from odet_export.export.rounding import input_covariances

_ARITHMETIC = ("Add", "Mul")
_OPERATORS = (
    *LAYER_TYPES,
    *_ARITHMETIC,
    *("Relu", "Sigmoid", "Concat", "Split", "Slice", "Resize", "MaxPool", "GlobalAveragePool"),
)
_MEAN_WINDOWS = 32
_SILU_FLOOR = np.float32(-7)  # below it SiLU is within 0.007 of 0, so steps there are wasted


def _feeds(windows: Sequence[np.ndarray]) -> Iterator[dict[str, np.ndarray]]:
    no_boxes = np.array(2, np.float32)
    return (dict(zip(INPUTS, (window[None], no_boxes), strict=True)) for window in windows)


class _Windows(CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, windows: Sequence[np.ndarray]) -> None:
        self._feeds = _feeds(windows)

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self._feeds, None)


class Quantizer:
    """Calibrates once, in the scratch `folder`, and then quantises any choice of layers."""

    def __init__(self, model: onnx.ModelProto, windows: Sequence[np.ndarray], folder: Path) -> None:
        model = equalized(model, _feeds(windows))
        self._folder, self._source = folder, folder / "float.onnx"
        onnx.save(model, self._source)
        self._layer_of = _quantizable(model)
        self.layers = list(dict.fromkeys(self._layer_of.values()))

        self._graph = model.graph
        self._means = input_means(model, _feeds(windows[:_MEAN_WINDOWS]))
        towers = [hidden for hidden, _ in last_pairs(model)]
        self._covariances = input_covariances(model, towers, _feeds(windows[:_MEAN_WINDOWS]))

        extremes = np.zeros_like(windows[0])
        extremes[0, 0] = 255  # dim calibration images must not clip the pixels of bright scenes
        calibrator = create_calibrator(self._source, _OPERATORS, str(folder / "probed.onnx"))
        calibrator.collect_data(_Windows([*windows, extremes]))
        ranges = calibrator.compute_data()
        for name in _silu_inputs(model.graph):
            low, high = ranges[name].range_value
            ranges[name] = TensorData(lowest=np.maximum(low, _SILU_FLOOR), highest=high.clip(min=0))
        save_tensors_data(ranges, folder / "ranges.json")

    def quantize(self, float_layers: Collection[str] = ()) -> onnx.ModelProto:
        chosen = [node for node, layer in self._layer_of.items() if layer not in float_layers]
        if not chosen:
            return onnx.load(self._source)
        with _quiet_root_logger():
            quantize_static(
                self._source,
                self._folder / "int8.onnx",
                calibration_cache_path=self._folder / "ranges.json",
                op_types_to_quantize=list(_OPERATORS),
                nodes_to_quantize=chosen,
                # With int8 activations, a convolution beside a branch silently stays in float.
                activation_type=QuantType.QUInt8,
                weight_type=QuantType.QInt8,
                per_channel=True,
                # 7-bit weights: on x86 without VNNI, 8-bit ones overflow a 16-bit sum.
                reduce_range=True,
            )
        quantized = onnx.load(self._folder / "int8.onnx")
        correct_rounding(quantized.graph, self._graph, self._means, self._covariances)
        read_pixels_directly(quantized.graph)
        return quantized


def _quantizable(model: onnx.ModelProto) -> dict[str, str]:
    """Each node to quantise, and the convolution or dense layer that it follows and goes with."""
    constants = {tensor.name for tensor in model.graph.initializer}
    layer_of: dict[str, str] = {}
    source_of: dict[str, str] = {}
    for node in hidden_nodes(model):
        sources = [source_of.get(name) for name in node.input if name and name not in constants]
        # A normalisation's own gain and offset, and what follows them, need float.
        follows_layer = all(sources) and not (node.op_type in _ARITHMETIC and len(sources) < 2)
        layer = node.name if node.op_type in LAYER_TYPES else follows_layer and sources[-1]
        if layer and node.op_type in _OPERATORS:
            layer_of[node.name] = layer
            source_of |= dict.fromkeys(node.output, layer)
    return layer_of


def _silu_inputs(graph: onnx.GraphProto) -> list[str]:
    gates = {node.output[0]: node.input[0] for node in graph.node if node.op_type == "Sigmoid"}
    products = (node.input for node in graph.node if node.op_type == "Mul")
    return [gates[name] for factors in products for name in factors if gates.get(name) in factors]


@contextmanager
def _quiet_root_logger() -> Iterator[None]:
    """The quantiser logs advice on the root logger, and would configure it to do so."""
    root, sink = logging.getLogger(), logging.NullHandler()
    root.addHandler(sink)
    try:
        yield
    finally:
        root.removeHandler(sink)
