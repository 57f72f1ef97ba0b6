"""The objects found in one scene, as the plain data that the writers take."""

from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from odet_edge.geometry import box_corners, transform_boxes
from odet_edge.geometry.earth import GroundSize, mean_position, measure_flat_quads, measure_quads
from odet_edge.scenes import SceneInfo


@dataclass(frozen=True, eq=False)
class DetectionData:
    """All of `Detections` but what needs a file format."""

    boxes: np.ndarray  # [N, 5] le90, in the scene's pixels; NaN where a saved file cannot tell
    scores: np.ndarray
    labels: np.ndarray  # indices into class_names
    class_names: tuple[str, ...]
    scene: SceneInfo
    record: dict[str, Any] = field(default_factory=dict)  # the model and options that were used
    # Further columns by name, with None for no value: "zone", and any that a user has added.
    columns: dict[str, np.ndarray] = field(default_factory=dict)
    # [N, 4, 2] longitude and latitude as a saved file gave them. None: they follow from `boxes`.
    saved_corners: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, rows: Any) -> Self:
        rows = [rows] if isinstance(rows, int | np.integer) else rows
        return replace(
            self,
            boxes=self.boxes[rows],
            scores=self.scores[rows],
            labels=self.labels[rows],
            columns={name: values[rows] for name, values in self.columns.items()},
            saved_corners=None if self.saved_corners is None else self.saved_corners[rows],
        )

    def __repr__(self) -> str:
        return f"<Detections in {self.scene.name}: {self.counts()}>"

    def __getstate__(self) -> dict[str, Any]:
        """A scene that is an array or an image stays behind: only a path travels."""
        return vars(self) | {"scene": replace(self.scene, source=self.scene.path)}

    @property
    def is_georeferenced(self) -> bool:
        return self.saved_corners is not None or self.scene.georeference is not None

    @property
    def lonlat(self) -> np.ndarray | None:
        """`[N, 2]` centres as WGS 84 longitude and latitude, or None with no georeference."""
        if self.saved_corners is not None:
            return mean_position(self.saved_corners)
        georeference = self.scene.georeference
        return georeference.to_lonlat(self.boxes[:, :2]) if georeference else None

    @property
    def length_m(self) -> np.ndarray | None:
        """Metres along the long axis, or None with neither a georeference nor a pixel size."""
        size = self.ground_size()
        return size.length if size else None

    @property
    def width_m(self) -> np.ndarray | None:
        size = self.ground_size()
        return size.width if size else None

    @property
    def azimuth_deg(self) -> np.ndarray | None:
        """The long axis, clockwise from true north, from 0 to 180."""
        size = self.ground_size()
        return size.azimuth if size and self.is_georeferenced else None

    @property
    def zone(self) -> np.ndarray | None:
        """The name of the aoi polygon that holds each object, or None with no named polygons."""
        return self.columns.get("zone")

    @property
    def acquired(self) -> str | None:
        """When the scene was taken, in ISO 8601."""
        return self.scene.acquired

    def counts(self) -> dict[str, int]:
        """The number of objects of each class that has any."""
        totals = np.bincount(self.labels, minlength=len(self.class_names)).tolist()
        return {name: total for name, total in zip(self.class_names, totals, strict=True) if total}

    def counts_by_zone(self) -> dict[str, dict[str, int]]:
        """`counts()` for each zone that has objects, by name. Empty if there are no zones."""
        if self.zone is None:
            return {}
        pairs = Counter(zip(self.zone.tolist(), self.labels.tolist(), strict=True))
        named = [(str(zone), label, n) for (zone, label), n in pairs.items() if zone is not None]
        zones: dict[str, dict[str, int]] = {}
        for zone, label, total in sorted(named):
            zones.setdefault(zone, {})[self.class_names[label]] = total
        return zones

    def corners(self) -> np.ndarray:
        """`[N, 4, 2]` outlines in the scene's pixels.

        Where oblong pixels were made square for the network, these are its rectangles on the
        ground, and so parallelograms here.
        """
        scale_x, scale_y = self.scene.scale
        working = transform_boxes(self.boxes, [scale_x, 0, 0, 0, scale_y, 0])
        return np.asarray(box_corners(working) / [scale_x, scale_y])

    def lonlat_corners(self) -> np.ndarray | None:
        """`[N, 4, 2]` outlines as longitude and latitude, or None with no georeference."""
        if self.saved_corners is not None:
            return self.saved_corners
        georeference = self.scene.georeference
        return georeference.to_lonlat(self.corners()) if georeference else None

    def ground_size(self) -> GroundSize | None:
        """Lengths, widths and azimuths together, which costs no more than one of them."""
        if (corners := self.lonlat_corners()) is not None:
            return measure_quads(corners)
        if self.scene.pixel_size is None:
            return None
        x, y = np.moveaxis(self.corners() * self.scene.pixel_size, -1, 0)
        return measure_flat_quads(east=x, north=-y)._replace(azimuth=np.full(len(self), np.nan))
