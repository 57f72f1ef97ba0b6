"""Small parts that the families share."""

from collections.abc import Mapping, Sequence
from math import log
from typing import TypeVar

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from odet_edge.errors import ModelError
from odet_edge.spec import WINDOW_MULTIPLE
from odet_export.models.settings import Settings

Preset = TypeVar("Preset")
Layer = TypeVar("Layer", nn.Conv2d, nn.Linear)

# Nearly every point is background, so scores start near 0: focal loss's prior (Lin et al., 2017).
_PRIOR_PROBABILITY = 0.005
PRIOR_LOGIT = log(_PRIOR_PROBABILITY / (1 - _PRIOR_PROBABILITY))


class Normalize(nn.Module):
    """From uint8 `[B, H, W, 3]` to the floats that the weights were trained on."""

    mean: Tensor
    gain: Tensor

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        mean = 255 * torch.tensor(settings.normalize_mean)
        std = 255 * torch.tensor(settings.normalize_std)
        self.register_buffer("mean", mean.repeat(WINDOW_MULTIPLE), persistent=False)
        self.register_buffer("gain", 1 / std.repeat(WINDOW_MULTIPLE), persistent=False)

    def forward(self, pixels: Tensor) -> Tensor:
        # In runs of 32 pixels: ONNX Runtime is ten times slower at three values a time.
        runs = pixels.float().reshape(-1, 3 * WINDOW_MULTIPLE)
        normalized = (runs - self.mean) * self.gain
        return normalized.reshape_as(pixels).permute(0, 3, 1, 2)


class ConvSiLU(nn.Module):
    def __init__(
        self, inputs: int, outputs: int, kernel: int = 3, stride: int = 1, groups: int = 1
    ) -> None:
        super().__init__()
        self.conv = nn.Conv2d(
            inputs, outputs, kernel, stride, padding=kernel // 2, groups=groups, bias=False
        )
        self.bn = batch_norm(outputs)

    def forward(self, features: Tensor) -> Tensor:
        return F.silu(self.bn(self.conv(features)))


class SpatialPyramidPooling(nn.Sequential):
    """SPPF: features beside their 5, 9 and 13 px maxima. Checkpoints differ in `prefix`."""

    def __init__(self, width: int, prefix: str) -> None:
        super().__init__()
        self.add_module(f"{prefix}1", ConvSiLU(width, width // 2, 1))
        self.add_module(f"{prefix}2", ConvSiLU(2 * width, width, 1))

    def forward(self, features: Tensor) -> Tensor:
        reduce, fuse = self
        pooled = [reduce(features)]
        for _ in range(3):  # a 5 px pool, three times over
            pooled.append(F.max_pool2d(pooled[-1], 5, stride=1, padding=2))
        return fuse(torch.cat(pooled, dim=1))


class Scale(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.scale = nn.Parameter(torch.ones(()))

    def forward(self, values: Tensor) -> Tensor:
        return values * self.scale


def output_layer(layer: Layer, bias: float | Sequence[float] = 0) -> Layer:
    """Mark a head's last layer for the optimiser, and make its first outputs close to `bias`."""
    nn.init.normal_(layer.weight, std=0.01)
    layer.bias = nn.Parameter(torch.zeros(len(layer.weight)) + torch.tensor(bias))
    layer.is_output = True  # type: ignore[assignment]
    return layer


def batch_norm(width: int) -> nn.BatchNorm2d:
    return nn.BatchNorm2d(width, eps=1e-3)  # not PyTorch's default, and not stored in checkpoints


def upsample_2x(features: Tensor) -> Tensor:
    return F.interpolate(features, scale_factor=2.0)


def concat_channels(parts: Sequence[Tensor]) -> Tensor:
    """Maps side by side, with no Concat node for a single one."""
    return torch.cat(list(parts), dim=1) if len(parts) > 1 else parts[0]


def fused_conv(features: Tensor, layers: Sequence[nn.Conv2d]) -> Tensor:
    """Several thin convolutions of one input in a single pass, their outputs side by side."""
    weight = torch.cat([layer.weight for layer in layers])
    bias = torch.cat([layer.get_parameter("bias") for layer in layers])
    return F.conv2d(features, weight, bias, padding=layers[0].padding)


def preset(presets: Mapping[str, Preset], name: str) -> Preset:
    try:
        return presets[name.lower().replace("-", "_")]
    except KeyError:
        raise ModelError(f"the backbone is {name!r}, not one of {', '.join(presets)}") from None
