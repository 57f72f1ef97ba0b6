"""Short training runs of oriented-det's own models under its own losses, for real weights."""

from pathlib import Path

import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import nn

from benchmarks.fitting import fit
from benchmarks.peers import oriented_det as peer
from odet_export.training.data import Data
from odet_export.training.recipe import Recipe
from odet_export.training.trainer import fastest_precision

_OUTPUTS = ("rtm_cls", "rtm_reg", "rtm_angle", "conv_cls", "conv_bbox", "fc_cls", "fc_reg")


class _InOurLoop(nn.Module):
    def __init__(self, model, config):
        super().__init__()
        self.model, self._config = model, config
        for name, layer in model.named_modules():
            layer.is_output = name.endswith(_OUTPUTS)

    def losses(self, pixels, targets, objective, unlabelled):
        with torch.autocast("cpu", enabled=False):
            return peer.losses(self.model, self._config, pixels, targets)


class _InMixedPrecision(nn.Module):
    def __init__(self, backbone):
        super().__init__()
        self.inner = backbone

    def forward(self, images):
        is_quicker = fastest_precision(images.device) == "bfloat16"
        with torch.autocast("cpu", torch.bfloat16, enabled=is_quicker):
            maps = self.inner(images.contiguous(memory_format=torch.channels_last))
        return {level: features.float() for level, features in maps.items()}


def train(config, data, path, minutes, learning_rate):
    torch.manual_seed(0)
    model = peer.untrained(config, path)
    if config["model"]["backbone"] == "resnet18":
        imagenet = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
        model.backbone.body.load_state_dict(imagenet, strict=False)
    model.backbone = _InMixedPrecision(model.backbone)

    recipe = Recipe(crops=(192,), batch_size=6, learning_rate=learning_rate)
    images = Data.read(recipe, Path(data), Path(path).parent)
    trained = fit(_InOurLoop(model, config), recipe, images, minutes).model
    trained.backbone = trained.backbone.inner
    peer.save(trained, path)
