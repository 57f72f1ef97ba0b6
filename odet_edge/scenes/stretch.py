"""Bringing brightness or amplitude to the 8 bits that models are trained on."""

from dataclasses import dataclass

import numpy as np

from odet_edge.scenes.local_level import local_level, per_pixel

# Calm water within 3 dB of the sea's level is left as it is, and from 6 dB is raised to it.
_CALM_SHARES = (0.5, 0.7)
_LARGEST_GAIN = 40  # 32 dB, which is past any sensor's noise floor


@dataclass(frozen=True)
class Stretch:
    """`low` becomes 0 and `high` 255, in every band alike, so colours keep their balance.

    With a `background`, the gain is local. Radar is raised to that level where the sea is darker,
    and an optical scene is lowered to it where cloud or snow is brighter.
    """

    low: float
    high: float
    kind: str  # "optical", "sar" or "stated"
    background: float | None = None

    def apply(self, levels: np.ndarray, valid: np.ndarray | None) -> np.ndarray:
        """8-bit pixels from `[H, W, bands]` floats, which are overwritten."""
        levels -= self.low
        gain = 255 / (self.high - self.low)
        if self.background is None:
            levels *= gain
        else:
            gains = gain * self._local_gains(levels, valid, self.background - self.low)
            levels *= per_pixel(gains, *levels.shape[:2])[..., None]
        levels += 0.5
        return levels.clip(0, 255, out=levels).astype(np.uint8)

    def _local_gains(
        self, levels: np.ndarray, valid: np.ndarray | None, background: float
    ) -> np.ndarray:
        middle_band = levels[..., levels.shape[2] // 2]
        shares = local_level(middle_band, valid, background) / background
        if self.kind != "sar":
            return np.asarray(1 / np.maximum(shares, 1))
        gains = 1 / np.maximum(shares, 1 / _LARGEST_GAIN)
        weights = np.interp(shares, _CALM_SHARES, (1, 0)).astype(np.float32)
        return np.asarray(1 + weights * (gains - 1))

    def __str__(self) -> str:
        local = "" if self.background is None else ", with local gain"
        return f"{self.low:.6g} to {self.high:.6g} ({self.kind}{local})"
