"""The C2f backbone and path aggregation (PAN) neck of oriented-det's YOLO-OBB."""

import torch
from torch import Tensor, nn

from odet_export.models.layers import (
    ConvSiLU,
    SpatialPyramidPooling,
    concat_channels,
    preset,
    upsample_2x,
)

_STEM_WIDTHS = {"yolo_obb_n": 16, "yolo_obb_s": 32}
_STAGE_BLOCKS = {"stage2": 1, "stage3": 2, "stage4": 2, "stage5": 1}


class Bottleneck(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.cv1 = ConvSiLU(width, width)
        self.cv2 = ConvSiLU(width, width)

    def forward(self, features: Tensor) -> Tensor:
        return self.cv2(self.cv1(features))


class C2f(nn.Module):
    def __init__(self, inputs: int, outputs: int, blocks: int = 1, residual: bool = False) -> None:
        super().__init__()
        self._half = outputs // 2
        self._residual = residual
        self.cv1 = ConvSiLU(inputs, outputs, 1)
        self.blocks = nn.ModuleList(Bottleneck(self._half) for _ in range(blocks))
        self.cv2 = ConvSiLU(outputs + blocks * self._half, outputs, 1)

    def forward(self, *parts: Tensor) -> Tensor:
        kept = [self.cv1(concat_channels(parts))]
        last = kept[0][:, self._half :]
        for block in self.blocks:
            last = last + block(last) if self._residual else block(last)
            kept.append(last)
        return self.cv2(torch.cat(kept, dim=1))


class Neck(nn.Module):
    def __init__(self, small: int, middle: int, large: int) -> None:
        super().__init__()
        self.c2f_td4 = C2f(large + middle, middle)
        self.c2f_out3 = C2f(middle + small, small)
        self.down4 = ConvSiLU(small, small, stride=2)
        self.c2f_out4 = C2f(small + middle, middle)
        self.down5 = ConvSiLU(middle, middle, stride=2)
        self.c2f_out5 = C2f(middle + large, large)

    def forward(self, c3: Tensor, c4: Tensor, c5: Tensor) -> list[Tensor]:
        middle = self.c2f_td4(upsample_2x(c5), c4)
        p3 = self.c2f_out3(upsample_2x(middle), c3)
        p4 = self.c2f_out4(self.down4(p3), middle)
        p5 = self.c2f_out5(self.down5(p4), c5)
        return [p3, p4, p5]


class C2fNet(nn.Module):
    strides = (8, 16, 32)

    def __init__(self, name: str) -> None:
        super().__init__()
        stem = preset(_STEM_WIDTHS, name)
        self.body = nn.ModuleDict({"stem": ConvSiLU(3, stem, stride=2)})
        width = stem
        for stage, blocks in _STAGE_BLOCKS.items():
            width *= 2
            layers = nn.Sequential(
                ConvSiLU(width // 2, width, stride=2), C2f(width, width, blocks, residual=True)
            )
            if stage == "stage5":
                layers.append(SpatialPyramidPooling(width, "cv"))
            self.body[stage] = layers
        self.widths = (4 * stem, 8 * stem, 16 * stem)
        self.neck = Neck(*self.widths)

    def forward(self, images: Tensor) -> list[Tensor]:
        features = [images]
        for stage in self.body.values():
            features.append(stage(features[-1]))
        return self.neck(*features[-3:])
