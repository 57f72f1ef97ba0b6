"""The `edge` family: one stage of plain convolutions and ReLU, which INT8 and CoreML take whole.

Nothing pools or normalises over the window, so away from a window's edges the output does not
depend on where the scene was cut.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from torch import Tensor, nn
from torch.nn import functional as F

from odet_export.models.dense import DenseDetector
from odet_export.models.edge_coder import ANGLE_FROM, CODE_SIZE, decode, encode
from odet_export.models.layers import PRIOR_LOGIT, output_layer, upsample_2x
from odet_export.models.losses.matching import Matches
from odet_export.models.losses.objective import Objective, full_precision
from odet_export.models.pyramid import Predictions, Pyramid, flatten_levels

STRIDES = (8, 16, 32)


@dataclass(frozen=True)
class EdgeSize:
    stem: int  # channels
    widths: tuple[int, int, int]  # channels of each stage
    blocks: tuple[int, int, int]  # residual blocks in each stage
    pyramid: int  # channels


EDGE_SIZES = {
    "edge-n": EdgeSize(stem=16, widths=(32, 64, 96), blocks=(1, 1, 1), pyramid=48),
    "edge-s": EdgeSize(stem=32, widths=(64, 96, 128), blocks=(2, 2, 2), pyramid=64),
    "edge-m": EdgeSize(stem=48, widths=(96, 160, 256), blocks=(2, 3, 2), pyramid=96),
}


class ConvNorm(nn.Sequential):
    def __init__(self, inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> None:
        padding = (kernel - stride + 1) // 2
        conv = nn.Conv2d(inputs, outputs, kernel, stride, padding, bias=False)
        super().__init__(conv, nn.BatchNorm2d(outputs))


def conv_relu(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> nn.Module:
    return nn.Sequential(ConvNorm(inputs, outputs, kernel, stride), nn.ReLU(inplace=True))


class Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.branch = nn.Sequential(conv_relu(width, width), ConvNorm(width, width))

    def forward(self, features: Tensor) -> Tensor:
        return F.relu(features + self.branch(features))


def _stage(inputs: int, width: int, blocks: int) -> nn.Module:
    downsample = conv_relu(inputs, width, stride=2)
    return nn.Sequential(downsample, *(Residual(width) for _ in range(blocks)))


class EdgeTrunk(nn.Module):
    """From uint8 pixels to each level's class logits and box codes."""

    def __init__(self, size: EdgeSize, class_count: int) -> None:
        super().__init__()
        # One wide step to stride 4: maps at stride 2 cost much memory traffic for little work.
        self.stem = nn.Sequential(
            conv_relu(3, size.stem, kernel=6, stride=4),
            conv_relu(size.stem, size.stem),
        )
        inputs = (size.stem, *size.widths[:-1])
        self.stages = nn.ModuleList(map(_stage, inputs, size.widths, size.blocks))
        self.laterals = nn.ModuleList(conv_relu(width, size.pyramid, 1) for width in size.widths)
        self.blends = nn.ModuleList(conv_relu(size.pyramid, size.pyramid) for _ in STRIDES)
        self.towers = nn.ModuleList(conv_relu(size.pyramid, size.pyramid) for _ in STRIDES)
        biases = [PRIOR_LOGIT] * class_count + [0] * CODE_SIZE
        self.outputs = nn.ModuleList(
            output_layer(nn.Conv2d(size.pyramid, len(biases), 1), biases) for _ in STRIDES
        )

    def forward(self, pixels: Tensor) -> list[Tensor]:
        # 128 is also a uint8 zero point, so the INT8 graph can read the pixels as they are.
        features = self.stem(pixels.float().sub_(128).permute(0, 3, 1, 2))
        levels = []
        for stage, lateral in zip(self.stages, self.laterals, strict=True):
            features = stage(features)
            levels.append(lateral(features))

        # The top-down path of the feature pyramid.
        maps: list[Tensor] = []
        for index in reversed(range(len(levels))):
            merged = levels[index]
            if index < len(levels) - 1:
                merged = merged + upsample_2x(features)
            features = self.blends[index](merged)
            maps.insert(0, self._predict(index, self.towers[index](features)))
        return maps

    def _predict(self, index: int, features: Tensor) -> Tensor:
        with full_precision(features):
            return self.outputs[index](features.float())


class Edge(DenseDetector):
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

    def box_losses(
        self, codes: Tensor, matches: Matches, pyramid: Pyramid, objective: Objective
    ) -> Tensor:
        points = pyramid.points(matches.rows)
        truth = matches.targets.boxes
        errors = codes - encode(truth, points)
        return objective.box_loss(decode(codes, points), truth, errors, ANGLE_FROM)

    def class_rows(self, classes: Sequence[str]) -> list[Hashable]:
        return [*classes, *range(CODE_SIZE)]

    def class_layers(self) -> list[nn.Module]:
        return list(self.network.outputs)
