"""A timm network under a feature pyramid. Its ResNets have torchvision's layers and names."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn
from torch.nn import functional as F

from odet_edge.errors import MissingFileError, ModelError, one_line
from odet_export.models.layers import doubled
from odet_export.models.settings import Settings


class TimmFPN(nn.Module):
    """Stage 1 has stride 4. Above the stages come two learned levels, or else one subsampled."""

    def __init__(
        self, settings: Settings, default_stages: Sequence[int], learned_top: bool
    ) -> None:
        super().__init__()
        self._name, self.body = settings.backbone, _create(settings.backbone, pretrained=False)
        stages, found = settings.fpn_returned_layers or default_stages, self.body.feature_info
        if any(2 << stage not in found.reduction() for stage in stages):
            raise ModelError(f"the backbone {self._name} has no maps at strides 4 to 32")
        self._picked = [found.reduction().index(2 << stage) for stage in stages]
        widths = [found.channels()[index] for index in self._picked]
        self.fpn = FPN(widths, settings.fpn_channels, learned_top)
        self.strides = [2 << stages[0] << level for level in range(len(stages) + 1 + learned_top)]

    def forward(self, images: Tensor) -> list[Tensor]:
        maps = self.body(images)
        return self.fpn([maps[index] for index in self._picked])

    def load_imagenet(self) -> None:
        try:
            trained = _create(self._name, pretrained=True)
        except Exception as error:  # timm's errors, the Hub client's and its HTTP library's
            cause = one_line(error)[:200]
            raise MissingFileError(
                f"cannot get ImageNet weights for {self._name}: {cause}"
            ) from None
        self.body.load_state_dict(trained.state_dict())


def _create(name: str, pretrained: bool) -> Any:
    import timm  # slow to import, and the other families need none

    # Checked first, because timm would take a name such as "hf-hub:..." as a thing to download.
    if not timm.is_model(name) or ":" in name:
        raise ModelError(f"the backbone is {name!r}, which is not one of timm's models")
    try:
        body = timm.create_model(name, pretrained, features_only=True)
    except RuntimeError as error:
        raise ModelError(f"the backbone {name} cannot be used: {one_line(error)}") from None
    if getattr(body, "output_fmt", "NCHW") != "NCHW":
        raise ModelError(f"the backbone {name} is not convolutional")
    return body


class FPN(nn.Module):
    def __init__(self, inputs: Sequence[int], width: int, learned_top: bool) -> None:
        super().__init__()
        self.inner_blocks = nn.ModuleList(nn.Sequential(nn.Conv2d(w, width, 1)) for w in inputs)
        self.layer_blocks = nn.ModuleList(
            nn.Sequential(nn.Conv2d(width, width, 3, padding=1)) for _ in inputs
        )
        tops = {"p6": inputs[-1], "p7": width} if learned_top else {}
        self.extra_blocks = nn.ModuleDict(
            {name: nn.Conv2d(below, width, 3, 2, 1) for name, below in tops.items()}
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
