"""What a model file says about itself."""

import json
from dataclasses import asdict, dataclass, field
from typing import Self

import numpy as np

from odet_edge.errors import ModelError

METADATA_KEY = "odet_edge.spec"
FORMAT_VERSION = 2  # format 1 lacks the fields from `coarse_pass` on, and gets their defaults
WINDOW_MULTIPLE = 32
LARGEST_WINDOW = 8192


@dataclass(frozen=True)
class CoarsePass:
    """A second search of the scene at a lower resolution, for objects too large for the first.

    Lengths are in pixels of the full resolution. Both passes look for objects from `shortest` to
    `longest`.
    """

    factor: int = 4  # a sixteenth of the work, and a reach of a thousand pixels
    smallest: float = 5  # of any object: the network is also taught the specks of the coarse pass
    shortest: int = 48  # of the coarse pass's objects: 12 px to the network
    longest: int = 256  # that the network is taught to box; it would see only part of a longer one

    def __post_init__(self) -> None:
        if not (
            isinstance(self.factor, int) and self.factor > 1 and 0 <= self.shortest <= self.longest
        ):
            raise ValueError(f"coarse_pass cannot be {self!r}")


@dataclass(frozen=True)
class Skipping:
    """Ground where the coarse pass scores nothing at `threshold` is left out of the full pass."""

    threshold: float
    lost_boxes: int  # when the export measured it, of `all_boxes`
    all_boxes: int


@dataclass(frozen=True)
class ModelSpec:
    """All that the runtime needs beside the graph. `docs/model-file.md` describes each field."""

    classes: tuple[str, ...]
    architecture: str
    window: int = 1280
    overlap: int = 128
    free_windows: bool = True
    largest_window: int = LARGEST_WINDOW
    long_side: int | None = None
    score_threshold: float = 0.3
    class_thresholds: dict[str, float] = field(default_factory=dict)
    nms_iou: float = 0.3
    nms_across_classes: bool = False
    gsd_ranges: dict[str, tuple[float, float]] = field(default_factory=dict)
    precision: str = "float32"
    origin: str = ""
    licence: str = ""
    coarse_pass: CoarsePass | None = None
    class_lengths: dict[str, tuple[float, float]] = field(default_factory=dict)
    class_parts: dict[str, list[str]] = field(default_factory=dict)
    skipping: Skipping | None = None

    def __post_init__(self) -> None:
        checks = {
            "classes": self.classes and all(isinstance(name, str) for name in self.classes),
            "window": 0 < self.window <= self.largest_window and self.window % WINDOW_MULTIPLE == 0,
            "largest_window": self.largest_window <= LARGEST_WINDOW,
            "long_side": self.long_side is None or 0 < self.long_side <= self.window,
            "class_thresholds": all(0 <= value <= 1 for value in self.class_thresholds.values()),
            "overlap": 0 <= self.overlap < self.window,
            "score_threshold": 0 <= self.score_threshold <= 1,
            "nms_iou": 0 <= self.nms_iou <= 1,
            "gsd_ranges": all(0 < low <= high for low, high in self.gsd_ranges.values()),
            "class_lengths": all(0 < low <= high for low, high in self.class_lengths.values()),
            "class_parts": set(self.class_parts).union(*self.class_parts.values())
            <= set(self.classes),
            "skipping": self.skipping is None
            or (self.coarse_pass and self.free_windows and 0 < self.skipping.threshold < 1),
        }
        for name, holds in checks.items():
            if not holds:
                raise ValueError(f"{name} cannot be {getattr(self, name)!r}")

    def thresholds(self) -> np.ndarray:
        """Each class's default threshold, by label."""
        return np.array([self.threshold_of(name) for name in self.classes], np.float32)

    def threshold_of(self, name: str) -> float:
        return self.class_thresholds.get(name, self.score_threshold)

    def to_json(self) -> str:
        return json.dumps({"format_version": FORMAT_VERSION, **asdict(self)})

    @classmethod
    def from_json(cls, text: str, source: object) -> Self:
        """Parse the spec that was stored in `source`, which errors will name."""
        try:
            fields = json.loads(text)
            version = fields.pop("format_version")
            if version <= FORMAT_VERSION:
                fields["classes"] = tuple(fields["classes"])
                for name in ("gsd_ranges", "class_lengths"):
                    fields[name] = {key: tuple(span) for key, span in fields.get(name, {}).items()}
                for name, kind in (("coarse_pass", CoarsePass), ("skipping", Skipping)):
                    if fields.get(name) is not None:
                        fields[name] = kind(**fields[name])
                return cls(**fields)
        except (ValueError, TypeError, KeyError, AttributeError) as error:
            raise ModelError(f"{source} has a damaged spec: {error}") from None
        raise ModelError(
            f"{source} has model format {version}, and this release reads up to "
            f"{FORMAT_VERSION}: upgrade odet-edge"
        )
