"""Scene -> windows -> network -> candidates -> merge -> Detections."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from odet_edge.detections import Detections
from odet_edge.geometry import box_corners, transform_boxes
from odet_edge.inference import seams
from odet_edge.inference.class_limits import ClassLimits, wanted_classes
from odet_edge.inference.coarse_windows import CoarseWindows
from odet_edge.inference.network import Candidates, Network, pad_to
from odet_edge.inference.plan import Plan, plan_tiles
from odet_edge.inference.scales import merge_scales
from odet_edge.inference.tiling import Tile, Tiling
from odet_edge.options import Options
from odet_edge.scenes import Patch, Scene, Window
from odet_edge.scenes.resolution import working_scale
from odet_edge.selection import select
from odet_edge.spec import ModelSpec

Progress = Callable[[int, int], object]  # windows done, windows in all

_OUT_OF_REACH = 2  # as a threshold


class _Job(NamedTuple):
    tile: Tile
    patch: Patch | None  # None for a hole in the scene
    is_coarse: bool = False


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
        wanted = wanted_classes(self.spec, self.options)
        settings = self.options.given() | {
            "score": self.score,
            "classes": list(compress(self.spec.classes, wanted)),
            "tile": self.tiling.size,
            "overlap": self.tiling.overlap,
        }
        if self.options.score is None and self.spec.class_thresholds:
            settings["class_thresholds"] = self.spec.class_thresholds
        return settings

    def run(
        self, native: Scene, progress: Progress | None = None, alone: bool = True
    ) -> Detections:
        """A scene that is not `alone` shares the cores with others."""
        scene = native.scaled(*working_scale(native, self.spec, self.options))
        limits = ClassLimits.in_scene(scene, self.spec, self.options)
        plan = plan_tiles(scene, self.tiling, self.spec, self.options)
        total = len(plan.searched)

        views: dict[bool, list[tuple[Tile, Candidates]]] = {False: [], True: []}
        alone = alone and total == 1
        search = partial(self._search, thresholds=self._thresholds(limits), alone=alone)
        threads = self.network.concurrency if total > 1 else 0
        done = 0
        with closing(_in_order(search, self._jobs(scene, plan), threads)) as results:
            for job, found in results:
                if found is not None:
                    views[job.is_coarse].append((job.tile, found))
                done += not job.is_coarse
                if progress and not job.is_coarse:
                    progress(done, total)

        found = limits.possible(seams.merge(views[False], self.spec))
        if self.spec.coarse_pass:
            coarse = seams.merge(views[True], self.spec)
            coarse.boxes[:, :4] *= self.spec.coarse_pass.factor
            found = merge_scales(found, limits.possible(coarse), self.spec)
            found = found.take(limits.wanted[found.labels])

        info = scene.info
        boxes = transform_boxes(found.boxes, [1 / info.scale[0], 0, 0, 0, 1 / info.scale[1], 0])
        detections = Detections(boxes, found.scores, found.labels, self.spec.classes, info)
        return select(detections, self.options.aoi, self.options.exclude, self.options.length)

    def _thresholds(self, limits: ClassLimits) -> np.ndarray:
        thresholds = self.spec.thresholds()
        if self.options.score is not None:
            thresholds[:] = self.options.score
        # A class that was not asked for can still tell that a box is only a part of its object.
        is_needed = limits.visible if self.spec.coarse_pass else limits.wanted
        thresholds[~is_needed] = _OUT_OF_REACH
        return thresholds

    def _jobs(self, scene: Scene, plan: Plan) -> Iterator[_Job]:
        """Reads the tiles in turn. A coarse window follows the last of those that it is made of."""
        coarse = None
        if self.spec.coarse_pass:
            whole = Window(0, 0, scene.width, scene.height)
            parts = (tile.window for tile in plan.read)
            coarse = CoarseWindows(self.tiling, whole, self.spec.coarse_pass.factor, parts)
        for tile in plan.read:
            patch = None if scene.is_unwritten(tile.window) else scene.read(tile.window)
            if tile.window in plan.searched:
                yield _Job(tile, patch)
            if coarse:
                yield from (
                    _Job(*ready, is_coarse=True) for ready in coarse.add(tile.window, patch)
                )

    def _search(self, job: _Job, thresholds: np.ndarray, alone: bool) -> Candidates | None:
        """The boxes that this window owns, in pixels of its pass."""
        tile, patch, is_coarse = job
        if patch is None or _is_blank(patch.pixels):
            return None
        window = tile.window
        pixels = pad_to(patch.pixels, *self.tiling.input_shape(window))
        found = self.network(pixels, float(thresholds.min()), alone)
        found = found.take(found.scores >= thresholds[found.labels])
        if is_coarse and self.spec.coarse_pass:
            lengths = found.boxes[:, 2] * self.spec.coarse_pass.factor
            found = found.take(lengths >= self.spec.coarse_pass.shortest)
        if not len(found.scores):
            return None
        found = found._replace(boxes=found.boxes.astype(float)).after_nms(self.spec)
        found = found.take(_on_data(found.boxes, patch, tile))
        found.boxes[:, :2] += window.left, window.top
        return found.take(seams.owned(found.boxes, tile))


def _in_order(
    search: Callable[[_Job], Candidates | None], jobs: Iterable[_Job], threads: int
) -> Generator[tuple[_Job, Candidates | None]]:
    """Each job with its result. This thread reads ahead while others, if any, search."""
    if not threads:
        yield from ((job, search(job)) for job in jobs)
        return
    pending: deque[Future[tuple[_Job, Candidates | None]]] = deque()
    pool = ThreadPoolExecutor(threads)
    try:
        for job in jobs:
            if job.patch is None:
                yield job, None
                continue
            pending.append(pool.submit(lambda job: (job, search(job)), job))
            if len(pending) > threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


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
