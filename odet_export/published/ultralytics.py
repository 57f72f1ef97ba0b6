"""Rewrapping an Ultralytics YOLO-OBB export (v8, 11 or 26) in our graph contract."""

import ast
from pathlib import Path

import numpy as np
import onnx
import torch
from google.protobuf.message import DecodeError
from onnx import compose, version_converter
from torch import Tensor, nn
from torch.nn import functional as F

from odet_edge import spec as spec_format
from odet_edge.errors import MissingFileError, ModelError
from odet_edge.geometry import normalize_le90
from odet_edge.inference.model_file import INPUTS, OUTPUTS
from odet_edge.inference.network import Candidates
from odet_edge.inference.providers import usable_cores
from odet_edge.inference.sessions import cpu_session
from odet_edge.spec import LARGEST_WINDOW, ModelSpec
from odet_export.export.exporter import Source
from odet_export.export.graph import OPSET, simplify, tensor_producers, trace
from odet_export.published.config import window_overlap

_SCORE = 0.25  # Ultralytics' default `conf`
_NMS_IOU = 0.6  # two like boxes at Ultralytics' ProbIoU threshold of 0.7 overlap by this much
_LUMA = (0.299, 0.587, 0.114)  # BT.601, by which OpenCV reads images for their one-channel models


class Prepare(nn.Module):
    """Pixels to their input: RGB or grey, and padded with black to their size if that is fixed."""

    def __init__(self, channels: int, size: tuple[int, int] | None) -> None:
        super().__init__()
        self._channels = channels
        self._size = size

    def forward(self, pixels: Tensor) -> Tensor:
        images = pixels.permute(0, 3, 1, 2).float() / 255
        if self._channels == 1:
            weights = images.new_tensor(_LUMA).reshape(3, 1, 1)
            images = (images * weights).sum(dim=1, keepdim=True)
        if self._size is None:
            return images
        height, width = self._size
        padded = F.pad(images, (0, width - pixels.shape[2], 0, height - pixels.shape[1]))
        return padded.reshape(1, self._channels, height, width)


