"""A scene as the network sees it: 8-bit RGB at the working resolution."""

import hashlib
import logging
import os
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from copy import copy
from dataclasses import replace
from pathlib import Path
from typing import Self

import numpy as np

from odet_edge.errors import SceneError
from odet_edge.options import Options
from odet_edge.scenes.bands import choose_bands
from odet_edge.scenes.georeference import Georeference
from odet_edge.scenes.info import SceneInfo
from odet_edge.scenes.mosaic import mosaic_parts
from odet_edge.scenes.raster import FileRaster, Raster
from odet_edge.scenes.rendering import Patch, Rendering, packed
from odet_edge.scenes.resampling import Resampling
from odet_edge.scenes.sources import SceneSource, open_raster
from odet_edge.scenes.survey import Survey
from odet_edge.scenes.window import Window

log = logging.getLogger(__name__)

LONGEST_SIDE = 2_000_000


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
        raster = open_raster(source, resources)
        if isinstance(raster, FileRaster):
            from odet_edge.scenes.shared_raster import SharedRaster  # GDAL is slow to import

            raster = SharedRaster(raster, resources)
        scene = Scene(source, raster, options or Options(), rendering)
        scene.expect_sensors(sensors)
        yield scene


def reopen_scene(info: SceneInfo) -> AbstractContextManager["Scene"]:
    """A result's scene, as it was searched."""
    if info.source is None:
        raise SceneError(f"the pixels of {info.name} are no longer at hand")
    return open_scene(info.source, info.options(), rendering=info.rendering)


class Scene:
    """Threads may read a window at the same time once `prepare` has passed it."""

    def __init__(
        self, source: SceneSource, raster: Raster, options: Options, rendering: Rendering | None
    ) -> None:
        if max(raster.width, raster.height) > LONGEST_SIDE:
            raise SceneError(f"{raster.name} is over {LONGEST_SIDE:,} pixels on a side: split it")
        self.name = raster.name
        self.width = raster.width
        self.height = raster.height
        self.georeference = _georeference(raster, options)
        is_path = isinstance(source, str | os.PathLike) and not mosaic_parts(source)
        self._source = Path(raster.name).absolute() if is_path else source
        self._native = raster
        self._stored = raster  # what is read: the native pixels, or an overview
        pixel_size = (options.pixel_size, options.pixel_size) if options.pixel_size else None
        if self.georeference:
            pixel_size = self.georeference.pixel_size(self.width / 2, self.height / 2)
        bands = choose_bands(raster, options.bands)
        self._survey = Survey(raster, bands, options, pixel_size, rendering=rendering)

    @property
    def info(self) -> SceneInfo:
        """What is known so far: the stretch is not, until a pixel has been read."""
        native = self._native
        rendering = self._survey.rendering
        bands = rendering.bands if rendering else self._survey.bands
        return SceneInfo(
            self._source,
            os.fsencode(Path(self.name).name).decode(errors="replace"),
            native.width,
            native.height,
            self.georeference,
            bands=tuple(band + 1 for band in bands.shown),
            stretch=rendering.stretch if rendering else None,
            scale=(self.width / native.width, self.height / native.height),
            pixel_size=self.pixel_size(),
            acquired=native.acquired,
            rendering=rendering,
        )

    def expect_sensors(self, sensors: Iterable[str]) -> None:
        """Name the sensors that the model was trained on, before any pixel is read."""
        self._survey.model_sensors = tuple(sensors)

    def sample_with(self, threads: int) -> None:
        """Let this many threads read the sample that decides the stretch."""
        self._native.threads = threads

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
        return packed(self.read(Window(0, 0, self.width, self.height)).pixels)

    def is_unwritten(self, window: Window) -> bool:
        """Whether the window is known, with no reading, to be a hole in a sparse file."""
        return self._stored.is_unwritten(self._resampling.source_area(window))

    def prepare(self, window: Window) -> bool:
        """Choose the stretch if that is still to do. False if neither it nor any pixel is there.

        A huge scene that is nearly all nodata takes its stretch from the first window with data.
        """
        self._survey.try_whole_scene()
        if self._survey.rendering is None and not self.is_unwritten(window):
            self.read(window)
        return self._survey.rendering is not None

    def read(self, window: Window) -> Patch:
        resampling = self._resampling
        if resampling.source_size == resampling.size:
            return self._read_stored(window)
        pixels = np.zeros((window.height, window.width, 3), np.uint8)
        valid = np.zeros((window.height, window.width), bool)
        for part in resampling.parts(window):
            if not self.is_unwritten(part):
                stored = self._read_stored(resampling.source_area(part))
                patch = resampling.apply(stored, part)
                place = part.relative_to(window).slices
                pixels[place] = packed(patch.pixels)
                valid[place] = True if patch.valid is None else patch.valid
        return Patch(pixels, None if valid.all() else valid)

    def drop_cache(self) -> None:
        """Free the memory of the decoded pixels that were kept for later reads."""
        self._native.drop_cache()

    @property
    def _resampling(self) -> Resampling:
        return Resampling((self._stored.width, self._stored.height), (self.width, self.height))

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
