"""What every family offers to export and to training."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence

from torch import Tensor, nn

from odet_export.models.losses.matching import Targets
from odet_export.models.losses.objective import Objective
from odet_export.models.losses.unlabelled import Unlabelled


class DetectorModule(nn.Module, ABC):
    """A detector whose `forward` is the model file's graph contract."""

    @abstractmethod
    def forward(self, pixels: Tensor, score_threshold: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """From one uint8 `[1, H, W, 3]` window: le90 boxes, scores and labels, before NMS."""

    @abstractmethod
    def losses(
        self,
        pixels: Tensor,
        targets: Targets,
        objective: Objective,
        unlabelled: Unlabelled | None = None,
    ) -> dict[str, Tensor]:
        """The weighted loss terms of a uint8 `[B, H, W, 3]` batch."""

    def class_rows(self, classes: Sequence[str]) -> list[Hashable]:
        """A name for each row of a layer that scores classes, so that rows can be carried over."""
        return list(classes)

    @abstractmethod
    def class_layers(self) -> list[nn.Module]:
        """The layers whose rows `class_rows` names."""
