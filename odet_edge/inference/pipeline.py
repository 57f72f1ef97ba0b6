"""Scene -> windows -> network -> candidates -> merge -> Detections."""

import logging
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from odet_edge.detections import Detections
from odet_edge.errors import OptionError
from odet_edge.geometry import box_corners, transform_boxes
from odet_edge.inference import seams
from odet_edge.inference.network import Candidates, Network, pad_to
from odet_edge.inference.tiling import Tile, Tiling
from odet_edge.options import Options
from odet_edge.scenes import Patch, Scene
from odet_edge.scenes.area import Area
from odet_edge.scenes.resolution import working_scale
from odet_edge.spec import ModelSpec

log = logging.getLogger(__name__)

Progress = Callable[[int, int], object]  # windows done, windows in all

MOST_WINDOWS = 4_000_000


@dataclass(frozen=True)
class Pipeline:
    """A network with the options to run it under."""

    network: Network
    spec: ModelSpec
    options: Options

    @property
    def score(self) -> float:
        return self.spec.score_threshold if self.options.score is None else self.options.score

    @cached_property
    def tiling(self) -> Tiling:
        return Tiling.choose(self.spec, self.options)

    def settings(self) -> dict[str, Any]:
        """The options, with the model's defaults filled in."""
        return self.options.given() | {
            "score": self.score,
            "classes": [self.spec.classes[label] for label in self._wanted_labels()],
            "tile": self.tiling.size,
            "overlap": self.tiling.overlap,
        }

    def run(
        self, native: Scene, progress: Progress | None = None, alone: bool = True
    ) -> Detections:
        """A scene that is not `alone` shares the cores with others."""
        scene = native.scaled(*working_scale(native, self.spec, self.options))
        tiling = self.tiling
        if scene.width * scene.height > MOST_WINDOWS * (tiling.size - tiling.overlap) ** 2:
            raise OptionError(f"{scene.name} would take over {MOST_WINDOWS:,} windows: split it")
        tiles = tiling.tiles(scene.width, scene.height)
        area = None if self.options.aoi is None else Area(self.options.aoi, scene)
        if area and not (tiles := [tile for tile in tiles if area.touches(tile.window)]):
            log.warning("%s lies outside the aoi", scene.name)

        views = []
        for done, view in enumerate(self._search_all(scene, tiles, alone), 1):
            if view is not None:
                views.append(view)
            if progress:
                progress(done, len(tiles))
        found = seams.merge(views, self.spec)
        if area:
            found = found.take(area.contains(found.boxes[:, :2]))

        info = scene.info
        boxes = transform_boxes(found.boxes, [1 / info.scale[0], 0, 0, 0, 1 / info.scale[1], 0])
        return Detections(boxes, found.scores, found.labels, self.spec.classes, info)

    def _search_all(
        self, scene: Scene, tiles: Sequence[Tile], alone: bool
    ) -> Iterator[tuple[Tile, Candidates] | None]:
        """A result for each tile in order. This thread reads ahead while others run the network."""
        if len(tiles) == 1:
            yield self._search(tiles[0], scene.read(tiles[0].window), alone)
            return
        pending: deque[Future[tuple[Tile, Candidates] | None]] = deque()
        pool = ThreadPoolExecutor(self.network.concurrency)
        try:
            for tile in tiles:
                if scene.is_unwritten(tile.window):
                    yield None
                    continue
                pending.append(pool.submit(self._search, tile, scene.read(tile.window)))
                if len(pending) > self.network.concurrency:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            pool.shutdown(cancel_futures=True)

    def _search(
        self, tile: Tile, patch: Patch, alone: bool = False
    ) -> tuple[Tile, Candidates] | None:
        if _is_blank(patch.pixels):
            return None
        window = tile.window
        pixels = pad_to(patch.pixels, *self.tiling.input_shape(window))
        least = self._least_scores
        found = self.network(pixels, float(least.min()), alone)
        found = found.take(found.scores >= least[found.labels])
        found = found._replace(boxes=found.boxes.astype(float)).after_nms(self.spec)
        found = found.take(_on_data(found.boxes, patch, tile))
        found.boxes[:, :2] += window.left, window.top
        return tile, found.take(seams.owned(found.boxes, tile))

    @cached_property
    def _least_scores(self) -> np.ndarray:
        """Each class's threshold; out of reach for the classes that were not asked for."""
        own = self.spec.class_thresholds if self.options.score is None else {}
        least = np.full(len(self.spec.classes), 2, np.float32)
        for label in self._wanted_labels():
            least[label] = own.get(self.spec.classes[label], self.score)
        return least

    def _wanted_labels(self) -> list[int]:
        known = [name.casefold() for name in self.spec.classes]
        asked = self.options.classes or self.spec.classes
        if unknown := [name for name in asked if name.casefold() not in known]:
            raise OptionError(
                f"the model has no class {unknown[0]!r}: it has {', '.join(self.spec.classes)}"
            )
        return sorted({known.index(name.casefold()) for name in asked})


def _is_blank(pixels: np.ndarray) -> bool:
    """Whether the window is one flat colour, as nodata is. The first row usually tells."""
    row = pixels[0]
    return bool((row == row[0]).all() and (pixels == row).all())


def _on_data(boxes: np.ndarray, patch: Patch, tile: Tile) -> np.ndarray:
    """Which boxes, in window pixels, are centred in the scene and lie mostly on valid pixels."""
    size = np.array([tile.window.width, tile.window.height])
    is_cut = np.isfinite(tile.cuts)
    centres = boxes[:, :2]
    inside = ((centres >= 0) | is_cut[:2]).all(axis=1) & ((centres <= size) | is_cut[2:]).all(
        axis=1
    )
    if patch.valid is None:
        return np.asarray(inside)
    probes = np.concatenate([(box_corners(boxes) + centres[:, None]) / 2, centres[:, None]], axis=1)
    x, y = probes.clip(0, size - 1).astype(int).T
    return np.asarray(inside & (patch.valid[y, x].sum(axis=0) >= 3))
