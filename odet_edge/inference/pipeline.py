"""Scene -> windows -> network -> candidates -> merge -> Detections."""

from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np

from odet_edge.detections import Detections
from odet_edge.geometry import transform_boxes
from odet_edge.inference import seams
from odet_edge.inference.class_limits import ClassLimits, in_proportion, wanted_classes
from odet_edge.inference.network import Candidates, Network
from odet_edge.inference.passes import Progress, Views, run_passes
from odet_edge.inference.plan import plan_tiles
from odet_edge.inference.scales import merge_scales
from odet_edge.inference.tiling import Tiling
from odet_edge.inference.window_search import WindowSearch
from odet_edge.inference.workers import Workers
from odet_edge.options import Options
from odet_edge.scenes import Scene
from odet_edge.scenes.resolution import working_scale
from odet_edge.selection import select
from odet_edge.spec import ModelSpec, Skipping

_OUT_OF_REACH = 2  # as a threshold


@dataclass(frozen=True)
class Pipeline:
    """A network with the options to run it under."""

    network: Network
    spec: ModelSpec
    options: Options
    workers: Workers | None = None  # without them, windows are searched in turn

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

    def run(self, native: Scene, progress: Progress | None = None) -> Detections:
        workers = self.workers or Workers(1, lambda _: self.network)
        native.sample_with(workers.threads)
        scene = native.scaled(*working_scale(native, self.spec, self.options))
        limits = ClassLimits.in_scene(scene, self.spec, self.options)
        plan = plan_tiles(scene, self.tiling, self.spec, self.options)

        is_worth_screening = len(plan.read) > 1 and not workers.has_fixed_shape
        skipping = self._skipping if is_worth_screening else None
        thresholds = self._thresholds(limits)
        search = WindowSearch(self.network, self.spec, self.tiling, thresholds, skipping)
        views = run_passes(scene, plan, search, workers, progress)
        scene.drop_cache()  # merging a crowded scene needs the room
        found = self._merged(views, scene, limits, thresholds)

        info = scene.info
        scale_x, scale_y = info.scale
        boxes = transform_boxes(found.boxes, [1 / scale_x, 0, 0, 0, 1 / scale_y, 0])
        detections = Detections(boxes, found.scores, found.labels, self.spec.classes, info)
        return select(detections, self.options.aoi, self.options.exclude, self.options.length)

    def _merged(
        self, views: Views, scene: Scene, limits: ClassLimits, thresholds: np.ndarray
    ) -> Candidates:
        found = limits.possible(seams.merge(views.full, self.spec))
        if self.spec.coarse_pass is None:
            return found
        coarse = seams.merge(views.coarse, self.spec)
        coarse.boxes[:, :4] *= self.spec.coarse_pass.factor
        found = merge_scales(found, limits.possible(coarse), self.spec, thresholds)
        if scene.pixel_size() is None and self.options.scale is None:
            found = in_proportion(found, self.spec)
        return found.take(limits.wanted[found.labels])

    @property
    def _skipping(self) -> Skipping | None:
        """The export measured what it loses only at the model's own thresholds."""
        score = self.options.score
        is_lowered = score is not None and score < self.spec.thresholds().max()
        return None if self.options.exhaustive or is_lowered else self.spec.skipping

    def _thresholds(self, limits: ClassLimits) -> np.ndarray:
        thresholds = self.spec.thresholds()
        if self.options.score is not None:
            thresholds[:] = self.options.score
        # A class that was not asked for can still tell that a box is only a part of its object.
        is_needed = limits.visible if self.spec.coarse_pass else limits.wanted
        thresholds[~is_needed] = _OUT_OF_REACH
        return thresholds
