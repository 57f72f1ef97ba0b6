"""What every family offers to export and to training."""

from abc import ABC, abstractmethod
from typing import NamedTuple

from torch import Tensor, nn


class Targets(NamedTuple):
    """All the objects of a batch, as parallel tensors."""

    boxes: Tensor
    labels: Tensor
    images: Tensor  # the index of each object's image in the batch


class DetectorModule(nn.Module, ABC):
    """A detector whose `forward` is the model file's graph contract."""

    @abstractmethod
    def forward(self, pixels: Tensor, score_threshold: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """From one uint8 `[1, H, W, 3]` window: le90 boxes, scores and labels, before NMS."""


class Trainable(DetectorModule):
    @abstractmethod
    def losses(self, pixels: Tensor, targets: Targets) -> dict[str, Tensor]:
        """The weighted loss terms of a uint8 `[B, H, W, 3]` batch."""

    @abstractmethod
    def output_layers(self) -> list[nn.Module]:
        """The last layers of the heads, which the optimiser treats apart from the hidden ones."""
