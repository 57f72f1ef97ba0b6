"""A scene as the network sees it: 8-bit RGB at the working resolution."""

import hashlib
import logging
import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from copy import copy
from dataclasses import asdict, dataclass, field
from functools import cached_property
from math import ceil, floor
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from PIL import Image

from odet_edge.errors import SceneError
from odet_edge.options import Options
from odet_edge.scenes.bands import choose_bands
from odet_edge.scenes.georeference import Georeference
from odet_edge.scenes.raster import Raster
from odet_edge.scenes.sources import SceneSource, open_raster, scene_files
from odet_edge.scenes.stretch import Stretch, fit_stretch, has_colour, sensor_kind
from odet_edge.scenes.window import Window

log = logging.getLogger(__name__)

LONGEST_SIDE = 2_000_000
_STORED_PIXELS_PER_READ = 4 << 20
_COLOUR_PROBES = ((0.5, 0.5), (0.2, 0.2), (0.8, 0.2), (0.2, 0.8), (0.8, 0.8))


class Patch(NamedTuple):
    pixels: np.ndarray  # [H, W, 3] uint8, black where there is no data
    valid: np.ndarray | None  # None if every pixel is


@dataclass(frozen=True, eq=False)
class SceneInfo:
    """What results keep of their scene: enough to place them, and to show it again."""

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

    @property
    def path(self) -> Path | None:
        return self.source if isinstance(self.source, Path) else None

    @cached_property
    def files(self) -> tuple[Path, ...]:
        """Every file that the scene is read from. An array has none."""
        return scene_files(self.path) if self.path else ()

    def describe(self) -> dict[str, Any]:
        """How the scene was read, as JSON values for the record."""
        return {
            "bands": self.bands,
            "stretch": asdict(self.stretch) if self.stretch else None,
            "scale": self.scale,
            "pixel_size": self.pixel_size,
            "acquired": self.acquired,
        }

    @contextmanager
    def reopen(self) -> Iterator["Scene"]:
        if self.source is None:
            raise SceneError(f"the pixels of {self.name} are no longer at hand")
        options = Options(bands=self.bands or None)
        with open_scene(self.source, options, stretch=self.stretch) as scene:
            yield scene


def scene_id(path: Path) -> str:
    """Tells files of one name apart, without showing where they are kept."""
    return hashlib.sha256(os.fsencode(os.path.realpath(path))).hexdigest()[:16]


@contextmanager
def open_scene(
    source: SceneSource,
    options: Options | None = None,
    sensors: Iterable[str] = (),
    stretch: Stretch | None = None,
) -> Iterator["Scene"]:
    """Open a scene at its native resolution. Use it in the thread that opened it.

    `sensors` are those that the model was trained on: the keys of its spec's `gsd_ranges`.
    """
    with ExitStack() as resources:
        raster = open_raster(source, resources)
        yield Scene(source, raster, options or Options(), tuple(sensors), stretch)


