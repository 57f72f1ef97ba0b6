"""What the noise in a band shows: whether it is radar, and in which units.

Speckle of L looks multiplies the signal, and has a known shape. With `variation` the standard
deviation over the mean:

| units     | variation     | skewness             |
|-----------|---------------|----------------------|
| power     | 1 / sqrt(L)   | 2 x variation        |
| amplitude | 0.5 / sqrt(L) | about 1 x variation  |
| decibels  | any           | below 0              |

An optical sensor's noise is symmetric, and weak beside the signal where the scene is bright.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from odet_edge.scenes.sampling import split_cells

_CELL = 16  # px
_MOST_CELLS = 512


@dataclass(frozen=True)
class Speckle:
    """Statistics of a band's most even cells, where there is little but noise."""

    level: float
    deviation: float
    skewness: float
    whiteness: float  # the step between near pixels over `deviation`: 1.13 for white noise
    least_contrast: float  # that step over the level, in the smoothest cells of the whole band
    least_step: float  # that step itself, in those cells
    growth: float  # the power of the level that noise grows with: 0.5 for photons, 1 for speckle
    peak: float  # of the whole band

    @classmethod
    def measure(cls, stack: np.ndarray) -> Self | None:
        """From `[N, H, W]` patches. None if they hold no whole cell with data."""
        cells = split_cells(stack, _CELL).reshape(-1, _CELL * _CELL)
        cells = cells[:: len(cells) // _MOST_CELLS | 1]
        # Clipping, as at black or at a fill value, would distort the shape. NaN fails this too.
        above_floor = np.count_nonzero(cells > cells.min(axis=1, keepdims=True), axis=1)
        cells = cells[above_floor > cells.shape[1] // 2]
        if not len(cells):
            return None
        levels = cells.mean(axis=1)
        centred = cells - levels[:, None]
        largest = np.abs(centred).max(axis=1)
        centred /= largest[:, None]  # or cubes could overflow
        squares = centred * centred
        variances = squares.mean(axis=1)
        skewness = np.einsum("ij,ij->i", squares, centred) / cells.shape[1] / variances**1.5
        deviations = np.sqrt(variances) * largest
        steps = _steps(cells)
        whiteness = steps / deviations
        even = whiteness >= np.median(whiteness)
        contrast = steps / np.maximum(np.abs(levels), steps / 100 + 1e-30)
        bright = np.argsort(levels)[-(len(levels) // 10 + 1) :]
        return cls(
            level=_quantile(levels[even], 0.5),
            deviation=_quantile(deviations[even], 0.5),
            skewness=_quantile(skewness[even], 0.5),
            whiteness=_quantile(whiteness[even], 0.5),
            least_contrast=min(_quantile(contrast, 0.05), _quantile(contrast[bright], 0.2)),
            least_step=_quantile(steps, 0.05),
            growth=_growth(levels[even], steps[even]),
            peak=float(np.nanmax(stack)),
        )

    @property
    def variation(self) -> float:
        return self.deviation / abs(self.level) if self.level else np.inf

    def is_radar(self, is_submetre: bool, is_integer: bool) -> bool:
        return self._is_radar_in_decibels(is_integer) or self._is_linear_radar(is_submetre)

    def _is_radar_in_decibels(self, is_integer: bool) -> bool:
        if -60 < self.level < -3:  # noise floors lie above -50 dB, and land below -3 dB
            return True
        # Logarithms make speckle as strong in the smoothest place as anywhere. The more looks,
        # the weaker the skew, which is then trusted only in pure noise or in what looks like dB.
        uniformity = self.least_step / self.deviation
        if uniformity > 0.8 and self.whiteness > 1:
            return self.skewness < -0.1
        if self.whiteness < 0.6:
            return self.whiteness > 0.5 and self.skewness < -0.7
        is_like_decibels = not is_integer and 0.5 < self.deviation < 6 and self.level < 130
        if uniformity > 0.45:
            return self.skewness < (-0.05 if is_like_decibels else -0.38) or self.level < -60
        return self.skewness < (-0.35 if is_like_decibels and uniformity > 0.3 else -0.7)

    def _is_linear_radar(self, is_submetre: bool) -> bool:
        if self.level <= 0 or self.skewness < 0.4 * self.variation:
            return False
        if self.least_contrast > 0.3:  # no usable optical scene is this noisy where it is bright
            return True
        # Photon noise has the shape of speckle, but grows more slowly, is weaker than that of
        # one look, and comes with no targets this bright.
        if self.growth < 0.7 and self.variation < 0.4 and self.peak < 30 * self.level:
            return False
        # Radar that fine has few looks, so strong speckle. Coarser radar may have many.
        if is_submetre:
            return self.least_contrast > 0.22
        return self.least_contrast > (0.08 if self.whiteness > 0.9 else 0.15)

    def units(self, is_integer: bool) -> str:
        """Of a band that is radar."""
        # Amplitude with 50 looks still varies by 0.07, and has targets at twice the sea's level.
        is_compressed = self.variation < 0.07 and self.peak < 2 * self.level
        if self.level <= 0 or self.skewness < -0.05 or is_compressed:
            return "db"
        has_power_peaks = self.peak > 15 * self.level  # ships are 10 dB above the sea or more
        if self.skewness < (1.3 if has_power_peaks else 1.55) * self.variation:
            return "amplitude"
        # Texture skews amplitude too, so the tail alone does not show power.
        if is_integer:  # products of integers are amplitude, whose variation is 0.52 at most
            return "power" if self.variation > 0.7 else "amplitude"
        is_too_faint = self.level < 0.03  # as calibrated amplitude, under -30 dB
        return "power" if self.variation > 0.38 or is_too_faint else "amplitude"


def _steps(cells: np.ndarray) -> np.ndarray:
    """The mean step between pixels two apart, as neighbours share their noise once resampled.

    It is taken across or down, whichever is the smoother.
    """
    down = np.abs(cells[:, 2 * _CELL :] - cells[:, : -2 * _CELL]).mean(axis=1)
    is_within_a_row = np.arange(cells.shape[1] - 2) % _CELL < _CELL - 2
    across = np.abs(cells[:, 2:] - cells[:, :-2])
    totals = np.einsum("ij,j->i", across, is_within_a_row.astype(np.float32))
    return np.asarray(np.minimum(down, totals / np.count_nonzero(is_within_a_row)))


def _growth(levels: np.ndarray, steps: np.ndarray) -> float:
    """From the darker third of the cells to the brighter. 1 if their levels are too alike."""
    order = np.argsort(levels)
    third = len(order) // 3 + 1
    dark_level, dark_step = _medians(levels[order[:third]], steps[order[:third]])
    bright_level, bright_step = _medians(levels[order[-third:]], steps[order[-third:]])
    if min(dark_level, dark_step, bright_step) <= 0 or bright_level < 1.3 * dark_level:
        return 1
    return float(np.log(bright_step / dark_step) / np.log(bright_level / dark_level))


def _medians(*columns: np.ndarray) -> list[float]:
    return [_quantile(column, 0.5) for column in columns]


def _quantile(values: np.ndarray, share: float) -> float:
    return float(np.sort(values)[int(share * len(values))])
