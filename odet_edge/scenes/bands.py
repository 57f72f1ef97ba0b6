"""Which bands to show the network, and which of their pixels hold data."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from odet_edge.errors import OptionError
from odet_edge.scenes.raster import Raster
from odet_edge.scenes.sampling import Masked, in_any_band, sample_patches
from odet_edge.scenes.window import Window

log = logging.getLogger(__name__)

POLARISATIONS = ("hh", "vv", "hv", "vh")  # co-polarised first: the usual view of the sea


@dataclass(frozen=True)
class Bands:
    """One or three bands, counted from 0, and the alpha band if there is one."""

    shown: tuple[int, ...]
    alpha: int | None = None

    def read(self, raster: Raster, window: Window) -> Masked:
        wanted = self.shown if self.alpha is None else (*self.shown, self.alpha)
        stack = raster.read(wanted, window)
        values = stack[..., : len(self.shown)]
        masks = [raster.read_mask(window)]
        if self.alpha is not None:
            masks.append(stack[..., -1] > 0)
        if raster.nodata is not None:  # a dark pixel can touch the value in one band
            masks.append(in_any_band(values != raster.nodata))
        if values.dtype.kind == "f":
            # The extremes of float32 are fill values, whether or not the file declares them.
            masks.append(~in_any_band(~(np.abs(values) < np.float32(1e30))))
        if raster.palette is not None:
            colours = raster.palette.take(values[..., 0], axis=0, mode="clip")
            values = colours[..., :3]
            masks.append(colours[..., 3] > 0)
        holed = [mask for mask in masks if mask is not None and not mask.all()]
        return values, np.logical_and.reduce(holed) if holed else None

    def sample(self, raster: Raster) -> list[Masked]:
        return sample_patches(raster, lambda window: self.read(raster, window))


def choose_bands(raster: Raster, asked: Sequence[int] | None) -> Bands:
    """The bands that were `asked` for, counted from 1, or else those the file calls colour."""
    roles = raster.roles
    alpha = roles.index("alpha") if "alpha" in roles[1:] else None
    if asked is not None:
        if max(asked) > len(roles):
            raise OptionError(f"{raster.name} has no band {max(asked)}: it has {len(roles)}")
        shown = tuple(band - 1 for band in asked)
    elif {"red", "green", "blue"} <= set(roles):
        shown = tuple(roles.index(colour) for colour in ("red", "green", "blue"))
    else:
        others = [band for band in range(len(roles)) if band != alpha]
        radar = [roles.index(name) for name in POLARISATIONS if name in roles]
        shown = tuple(radar[:1] or others[: 3 if len(others) >= 3 else 1])
        if len(others) > 1:
            log.warning(
                "%s: its %d bands are not marked red, green and blue; using %s (see --bands)",
                raster.name,
                len(roles),
                ",".join(str(band + 1) for band in shown),
            )
    bands = Bands(shown)
    if alpha is None or alpha in shown or not _is_transparency(raster, alpha):
        return bands
    return replace(bands, alpha=alpha)


def _is_transparency(raster: Raster, band: int) -> bool:
    """GDAL calls any fourth 8-bit band alpha, near-infrared too. True alpha is mostly opaque."""
    patches = [values[values > 0] for values, _ in Bands((band,)).sample(raster)]
    values = np.concatenate([np.zeros(0), *patches])
    return not len(values) or bool(np.mean(values == values.max()) > 0.5)
