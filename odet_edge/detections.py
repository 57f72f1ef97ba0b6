"""The objects found in one scene."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from odet_edge.files import StrPath
from odet_edge.geometry import box_corners, transform_boxes
from odet_edge.scenes import SceneInfo


@dataclass(frozen=True, eq=False)
class Detections:
    """Parallel arrays with a row per object, best first. Index it as you would an array."""

    boxes: np.ndarray  # [N, 5] le90, in the scene's pixels
    scores: np.ndarray
    labels: np.ndarray  # indices into class_names
    class_names: tuple[str, ...]
    scene: SceneInfo
    record: dict[str, Any] = field(default_factory=dict)  # the model and options that were used

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, rows: Any) -> Self:
        rows = [rows] if isinstance(rows, int | np.integer) else rows
        return replace(
            self, boxes=self.boxes[rows], scores=self.scores[rows], labels=self.labels[rows]
        )

    def __repr__(self) -> str:
        return f"<Detections in {self.scene.name}: {self.counts()}>"

    def counts(self) -> dict[str, int]:
        """The number of objects of each class that has any."""
        totals = np.bincount(self.labels, minlength=len(self.class_names)).tolist()
        return {name: total for name, total in zip(self.class_names, totals, strict=True) if total}

    def corners(self) -> np.ndarray:
        """`[N, 4, 2]` outlines in the scene's pixels.

        Where oblong pixels were made square for the network, these are its rectangles on the
        ground, and so parallelograms here.
        """
        scale_x, scale_y = self.scene.scale
        working = transform_boxes(self.boxes, [scale_x, 0, 0, 0, scale_y, 0])
        return np.asarray(box_corners(working) / [scale_x, scale_y])

    def save(self, path: StrPath) -> None:
        """Write the format that the extension names: `docs/formats.md` lists them."""
        from odet_edge.formats import save  # the writers import this module

        save([self], path)
