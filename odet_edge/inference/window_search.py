"""Searching one window."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from odet_edge.geometry import box_corners
from odet_edge.inference import seams
from odet_edge.inference.network import Candidates, Network, pad_to
from odet_edge.inference.scales import LEAST_SUPPORT
from odet_edge.inference.skipping import EMPTY, UNSCREENED, Region, Screening, screen
from odet_edge.inference.tiling import Tile, Tiling
from odet_edge.scenes import Patch, Window
from odet_edge.spec import CoarsePass, ModelSpec, Skipping

_LEAST_VALID_PROBES = 3  # of five in a box: its centre, and halfway to each corner


@dataclass(frozen=True)
class WindowSearch:
    network: Network
    spec: ModelSpec
    tiling: Tiling
    thresholds: np.ndarray  # by label
    skipping: Skipping | None = None
    shortest: float = 0  # px: shorter boxes are dropped

    def for_coarse_pass(self, coarse_pass: CoarsePass) -> Self:
        """With low thresholds, as even a weak box there speaks for one of the full pass."""
        thresholds = np.minimum(self.thresholds, LEAST_SUPPORT)
        shortest = coarse_pass.shortest / coarse_pass.factor
        return replace(self, thresholds=thresholds, shortest=shortest)

    def screen(self, tile: Tile, coarse: Patch) -> Screening:
        """What to search in a window, from its coarse copy."""
        if self.skipping is None or self.spec.coarse_pass is None:
            return UNSCREENED
        if _is_blank(coarse.pixels):
            return EMPTY
        threshold = self.skipping.threshold
        return screen(self.network, coarse.pixels, tile.window, self.spec.coarse_pass, threshold)

    def __call__(
        self, tile: Tile, patch: Patch, regions: Sequence[Region] | None = None
    ) -> Candidates | None:
        """The boxes that the window owns, in pixels of its pass."""
        window = tile.window
        if regions is not None:
            found = Candidates.concatenate([self._in_region(patch, region) for region in regions])
        elif _is_blank(patch.pixels):
            return None
        else:
            found = self._candidates(patch.pixels, window)
        found = found.take(found.boxes[:, 2] >= self.shortest)
        if not len(found.scores):
            return None
        found = found.after_nms(self.spec)
        found = found.take(_is_in_scene(found.boxes, tile) & _is_on_data(found.boxes, patch))
        found.boxes[:, :2] += window.left, window.top
        return found.take(seams.owned(found.boxes, tile))

    def _in_region(self, patch: Patch, region: Region) -> Candidates:
        found = self._candidates(patch.pixels[region.area.slices], region.area)
        found.boxes[:, :2] += region.area.left, region.area.top
        return found.take(region.holds(found.boxes))

    def _candidates(self, pixels: np.ndarray, window: Window) -> Candidates:
        padded = pad_to(pixels, *self.tiling.input_shape(window))
        found = self.network(padded, float(self.thresholds.min())).above(self.thresholds)
        return found._replace(boxes=found.boxes.astype(float))


def _is_blank(pixels: np.ndarray) -> bool:
    """Whether the window is one flat colour, as nodata is. The first row usually tells."""
    row = pixels[0]
    return bool((row == row[0]).all() and (pixels == row).all())


def _is_in_scene(boxes: np.ndarray, tile: Tile) -> np.ndarray:
    """By their centres, in window pixels. The scene goes on past a cut."""
    centres = boxes[:, :2]
    is_cut = np.isfinite(tile.cuts)
    is_after_start = (centres >= 0) | is_cut[:2]
    is_before_end = (centres <= [tile.window.width, tile.window.height]) | is_cut[2:]
    return np.asarray((is_after_start & is_before_end).all(axis=1))


def _is_on_data(boxes: np.ndarray, patch: Patch) -> np.ndarray:
    """Which boxes, in window pixels, lie mostly on valid pixels."""
    if patch.valid is None:
        return np.ones(len(boxes), bool)
    height, width = patch.valid.shape
    centres = boxes[:, None, :2]
    probes = np.concatenate([(box_corners(boxes) + centres) / 2, centres], axis=1)
    x, y = probes.clip(0, [width - 1, height - 1]).astype(int).T
    return np.asarray(patch.valid[y, x].sum(axis=0) >= _LEAST_VALID_PROBES)
