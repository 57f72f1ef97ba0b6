"""A timm network under a feature pyramid. Its ResNets have torchvision's layers and names."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn
from torch.nn import functional as F

from odet_edge.errors import MissingFileError, ModelError, one_line
from odet_export.models.layers import upsample_2x
from odet_export.models.settings import Settings


class TimmFPN(nn.Module):
    """Stage 1 has stride 4. Above the stages come two learned levels, or else one subsampled."""

    def __init__(
        self, settings: Settings, default_stages: Sequence[int], learned_top: bool
    ) -> None:
        super().__init__()
        self._name = settings.backbone
        self.body = _create(settings.backbone, pretrained=False)

        stages = settings.fpn_returned_layers or default_stages
        stage_strides = [2 ** (stage + 1) for stage in stages]
        body_strides = self.body.feature_info.reduction()
        if any(stride not in body_strides for stride in stage_strides):
            raise ModelError(f"the backbone {self._name} has no maps at strides 4 to 32")
        self._map_indices = [body_strides.index(stride) for stride in stage_strides]

        body_widths = self.body.feature_info.channels()
        widths = [body_widths[index] for index in self._map_indices]
        self.fpn = FPN(widths, settings.fpn_channels, learned_top)
        level_count = len(stages) + (2 if learned_top else 1)
        self.strides = [stage_strides[0] * 2**level for level in range(level_count)]

    def forward(self, images: Tensor) -> list[Tensor]:
        maps = self.body(images)
        return self.fpn([maps[index] for index in self._map_indices])

    def load_imagenet(self) -> None:
        try:
            trained = _create(self._name, pretrained=True)
        except Exception as error:  # timm's errors, the Hub client's and its HTTP library's
            cause = one_line(error)[:200]  # the Hub's messages run to pages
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
        self.extra_blocks = nn.ModuleDict()
        if learned_top:
            self.extra_blocks["p6"] = nn.Conv2d(inputs[-1], width, 3, stride=2, padding=1)
            self.extra_blocks["p7"] = nn.Conv2d(width, width, 3, stride=2, padding=1)

    def forward(self, stages: list[Tensor]) -> list[Tensor]:
        merged = [lateral(stage) for lateral, stage in zip(self.inner_blocks, stages, strict=True)]
        for level in reversed(range(len(merged) - 1)):
            merged[level] = merged[level] + upsample_2x(merged[level + 1])
        levels = [blend(level) for blend, level in zip(self.layer_blocks, merged, strict=True)]
        if not self.extra_blocks:
            return [*levels, F.max_pool2d(levels[-1], 1, stride=2)]
        p6 = self.extra_blocks["p6"](stages[-1])  # from the backbone, not from the pyramid
        p7 = self.extra_blocks["p7"](F.relu(p6))
        return [*levels, p6, p7]