class Scene:
    def __init__(
        self,
        source: SceneSource,
        raster: Raster,
        options: Options,
        sensors: tuple[str, ...],
        stretch: Stretch | None,
    ) -> None:
        if raster.dtype.kind == "c":
            raise SceneError(f"{raster.name} has complex pixels: convert them to amplitude first")
        if max(raster.width, raster.height) > LONGEST_SIDE:
            raise SceneError(f"{raster.name} is over {LONGEST_SIDE:,} pixels on a side: split it")
        self.name, self.width, self.height = raster.name, raster.width, raster.height
        self.georeference = raster.georeference
        self._source = Path(source).absolute() if isinstance(source, str | os.PathLike) else source
        self._native = self._stored = raster
        self._bands = choose_bands(raster, options.bands)
        self._stated_kind = options.stretch
        self._sensors = sensors
        self._pixel_size = (options.pixel_size,) * 2 if options.pixel_size else None
        if self.georeference:
            self._pixel_size = self.georeference.pixel_size(self.width / 2, self.height / 2)
        self._stretch = stretch or self._choose_stretch(options)

    @property
    def info(self) -> SceneInfo:
        native = self._native
        return SceneInfo(
            self._source,
            os.fsencode(Path(self.name).name).decode(errors="replace"),
            native.width,
            native.height,
            self.georeference,
            tuple(band + 1 for band in self._bands.shown),
            self._stretch,
            (self.width / native.width, self.height / native.height),
            self._pixel_size,
        )

    def pixel_size(self) -> tuple[float, float] | None:
        """The metres across and down a native pixel, from the georeference or the options."""
        return self._pixel_size

    def sensor_kind(self) -> str:
        """Either "optical" or "sar"."""
        if self._stated_kind != "auto":
            return self._stated_kind
        if len(self._sensors) == 1:
            return self._sensors[0]
        raster = self._native
        # Colour anywhere settles it, and saves sampling the whole scene.
        for across, down in _COLOUR_PROBES:
            x, y = int(across * raster.width), int(down * raster.height)
            window = Window(x, y, x + 64, y + 64).within(raster.width, raster.height)
            if has_colour(probe := [self._bands.read(raster, window)]):
                return sensor_kind(raster, probe)
        return sensor_kind(raster, self._bands.sample(raster))

    def scaled(self, scale_x: float, scale_y: float) -> Self:
        """The same scene at these multiples of its native resolution."""
        scene = copy(self)
        scene.width = max(1, round(self._native.width * scale_x))
        scene.height = max(1, round(self._native.height * scale_y))
        scene._stored = self._native.overview(max(scale_x, scale_y))
        return scene

    def fitted(self, long_side: int) -> Self:
        """The same scene, reduced if it is longer than `long_side`."""
        scale = min(1, long_side / max(self._native.width, self._native.height))
        return self.scaled(scale, scale)

    def read_all(self) -> np.ndarray:
        return self.read(Window(0, 0, self.width, self.height)).pixels

    def is_unwritten(self, window: Window) -> bool:
        return self._stored.is_unwritten(self._stored_area(window)[0])

    def read(self, window: Window) -> Patch:
        if (self.width, self.height) == (self._stored.width, self._stored.height):
            return self._read_stored(window)
        # Piece by piece, so that a strong reduction never holds all the stored pixels.
        shrink = self._stored.width * self._stored.height / (self.width * self.height)
        side = max(1, int((_STORED_PIXELS_PER_READ / shrink) ** 0.5))
        pixels = np.zeros((window.height, window.width, 3), np.uint8)
        valid = np.zeros((window.height, window.width), bool)
        for part in window.split(side):
            if not self.is_unwritten(part):
                place = part.relative_to(window).slices
                pixels[place], valid[place] = self._resample(part)
        return Patch(pixels, None if valid.all() else valid)

    def _resample(self, window: Window) -> tuple[np.ndarray, np.ndarray | bool]:
        area, box = self._stored_area(window)
        pixels, valid = self._read_stored(area)
        size = window.width, window.height
        # Averaging whole blocks first is several times cheaper than filtering every pixel.
        x, y = block = self._block()
        coarse = Image.fromarray(pixels).reduce(block) if x * y > 1 else Image.fromarray(pixels)
        within = box[0] / x, box[1] / y, box[2] / x, box[3] / y
        resized = np.asarray(coarse.resize(size, Image.Resampling.BILINEAR, within))
        if valid is None:
            return resized, True
        return resized, np.asarray(
            Image.fromarray(valid).resize(size, Image.Resampling.NEAREST, box)
        )

    def _block(self) -> tuple[int, int]:
        """How many whole stored pixels fit in a working one, across and down."""
        return self._stored.width // self.width or 1, self._stored.height // self.height or 1

    def _stored_area(self, window: Window) -> tuple[Window, tuple[float, float, float, float]]:
        """The stored pixels that resampling `window` reads, and where it lies among them."""
        stored = self._stored
        step_x, step_y = stored.width / self.width, stored.height / self.height
        left, right = window.left * step_x, min(window.right * step_x, stored.width)
        top, bottom = window.top * step_y, min(window.bottom * step_y, stored.height)
        rim, (x, y) = ceil(max(step_x, step_y)), self._block()
        # On the scene's own grid of blocks, so that a pixel is the same in every window.
        low = floor((left - rim) / x) * x, floor((top - rim) / y) * y
        high = ceil((right + rim) / x) * x, ceil((bottom + rim) / y) * y
        area = Window(*low, *high).within(stored.width, stored.height)
        return area, (left - area.left, top - area.top, right - area.left, bottom - area.top)

    def _read_stored(self, window: Window) -> Patch:
        values, valid = self._bands.read(self._stored, window)
        pixels = values if self._stretch is None else self._stretch.apply(values)
        if valid is not None:
            pixels = pixels * valid[..., None]
        if pixels.shape[2] == 1:
            pixels = np.concatenate([pixels] * 3, axis=2)
        return Patch(pixels, valid)

    def _choose_stretch(self, options: Options) -> Stretch | None:
        raster = self._native
        if options.range is not None:
            return Stretch(options.range[0], options.range[1], "stated")
        if raster.palette is not None or (raster.dtype == np.uint8 and options.stretch == "auto"):
            return None
        stretch = fit_stretch(raster, self._bands.sample(raster), options.stretch)
        log.info("%s: %s pixels stretched from %s", raster.name, raster.dtype, stretch)
        return stretch
