"""What every family's model file promises."""

import json
import re
from collections import Counter
from functools import cache, partial
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import onnxsim
import pytest
from onnx import helper, numpy_helper
from PIL import Image

from odet_edge import Detector
from odet_edge.inference.agreement import TOLERANCES, best, match
from odet_edge.inference.model_file import locate
from odet_export.export import quantize
from odet_export.export.equalize import equalized
from odet_export.export.exporter import export_onnx
from odet_export.export.rounding import gptq_round
from odet_export.sources import open_source
from tests.export.conftest import FAMILIES

PRECISIONS = ["float32", "float16", "int8"]


@pytest.fixture(scope="session")
def starter():
    """Traced once for all the tests that export it."""
    return open_source("starter")


@pytest.fixture(scope="session")
def exported(published, starter, tmp_path_factory):
    @cache
    def export(family, precision):
        if family != "edge":
            return published(family).exported(precision)
        if precision != "float16":
            return locate("starter-int8" if precision == "int8" else "starter-float", "cpu")
        path = tmp_path_factory.mktemp("edge") / "float16.onnx"
        export_onnx(starter, path, precision=precision)
        return path

    return export


def reduced_axes(graph):
    """Before 1.32, ONNX Runtime ignores a negative one of these when its tensor is empty."""
    constants = {tensor.name: tensor for tensor in graph.initializer}
    for node in graph.node:
        settings = {a.name: helper.get_attribute_value(a) for a in node.attribute}
        if node.op_type.startswith(("Reduce", "Arg")):
            yield from settings.get("axes", [settings.get("axis", 0)])
            for name in node.input[1:]:
                yield from numpy_helper.to_array(constants[name])


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("family", ["edge", *FAMILIES])
def test_the_contract(exported, crowded, family, precision):
    path = exported(family, precision)
    model, detector = onnx.load(path), Detector(path)
    onnx.checker.check_model(model)
    assert {node.domain for node in model.graph.node} == {""}
    assert min(reduced_axes(model.graph), default=0) >= 0
    assert detector.network.model.known_answer().failure(detector.network, detector.spec) is None

    found = detector.network(crowded[:96, :160].copy(), 0)
    assert [part.dtype for part in found] == [np.float32, np.float32, np.int64]
    assert (found.boxes[:, 2] >= found.boxes[:, 3]).all()
    assert (np.abs(found.boxes[:, 4]) <= np.float32(np.pi / 2)).all()
    # Decoding in fewer bits would put the boxes on a coarse grid.
    assert (found.boxes[:, 0] != found.boxes[:, 0].astype("f2")).mean() > 0.9
    assert detector.network(crowded[:32, :32].copy(), 2).boxes.shape == (0, 5)

    noise = np.random.default_rng(0).integers(0, 256, (40, 40, 3), "u1")
    for pixels in (noise, noise[:1, :1], noise * 0, noise | 255, np.full((9, 9), np.nan)):
        assert np.isfinite(detector.detect(pixels).boxes).all()


@pytest.mark.parametrize("family", FAMILIES)
def test_int8_is_near_float_and_runs_as_integers(published, crowded, family):
    model, pixels = published(family), crowded[:256, :256].copy()
    path = model.exported("int8")
    full = model.detector().network(pixels, 0)
    int8 = Detector(path).network(pixels, 0)
    assert np.abs(best(full, 100).scores - best(int8, 100).scores).mean() < 0.1

    def median_iou(boxes):
        return np.median(match(best(full, 100), int8._replace(boxes=boxes), TOLERANCES["int8"]).iou)

    # Generated weights magnify rounding: most in the families that have anchors or proposals.
    least = {"rotated_faster_rcnn": 0.5, "oriented_rcnn": 0.45, "rotated_retinanet": 0.65}
    assert median_iou(int8.boxes) > least.get(family, 0.8)
    # But it must be noise: moving, enlarging or turning all the boxes may not bring them nearer.
    shifted, turned = int8.boxes + [8, 8, 0, 0, 0], int8.boxes + [0, 0, 0, 0, 0.3]
    for changed in (shifted, turned, int8.boxes * [1, 1, 1.3, 1.3, 1]):
        assert median_iou(changed) < median_iou(int8.boxes)

    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = "fused.onnx", 3
    onnxruntime.InferenceSession(path, options)
    kinds = Counter(node.op_type for node in onnx.load("fused.onnx").graph.node)
    assert kinds["Conv"] + kinds["FusedConv"] <= 10 < 40 <= kinds["QLinearConv"]  # the heads' last
    assert kinds["QGemm"] == (2 if family.endswith("rcnn") else 0)


def test_equalising_changes_no_float_result(starter, crowded):
    graph, pixels = starter.graph, crowded[None, :128, :128]
    feed = {"pixels": pixels, "score_threshold": np.array(0, "f4")}
    changed = equalized(graph, [feed])
    assert changed != graph
    before, after = (
        onnxruntime.InferenceSession(g.SerializeToString()).run(["scores"], feed)
        for g in (graph, changed)
    )
    np.testing.assert_allclose(before, after, atol=1e-5)


