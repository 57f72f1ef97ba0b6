"""Ultralytics' exports, rewrapped, against Ultralytics' own post-processing."""

from functools import partial

import cv2
import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image

from benchmarks.peers import ultralytics as peer
from odet_edge import Detector, rotated_iou
from odet_export import cli
from tests.support import HARBOUR, assert_refused, invoke


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("yolov8n-obb", {"opset": 12}),
        ("yolov8n-obb", {"nms": True}),
        ("yolo11n-obb", {"dynamic": True}),
        ("yolo26n-obb", {}),
        ("yolo26n-obb", {"nms": False}),
    ],
    ids=str,
)
def test_a_rewrapped_export_gives_their_boxes(crowded, name, options):
    pixels = crowded[:256, :256].copy()
    theirs = peer.export(name, 256, firing_on=pixels, **options)
    assert_refused(invoke("detect", HARBOUR, "-m", theirs), f"odet-export onnx {theirs}")
    assert invoke("onnx", theirs, "-o", "ours.onnx", command=cli.main).exit_code == 0

    images = (pixels.transpose(2, 0, 1)[None] / 255).astype("f4")
    output = torch.from_numpy(onnxruntime.InferenceSession(theirs).run(None, {"images": images})[0])
    boxes, scores, labels = peer.postprocess(output, score=0.25)
    assert len(scores) >= 5
    detector = Detector("ours.onnx")
    ours = detector.network(pixels, 0.25)
    twins = (rotated_iou(boxes, ours.boxes) > 0.99) & (np.abs(scores[:, None] - ours.scores) < 1e-3)
    # Where they offer one box under several classes, we keep its best.
    best = np.unique(boxes, axis=0, return_index=True)[1]
    assert (twins & (labels[:, None] == ours.labels)).any(axis=1)[best].all()
    assert len(detector.network(pixels, 0).scores) == 32**2 + 16**2 + 8**2  # past their cap of 300
    assert len(detector.detect(crowded[:100, :400])) > 0

    Image.fromarray(pixels).save("a.png")
    assert (
        invoke(
            "onnx", theirs, "--int8", "a.png", "--force", "-o", "q.onnx", command=cli.main
        ).exit_code
        == 0
    )
    full, int8 = (np.sort(d.network(pixels, 0).scores) for d in (detector, Detector("q.onnx")))
    assert 0 < np.abs(full - int8).mean() < 0.05


def test_other_onnx_files_are_refused():
    theirs = peer.export("yolov8n", 64)
    assert_refused(invoke("onnx", theirs, command=cli.main), "its task is 'detect'")


def test_a_one_channel_export_gets_the_grey_that_opencv_gives(crowded, monkeypatch):
    pixels = crowded[:128, 256:384].copy()  # the cars, which have colours
    grey = cv2.cvtColor(pixels.astype("f4"), cv2.COLOR_RGB2GRAY)[..., None]
    monkeypatch.setattr("ultralytics.models.yolo.model.OBBModel", partial(peer.OBBModel, ch=1))
    theirs = peer.export("yolov8n-obb", 128, firing_on=grey)
    assert invoke("onnx", theirs, "-o", "ours.onnx", command=cli.main).exit_code == 0

    images = grey.transpose(2, 0, 1)[None] / 255
    (table,) = onnxruntime.InferenceSession(theirs).run(None, {"images": images})[0]
    ours = Detector("ours.onnx").network(pixels, 0)
    assert ours.scores.max() > 0.25
    np.testing.assert_allclose(ours.scores, table[4:-1].max(axis=0), atol=1e-3)
    np.testing.assert_allclose(ours.boxes[:, :2], table[:2].T, atol=0.05)


def test_a_checkpoint_is_answered_with_the_line_that_exports_it():
    peer.YOLO("yolov8n-obb.yaml").save("my best.pt")
    lines = "`yolo export model='my best.pt' format=onnx`", "`odet-export onnx 'my best.onnx'`"
    assert_refused(invoke("detect", HARBOUR, "-m", "my best.pt"), *lines)
    assert_refused(invoke("onnx", "my best.pt", command=cli.main), *lines)
