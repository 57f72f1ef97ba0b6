"""Which bands to show the network, and which of their pixels a mask or NaN rules out."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from odet_edge.errors import OptionError
from odet_edge.scenes.metadata import COLOURS, POLARISATIONS
from odet_edge.scenes.raster import Masked, Raster
from odet_edge.scenes.sampling import in_any_band, sample_patches
from odet_edge.scenes.window import Window

log = logging.getLogger(__name__)

_TRUE_COLOUR = ("b4", "b3", "b2")  # of Sentinel-2, and of Landsat 8 and 9
_SENTINEL_2_BAND_COUNTS = (12, 13)  # Level 2A has no cirrus band
FLOAT_FILL = 1e30  # the extremes of a float are fill, declared or not


@dataclass(frozen=True)
class Bands:
    """One or three bands, counted from 0, and the alpha band if there is one."""

    shown: tuple[int, ...]
    alpha: int | None = None

    def read(self, raster: Raster, window: Window) -> Masked:
        """The stored values: a palette's as colours, and complex ones as their magnitude."""
        wanted = self.shown if self.alpha is None else (*self.shown, self.alpha)
        stack, mask = raster.read(wanted, window)
        if stack.dtype.kind == "c":
            stack = np.abs(stack)
        values = stack[..., : len(self.shown)]
        masks = [mask]
        if self.alpha is not None:
            masks.append(stack[..., -1] > 0)
        if values.dtype.kind == "f":
            masks.append(~in_any_band(~(np.abs(values) < np.float32(FLOAT_FILL))))
        if raster.palette is not None:
            if raster.nodata is not None:
                masks.append(values[..., 0] != raster.nodata)
            colours = raster.palette.take(values[..., 0], axis=0, mode="clip")
            values = colours[..., :3]
            masks.append(colours[..., 3] > 0)
        holed = [mask for mask in masks if mask is not None and not mask.all()]
        return values, np.logical_and.reduce(holed) if holed else None


def choose_bands(raster: Raster, asked: Sequence[int] | None) -> Bands:
    """The bands that were `asked` for, counted from 1, or else those that the file suggests."""
    roles = raster.roles
    if asked is None:
        return Bands(_marked_bands(roles) or _likely_bands(raster))
    if max(asked) > len(roles):
        raise OptionError(f"{raster.name} has no band {max(asked)}: it has {len(roles)}")
    return Bands(tuple(band - 1 for band in asked))


def with_alpha(raster: Raster, bands: Bands) -> Bands:
    """GDAL calls any fourth 8-bit band alpha, near-infrared too. True alpha is mostly opaque."""
    if "alpha" not in raster.roles[1:] or (alpha := raster.roles.index("alpha", 1)) in bands.shown:
        return bands
    both = Bands((bands.shown[0], bands.shown[0], alpha))
    patches = sample_patches(raster, lambda window: both.read(raster, window), count=32)
    values = np.concatenate([np.zeros(0), *(patch[..., 2].ravel() for patch, _ in patches)])
    values = values[values > 0]
    is_transparency = not len(values) or np.mean(values == values.max()) > 0.5
    return replace(bands, alpha=alpha) if is_transparency else bands


def _marked_bands(roles: Sequence[str]) -> tuple[int, ...]:
    for names in (*((name,) for name in POLARISATIONS), COLOURS):
        if set(names) <= set(roles):
            return tuple(map(roles.index, names))
    if len(roles) in _SENTINEL_2_BAND_COUNTS and set(_TRUE_COLOUR) <= set(roles):
        return tuple(map(roles.index, _TRUE_COLOUR))
    return ()


def _likely_bands(raster: Raster) -> tuple[int, ...]:
    roles = raster.roles
    others = [band for band, role in enumerate(roles) if role != "alpha" or band == 0]
    if set(_TRUE_COLOUR) <= set(roles):
        shown = tuple(map(roles.index, _TRUE_COLOUR))
    elif len(roles) in _SENTINEL_2_BAND_COUNTS:
        shown = (3, 2, 1)
    else:
        shown = tuple(others[: 3 if len(others) >= 3 else 1])
    if len(others) > 1:
        log.warning(
            "%s: its %d bands are not marked red, green and blue; using %s (see --bands)",
            raster.name,
            len(roles),
            ",".join(str(band + 1) for band in shown),
        )
    return shown