def test_rounding_together_beats_rounding_each_weight():
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(2000, 4)) @ rng.normal(size=(4, 60)) + rng.normal(0, 0.1, (2000, 60))
    kernel = rng.uniform(-64, 64, (8, 60))
    together = gptq_round(kernel, np.cov(inputs[:1000].T), limit=64)
    assert (together == together.round().clip(-64, 64)).all()
    errors = [(inputs[1000:] @ (kernel - whole).T).std() for whole in (together, kernel.round())]
    assert errors[0] < errors[1] / 2


def test_the_rewrites_for_speed_change_no_result(starter, crowded, monkeypatch):
    Image.fromarray(crowded[:256, :256]).save("a.png")
    export = partial(export_onnx, starter, precision="int8", images=["a.png"], force=True)
    export("runs.onnx")
    monkeypatch.setattr(quantize, "read_pixels_directly", lambda graph: None)
    monkeypatch.setattr(quantize, "upsample_by_copying", lambda graph: None)
    export("plain.onnx")
    assert "Resize" not in {node.op_type for node in onnx.load("runs.onnx").graph.node}
    assert "run_shape" in {tensor.name for tensor in onnx.load("runs.onnx").graph.initializer}
    runs, plain = (
        Detector(f"{name}.onnx").network(crowded[:96, :160], 0) for name in ("runs", "plain")
    )
    np.testing.assert_array_equal(runs.boxes, plain.boxes)


@pytest.mark.xdist_group("rotated_faster_rcnn")
def test_no_proposals_is_no_boxes(published, crowded):
    model = published("rotated_faster_rcnn")
    config = model.config | {"model": model.config["model"] | {"rpn_min_size": 150}}
    Path("config.json").write_text(json.dumps(config))
    source = open_source(str(model.path), "config.json")
    export_onnx(source, "m.onnx", force=True)
    for network in (source.reference, Detector("m.onnx").network):
        assert network(crowded[:128, :128].copy(), 0).boxes.shape == (0, 5)


def coreml_operators():
    listing = (
        Path(onnxruntime.__file__).parent / "tools/mobile_helpers/coreml_supported_mlprogram_ops.md"
    )
    return set(re.findall(r"\|ai\.onnx:(\w+)", listing.read_text()))


def coreml_takes(node, operators, tensors, constants):
    """The operator list's rules, with the conditions that it and the provider's builders add."""
    settings = {a.name: helper.get_attribute_value(a) for a in node.attribute}
    data = [tensors.get(name) for name in node.input if name and name not in constants]
    if node.op_type not in operators or None in data:
        return False
    if any(kind == onnx.TensorProto.UINT8 or len(shape) > 5 or 0 in shape for kind, shape in data):
        return False
    rest_is_constant = all(name in constants for name in node.input[1:] if name)
    if node.op_type == "Conv":
        return rest_is_constant and len(data[0][1]) == 4 and max(data[0][1]) <= 16384
    if node.op_type == "Resize":
        modes = [
            settings.get(key) for key in ("mode", "coordinate_transformation_mode", "nearest_mode")
        ]
        return rest_is_constant and modes == [b"nearest", b"asymmetric", b"floor"]
    if node.op_type in ("MaxPool", "AveragePool"):
        return not settings.get("ceil_mode") and set(settings.get("dilations", [1])) == {1}
    if node.op_type in ("InstanceNormalization", "Reshape", "Slice", "Split", "Gemm", "Clip"):
        return rest_is_constant
    return True


def coreml_shares(path):
    """The share of the convolution work in each stretch of the graph that CoreML can take."""
    model, _ = onnxsim.simplify(
        onnx.load(path), overwrite_input_shapes={"pixels": [1, 1024, 1024, 3]}
    )
    graph, operators = onnx.shape_inference.infer_shapes(model).graph, coreml_operators()
    constants = {tensor.name: tensor.dims for tensor in graph.initializer}
    constants |= {node.output[0]: () for node in graph.node if node.op_type == "Constant"}
    types = {value.name: value.type.tensor_type for value in [*graph.input, *graph.value_info]}
    tensors = {name: (t.elem_type, [d.dim_value for d in t.shape.dim]) for name, t in types.items()}
    stretch_of, work = {}, Counter()
    for node in graph.node:  # odd stretches are CoreML's, and even ones the CPU's
        stretch = max([stretch_of.get(name, 0) for name in node.input], default=0)
        stretch += stretch % 2 != coreml_takes(node, operators, tensors, constants)
        stretch_of |= dict.fromkeys(node.output, stretch)
        if node.op_type == "Conv":
            work[stretch] += np.prod(constants[node.input[1]]) * np.prod(
                tensors[node.output[0]][1][2:]
            )
    return [amount / work.total() for stretch, amount in work.items() if stretch % 2]


@pytest.mark.parametrize("precision", ["float32", "float16"])
@pytest.mark.parametrize("family", ["edge", *FAMILIES])
def test_coreml_takes_the_trunk_in_one_piece(exported, family, precision):
    assert max(coreml_shares(exported(family, precision))) >= 0.95


def test_the_coreml_check_sees_a_trunk_that_is_cut():
    model = onnx.load(locate("starter-float", "cpu"))
    resize = next(node for node in model.graph.node if node.op_type == "Resize")
    next(a for a in resize.attribute if a.name == "nearest_mode").s = b"ceil"
    onnx.save(model, "cut.onnx")
    assert max(coreml_shares("cut.onnx")) < 0.95
