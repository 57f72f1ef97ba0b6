"""The stretch of an optical scene: its ground fills the range, whatever else is in view."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from odet_edge.scenes.raster import Masked
from odet_edge.scenes.sampling import quantiles, split_cells
from odet_edge.scenes.stretch import Stretch

_DULL_SPAN = 170  # an 8-bit scene that spans fewer grey levels is dark or hazy
_LARGEST_8_BIT_GAIN = 6  # more would show the steps between its grey levels
_CELL = 8  # px: a cloud or a glare covers whole cells, and a boat's highlights do not
_GLARE = 1.3  # times the ground's white: anything dimmer does the stretch little harm
_CLOUD_GREY = 0.8  # of white, to which cloud and snow are lowered
_SMOOTH = 0.03  # the grain of cloud, at most, over its level
_FLAT = 0.35  # the range within a cell of cloud or snow, at most, over its level
_LEAST_SPAN_IN_SPREADS = 3  # on open sea, so that its waves fill a third of the range at most
_SPAN_IN_GRAINS = 150  # on open sea, so that its noise is under two grey levels


@dataclass(frozen=True)
class _Tones:
    """The brightness of some patches, leaving out stray pixels."""

    darkest: float
    median: float
    brightest: float
    variation: float  # from the darkest to the brightest grey, which leaves out colour
    grain: float

    @classmethod
    def measure(cls, stack: np.ndarray, grey: np.ndarray, grains: np.ndarray) -> Self:
        shares = [0.001, 0.5, 0.9995]
        darkest, median, brightest = quantiles(stack.ravel(), shares).tolist()
        variation = float(np.ptp(quantiles(grey.ravel(), shares)))
        return cls(darkest, median, brightest, variation, float(np.median(grains)))

    @property
    def is_featureless(self) -> bool:
        """Whether there is little but noise, or swell that is faint beside the level: open sea."""
        is_faint = self.variation < 0.2 * self.median
        return self.variation <= (40 if is_faint else 9) * self.grain

    def stretch(self) -> Stretch:
        spread = self.brightest - self.darkest
        if self.is_featureless:
            # The sea stays calm, at a quarter of the range, with room above it for ships.
            headroom = 4 * abs(self.median)
            # A large offset in the values would flatten ships, so the grain caps the headroom.
            span = max(_LEAST_SPAN_IN_SPREADS * spread, min(headroom, _SPAN_IN_GRAINS * self.grain))
            if span == 0:  # a sample of one value
                span = headroom or 1
            return Stretch(self.median - span / 4, self.median + 3 * span / 4, "optical")
        low = self.darkest - spread / 8  # takes off most haze or offset, and leaves shadows grey
        return Stretch(max(low, 0) if self.darkest >= 0 else low, self.brightest, "optical")


def fit_optical_stretch(stack: np.ndarray) -> Stretch:
    """From `[N, H, W, bands]` patches of brightness."""
    grey = _grey(stack)
    grains = _grains(stack)
    whole = _Tones.measure(stack, grey, grains).stretch()
    clear = _clear_patches(stack, grey, grains, whole.low)
    if clear is None:
        return whole
    ground = _Tones.measure(stack[clear], grey[clear], grains[clear]).stretch()
    span = ground.high - ground.low
    if whole.high < ground.low + _GLARE * span:
        return whole
    return replace(ground, background=ground.low + _CLOUD_GREY * span)


def is_dull(patches: Sequence[Masked]) -> bool:
    """Whether 8-bit patches span few grey levels. Pure black and white may be a border or text."""
    lows = []
    highs = []
    for values, valid in patches:
        data = values if valid is None else values[valid]
        lows.append(int(data.min()))
        highs.append(int(data.max()))
        if lows[-1] > 0 and highs[-1] < 255 and highs[-1] - lows[-1] >= _DULL_SPAN:
            return False  # as most scenes show at once
    if np.mean(np.equal(highs, 255)) > 0.5:
        return False
    low = min((low for low in lows if low > 0), default=0)
    return max((high for high in highs if high < 255), default=255) - low < _DULL_SPAN


def fit_dull_stretch(stack: np.ndarray) -> Stretch | None:
    """For a dark or hazy 8-bit scene. Open sea is rightly dull, and gets none."""
    tones = _Tones.measure(stack, _grey(stack), _grains(stack))
    stretch = tones.stretch()
    if tones.is_featureless or tones.brightest - tones.darkest >= _DULL_SPAN:
        return None
    return replace(stretch, high=max(stretch.high, stretch.low + 255 / _LARGEST_8_BIT_GAIN))


def _clear_patches(
    stack: np.ndarray, grey: np.ndarray, grains: np.ndarray, black: float
) -> np.ndarray | None:
    """The patches with no cloud, snow or glare, if others have some.

    Those are brighter throughout a whole cell than the highlights of the clear patches.
    """
    floors, ranges = _brightest_cells(grey - black)
    lows, medians, peaks = quantiles(grey.reshape(len(grey), -1), [0.02, 0.5, 0.998]) - black
    floors = np.where(np.isnan(floors), lows, floors)
    for threshold in np.quantile(floors, np.linspace(0.2, 1, 33), method="lower"):
        clear = floors <= threshold
        white = np.percentile(peaks[clear], 90)
        covered = floors > _GLARE * white
        if not covered.any():
            return None
        contrast = np.percentile((peaks - lows)[clear], 75)
        has_detail = contrast > max(white / 3, 9 * np.median(grains[clear]))
        # Land beside empty water is also brighter throughout, but it is not smooth.
        is_smooth = np.median(grains[covered] / (np.abs(medians[covered]) + 1e-30)) < _SMOOTH
        is_past_the_ground = white <= _GLARE * threshold or np.mean(clear | covered) > 0.9
        # Nor is it flat, which tells it from cloud where the water has waves for detail.
        is_flat = np.median(ranges[covered] / np.abs(floors[covered])) < _FLAT
        if is_past_the_ground and ((has_detail and is_flat) or is_smooth):
            # A patch that only a sliver of cloud reaches is no clearer.
            return np.asarray(~covered & (peaks <= 1.5 * white) if has_detail else ~covered & clear)
    return None


def _brightest_cells(grey: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The darkest value and the range of each patch's cell whose darkest value is highest."""
    cells = split_cells(grey, _CELL)
    floors = cells.min(axis=(2, 3))
    brightest = cells[np.arange(len(cells)), np.nan_to_num(floors, nan=-np.inf).argmax(axis=1)]
    return brightest.min(axis=(1, 2)), np.nan_to_num(np.ptp(brightest, axis=(1, 2)))


def _grey(stack: np.ndarray) -> np.ndarray:
    return np.asarray((stack[..., 0] + stack[..., stack.shape[-1] // 2] + stack[..., -1]) / 3)


def _grains(stack: np.ndarray) -> np.ndarray:
    """Each patch's mean step between pixels two apart: neighbours share noise once resampled."""
    grey = _grey(stack[:, ::2])
    steps = np.abs(grey[:, :, 2:] - grey[:, :, :-2])
    counts = np.count_nonzero(~np.isnan(steps), axis=(1, 2))
    return np.asarray(np.nansum(steps, axis=(1, 2)) / np.maximum(counts, 1))
