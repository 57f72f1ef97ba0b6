"""The `edge` family: one stage of plain convolutions and ReLU, which INT8 and CoreML take whole.

Nothing pools or normalises over the window, so away from a window's edges the output does not
depend on where the scene was cut.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import log

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from odet_export.models.base import Targets, Trainable
from odet_export.models.dense import DenseDetector, Predictions
from odet_export.models.edge_coder import CODE_SIZE, decode, encode
from odet_export.models.probiou import probiou
from odet_export.models.pyramid import Pyramid, flatten_levels
from odet_export.models.task_aligned import assign

STRIDES = (8, 16, 32)
_PRIOR_SCORE = 0.005
_BOX_WEIGHT, _CODE_WEIGHT = 2.5, 0.2


@dataclass(frozen=True)
class EdgeSize:
    stem: int
    widths: tuple[int, int, int]
    blocks: tuple[int, int, int]
    pyramid: int


EDGE_SIZES = {
    "edge-n": EdgeSize(stem=16, widths=(32, 64, 96), blocks=(1, 1, 1), pyramid=48),
    "edge-s": EdgeSize(stem=32, widths=(64, 96, 128), blocks=(2, 2, 2), pyramid=64),
    "edge-m": EdgeSize(stem=48, widths=(96, 160, 256), blocks=(2, 3, 2), pyramid=96),
}


class ConvNorm(nn.Sequential):
    def __init__(self, inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> None:
        padding = (kernel - stride + 1) // 2
        super().__init__(
            nn.Conv2d(inputs, outputs, kernel, stride, padding, bias=False), nn.BatchNorm2d(outputs)
        )


def conv_relu(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> nn.Module:
    return nn.Sequential(ConvNorm(inputs, outputs, kernel, stride), nn.ReLU(inplace=True))


class Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.branch = nn.Sequential(conv_relu(width, width), ConvNorm(width, width))

    def forward(self, features: Tensor) -> Tensor:
        return F.relu(features + self.branch(features))


class EdgeTrunk(nn.Module):
    """From uint8 pixels to each level's class logits and box codes."""

    def __init__(self, size: EdgeSize, class_count: int) -> None:
        super().__init__()
        # One wide step to stride 4: maps at stride 2 cost much memory traffic for little work.
        self.stem = nn.Sequential(conv_relu(3, size.stem, 6, 4), conv_relu(size.stem, size.stem))
        inputs = (size.stem, *size.widths[:-1])
        self.stages = nn.ModuleList(
            nn.Sequential(conv_relu(before, width, 3, 2), *(Residual(width) for _ in range(blocks)))
            for before, width, blocks in zip(inputs, size.widths, size.blocks, strict=True)
        )
        self.laterals = nn.ModuleList(conv_relu(width, size.pyramid, 1) for width in size.widths)
        self.blends = nn.ModuleList(conv_relu(size.pyramid, size.pyramid) for _ in STRIDES)
        self.towers = nn.ModuleList(conv_relu(size.pyramid, size.pyramid) for _ in STRIDES)
        self.outputs = nn.ModuleList(_output_layer(size.pyramid, class_count) for _ in STRIDES)

    def forward(self, pixels: Tensor) -> list[Tensor]:
        # 128 is also a uint8 zero point, so the INT8 graph can read the pixels as they are.
        features = self.stem(pixels.float().sub_(128).permute(0, 3, 1, 2))
        levels = []
        for stage, lateral in zip(self.stages, self.laterals, strict=True):
            features = stage(features)
            levels.append(lateral(features))
        maps: list[Tensor] = []
        for index in reversed(range(len(levels))):
            above = F.interpolate(features, scale_factor=2.0) if maps else None
            features = self.blends[index](levels[index] if above is None else levels[index] + above)
            maps.insert(0, self._predict(index, self.towers[index](features)))
        return maps

    def _predict(self, index: int, features: Tensor) -> Tensor:
        with torch.autocast(features.device.type, enabled=False):  # 8 bits would blur the boxes
            return self.outputs[index](features.float())


def _output_layer(width: int, class_count: int) -> nn.Conv2d:
    layer = nn.Conv2d(width, class_count + CODE_SIZE, 1)
    nn.init.normal_(layer.weight, std=0.01)
    prior = log(_PRIOR_SCORE / (1 - _PRIOR_SCORE))
    layer.bias = nn.Parameter(torch.tensor([prior] * class_count + [0.0] * CODE_SIZE))
    return layer


class Edge(DenseDetector, Trainable):
    def __init__(self, size: EdgeSize, class_count: int) -> None:
        super().__init__()
        self.class_count = class_count
        self.network = EdgeTrunk(size, class_count)

    def predict(self, pixels: Tensor) -> Predictions:
        maps = self.network(pixels)
        rows = flatten_levels(maps, self.class_count + CODE_SIZE)
        logits, codes = rows.split([self.class_count, CODE_SIZE], dim=2)
        return Predictions(logits, codes, Pyramid(maps, STRIDES))

    def decode(self, codes: Tensor, rows: Tensor, pyramid: Pyramid) -> Tensor:
        return decode(codes, pyramid.points(rows))

    def losses(self, pixels: Tensor, targets: Targets) -> dict[str, Tensor]:
        logits, codes, _ = predictions = self.predict(pixels)
        with torch.autocast(pixels.device.type, enabled=False):
            found = assign(predictions, decode, targets)
            boxes, labels, images = (column[found.objects] for column in targets)
            wanted = torch.zeros_like(logits)
            wanted[images, found.indices, labels] = found.quality
            total = found.quality.sum().clamp(min=len(pixels))

            matched = codes[images, found.indices]
            box_loss = 1 - probiou(decode(matched, found.points), boxes)
            # ProbIoU cannot see the angle of a square, nor pull in a box that is far off.
            code_loss = F.smooth_l1_loss(
                matched, encode(boxes, found.points), reduction="none", beta=0.2
            ).sum(dim=1)
            class_loss = F.binary_cross_entropy_with_logits(logits, wanted, reduction="sum")
            return {
                "class": class_loss / total,
                "box": _BOX_WEIGHT * (box_loss * found.quality).sum() / total,
                "code": _CODE_WEIGHT * (code_loss * found.quality).sum() / total,
            }

    def inherit(self, weights: Mapping[str, Tensor], labels: Sequence[int | None]) -> None:
        """Take a trained model's weights. `labels` are our classes' there, or None if new."""
        state = self.state_dict()
        for key, trained in weights.items():
            if key.startswith("network.outputs."):
                rows = [
                    state[key][i] if old is None else trained[old] for i, old in enumerate(labels)
                ]
                trained = torch.cat([torch.stack(rows), trained[-CODE_SIZE:]])
            state[key].copy_(trained)

    def output_layers(self) -> list[nn.Module]:
        return list(self.network.outputs)
