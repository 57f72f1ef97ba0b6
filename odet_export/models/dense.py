"""The one-stage detector: score every point, and decode boxes only where the score is enough."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor

from odet_edge.geometry import normalize_le90
from odet_export.models.base import DetectorModule
from odet_export.models.pyramid import Pyramid, flatten_levels


class Predictions(NamedTuple):
    """A row for each point, or each anchor, of the pyramid."""

    logits: Tensor  # [B, rows, classes]
    codes: Tensor  # [B, rows, ...], in the family's own encoding
    pyramid: Pyramid

    @classmethod
    def from_maps(
        cls,
        outputs: Sequence[tuple[Tensor, ...]],
        class_count: int,
        code_size: int,
        strides: Sequence[int],
        pixels: Tensor,
    ) -> "Predictions":
        """From a published head's logit and code maps at each level."""
        logits, codes = zip(*outputs, strict=True)
        pyramid = Pyramid(logits, strides).with_measured_strides(pixels)
        return cls(flatten_levels(logits, class_count), flatten_levels(codes, code_size), pyramid)


class DenseDetector(DetectorModule):
    @abstractmethod
    def predict(self, pixels: Tensor) -> Predictions:
        """Run the convolutions."""

    @abstractmethod
    def decode(self, codes: Tensor, rows: Tensor, pyramid: Pyramid) -> Tensor:
        """The boxes, with sides in either order, that `codes` describe at these rows."""

    def score(self, best_logits: Tensor, codes: Tensor) -> Tensor:
        return best_logits.sigmoid()

    def forward(self, pixels: Tensor, score_threshold: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        all_logits, all_codes, pyramid = self.predict(pixels)
        logits, codes = all_logits.squeeze(0), all_codes.squeeze(0)
        scores = self.score(logits.amax(dim=1), codes)
        rows = (scores >= score_threshold).nonzero()[:, 0]
        boxes = normalize_le90(self.decode(codes[rows], rows, pyramid))
        return boxes, scores[rows], logits[rows].argmax(dim=1)
