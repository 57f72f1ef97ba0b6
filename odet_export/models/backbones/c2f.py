"""The C2f backbone and two-way neck of oriented-det's YOLO-OBB."""

import torch
from torch import Tensor, nn

from odet_export.models.layers import ConvSiLU, Pooling, doubled, joined, preset

_STEM_WIDTHS = {"yolo_obb_n": 16, "yolo_obb_s": 32}


class Bottleneck(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.cv1, self.cv2 = ConvSiLU(width, width), ConvSiLU(width, width)

    def forward(self, features: Tensor) -> Tensor:
        return self.cv2(self.cv1(features))


class C2f(nn.Module):
    def __init__(self, inputs: int, outputs: int, blocks: int = 1, residual: bool = False) -> None:
        super().__init__()
        self._half, self._residual = outputs // 2, residual
        self.cv1 = ConvSiLU(inputs, outputs, 1)
        self.blocks = nn.ModuleList(Bottleneck(self._half) for _ in range(blocks))
        self.cv2 = ConvSiLU(outputs + blocks * self._half, outputs, 1)

    def forward(self, *parts: Tensor) -> Tensor:
        kept = [self.cv1(joined(parts))]
        last = kept[0][:, self._half :]
        for block in self.blocks:
            last = last + block(last) if self._residual else block(last)
            kept.append(last)
        return self.cv2(torch.cat(kept, dim=1))


class Neck(nn.Module):
    def __init__(self, small: int, middle: int, large: int) -> None:
        super().__init__()
        self.c2f_td4, self.c2f_out3 = C2f(large + middle, middle), C2f(middle + small, small)
        self.down4, self.c2f_out4 = ConvSiLU(small, small, 3, 2), C2f(small + middle, middle)
        self.down5, self.c2f_out5 = ConvSiLU(middle, middle, 3, 2), C2f(middle + large, large)

    def forward(self, c3: Tensor, c4: Tensor, c5: Tensor) -> list[Tensor]:
        middle = self.c2f_td4(doubled(c5), c4)
        p3 = self.c2f_out3(doubled(middle), c3)
        p4 = self.c2f_out4(self.down4(p3), middle)
        return [p3, p4, self.c2f_out5(self.down5(p4), c5)]


class C2fNet(nn.Module):
    strides = (8, 16, 32)

    def __init__(self, name: str) -> None:
        super().__init__()
        stem = preset(_STEM_WIDTHS, name)
        self.body = nn.ModuleDict({"stem": ConvSiLU(3, stem, 3, 2)})
        for stage, blocks in enumerate((1, 2, 2, 1), 2):
            width = stem << (stage - 1)
            self.body[f"stage{stage}"] = nn.Sequential(
                ConvSiLU(width // 2, width, 3, 2),
                C2f(width, width, blocks, residual=True),
                *([Pooling(width, "cv")] if stage == 5 else []),
            )
        self.widths = (4 * stem, 8 * stem, 16 * stem)
        self.neck = Neck(*self.widths)

    def forward(self, images: Tensor) -> list[Tensor]:
        features = [images]
        for stage in self.body.values():
            features.append(stage(features[-1]))
        return self.neck(*features[-3:])
