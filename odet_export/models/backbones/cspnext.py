"""CSPNeXt with its path aggregation (PAN) neck, as oriented-det's RTMDet has it."""

from collections import OrderedDict
from functools import partial

import torch
from torch import Tensor, nn

from odet_export.models.layers import (
    ConvSiLU,
    SpatialPyramidPooling,
    concat_channels,
    preset,
    upsample_2x,
)

# The stem's width, and the blocks in a short and in a long stage.
_PRESETS = {
    "cspnext_tiny": (24, 1, 1),
    "cspnext_s": (32, 1, 2),
    "cspnext_m": (48, 2, 4),
    "cspnext_l": (64, 3, 6),
}


class Block(nn.Module):
    def __init__(self, width: int, residual: bool) -> None:
        super().__init__()
        self.conv1 = ConvSiLU(width, width)
        depthwise = ConvSiLU(width, width, 5, groups=width)
        pointwise = ConvSiLU(width, width, 1)
        self.conv2 = nn.Sequential(OrderedDict(depthwise=depthwise, pointwise=pointwise))
        self._residual = residual

    def forward(self, features: Tensor) -> Tensor:
        change = self.conv2(self.conv1(features))
        return features + change if self._residual else change


class ChannelAttention(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.fc = nn.Conv2d(width, width, 1)

    def forward(self, features: Tensor) -> Tensor:
        means = nn.functional.adaptive_avg_pool2d(features, 1)
        # A plain sigmoid, where MMDetection's is hard: the weights load into either.
        return features * torch.sigmoid(self.fc(means))


class CSPLayer(nn.Module):
    """Only in the backbone does it have attention and residuals: in the last stage too."""

    def __init__(self, inputs: int, outputs: int, blocks: int, in_backbone: bool) -> None:
        super().__init__()
        half = outputs // 2
        self.main_conv = ConvSiLU(inputs, half, 1)
        self.short_conv = ConvSiLU(inputs, half, 1)
        self.blocks = nn.Sequential(*(Block(half, residual=in_backbone) for _ in range(blocks)))
        self.attention = ChannelAttention(outputs) if in_backbone else nn.Identity()
        self.final_conv = ConvSiLU(outputs, outputs, 1)

    def forward(self, *parts: Tensor) -> Tensor:
        features = concat_channels(parts)
        main = self.blocks(self.main_conv(features))
        shortcut = self.short_conv(features)
        return self.final_conv(self.attention(torch.cat([main, shortcut], dim=1)))


class Neck(nn.Module):
    def __init__(self, width: int, blocks: int) -> None:
        super().__init__()
        csp = partial(CSPLayer, blocks=blocks, in_backbone=False)
        small = width
        middle = 2 * width
        large = 4 * width
        self.reduce_layers = nn.ModuleList(ConvSiLU(2 * w, w, 1) for w in (middle, small))
        self.top_down_blocks = nn.ModuleList(csp(2 * w, w) for w in (middle, small))
        self.downsamples = nn.ModuleList(ConvSiLU(w, w, stride=2) for w in (small, middle))
        self.bottom_up_blocks = nn.ModuleList(csp(2 * w, 2 * w) for w in (small, middle))
        self.out_convs = nn.ModuleList(ConvSiLU(w, width) for w in (small, middle, large))

    def forward(self, c3: Tensor, c4: Tensor, c5: Tensor) -> list[Tensor]:
        top = self.reduce_layers[0](c5)
        middle = self.reduce_layers[1](self.top_down_blocks[0](upsample_2x(top), c4))
        p3 = self.top_down_blocks[1](upsample_2x(middle), c3)
        p4 = self.bottom_up_blocks[0](self.downsamples[0](p3), middle)
        p5 = self.bottom_up_blocks[1](self.downsamples[1](p4), top)
        return [conv(level) for conv, level in zip(self.out_convs, (p3, p4, p5), strict=True)]


class CSPNeXt(nn.Module):
    strides = (8, 16, 32)

    def __init__(self, name: str) -> None:
        super().__init__()
        stem, short, long = preset(_PRESETS, name)
        half = stem // 2
        parts = [ConvSiLU(3, half, stride=2), ConvSiLU(half, half), ConvSiLU(half, stem)]
        self.body = nn.ModuleDict({"stem": nn.Sequential(*parts)})
        for stage, blocks in enumerate((short, long, long, short), start=1):
            width = stem * 2**stage
            layers = nn.Sequential(ConvSiLU(width // 2, width, stride=2))
            if stage == 4:
                layers.append(SpatialPyramidPooling(width, "conv"))
            layers.append(CSPLayer(width, width, blocks, in_backbone=True))
            self.body[f"stage{stage}"] = layers
        self.width = 4 * stem
        self.neck = Neck(self.width, short)

    def forward(self, images: Tensor) -> list[Tensor]:
        features = [images]
        for stage in self.body.values():
            features.append(stage(features[-1]))
        return self.neck(*features[-3:])
