"""Static INT8 in the QDQ form that ONNX Runtime's CPU kernels fuse."""

import logging
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx
from onnx import numpy_helper
from onnxruntime.quantization import CalibrationDataReader, QuantType, quantize_static

from odet_edge.inference.model_file import INPUTS


class _Windows(CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, windows: Sequence[np.ndarray]) -> None:
        no_boxes = np.array(2, np.float32)
        self._feeds = (dict(zip(INPUTS, (w[None], no_boxes), strict=True)) for w in windows)

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self._feeds, None)


def quantize(
    graph: onnx.ModelProto, windows: Sequence[np.ndarray], keep_float: Collection[str]
) -> onnx.ModelProto:
    """Calibrate on `windows`, and quantise all but the nodes named in `keep_float`."""
    full_range = np.zeros_like(windows[0])
    full_range[0, 0] = 255  # dim calibration images must not clip the pixels of bright scenes
    with TemporaryDirectory() as folder, _quiet_root_logger():
        source, target = Path(folder, "float.onnx"), Path(folder, "int8.onnx")
        onnx.save(graph, source)
        quantize_static(
            source,
            target,
            _Windows([*windows, full_range]),
            op_types_to_quantize=["Conv", "Relu", "Add", "Resize"],
            nodes_to_exclude=list(keep_float),
            # With int8 activations, a convolution beside a branch silently stays in float.
            activation_type=QuantType.QUInt8,
            weight_type=QuantType.QInt8,
            per_channel=True,
            # 7-bit weights: on x86 without VNNI, 8-bit ones overflow a 16-bit sum.
            reduce_range=True,
        )
        quantized = onnx.load(target)
    _read_pixels_directly(quantized.graph)
    return quantized


def _read_pixels_directly(graph: onnx.GraphProto) -> None:
    """Where casting, centring and quantising the pixels gives the pixels back, skip all three."""
    producers = {output: node for node in graph.node for output in node.output}
    constants = {tensor.name: tensor for tensor in graph.initializer}
    constants |= {n.output[0]: n.attribute[0].t for n in graph.node if n.op_type == "Constant"}
    last = next(node for node in graph.node if node.op_type == "QuantizeLinear")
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


@contextmanager
def _quiet_root_logger() -> Iterator[None]:
    """The quantiser logs advice on the root logger, and would configure it to do so."""
    root, sink = logging.getLogger(), logging.NullHandler()
    root.addHandler(sink)
    try:
        yield
    finally:
        root.removeHandler(sink)
