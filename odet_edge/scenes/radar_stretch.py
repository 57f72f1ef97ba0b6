"""The stretch of radar amplitude: the sea ends up dark, and ships near white."""

import numpy as np

from odet_edge.scenes.sampling import quantiles, split_cells
from odet_edge.scenes.stretch import Stretch

_WHITE_OVER_SEA = (7, 12)  # as in the pictures that the models learned from
_CELL = 8  # px: enough to average speckle out, which leaves texture


def fit_radar_stretch(amplitude: np.ndarray, is_log_picture: bool) -> Stretch:
    """From `[N, H, W]` patches. Ships are too few for a percentile, so the sea sets the level.

    What was already clipped for display keeps its white, unless that is a log picture's, which
    can lie far above the ships.
    """
    rows = amplitude.reshape(len(amplitude), -1)
    levels = np.nanmean(rows, axis=1)
    is_calm = levels < _open_sea_level(amplitude, levels) / 2
    sea = abs(float(np.percentile(levels[~is_calm], 25))) or 1
    values = rows[~is_calm].ravel()
    bright, peak = quantiles(values, [0.999, 1]).tolist()
    high = float(np.clip(bright, *np.multiply(_WHITE_OVER_SEA, sea)))
    if _is_clipped(values, peak) and 2 * sea < peak < (high if is_log_picture else 100 * sea):
        high = peak
    return Stretch(0, high, "sar", background=sea if is_calm.any() else None)


def _is_clipped(values: np.ndarray, peak: float) -> bool:
    return bool(np.count_nonzero(values == peak) >= 8)


def _open_sea_level(amplitude: np.ndarray, levels: np.ndarray) -> float:
    """The level of the brighter patches that have no texture: land has some, and the sea none."""
    means = split_cells(amplitude, _CELL).mean(axis=(2, 3))
    low, high = quantiles(means, [0.1, 0.9])
    texture = (high - low) / np.maximum(high + low, 1e-30)
    is_candidate = np.isfinite(means).mean(axis=1) > 0.25
    peak = float(np.nanmax(amplitude))
    if _is_clipped(amplitude, peak):  # which takes the texture out of bright land too
        is_candidate &= levels < peak / 3
    if not is_candidate.any():
        return 0
    is_even = is_candidate & (texture <= 1.5 * np.percentile(texture[is_candidate], 20) + 0.02)
    return float(np.percentile(levels[is_even], 80))
