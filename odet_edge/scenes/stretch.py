"""Bringing deep pixels to the 8 bits that models are trained on, once for the whole scene."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from odet_edge.scenes.bands import POLARISATIONS
from odet_edge.scenes.raster import Raster
from odet_edge.scenes.sampling import Masked, in_any_band

_RADAR_WORDS = re.compile(
    r"\bSAR\b|sentinel-?1\b|polari[sz]ation|radarsat|terrasar|iceye|sigma_?0|gamma_?0",
    re.IGNORECASE,
)
_CELL = 16  # px
_SPECKLE = 0.07  # the contrast between near pixels that radar has even where it is smoothest


@dataclass(frozen=True)
class Stretch:
    """`low` becomes 0 and `high` 255, in every band alike, so colours keep their balance."""

    low: float
    high: float
    kind: str
    decibels: bool = False  # if so, values become amplitudes first

    def apply(self, values: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):  # fill values overflow, and are masked afterwards
            levels = _amplitude(values) if self.decibels else values.astype(np.float32)
            levels -= self.low
            levels *= 255 / (self.high - self.low)
            levels += 0.5
            return levels.clip(0, 255, out=levels).astype(np.uint8)

    def __str__(self) -> str:
        unit = ", amplitude from dB" if self.decibels else ""
        return f"{self.low:.6g} to {self.high:.6g} ({self.kind}{unit})"


def fit_stretch(raster: Raster, patches: Sequence[Masked], kind: str) -> Stretch:
    """A stretch from `Bands.sample`'s patches. `kind` is "auto", "optical" or "sar"."""
    samples = [_data_only(*patch) for patch in patches]
    if not samples:
        return Stretch(0, 255, "empty")
    if kind == "auto":
        kind = sensor_kind(raster, patches)
    if kind == "optical":
        return Stretch(*_optical_range(samples), kind)
    decibels = _in_decibels(samples)
    amplitudes = [_amplitude(sample) for sample in samples] if decibels else samples
    return Stretch(0, _radar_ceiling(amplitudes), kind, decibels)


def sensor_kind(raster: Raster, patches: Sequence[Masked]) -> str:
    """Tell "sar" from "optical" by the file's metadata, or else by speckle."""
    if set(raster.roles) & set(POLARISATIONS) or _RADAR_WORDS.search(raster.metadata):
        return "sar"
    if not patches or has_colour(patches):
        return "optical"
    samples = [_data_only(*patch) for patch in patches]
    if _in_decibels(samples):
        samples = [_amplitude(sample) for sample in samples]
    return "sar" if _least_contrast(samples) > _SPECKLE else "optical"


def has_colour(patches: Sequence[Masked]) -> bool:
    return any(not np.array_equal(v[..., 0], v[..., -1], equal_nan=True) for v, _ in patches)


def _least_contrast(samples: Sequence[np.ndarray]) -> float:
    """How much near pixels differ, relative to their level, in the scene's smoothest cells."""
    cells = []
    for sample in samples:
        rows, columns = (side // _CELL for side in sample.shape[:2])
        grid = sample[: rows * _CELL, : columns * _CELL, 0].reshape(rows, _CELL, columns, _CELL)
        cells.append(grid.swapaxes(1, 2).reshape(-1, _CELL, _CELL))
    stack = np.concatenate(cells)
    stack = np.nan_to_num(stack[np.isfinite(stack).mean(axis=(1, 2)) > 0.5])
    steps = (np.abs(v[:, 2:] - v[:, :-2]).mean(axis=(1, 2)) for v in (stack, stack.swapaxes(1, 2)))
    contrast = np.minimum(*steps) / np.abs(stack).mean(axis=(1, 2))
    return float(np.percentile(contrast, 5)) if len(contrast) else 0


def _optical_range(samples: Sequence[np.ndarray]) -> tuple[float, float]:
    darkest, middle, brightest = _extent(samples)
    spread = brightest - darkest
    greys = [(s[..., :1] + s[..., s.shape[2] // 2, None] + s[..., -1:]) / 3 for s in samples]
    variation, grain = np.ptp(_extent(greys)), float(np.median([_grain(grey) for grey in greys]))
    # Open sea spans little but its own noise. It stays dark and calm, with room above for ships.
    if variation <= 9 * grain or (variation < 0.2 * middle and variation <= 40 * grain):
        span = max(3 * spread, min(4 * abs(middle), 150 * grain)) or 4 * abs(middle) or 1
        return middle - span / 4, middle + 3 * span / 4
    low = darkest - spread / 8  # takes off most haze and any offset, and leaves shadows grey
    return max(low, 0) if darkest >= 0 else low, brightest


def _radar_ceiling(samples: Sequence[np.ndarray]) -> float:
    """Ships are too few for a percentile to find, so the sea sets the level: it ends up dark."""
    values = np.concatenate([_finite(sample) for sample in samples])
    sea = abs(float(np.percentile([_finite(sample).mean() for sample in samples], 25))) or 1
    peak = float(values.max())
    if (values == peak).sum() >= 8 and 2 * sea < peak < 100 * sea:
        return peak  # already clipped for display
    return float(np.clip(np.percentile(values, 99.9), 7 * sea, 12 * sea))


def _extent(samples: Sequence[np.ndarray]) -> list[float]:
    """The darkest, the median and the brightest value, leaving out stray pixels."""
    # A SIMD sort is four times as fast as `percentile`.
    values = np.sort(np.concatenate([_finite(sample) for sample in samples]))
    return [float(values[round(share * (len(values) - 1))]) for share in (0.001, 0.5, 0.9995)]


def _data_only(values: np.ndarray, valid: np.ndarray | None) -> np.ndarray:
    """The patch in float, with NaN for nodata and for pixels that are 0 in every band."""
    has_data = in_any_band(values != 0) & (True if valid is None else valid)
    return np.where(has_data[..., None], values, np.nan).astype(np.float32)


def _finite(sample: np.ndarray) -> np.ndarray:
    return np.asarray(sample[np.isfinite(sample)])


def _grain(sample: np.ndarray) -> float:
    """The mean step between pixels two apart: neighbours share their noise once resampled."""
    steps = _finite(np.abs(sample[:, 2:] - sample[:, :-2]))
    return float(steps.mean()) if len(steps) else 0.0


def _in_decibels(samples: Sequence[np.ndarray]) -> bool:
    return bool(-60 < np.median([_finite(sample).mean() for sample in samples]) < -3)


def _amplitude(decibels: np.ndarray) -> np.ndarray:
    return np.asarray(10 ** (decibels.astype(np.float32).clip(max=200) / 20))
