"""oriented-det's PyTorch, our PyTorch and our ONNX give the same boxes."""

from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
import torch
from PIL import Image
from torch.nn import functional as F

from benchmarks.peers import oriented_det as peer
from odet_edge import rotated_iou
from odet_edge.inference.network import Candidates
from odet_export.models import coders, faster_rcnn, fcos, oriented_rcnn, pyramid
from odet_export.models.backbones import cspnext
from odet_export.sources import load_checkpoint
from odet_export.torch_network import TorchNetwork
from tests.export.conftest import FAMILIES, Published

THRESHOLD = 0.15


def assert_parity(theirs, ours, threshold=THRESHOLD, placed=True):
    """Every box on each side has a twin on the other, unless its score is at the threshold."""
    assert len(theirs.scores) >= 3
    if not placed:
        theirs, ours = (Candidates(c.boxes * [0, 0, 1, 1, 1], *c[1:]) for c in (theirs, ours))
    twins = (
        (rotated_iou(theirs.boxes, ours.boxes) >= 0.99)
        & (theirs.labels[:, None] == ours.labels)
        & (np.abs(theirs.scores[:, None] - ours.scores) <= 1e-3)
    )
    for side, has_twin in ((theirs, twins.any(axis=1)), (ours, twins.any(axis=0))):
        visible = side.boxes[:, 3] > 1e-3  # FCOS can give a box no width, which the pipeline drops
        assert (has_twin | (side.scores < threshold + 1e-3))[visible].all()


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("window", ["square", "oblong", "odd strides", "padded"])
def test_crowded_windows(published, crowded, family, window):
    model = published(family)
    pixels = {
        "square": crowded[:256, :256],
        "oblong": crowded[100:260, :288],
        "odd strides": crowded[:224, 300:524],
        "padded": np.pad(crowded[:200, :230], [(0, 24), (0, 26), (0, 0)]),
    }[window].copy()
    expected = model.expected(pixels, THRESHOLD)
    assert_parity(expected, model.source.reference(pixels, THRESHOLD))
    assert_parity(expected, model.detector().network(pixels, THRESHOLD))


def tied_classes(model, pixels):
    """The score and the two classes of each row whose best two logits differ only by rounding."""
    with torch.no_grad():
        logits = model.predict(torch.tensor(pixels[None])).logits[0]
        best = logits.topk(2)
    is_tied = best.values[:, 0] - best.values[:, 1] < 1e-5
    assert is_tied.sum() <= 2
    scores = best.values[is_tied, 0].sigmoid().tolist()
    return list(zip(scores, best.indices[is_tied].tolist(), strict=True))


def with_ties_settled(found, ties):
    labels = found.labels.copy()
    for score, classes in ties:
        labels[(np.abs(found.scores - score) < 1e-6) & np.isin(labels, classes)] = min(classes)
    return found._replace(labels=labels)


@pytest.mark.parametrize("family", FAMILIES)
def test_blank_windows(published, family):
    model, pixels = published(family), np.zeros((96, 128, 3), "u1")
    # One of RetinaNet's 2,313 anchors has two classes that tie here, and either one is right.
    is_retinanet = family == "rotated_retinanet"
    ties = tied_classes(load_checkpoint(str(model.path)).model(), pixels) if is_retinanet else []
    expected = with_ties_settled(model.expected(pixels, 0.01), ties)
    # Equal pixels give equal proposals, of which any may survive: only their place can differ.
    for network in (model.source.reference, model.detector().network):
        found = with_ties_settled(network(pixels, 0.01), ties)
        assert_parity(expected, found, 0.01, placed=not family.endswith("rcnn"))


def detected(model, image):
    """What each package's user gets for a whole image, after NMS."""
    from oriented_det.runtime.inference import run_inference_auto

    theirs = peer.load(model.path)
    theirs.nms_pre = theirs.max_detections_per_image = 10**6
    sizing = model.config["preprocessing"]
    with peer.steady_ranking():
        found = run_inference_auto(
            image=image, model=theirs, preprocessing=sizing, score_threshold=0.3, nms_threshold=0.1
        )
    columns = {"rboxes": "rbox", "scores": "score", "labels": "label"}
    expected = peer.as_candidates(
        {name: [row[key] for row in found] for name, key in columns.items()}
    )
    centres = expected.boxes[:, :2]
    expected = expected.take(((centres >= 0) & (centres <= image.size)).all(axis=1))
    ours = model.detector().detect(image, score=0.3)
    return expected, Candidates(ours.boxes, ours.scores, ours.labels)


@pytest.mark.parametrize("family", ["rotated_faster_rcnn", "rotated_rtmdet"])
def test_final_boxes_of_a_window(published, crowded, family):
    model = published(family)
    assert_parity(*detected(model, Image.fromarray(crowded[:256, :256])), 0.3)


