"""torchvision's ResNets under a 256-channel feature pyramid."""

from collections.abc import Sequence

from torch import Tensor, nn
from torch.nn import functional as F
from torchvision import models

from odet_export.models.layers import doubled, preset

WIDTH = 256
_RESNETS = {
    name: getattr(models, name)
    for name in (
        *(f"resnet{depth}" for depth in (18, 34, 50, 101, 152)),
        *("resnext50_32x4d", "resnext101_32x8d", "wide_resnet50_2", "wide_resnet101_2"),
    )
}


class ResNetFPN(nn.Module):
    """`stages` count from 1. Above them come two learned levels, or else one subsampled."""

    def __init__(self, name: str, stages: Sequence[int], learned_top: bool) -> None:
        super().__init__()
        self.body = preset(_RESNETS, name)()
        widths = [self.body.fc.in_features >> (4 - stage) for stage in stages]
        del self.body.fc
        self.fpn = FPN(widths, learned_top)
        self._stages = tuple(stages)
        self.strides = [2 << stages[0] << level for level in range(len(stages) + 1 + learned_top)]

    def forward(self, images: Tensor) -> list[Tensor]:
        body = self.body
        features = [body.maxpool(F.relu(body.bn1(body.conv1(images))))]
        for stage in (body.layer1, body.layer2, body.layer3, body.layer4):
            features.append(stage(features[-1]))
        return self.fpn([features[stage] for stage in self._stages])


class FPN(nn.Module):
    def __init__(self, widths: Sequence[int], learned_top: bool) -> None:
        super().__init__()
        self.inner_blocks = nn.ModuleList(nn.Sequential(nn.Conv2d(w, WIDTH, 1)) for w in widths)
        self.layer_blocks = nn.ModuleList(
            nn.Sequential(nn.Conv2d(WIDTH, WIDTH, 3, padding=1)) for _ in widths
        )
        tops = {"p6": widths[-1], "p7": WIDTH} if learned_top else {}
        self.extra_blocks = nn.ModuleDict(
            {name: nn.Conv2d(width, WIDTH, 3, 2, 1) for name, width in tops.items()}
        )

    def forward(self, stages: list[Tensor]) -> list[Tensor]:
        merged = [lateral(stage) for lateral, stage in zip(self.inner_blocks, stages, strict=True)]
        for level in reversed(range(len(merged) - 1)):
            merged[level] = merged[level] + doubled(merged[level + 1])
        levels = [blend(level) for blend, level in zip(self.layer_blocks, merged, strict=True)]
        if not self.extra_blocks:
            return [*levels, F.max_pool2d(levels[-1], 1, stride=2)]
        p6 = self.extra_blocks["p6"](stages[-1])  # from the backbone, not from the pyramid
        return [*levels, p6, self.extra_blocks["p7"](F.relu(p6))]
