"""oriented-det as a reference: checkpoints in its format, and its own results on them."""

import io
import json
import os
import sys
import warnings
from contextlib import ExitStack, redirect_stdout
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import onnxruntime
import torch
from torch import nn

from odet_edge.inference.network import Candidates
from odet_export.published.config import merged
from odet_export.published.zoo import ZOO

os.environ["ORIENTED_DET_ROTATED_BACKEND"] = "cpu"  # exact polygons, not its sampled IoU
os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"
if not hasattr(torch.jit, "script"):  # which it still uses, and torch 2.16 has dropped
    torch.jit.script = lambda function: function

from oriented_det.ops import rotated_ops as ops  # noqa: F401
from oriented_det.runtime.checkpoint import load_model_from_checkpoint

SLUGS = {
    "rotated_faster_rcnn": "rotated_faster_rcnn_dota_le90_3x",
    "oriented_rcnn": "oriented_rcnn_dota_le90_3x",
    "rotated_rtmdet": "rotated_rtmdet_dota_le90_3x",
    "rotated_fcos": "rotated_fcos_dota_le90_3x",
    "rotated_retinanet": "rotated_retinanet_dota_le90_3x",
    "yolo_obb": "yolo_obb_dota_le90_12x",
}
EXPORTED = ("rotated_faster_rcnn", "oriented_rcnn", "rotated_rtmdet", "rotated_fcos")
_SCORERS = ("conv_cls", "rtm_cls", "fc_cls", "cls_heads.0.2", "cls_heads.1.2", "cls_heads.2.2")
_REGRESSORS = ("conv_bbox", "conv_angle", "rtm_reg", "rtm_angle", "fc_reg")


def published_config(slug, **changes):
    """A zoo entry's config, with what oriented-det's loader needs beside it."""
    config = merged(merged(ZOO[slug].config(), {"model": {"pretrained_backbone": False}}), changes)
    config["preprocessing"]["target_size"] = [config["preprocessing"]["target_size"]] * 2
    config["preprocessing"]["pad_size_divisor"] = 32
    if not config["model_type"].endswith(("rtmdet", "obb")):
        is_two_stage = config["model_type"].endswith("rcnn")
        config["model"]["fpn_strides"] = [(4 if is_two_stage else 8) << i for i in range(5)]
    return config | {"num_classes": len(config["class_names"])}


def load(path, config_path=None):
    """Only for files that we wrote: their loader needs unrestricted pickle for this format."""
    # It takes a relative path to be under its own package.
    config_path = (config_path or path.with_suffix(".json")).absolute()
    with (
        redirect_stdout(io.StringIO()),
        warnings.catch_warnings(action="ignore"),
        patch("torch.load", partial(torch.load, weights_only=False)),
    ):
        return load_model_from_checkpoint(path.absolute(), config_path, "cpu")[0]


def write_config(config, path):
    path.with_suffix(".json").write_text(json.dumps(config))


def untrained(config, path):
    """Their model for `config`, which is saved beside `path`."""
    write_config(config, path)
    torch.save({}, path)
    with patch.object(nn.Module, "load_state_dict"):
        return load(path)


def save(model, path):
    """As their publishing tool does: in torch's legacy format."""
    content = {"model_state_dict": model.state_dict(), "epoch": 1, "metrics": {"mAP": 0.5}}
    torch.save(content, path, _use_new_zipfile_serialization=False)


def normalized(pixels, config):
    colours = config["preprocessing"]
    mean = torch.tensor(colours.get("normalize_mean", [0.485, 0.456, 0.406]))
    std = torch.tensor(colours.get("normalize_std", [0.229, 0.224, 0.225]))
    return ((torch.as_tensor(np.array(pixels)) / 255 - mean) / std).movedim(-1, -3).contiguous()