@pytest.mark.parametrize(
    "slug", ["oriented_rcnn_hrsc2016_le90_3x", "rotated_fcos_hrsc2016_le90_3x"]
)
def test_the_keep_ratio_rule(tmp_path, crowded, slug):
    changes = {
        "model": {"backbone": "resnet18"},
        "preprocessing": {"target_size": 320},
        "production": {"rpn_pre_nms_top_n": 300, "rpn_post_nms_top_n": 100},
    }
    model = Published(tmp_path, slug, crowded, **changes)
    for rows, columns in [(300, 480), (200, 125)]:  # one is reduced, and one enlarged
        image = Image.fromarray(crowded[:rows, :columns])
        assert_parity(*detected(model, image), 0.3)


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("rotated_faster_rcnn", {"roi_inference_top_class_only": False, "rpn_min_size": 20}),
        (
            "oriented_rcnn",
            {"fpn_returned_layers": [2, 3, 4], "anchor_scales": [4, 8], "roi_proj_xy": False},
        ),
        (
            "rotated_retinanet",
            {"anchor_angles": [0, 45], "fpn_extra_level": False, "roi_norm_factor": 2},
        ),
        (
            "rotated_fcos",
            {
                "fcos_norm_on_bbox": False,
                "fcos_centerness_on_reg": False,
                "fcos_scale_angle": False,
            },
        ),
        (
            "rotated_rtmdet",
            {"backbone": "cspnext_tiny", "rtmdet_norm_on_bbox": False, "rtmdet_stacked_convs": 1},
        ),
        (
            "yolo_obb",
            {"backbone": "yolo_obb_n", "yolo_obb_force_horizontal": True, "yolo_obb_reg_max": 8},
        ),
    ],
)
def test_settings_that_the_zoo_does_not_use(crowded, family, settings):
    few = {"rpn_pre_nms_top_n": 200, "rpn_post_nms_top_n": 100}
    config = peer.published_config(
        peer.SLUGS[family], model={"backbone": "resnet18"} | settings, production=few
    )
    pixels = crowded[:128, :256].copy()
    theirs = peer.generate(config, Path("w.pth").absolute(), pixels, firing_share=0.1)
    expected = peer.before_nms(theirs, peer.normalized(pixels, config), THRESHOLD)
    assert_parity(expected, TorchNetwork(load_checkpoint("w.pth").model())(pixels, THRESHOLD))


def set_on_all(kind, **values):
    def apply(model):
        for module in model.modules():
            if isinstance(module, kind):
                vars(module).update(values)

    return apply


def hard_gate(self, features):
    return features * F.hardsigmoid(self.fc(features.mean((2, 3), keepdim=True)))


REAL_ALIGN = faster_rcnn.roi_align
REAL_SAMPLE = F.grid_sample
TRAPS = {
    "hard sigmoid in the gate": (
        "rotated_rtmdet",
        patch.object(cspnext.ChannelAttention, "forward", hard_gate),
    ),
    "no residuals in stage 4": (
        "rotated_rtmdet",
        lambda model: set_on_all(cspnext.Block, _residual=False)(model.backbone.body["stage4"]),
    ),
    "default batch norm epsilon": ("yolo_obb", set_on_all(torch.nn.BatchNorm2d, eps=1e-5)),
    "square root of the score": (
        "rotated_fcos",
        patch.object(
            fcos.RotatedFCOS,
            "score",
            lambda _, c, codes: (c.sigmoid() * codes[:, 5].sigmoid()).sqrt(),
        ),
    ),
    "nominal strides": (
        "rotated_fcos",
        patch.object(pyramid.Pyramid, "with_measured_strides", lambda p, _: p),
    ),
    "ratio as height over width": (
        "rotated_retinanet",
        patch.object(coders, "sqrt", lambda r: r**-0.5),
    ),
    "angle without its factor": ("rotated_faster_rcnn", patch.object(coders, "pi", 0.5)),
    "two samples a bin": (
        "rotated_faster_rcnn",
        patch.object(
            faster_rcnn, "roi_align", lambda *a, **k: REAL_ALIGN(*a, **k | {"sampling_ratio": 2})
        ),
    ),
    "aligned corners": (
        "oriented_rcnn",
        patch.object(F, "grid_sample", lambda *a, **_: REAL_SAMPLE(*a, align_corners=True)),
    ),
    "unscaled midpoints": ("oriented_rcnn", patch.object(oriented_rcnn, "_MIDPOINT_STD", 1)),
}


@pytest.mark.parametrize(("family", "trap"), TRAPS.values(), ids=TRAPS)
def test_a_known_trap_breaks_parity(published, crowded, family, trap):
    model, pixels = published(family), crowded[:224, 300:524].copy()
    expected, checkpoint = model.expected(pixels, THRESHOLD), load_checkpoint(str(model.path))
    if hasattr(trap, "start"):
        with trap:
            wrong = TorchNetwork(checkpoint.model())(pixels, THRESHOLD)
    else:
        trap(ours := checkpoint.model())
        wrong = TorchNetwork(ours)(pixels, THRESHOLD)
    with pytest.raises(AssertionError):
        assert_parity(expected, wrong)
