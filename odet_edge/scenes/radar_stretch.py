"""The stretch of radar amplitude: the sea ends up dark, and ships near white."""

import numpy as np

from odet_edge.scenes.sampling import quantiles, split_cells
from odet_edge.scenes.stretch import Stretch

_WHITE_OVER_SEA = (7, 12)  # as in the pictures that the models learned from
_CELL = 8  # px: enough to average speckle out, which leaves texture


def fit_radar_stretch(amplitude: np.ndarray) -> Stretch:
    """From `[N, H, W]` patches. Ships are too few for a percentile, so the sea sets the level."""
    rows = amplitude.reshape(len(amplitude), -1)
    levels = np.nanmean(rows, axis=1)
    is_calm = levels < _open_sea_level(amplitude, levels) / 2
    sea = abs(float(np.percentile(levels[~is_calm], 25))) or 1
    values = rows[~is_calm].ravel()
    bright, peak = quantiles(values, [0.999, 1]).tolist()
    is_clipped = np.count_nonzero(values == peak) >= 8 and 2 * sea < peak < 100 * sea
    high = peak if is_clipped else float(np.clip(bright, *np.multiply(_WHITE_OVER_SEA, sea)))
    return Stretch(0, high, "sar", background=sea if is_calm.any() else None)


def _open_sea_level(amplitude: np.ndarray, levels: np.ndarray) -> float:
    """The level of the brighter patches that have no texture: land has some, and the sea none."""
    means = split_cells(amplitude, _CELL).mean(axis=(2, 3))
    low, high = quantiles(means, [0.1, 0.9])
    texture = (high - low) / np.maximum(high + low, 1e-30)
    is_whole = np.isfinite(means).mean(axis=1) > 0.25
    if not is_whole.any():
        return 0
    is_even = is_whole & (texture <= 1.5 * np.percentile(texture[is_whole], 20) + 0.02)
    return float(np.percentile(levels[is_even], 80))
