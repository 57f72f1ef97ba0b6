"""What results keep of their scene."""

from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from odet_edge.options import STRETCHES, Options
from odet_edge.scenes.georeference import Georeference
from odet_edge.scenes.interpretation import Interpretation
from odet_edge.scenes.rendering import Rendering
from odet_edge.scenes.sources import SceneSource, scene_files
from odet_edge.scenes.stretch import Stretch


@dataclass(frozen=True, eq=False)
class SceneInfo:
    """Enough to place a scene's results, and to show it again."""

    source: SceneSource | None = field(repr=False)  # None if the pixels are no longer at hand
    name: str
    width: int
    height: int
    georeference: Georeference | None = None
    bands: tuple[int, ...] = ()  # counted from 1
    stretch: Stretch | None = None
    scale: tuple[float, float] = (1, 1)
    pixel_size: tuple[float, float] | None = None  # metres across and down a native pixel
    acquired: str | None = None  # ISO 8601
    rendering: Rendering | None = field(default=None, repr=False)  # None until a pixel is read

    @property
    def path(self) -> Path | None:
        return self.source if isinstance(self.source, Path) else None

    @property
    def interpretation(self) -> Interpretation | None:
        return self.rendering.interpretation if self.rendering else None

    @cached_property
    def files(self) -> tuple[Path, ...]:
        """Every file that the scene is read from. An array has none."""
        return scene_files(self.path) if self.path else ()

    def describe(self) -> dict[str, Any]:
        """How the scene was read, as JSON values for the record."""
        return {
            "bands": self.bands,
            "interpretation": self.interpretation and asdict(self.interpretation),
            "stretch": self.stretch and asdict(self.stretch),
            "scale": self.scale,
            "pixel_size": self.pixel_size,
            "ground_height": self.georeference and self.georeference.rpc_height,
            "acquired": self.acquired,
        }

    def options(self) -> Options:
        """Those that show the scene as it was searched, for a result that was saved and loaded."""
        options = Options(bands=self.bands or None)
        if self.stretch is None:
            return options
        if self.stretch.kind == "stated":
            return replace(options, range=(self.stretch.low, self.stretch.high))
        return replace(
            options, stretch=self.stretch.kind if self.stretch.kind in STRETCHES else "auto"
        )
