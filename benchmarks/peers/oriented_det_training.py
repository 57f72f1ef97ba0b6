"""Short training runs of oriented-det's own models under its own losses, for real weights."""

from itertools import count

import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import nn

from benchmarks.peers import oriented_det as peer
from odet_edge.datasets import read_dataset
from odet_export.models import Trainable
from odet_export.training.corpus import Corpus
from odet_export.training.crops import Batches
from odet_export.training.recipe import Recipe
from odet_export.training.schedule import Schedule
from odet_export.training.trainer import Trainer

_OUTPUTS = ("rtm_cls", "rtm_reg", "rtm_angle", "conv_cls", "conv_bbox", "fc_cls", "fc_reg", "fc6")


class _InOurLoop(Trainable):
    def __init__(self, model, config):
        super().__init__()
        self.model, self._config = model, config

    def forward(self, pixels, score_threshold):
        raise NotImplementedError

    def losses(self, pixels, targets):
        boxes, labels, images = targets
        wanted = [
            {"rboxes": boxes[images == index], "labels": labels[images == index] + 1}
            for index in range(len(pixels))
        ]
        with torch.autocast("cpu", enabled=False):
            losses = self.model(list(peer.normalized(pixels, self._config)), wanted)
        return {name: loss for name, loss in losses.items() if "loss" in name}

    def output_layers(self):
        return [layer for name, layer in self.named_modules() if name.endswith(_OUTPUTS)]


class _InBFloat16(nn.Module):
    def __init__(self, backbone):
        super().__init__()
        self.inner = backbone

    def forward(self, images):
        with torch.autocast("cpu", torch.bfloat16):
            maps = self.inner(images.contiguous(memory_format=torch.channels_last))
        return {level: features.float() for level, features in maps.items()}


def train(config, data, path, minutes, learning_rate):
    torch.manual_seed(0)
    model = peer.untrained(config, path)
    if config["model"]["backbone"] == "resnet18":
        imagenet = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
        model.backbone.body.load_state_dict(imagenet, strict=False)
    model.backbone = _InBFloat16(model.backbone)

    recipe = Recipe(crops=(192,), batch_size=6)
    batches = Batches([Corpus(read_dataset(data, "train"), config["class_names"])], recipe)
    trainer = Trainer(_InOurLoop(model, config), recipe, torch.device("cpu"))
    schedule = Schedule(0, 60 * minutes)
    for step in count():
        trainer.step(*batches[step], learning_rate * schedule.rate_factor())
        schedule.tick(trainer.steps, reserve=0)
        if schedule.progress == 1:
            break
    trained = trainer.average.model
    trained.backbone = trained.backbone.inner
    peer.save(trained, path)
    return trainer.steps
