"""The Python interface."""

import logging
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from numbers import Integral
from os import PathLike
from typing import Any

import numpy as np
from PIL import Image

from odet_edge.detections import Detections
from odet_edge.errors import OptionError
from odet_edge.files import StrPath, require_replaceable
from odet_edge.formats.preview import check_preview_name, save_preview
from odet_edge.inference.model_file import ModelFile, locate
from odet_edge.inference.onnx_network import OnnxNetwork, open_network
from odet_edge.inference.passes import Progress
from odet_edge.inference.pipeline import Pipeline
from odet_edge.inference.providers import usable_cores
from odet_edge.inference.side_by_side import side_by_side
from odet_edge.options import Options
from odet_edge.scenes import Scene, SceneSource, open_scene
from odet_edge.scenes.folders import mosaic_of
from odet_edge.selection import require_metres
from odet_edge.spec import ModelSpec

log = logging.getLogger(__name__)

_MOST_THREADS = 1024


class Detector:
    """A loaded model. Threads may share one, and it can be pickled to other machines.

    `model` is a file or the name of a bundled model; None is the starter. `provider` is "auto",
    "cpu", "cuda" or "coreml". `threads` defaults to every core that the process may use.
    """

    def __init__(
        self, model: StrPath | None = None, provider: str = "auto", threads: int | None = None
    ) -> None:
        if threads is not None and not (
            isinstance(threads, Integral) and 1 <= threads <= _MOST_THREADS
        ):
            raise OptionError(f"threads must be from 1 to {_MOST_THREADS}, not {threads!r}")
        self._asked: tuple[str, int | None] = provider, threads
        self._network = open_network(
            lambda chosen: ModelFile.read(locate(model, chosen)),
            provider,
            threads or usable_cores(),
        )

    @property
    def spec(self) -> ModelSpec:
        """The model's classes, defaults and licence."""
        return self._network.model.spec

    @property
    def provider(self) -> str:
        """The provider in use: "cpu", "cuda" or "coreml"."""
        return self._network.provider

    @property
    def network(self) -> OnnxNetwork:
        return self._network

    def detect(
        self,
        scene: SceneSource | Sequence[StrPath],
        score: float | None = None,
        *,
        classes: Sequence[str] | None = None,
        tile: int | None = None,
        overlap: int | None = None,
        gsd: float | None = None,
        scale: float | None = None,
        aoi: Any = None,
        exclude: Any = None,
        length: Sequence[float | None] | None = None,
        bands: Sequence[int] | None = None,
        range: Sequence[float] | None = None,
        stretch: str = "auto",
        units: str | None = None,
        pixel_size: float | None = None,
        height: float | None = None,
        exhaustive: bool = False,
        mosaic: bool = False,
        preview: StrPath | None = None,
        overwrite: bool = False,
        progress: Progress | None = None,
    ) -> Detections:
        """Find the objects in a file, a product, an RGB or grey array, or a PIL image.

        The keywords are the options of `odet-edge detect`. `progress(done, total)` is called
        after each window, and may raise to stop the work. With `mosaic`, the scene is a folder or
        a list of paths.
        """
        options = Options(
            score=score,
            classes=classes,
            tile=tile,
            overlap=overlap,
            gsd=gsd,
            scale=scale,
            aoi=aoi,
            exclude=exclude,
            length=length,
            bands=bands,
            range=range,
            stretch=stretch,
            units=units,
            pixel_size=pixel_size,
            height=height,
            exhaustive=exhaustive,
        )
        if preview is not None:
            check_preview_name(preview)
            require_replaceable(preview, overwrite=overwrite)
        source: Any = mosaic_of(scene) if mosaic else scene
        with open_scene(source, options) as opened:
            found = self.run(opened, options, progress)
        if preview is not None:
            save_preview(found, preview, overwrite=overwrite)
        return found

    def detect_many(
        self, scenes: Iterable[SceneSource], score: float | None = None, **settings: Any
    ) -> Iterator[Detections]:
        """`detect` on each scene, in order. A list's small files share the cores, which is faster.

        A generator is advanced only after each result, so it may reuse one path or one buffer.
        """
        options = Options(score, **settings)

        def search(
            source: SceneSource, progress: Progress | None, scenes_at_once: int
        ) -> Detections:
            with open_scene(source, options) as scene:
                return self.run(scene, options, progress, scenes_at_once)

        if isinstance(scenes, str | PathLike):
            raise OptionError("detect_many takes a list of scenes, not one path")
        if not isinstance(scenes, Collection):
            yield from (search(_snapshot(scene), None, 1) for scene in scenes)
            return
        with closing(side_by_side(search, scenes, self._network.concurrency)) as pending:
            yield from (result(None) for _, result in pending)

    def run(
        self,
        scene: Scene,
        options: Options,
        progress: Progress | None = None,
        scenes_at_once: int = 1,
    ) -> Detections:
        """`detect`, on an open scene, which may be one of several that share the cores."""
        record = self.record(options)
        scene.expect_sensors(self.spec.gsd_ranges)
        if options.length is not None:
            require_metres(scene.info)
        if scene.georeference and options.height is None:
            _say_rpc_height(scene.name, scene.georeference.rpc_height)
        workers = self._network.workers(scenes_at_once)
        found = Pipeline(self._network, self.spec, options, workers).run(scene, progress)
        if not len(found) and (cause := scene.why_blank()):
            log.warning("%s: %s", scene.name, cause)
        return replace(found, record=record)

    def record(self, options: Options) -> dict[str, Any]:
        """What results keep of this model and these options, which are checked against it."""
        settings = Pipeline(self._network, self.spec, options).settings()
        return {"model": self._network.model.identity, "options": settings}

    def __getstate__(self) -> tuple[ModelFile, tuple[str, int | None]]:
        return self._network.model, self._asked  # the weights travel too: a worker needs no file

    def __setstate__(self, state: tuple[ModelFile, tuple[str, int | None]]) -> None:
        model, self._asked = state
        provider, threads = self._asked
        self._network = open_network(lambda _: model, provider, threads or usable_cores())


def _snapshot(scene: SceneSource) -> SceneSource:
    """A copy of pixels in memory, which a result shows again in its preview or report."""
    return scene.copy() if isinstance(scene, np.ndarray | Image.Image) else scene


def _say_rpc_height(name: str, height: float | None) -> None:
    if height is not None:
        log.warning(
            "%s: positions from its RPCs take the ground to be at %.0f m (see --height)",
            name,
            height,
        )
