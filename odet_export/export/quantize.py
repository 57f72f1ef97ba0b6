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
from odet_export.export.equalize import equalized, head_conv_pairs
from odet_export.export.graph import LAYER_TYPES, hidden_nodes, initializers
from odet_export.export.pixel_input import read_pixels_directly
from odet_export.export.rounding import input_covariances
from odet_export.export.upsampling import upsample_by_copying

_ARITHMETIC = ("Add", "Mul")
_ACTIVATIONS = ("Relu", "Sigmoid")
_REARRANGEMENTS = ("Concat", "Split", "Slice", "Resize")
_POOLS = ("MaxPool", "GlobalAveragePool")
_OPERATORS = (*LAYER_TYPES, *_ARITHMETIC, *_ACTIVATIONS, *_REARRANGEMENTS, *_POOLS)
_STATISTICS_WINDOWS = 32  # for means and covariances, which need fewer than extremes do
_SILU_FLOOR = np.float32(-7)  # below it SiLU is within 0.007 of 0, so steps there are wasted


def _feeds(windows: Sequence[np.ndarray]) -> Iterator[dict[str, np.ndarray]]:
    threshold = np.array(2, np.float32)  # no score reaches it, so no box is decoded
    return (dict(zip(INPUTS, (window[None], threshold), strict=True)) for window in windows)


class _Windows(CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, windows: Sequence[np.ndarray]) -> None:
        self._feeds = _feeds(windows)

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self._feeds, None)


class Quantizer:
    """Calibrates once, in the scratch `folder`, and then quantises any choice of layers."""

    def __init__(self, model: onnx.ModelProto, windows: Sequence[np.ndarray], folder: Path) -> None:
        model = equalized(model, _feeds(windows))
        self._folder = folder
        self._source = folder / "float.onnx"
        onnx.save(model, self._source)
        self._layer_of = _quantizable(model)
        self.layers = list(dict.fromkeys(self._layer_of.values()))

        self._graph = model.graph
        sample = windows[:_STATISTICS_WINDOWS]
        self._means = input_means(model, _feeds(sample))
        towers = [hidden for hidden, _ in head_conv_pairs(model)]
        self._covariances = input_covariances(model, towers, _feeds(sample))
        self._calibrate(windows)

    def _calibrate(self, windows: Sequence[np.ndarray]) -> None:
        """Measure each tensor's range, and save them for `quantize`."""
        extremes = np.zeros_like(windows[0])
        extremes[0, 0] = 255  # dim calibration images must not clip the pixels of bright scenes
        calibrator = create_calibrator(self._source, _OPERATORS, str(self._folder / "probed.onnx"))
        calibrator.collect_data(_Windows([*windows, extremes]))
        ranges = calibrator.compute_data()
        for name in _silu_inputs(self._graph):
            low, high = ranges[name].range_value
            ranges[name] = TensorData(lowest=np.maximum(low, _SILU_FLOOR), highest=high.clip(min=0))
        save_tensors_data(ranges, self._folder / "ranges.json")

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
        upsample_by_copying(quantized.graph)
        return quantized


def _quantizable(model: onnx.ModelProto) -> dict[str, str]:
    """Each node to quantise, and the convolution or dense layer that it follows and goes with."""
    constants = initializers(model.graph)
    layer_of_node: dict[str, str] = {}
    layer_of_tensor: dict[str, str] = {}
    for node in hidden_nodes(model):
        inputs = [name for name in node.input if name and name not in constants]
        if node.op_type in LAYER_TYPES:
            layer = node.name
        elif node.op_type not in _OPERATORS:
            continue
        elif node.op_type in _ARITHMETIC and len(inputs) < 2:
            continue  # a normalisation's own gain and offset need float
        elif all(name in layer_of_tensor for name in inputs):
            layer = layer_of_tensor[inputs[-1]]
        else:
            continue  # it follows a node that stays in float
        layer_of_node[node.name] = layer
        layer_of_tensor |= dict.fromkeys(node.output, layer)
    return layer_of_node


def _silu_inputs(graph: onnx.GraphProto) -> list[str]:
    """Each x in `x * sigmoid(x)`, which is how a SiLU is traced."""
    sigmoids = [node for node in graph.node if node.op_type == "Sigmoid"]
    sigmoid_inputs = {node.output[0]: node.input[0] for node in sigmoids}
    inputs = []
    for node in graph.node:
        if node.op_type == "Mul":
            for factor in node.input:
                if sigmoid_inputs.get(factor) in node.input:
                    inputs.append(sigmoid_inputs[factor])
    return inputs


@contextmanager
def _quiet_root_logger() -> Iterator[None]:
    """The quantiser logs advice on the root logger, and would configure it to do so."""
    root = logging.getLogger()
    sink = logging.NullHandler()
    root.addHandler(sink)
    try:
        yield
    finally:
        root.removeHandler(sink)