def generate(config, path: Path, pixels, firing_share=0.02):
    """Save random weights under which every layer matters and `pixels` give confident boxes.

    Each layer is rescaled, as the image passes through it, to give unit spread. Norms and scales
    are moved off their identity values, so that leaving one out shows.
    """
    torch.manual_seed(0)
    model = untrained(config, path)
    for name, tensor in model.state_dict().items():
        if name.endswith(("running_var", "scale")) or (
            name.endswith("weight") and tensor.ndim == 1
        ):
            tensor.uniform_(0.6, 1.2)
        elif tensor.ndim == 1:
            tensor.normal_(0, 0.2)
        if ".bn3.weight" in name:  # or a deep ResNet is chaotic, and rounding decides its output
            tensor *= 0.2

    def rescale(name):
        def hook(layer, inputs, output):
            handles.pop(layer).remove()  # a shared layer is set on its first level
            axes = [axis for axis in range(output.ndim) if axis != 1]
            is_scorer = name.endswith(_SCORERS)
            spread = 1.5 if is_scorer else 0.4 if name.endswith(_REGRESSORS) else 1
            if layer.bias is not None:
                layer.bias.zero_()
            gain = spread / layer.forward(*inputs).std(axes, correction=0).mean().clamp(min=0.3)
            layer.weight *= gain
            if layer.bias is not None:
                layer.bias -= layer.forward(*inputs).mean(axes) * (
                    output[0, 0].numel() > 1 or is_scorer
                )
            if is_scorer and not name.startswith("rpn"):
                best = layer.forward(*inputs).amax(1).quantile(1 - firing_share)
                if name.endswith("fc_cls"):
                    layer.bias[0] += best
                else:
                    layer.bias -= best
            if name.endswith(("rtm_reg", "conv_bbox")) and layer.out_channels == 4:
                layer.bias += 1
            return layer.forward(*inputs)

        return hook

    handles = {}
    for name, layer in model.named_modules():
        if isinstance(layer, nn.Conv2d | nn.Linear):
            nn.init.kaiming_normal_(layer.weight)
            handles[layer] = layer.register_forward_hook(rescale(name))
    with torch.no_grad():
        before_nms(model, normalized(pixels, config), 2.0)
    save(model, path)
    return model


def before_nms(model, image, score_threshold):
    """Their candidates, with every cap lifted but the RPN's, which is part of the model."""
    module = sys.modules[type(model).__module__]
    model.score_threshold = model.inference_pre_nms_score_threshold = score_threshold
    model.nms_pre, model.max_detections_per_image = 10**7, 10**7
    model.final_nms_iou_threshold, model._deterministic_rpn = 1.0, True

    def keep_all(boxes, *_, **__):
        return torch.arange(len(boxes))

    targets = [
        f"{module.__name__}.{n}"
        for n in ("rotated_nms", "_apply_retinanet_nms")
        if hasattr(module, n)
    ]
    targets.append("oriented_det.models.faster_rcnn_inference.rotated_nms")
    with ExitStack() as stack, torch.no_grad(), warnings.catch_warnings(action="ignore"):
        for target in targets:
            stack.enter_context(patch(target, keep_all))
        stack.enter_context(steady_ranking())
        return as_candidates(model([image])[0])


def steady_ranking():
    """In evaluation it shakes the RPN's scores with noise; a draw of one half adds none."""
    return patch("torch.rand_like", lambda values, **_: torch.full_like(values, 0.5))


def as_candidates(output):
    boxes = [(b.cx, b.cy, b.width, b.height, b.angle) for b in output["rboxes"]]
    labels = np.asarray(output["labels"]) - 1
    return Candidates(np.reshape(boxes, (-1, 5)), np.asarray(output["scores"]), labels)


def default_backend():
    """Its sampled IoU, which is what it trains with."""
    return patch.dict(os.environ, ORIENTED_DET_ROTATED_BACKEND="gpu_sample")


def losses(model, config, pixels, targets):
    boxes, labels, images = targets
    wanted = [
        {"rboxes": boxes[images == index], "labels": labels[images == index] + 1}
        for index in range(len(pixels))
    ]
    terms = model(list(normalized(pixels, config)), wanted)
    return {name: loss for name, loss in terms.items() if "loss" in name}


def export(model, family, image, path):
    """Their graph, by their wrapper. Their command fails, so this is the call that it makes."""
    from export.scripts.export_onnx import _build_wrapper

    mode = f"{family}_pre_nms".replace("rotated_faster", "faster")
    wrapper = _build_wrapper(model, mode, *image.shape[1:]).eval()
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        is_dense = not family.endswith("rcnn")  # each with the exporter that suits it best
        torch.onnx.export(
            wrapper, image[None], path, input_names=["images"], dynamo=is_dense, verbose=False
        )


def onnx_detector(model, config, pixels, path):
    """From a window's pixels to final boxes, through their export and their NMS."""
    from export.postprocess import finalize_detections_numpy

    export(model, config["model_type"], normalized(pixels, config), path)
    session = onnxruntime.InferenceSession(path)
    return lambda window: finalize_detections_numpy(
        *session.run(None, {"images": normalized(window, config)[None].numpy()}),
        nms_class_agnostic=False,
        final_nms_iou_threshold=0.1,
        max_detections_per_image=3000,
        score_threshold=config["production"]["score_threshold"],
        per_class_score_threshold=None,
        class_id_to_name={},
        max_output_slots=3000,
    )


if __name__ == "__main__":  # WEIGHTS FAMILY OUTPUT: an export in a process of its own
    export(load(Path(sys.argv[1])), sys.argv[2], torch.randn(3, 1024, 1024), sys.argv[3])