class Select(nn.Module):
    """From their `[1, 4 + classes + 1, points]` table: centre, size, class scores and angle."""

    def forward(self, table: Tensor, score_threshold: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        scores, labels = table[0, 4:-1].max(dim=0)
        kept = (scores >= score_threshold).nonzero()[:, 0]
        rows = table[0][:, kept].T
        boxes = normalize_le90(torch.cat([rows[:, :4], rows[:, -1:]], dim=1))
        return boxes, scores[kept], labels[kept]


class _Reference:
    """Their own graph, between our two ends run in PyTorch."""

    def __init__(self, network: onnx.ModelProto, prepare: Prepare) -> None:
        self._session = cpu_session(network.SerializeToString(), usable_cores())
        self._input = network.graph.input[0].name
        self._prepare = prepare

    def __call__(self, pixels: np.ndarray, score_threshold: float) -> Candidates:
        images = self._prepare(torch.tensor(pixels[None])).contiguous().numpy()
        table = self._session.run(None, {self._input: images})[0]
        outputs = Select()(torch.from_numpy(table), torch.tensor(score_threshold))
        return Candidates(*(output.numpy() for output in outputs))


def rewrap(path: Path) -> Source:
    model = _read(path)
    metadata = {entry.key: entry.value for entry in model.metadata_props}
    if spec_format.METADATA_KEY in metadata:
        raise ModelError(f"{path} is an odet-edge model already: export from its checkpoint")
    if metadata.get("task") != "obb":
        kind = f"its task is {metadata['task']!r}" if "task" in metadata else "it names no task"
        raise ModelError(f"{path} is not an Ultralytics YOLO-OBB export: {kind}")
    try:
        names_by_label = ast.literal_eval(metadata["names"])
        classes = tuple(str(name) for _, name in sorted(names_by_label.items()))
        trained_size = ast.literal_eval(metadata["imgsz"])
    except (KeyError, ValueError, SyntaxError, AttributeError):
        raise ModelError(f"{path} does not list its class names and image size") from None

    # An axis that is not fixed has the size 0.
    tensor = model.graph.input[0].type.tensor_type
    batch, channels, height, width = (dimension.dim_value for dimension in tensor.shape.dim)
    is_half = any(t.data_type == onnx.TensorProto.FLOAT16 for t in model.graph.initializer)
    if batch > 1 or is_half:
        raise ModelError(f"{path} must take one float32 image: export it with batch=1, no half")
    if channels not in (1, 3):
        raise ModelError(f"{path} takes {channels} bands, and only grey and RGB models can be run")
    fixed_size = (height, width) if height and width else None
    prepare = Prepare(channels, fixed_size)
    network = _up_to_table(model, path)
    window = min(trained_size)
    spec = ModelSpec(
        classes,
        "ultralytics-obb",
        window=window,
        overlap=window_overlap(window),
        free_windows=False,
        largest_window=min(height, width) or LARGEST_WINDOW,
        score_threshold=_SCORE,
        nms_iou=_NMS_IOU,
        origin=f"{path.name}, exported by Ultralytics {metadata.get('version', '')}".strip(),
        licence=metadata.get("license", ""),
    )
    return Source(spec, _join(prepare, network, len(classes)), _Reference(network, prepare))


def _read(path: Path) -> onnx.ModelProto:
    if not path.is_file():
        raise MissingFileError(f"{path} does not exist")
    try:
        return onnx.load_from_string(path.read_bytes())
    except DecodeError:
        raise ModelError(f"{path} is truncated, or not an ONNX model") from None


def _up_to_table(model: onnx.ModelProto, path: Path) -> onnx.ModelProto:
    """Their graph without any built-in NMS or top 300, which would lose objects in a crowd."""
    producers = tensor_producers(model.graph)

    def holds_scores(name: str) -> bool:
        node = producers.get(name)
        if node is None:
            return False
        if node.op_type == "Concat":
            return any(map(holds_scores, node.input))
        return node.op_type == "Sigmoid"

    # Boxes, scores and angles are joined in one Concat, or in two.
    concatenated = [node.output[0] for node in model.graph.node if node.op_type == "Concat"]
    joins = [name for name in concatenated if holds_scores(name)]
    if not joins:
        raise ModelError(f"{path} does not end as an Ultralytics YOLO-OBB export does")
    model.graph.ClearField("output")
    table = onnx.helper.make_tensor_value_info(joins[-1], onnx.TensorProto.FLOAT, [None] * 3)
    model.graph.output.append(table)
    model.ClearField("metadata_props")
    return simplify(model)


def _join(prepare: Prepare, network: onnx.ModelProto, class_count: int) -> onnx.ModelProto:
    """One graph: `prepare`, their `network` and `Select`."""
    # The examples' sizes do not matter, as those axes stay free.
    pixels = torch.zeros((1, 32, 32, 3), dtype=torch.uint8)
    table = torch.rand(1, 4 + class_count + 1, 9)
    head = trace(prepare, {INPUTS[0]: pixels}, ["images"], {"images": {2: "height", 3: "width"}})
    tail_inputs = {"table": table, INPUTS[1]: torch.tensor(0.0)}
    tail = trace(Select(), tail_inputs, OUTPUTS, {"table": {2: "points"}})

    # Graphs merge only if their names differ and their versions agree.
    opset = max(OPSET, *(entry.version for entry in network.opset_import if not entry.domain))
    parts = [
        compose.add_prefix(head, "prepare/", rename_inputs=False),
        compose.add_prefix(network, "network/"),
        compose.add_prefix(tail, "select/", rename_inputs=False, rename_outputs=False),
    ]
    parts = [version_converter.convert_version(part, opset) for part in parts]
    ir_version = max(part.ir_version for part in parts)
    for part in parts:
        part.ir_version = ir_version
    first, middle, last = parts
    joined = compose.merge_models(first, middle, [("prepare/images", middle.graph.input[0].name)])
    joined = compose.merge_models(joined, last, [(middle.graph.output[0].name, "table")])
    # Merging lists each part's operator set again.
    joined.ClearField("opset_import")
    joined.opset_import.add(version=opset)
    return simplify(joined)
