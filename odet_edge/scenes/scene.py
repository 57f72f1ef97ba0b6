"""A scene as the network sees it: 8-bit RGB at the working resolution."""

import hashlib
import logging
import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from copy import copy
from dataclasses import replace
from math import ceil, floor
from pathlib import Path
from typing import Self

import numpy as np
from PIL import Image

from odet_edge.errors import SceneError
from odet_edge.options import Options
from odet_edge.scenes.bands import choose_bands
from odet_edge.scenes.georeference import Georeference
from odet_edge.scenes.info import SceneInfo
from odet_edge.scenes.mosaic import mosaic_parts
from odet_edge.scenes.raster import Raster
from odet_edge.scenes.rendering import Patch, Rendering
from odet_edge.scenes.sources import SceneSource, open_raster
from odet_edge.scenes.survey import Survey
from odet_edge.scenes.window import Window

log = logging.getLogger(__name__)

LONGEST_SIDE = 2_000_000
_STORED_PIXELS_PER_READ = 4 << 20


def scene_id(path: Path) -> str:
    """Tells files of one name apart, without showing where they are kept."""
    return hashlib.sha256(os.fsencode(os.path.realpath(path))).hexdigest()[:16]


@contextmanager
def open_scene(
    source: SceneSource,
    options: Options | None = None,
    sensors: Iterable[str] = (),
    rendering: Rendering | None = None,
) -> Iterator["Scene"]:
    """Open a scene at its native resolution. It is sampled only when its pixels are first needed.

    `sensors` are those that the model was trained on: the keys of its spec's `gsd_ranges`.
    """
    with ExitStack() as resources:
        scene = Scene(source, open_raster(source, resources), options or Options(), rendering)
        scene.expect_sensors(sensors)
        yield scene


class Scene:
    """One thread may use it at a time."""

    def __init__(
        self, source: SceneSource, raster: Raster, options: Options, rendering: Rendering | None
    ) -> None:
        if max(raster.width, raster.height) > LONGEST_SIDE:
            raise SceneError(f"{raster.name} is over {LONGEST_SIDE:,} pixels on a side: split it")
        self.name, self.width, self.height = raster.name, raster.width, raster.height
        self.georeference = _georeference(raster, options)
        is_path = isinstance(source, str | os.PathLike) and not mosaic_parts(source)
        self._source = Path(raster.name).absolute() if is_path else source
        self._native = self._stored = raster
        pixel_size = (options.pixel_size, options.pixel_size) if options.pixel_size else None
        if self.georeference:
            pixel_size = self.georeference.pixel_size(self.width / 2, self.height / 2)
        bands = choose_bands(raster, options.bands)
        self._survey = Survey(raster, bands, options, pixel_size, rendering=rendering)

    @property
    def info(self) -> SceneInfo:
        """What is known so far: the stretch is not, until a pixel has been read."""
        native, rendering = self._native, self._survey.rendering
        return SceneInfo(
            self._source,
            os.fsencode(Path(self.name).name).decode(errors="replace"),
            native.width,
            native.height,
            self.georeference,
            bands=tuple(band + 1 for band in (rendering or self._survey).bands.shown),
            stretch=rendering.stretch if rendering else None,
            scale=(self.width / native.width, self.height / native.height),
            pixel_size=self.pixel_size(),
            acquired=native.acquired,
            rendering=rendering,
        )

    def expect_sensors(self, sensors: Iterable[str]) -> None:
        """Name the sensors that the model was trained on, before any pixel is read."""
        self._survey.model_sensors = tuple(sensors)

    def pixel_size(self) -> tuple[float, float] | None:
        """The metres across and down a native pixel, from the georeference or the options."""
        return self._survey.pixel_size

    def sensor_kind(self) -> str:
        """Either "optical" or "sar". The scene is sampled only if nothing states which."""
        return self._survey.sensor()

    def why_blank(self) -> str | None:
        """Why there is nothing to see in the pixels that were read, if that is so."""
        return self._survey.why_blank()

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
        rendering = self._survey.rendering_for(self._stored, window)
        if rendering is not None:
            return rendering.read(self._stored, window)
        shape = window.height, window.width
        return Patch(np.zeros((*shape, 3), np.uint8), np.zeros(shape, bool))


def _georeference(raster: Raster, options: Options) -> Georeference | None:
    georeference = raster.georeference
    if georeference is None:
        return None
    if options.pixel_size:
        log.warning("%s is georeferenced, so --pixel-size does not apply to it", raster.name)
    if georeference.rpc_height is None:
        return georeference
    return replace(georeference, height=options.height)
