"""Ultralytics' YOLO-OBB, built from its yaml files with no weights and no network."""

import os
import tempfile

import numpy as np
import torch

from odet_edge.inference.tiling import Tiling

os.environ |= {
    "OMP_NUM_THREADS": str(torch.get_num_threads()),  # or it sets 1, for our children too
    "YOLO_OFFLINE": "true",
    "YOLO_AUTOINSTALL": "false",
    "YOLO_VERBOSE": "false",
    "YOLO_CONFIG_DIR": tempfile.gettempdir(),
}

from ultralytics import YOLO
from ultralytics.cfg import get_cfg
from ultralytics.nn.tasks import OBBModel, yaml_model_load
from ultralytics.utils.nms import non_max_suppression


def export(name, size, firing_on=None, **options):
    """Their ONNX file, in the current folder. With `firing_on`, it finds boxes in those pixels."""
    torch.manual_seed(0)
    model = YOLO(f"{name}.yaml")
    if firing_on is not None:
        _awaken(model.model, torch.tensor(firing_on).permute(2, 0, 1)[None] / 255)
    return _export(model, size, **options)


def _export(model, size, **options):
    threads = torch.get_num_threads()
    path = model.export(format="onnx", imgsz=size, simplify=False, **options)
    torch.set_num_threads(threads)  # it leaves PyTorch a core short, which would flatter us
    return path


def _awaken(network, images):
    """Fresh weights ignore their input: fit the norms to the image, and raise the scores."""
    for name, layer in network.named_modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1
            torch.nn.init.constant_(layer.weight, 0.5)
            torch.nn.init.constant_(layer.bias, 0.5)
        elif "cv3" in name and isinstance(layer, torch.nn.Conv2d) and layer.bias is not None:
            torch.nn.init.normal_(layer.weight, std=0.25)
            layer.weight.data -= layer.weight.data.mean(1, keepdim=True)
            torch.nn.init.constant_(layer.bias, -3.8)
    with torch.no_grad():
        network.train()(images)
    network.eval()


def window_feeds(pixels):
    """Their graph's input for each window of a scene, cut as they cut DOTA."""
    tiles = Tiling(1024, 200, free=False).tiles(*pixels.shape[:2])
    windows = [np.moveaxis(pixels[tile.window.slices], 2, 0)[None] for tile in tiles]
    return [{"images": np.ascontiguousarray(window, "f4") / 255} for window in windows]


def postprocess(output, score, class_count=80):
    """Boxes, scores and labels from their output, by their own code."""
    (rows,) = non_max_suppression(
        output, score, 0.7, nc=class_count, rotated=True, end2end=output.shape[-1] == 7
    )
    return rows[:, [0, 1, 2, 3, 6]].numpy(), rows[:, 4].numpy(), rows[:, 5].long().numpy()


class InOurLoop(torch.nn.Module):
    """Their network and losses, with the one-to-many head, which learns sooner than the other."""

    def __init__(self, name, classes):
        super().__init__()
        torch.manual_seed(0)
        self._yaml = f"{name}.yaml"
        layout = yaml_model_load(self._yaml) | {"end2end": False}
        self.network = OBBModel(layout, nc=len(classes), verbose=False)
        self.network.names, self.network.args = dict(enumerate(classes)), get_cfg()
        for layer in self.network.modules():
            layer.is_output = isinstance(layer, torch.nn.Conv2d) and layer.bias is not None

    def losses(self, pixels, targets, objective, unlabelled):
        boxes = targets.boxes / torch.tensor([pixels.shape[1]] * 4 + [1])
        boxes[:, 4] = (boxes[:, 4] + torch.pi / 4) % torch.pi - torch.pi / 4
        batch = {"batch_idx": targets.images, "cls": targets.labels, "bboxes": boxes}
        outputs = self.network(pixels.permute(0, 3, 1, 2) / 255)
        outputs = {k: v if k == "feats" else v.float() for k, v in outputs.items()}
        with torch.autocast("cpu", enabled=False):
            return {"all": self.network.loss(batch, outputs)[0].sum() / len(pixels)}

    def export(self, size):
        model = YOLO(self._yaml)
        self.network.args, self.network.task = model.model.args, "obb"
        model.model = self.network
        return _export(model, size)
