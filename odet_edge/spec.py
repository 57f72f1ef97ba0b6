"""What a model file says about itself."""

import json
from dataclasses import asdict, dataclass, field
from typing import Self

from odet_edge.errors import ModelError

METADATA_KEY = "odet_edge.spec"
FORMAT_VERSION = 1
WINDOW_MULTIPLE = 32
LARGEST_WINDOW = 8192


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
        }
        for name, holds in checks.items():
            if not holds:
                raise ValueError(f"{name} cannot be {getattr(self, name)!r}")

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
                fields["gsd_ranges"] = {k: tuple(v) for k, v in fields["gsd_ranges"].items()}
                return cls(**fields)
        except (ValueError, TypeError, KeyError, AttributeError) as error:
            raise ModelError(f"{source} has a damaged spec: {error}") from None
        raise ModelError(
            f"{source} has model format {version}, and this release reads up to "
            f"{FORMAT_VERSION}: upgrade odet-edge"
        )
