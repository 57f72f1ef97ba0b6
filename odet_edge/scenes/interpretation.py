"""What a scene's numbers mean, resolved once.

Each fact comes from the first of these that gives it: an option, the metadata, the model's own
sensor, and a guess from the pixels.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from odet_edge.options import Options
from odet_edge.scenes.bands import Bands
from odet_edge.scenes.metadata import COLOURS
from odet_edge.scenes.raster import Raster
from odet_edge.scenes.speckle import Speckle

OPTION = "option"
METADATA = "metadata"
MODEL = "model"
GUESS = "guess"

_LARGEST_DECIBELS = 300  # above any product's, and its amplitude fits in float32
_SPECKLE_DECIBELS = (2.0, 6.0)  # the deviation of speckle, from five looks to one
# In dB, speckle deviates this much with 200 looks, and where rounding has clipped its darkest part.
_LEAST_DEVIATION = 0.3
_LARGEST_DEVIATION = 24
_TARGET_DECIBELS = 20  # how far above the sea a picture for display turns white
_JPEG_CHROMA_SHARE = 0.015  # of the brightness, by which JPEG makes a grey picture's bands differ
_DARK_SEA = 24  # an 8-bit sea under this grey is as models know it, however it was scaled


@dataclass(frozen=True)
class Interpretation:
    """A stored value times `scale`, plus `offset`, is a quantity in `units`."""

    sensor: str  # "optical" or "sar"
    units: str | None = None  # of radar: "amplitude", "power" or "db"
    scale: tuple[float, ...] = (1,)  # one for all the bands that are shown, or one for each
    offset: tuple[float, ...] = (0,)
    fill: tuple[float, ...] = ()  # stored values that stand for no data
    sources: dict[str, str] = field(default_factory=dict)  # where each of these came from

    def quantity(self, values: np.ndarray) -> np.ndarray:
        """Stored values in `units`, as a new float32 array."""
        values = values.astype(np.float32)
        if self.scale != (1,):
            values *= np.array(self.scale, np.float32)
        if self.offset != (0,):
            values += np.array(self.offset, np.float32)
        return values

    def linear(self, values: np.ndarray) -> np.ndarray:
        """Stored values as optical brightness or radar amplitude, in a new float32 array."""
        values = self.quantity(values)
        if self.units == "db":
            np.minimum(values, _LARGEST_DECIBELS, out=values)
            values *= np.float32(np.log(10) / 20)
            np.exp(values, out=values)
        elif self.units == "power":  # removing the noise floor leaves some of it negative
            np.sqrt(np.maximum(values, 0, out=values), out=values)
        return values


class Sample:
    """`[N, H, W, bands]` quantities, and what has been measured of them."""

    def __init__(self, quantities: np.ndarray) -> None:
        self.quantities = quantities

    @cached_property
    def speckle(self) -> Speckle | None:
        return Speckle.measure(self.quantities[..., 0])

    @cached_property
    def chroma(self) -> float:
        """How much more the bands differ, on average, than JPEG makes those of a grey picture."""
        if self.quantities.shape[-1] == 1:
            return 0
        pixels = self.quantities[:, ::4, ::4]
        differences = np.nansum(np.abs(pixels[..., 0] - pixels[..., 2]))
        differences += np.nansum(np.abs(pixels[..., 0] - pixels[..., 1]))
        excess = differences - _JPEG_CHROMA_SHARE * np.nansum(np.abs(pixels[..., 1]))
        return float(excess / max(1, np.isfinite(pixels[..., 1]).sum()))


def stated_sensor(
    raster: Raster, options: Options, model_sensors: Sequence[str]
) -> tuple[str, str] | None:
    """The sensor and where that came from, if it needs no guess."""
    if options.stretch != "auto":
        return options.stretch, OPTION
    if options.units:
        return "sar", OPTION
    if raster.dtype.kind == "c":
        return "sar", METADATA
    if raster.sensor:
        return raster.sensor, METADATA
    if len(model_sensors) == 1:
        return model_sensors[0], MODEL
    return None


def guess_sensor(raster: Raster, sample: Sample, pixel_size: tuple[float, float] | None) -> str:
    if sample.chroma > 0:
        is_radar = raster.dtype != np.uint8 and is_radar_composite(raster, sample)
    elif sample.speckle is None:
        is_radar = False
    else:
        is_submetre = pixel_size is not None and max(pixel_size) < 0.9
        is_radar = sample.speckle.is_radar(is_submetre, raster.dtype.kind in "iu")
    return "sar" if is_radar else "optical"


def stated_scaling(raster: Raster, bands: Bands) -> Interpretation:
    """The scale and offset of the shown bands, before anything else is known."""
    stated = [raster.band_metadata(band) for band in bands.shown]
    scale = tuple(band.scale for band in stated)
    offset = tuple(band.offset for band in stated)
    return Interpretation(
        "optical",
        scale=scale[:1] if len(set(scale)) == 1 else scale,
        offset=offset[:1] if len(set(offset)) == 1 else offset,
        sources={"scale": METADATA} if set(scale) != {1} or set(offset) != {0} else {},
    )


def with_radar_units(
    meaning: Interpretation, raster: Raster, band: int, options: Options, sample: Sample
) -> Interpretation:
    """`meaning` with the units of `band`, which is the first of `sample`."""
    speckle = sample.speckle
    is_scaled = "scale" in meaning.sources
    stated = "amplitude" if raster.dtype.kind == "c" else raster.band_metadata(band).units
    is_negative = speckle is not None and speckle.level < 0  # which only decibels can be
    if options.units:
        units, source = options.units, OPTION
    elif stated and (stated == "db" or not is_negative):
        units, source = stated, METADATA
    elif speckle is None:
        is_negative = bool(np.nansum(np.sign(sample.quantities)) < 0)
        units, source = "db" if is_negative else "amplitude", GUESS
    elif raster.dtype == np.uint8 and not is_scaled:
        units, source = "db" if _is_log_picture(speckle) else "amplitude", GUESS
    else:
        units, source = speckle.units(raster.dtype.kind in "iu" and not is_scaled), GUESS
    meaning = replace(meaning, units=units, sources=meaning.sources | {"units": source})
    if units != "db" or is_scaled or speckle is None:
        return meaning
    scale = _decibels_per_step(speckle, is_picture=raster.dtype == np.uint8)
    if scale == 1:
        return meaning
    return replace(meaning, scale=(scale,), sources=meaning.sources | {"scale": GUESS})


def is_radar_composite(raster: Raster, sample: Sample) -> bool:
    """Whether three different bands are polarisations, such as VV, VH and their ratio."""
    first, second, third = sample.quantities[:, ::4, ::4].reshape(-1, 3).T
    with np.errstate(all="ignore"):
        for ratio in (first - second, second - first, first / second, second / first):
            if np.mean(np.isclose(ratio, third, rtol=0.01)) > 0.9 * np.mean(np.isfinite(third)):
                return True
    speckle = sample.speckle
    if speckle is None:
        return False
    # Bands that are marked as colours need speckle beyond doubt.
    is_in_doubt = speckle.level > 0 and (speckle.least_contrast < 0.3 or speckle.whiteness < 0.8)
    if set(COLOURS) <= set(raster.roles) and is_in_doubt:
        return False
    return speckle.is_radar(is_submetre=True, is_integer=True)


def _is_log_picture(speckle: Speckle) -> bool:
    return speckle.level > _DARK_SEA and speckle.skewness < -0.05 and speckle.whiteness > 0.6


def _decibels_per_step(speckle: Speckle, is_picture: bool) -> float:
    """The scale of logarithmic values that state none."""
    if speckle.level < 0:  # whole decibels, tenths or hundredths, of a level above -60 dB
        return float(10 ** -np.ceil(np.log10(-speckle.level / 60))) if speckle.level < -100 else 1
    if (
        _LEAST_DEVIATION < speckle.deviation < _LARGEST_DEVIATION
        and speckle.level < 150
        and not is_picture
    ):
        return 1
    scale = _TARGET_DECIBELS / (speckle.peak - speckle.level)
    # With no bright target the peak is only speckle, which must not be spread over the whole range.
    return float(np.clip(scale, *np.divide(_SPECKLE_DECIBELS, speckle.deviation)))
