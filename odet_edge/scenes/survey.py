"""Choosing a scene's rendering, from its options, its metadata and a sample of its pixels."""

import logging
from dataclasses import dataclass, replace

import numpy as np

from odet_edge.options import Options
from odet_edge.scenes.bands import FLOAT_FILL, Bands, with_alpha
from odet_edge.scenes.fill import find_fill, is_fill
from odet_edge.scenes.interpretation import (
    GUESS,
    METADATA,
    Interpretation,
    Sample,
    guess_sensor,
    is_radar_composite,
    stated_scaling,
    stated_sensor,
    with_radar_units,
)
from odet_edge.scenes.optical_stretch import fit_dull_stretch, fit_optical_stretch, is_dull
from odet_edge.scenes.radar_stretch import fit_radar_stretch
from odet_edge.scenes.raster import Masked, Raster
from odet_edge.scenes.rendering import Rendering
from odet_edge.scenes.sampling import (
    FULL_SAMPLE,
    border_patches,
    has_data,
    in_any_band,
    is_searched_whole,
    sample_patches,
    spread_patches,
    stack_patches,
)
from odet_edge.scenes.stretch import Stretch
from odet_edge.scenes.window import Window

log = logging.getLogger(__name__)

_DARK_JPEG_TINT = 2  # grey levels by which the bands of a nearly black radar picture may differ
_GLANCE = 16  # patches: enough to tell that an 8-bit scene can be used as it is, as most can
_NEARLY_ALL = 0.98
_UNIT_NAMES = {"amplitude": "amplitude", "power": "power", "db": "decibels"}


@dataclass
class Survey:
    """Samples a scene once, and no sooner than it must."""

    raster: Raster
    bands: Bands
    options: Options
    pixel_size: tuple[float, float] | None
    model_sensors: tuple[str, ...] = ()
    rendering: Rendering | None = None
    _is_sparse: bool = False  # too large to search, and with no data where it was sampled

    def sensor(self) -> str:
        if stated := stated_sensor(self.raster, self.options, self.model_sensors):
            return stated[0]
        self.try_whole_scene()
        return self.rendering.interpretation.sensor if self.rendering else "optical"

    def rendering_for(self, stored: Raster, window: Window) -> Rendering | None:
        """The rendering, to read this window. None while a sparse scene has shown no data."""
        self.try_whole_scene()
        if self.rendering is None and has_data(*self.bands.read(stored, window)):
            factor = self.raster.width / stored.width
            self.rendering = self._choose(near=Window(*(int(side * factor) for side in window)))
        return self.rendering

    def why_blank(self) -> str | None:
        if (rendering := self.rendering) is None:
            return None
        patches = spread_patches(self.raster, lambda w: rendering.read(self.raster, w), _GLANCE)
        greys = [
            (pixels[..., 1] if valid is None else pixels[..., 1][valid]).ravel()
            for pixels, valid in patches
        ]
        counts = np.sort(np.bincount(np.concatenate([np.zeros(0, int), *greys]), minlength=2))
        if counts.sum() == 0 or counts[-2:].sum() < _NEARLY_ALL * counts.sum():
            return None
        return "its pixels are nearly all of one or two grey levels (see --range and --units)"

    def try_whole_scene(self) -> None:
        if self.rendering is None and not self._is_sparse:
            self.bands = with_alpha(self.raster, self.bands)
            self.rendering = self._choose(near=None)
            self._is_sparse = self.rendering is None

    def _choose(self, near: Window | None) -> Rendering | None:
        is_picture = self._is_picture and self.options.stretch == "auto"
        count = _GLANCE if is_picture or self.options.range else FULL_SAMPLE
        patches = self._sample(self.bands, self._declared_fill, count, near)
        if not patches and near is None and not is_searched_whole(self.raster):
            return None
        guessed_fill = self._guess_fill(patches)
        fill = self._declared_fill + guessed_fill
        patches = [
            patch for patch in (_masked(p, guessed_fill) for p in patches) if has_data(*patch)
        ]

        bands, meaning, stack = self._interpret(patches)
        if fill:
            source = GUESS if guessed_fill else METADATA
            meaning = replace(meaning, fill=fill, sources=meaning.sources | {"fill": source})
        if self.options.range:  # which is in stored values
            meaning = replace(meaning, units=None, scale=(1,), offset=(0,))
            stretch: Stretch | None = Stretch(
                self.options.range[0], self.options.range[1], "stated"
            )
        elif is_picture:
            stretch = self._fit_picture(bands, meaning, patches, near)
        else:
            stretch = _fit(meaning, stack)
        rendering = Rendering(bands, meaning, stretch)
        self._report(rendering)
        return rendering

    @property
    def _is_picture(self) -> bool:
        return self.raster.dtype == np.uint8 or self.raster.palette is not None

    @property
    def _declared_fill(self) -> tuple[float, ...]:
        nodata = self.raster.nodata
        # Reading the bands already masks NaN, the extremes of a float and a palette's nodata.
        if nodata is None or not abs(nodata) < FLOAT_FILL or self.raster.palette is not None:
            return ()
        return (nodata,)

    def _sample(
        self, bands: Bands, fill: tuple[float, ...], count: int, near: Window | None
    ) -> list[Masked]:
        def read(window: Window) -> Masked:
            return _masked(bands.read(self.raster, window), fill)

        return sample_patches(self.raster, read, count, near)

    def _guess_fill(self, patches: list[Masked]) -> tuple[float, ...]:
        if self._is_picture or self.options.range:  # black and white borders do those no harm
            return ()
        borders = border_patches(self.raster, lambda window: self.bands.read(self.raster, window))
        found = find_fill([*borders, *patches])
        return tuple(value for value in found if value not in self._declared_fill)

    def _interpret(self, patches: list[Masked]) -> tuple[Bands, Interpretation, np.ndarray]:
        """The bands to show, what they mean, and the sample of their stored values."""
        raster = self.raster
        bands = self.bands
        stack = stack_patches(patches, 3 if raster.palette is not None else len(bands.shown))
        meaning = stated_scaling(raster, bands)
        sample = Sample(meaning.quantity(stack))
        stated = stated_sensor(raster, self.options, self.model_sensors)
        sensor, source = stated or (guess_sensor(raster, sample, self.pixel_size), GUESS)
        tint = _DARK_JPEG_TINT if self._is_picture else 0
        is_colour = sensor == "sar" and sample.chroma > tint
        if is_colour and source != GUESS and not is_radar_composite(raster, sample):
            self._warn_of_optical("is in colour")
        elif sensor == "optical":
            self._warn_of_optical("is optical")
        elif is_colour and not self.options.bands and raster.palette is None:
            index = _co_polarised(sample.quantities)
            bands = replace(bands, shown=(bands.shown[index],))
            stack = stack[..., index, None]
            sample = Sample(sample.quantities[..., index, None])
            meaning = stated_scaling(raster, bands)
            meaning = replace(meaning, sources=meaning.sources | {"bands": GUESS})
        if sensor == "sar":
            meaning = with_radar_units(meaning, raster, bands.shown[0], self.options, sample)
        sources = {"sensor": source} | meaning.sources
        return bands, replace(meaning, sensor=sensor, sources=sources), stack

    def _fit_picture(
        self, bands: Bands, meaning: Interpretation, glance: list[Masked], near: Window | None
    ) -> Stretch | None:
        """8-bit pixels are used as they are, unless they are dull, or radar that is not linear."""
        if meaning.sensor == "sar":
            if meaning.units == "amplitude":
                return None
        elif not (self.model_sensors and glance and is_dull(glance)):
            return None
        patches = self._sample(bands, meaning.fill, FULL_SAMPLE, near)
        if not patches or (meaning.sensor == "optical" and not is_dull(patches)):
            return None
        stack = stack_patches(patches, patches[0][0].shape[2])
        if meaning.sensor == "sar":
            return _fit(meaning, stack)
        stack[~in_any_band(stack != 255)] = np.nan
        stack = _data_only(stack)
        return fit_dull_stretch(meaning.linear(stack)) if len(stack) else None

    def _warn_of_optical(self, finding: str) -> None:
        if self.model_sensors == ("sar",):
            log.warning("%s %s, and this model knows only radar", self.raster.name, finding)

    def _report(self, rendering: Rendering) -> None:
        """One line, with each guess that changed the pixels and the option that overrides it."""
        meaning = rendering.interpretation
        stretch = rendering.stretch
        guessed = {name for name, source in meaning.sources.items() if source == GUESS}
        is_fitted = stretch is not None and stretch.kind != "stated"
        guesses = []
        if is_fitted and "sensor" in guessed and len(rendering.bands.shown) == 1:
            guesses.append(f"{'radar' if meaning.sensor == 'sar' else 'optical'} (see --stretch)")
        if "bands" in guessed:
            guesses.append(f"band {rendering.bands.shown[0] + 1} is co-polarised (see --bands)")
        if is_fitted and "units" in guessed:
            step = f", {meaning.scale[0]:.3g} to a step" if "scale" in guessed else ""
            guesses.append(f"{_UNIT_NAMES[meaning.units or '']}{step} (see --units)")
        if fill := [v for v in meaning.fill if v != 0 and v not in self._declared_fill]:
            guesses.append(f"{' and '.join(f'{v:g}' for v in fill)} is no data (see --range)")
        is_unasked = self._is_picture and self.options.stretch == "auto"
        if is_fitted and is_unasked and meaning.sensor == "optical":
            guesses.append("dark or hazy (--range 0,255 leaves it as it is)")
        parts = [f"guessed {', '.join(guesses)}"] if guesses else []
        if is_fitted:
            quantity = "amplitude" if meaning.units else f"{self.raster.dtype} pixels"
            parts.append(f"{quantity} stretched from {stretch}")
        if parts:
            level = logging.WARNING if guesses else logging.INFO
            log.log(level, "%s: %s", self.raster.name, "; ".join(parts))


def _fit(meaning: Interpretation, stack: np.ndarray) -> Stretch:
    is_zero_data = meaning.units == "db" and 0 not in meaning.fill
    levels = meaning.linear(stack if is_zero_data else _data_only(stack))
    if not len(levels):
        return Stretch(0, 255, meaning.sensor)
    if meaning.sensor == "sar":
        is_log_picture = meaning.sources.get("scale") == GUESS and np.nanmin(stack) >= 0
        return fit_radar_stretch(levels[..., 0], is_log_picture)
    return fit_optical_stretch(levels)


def _data_only(stack: np.ndarray) -> np.ndarray:
    """Without pure 0, which surrounds many scenes, and without the patches that leaves empty."""
    is_data = in_any_band(stack != 0) & ~np.isnan(stack[..., 0])
    return np.where(is_data[..., None], stack, np.nan)[is_data.any(axis=(1, 2))]


def _masked(patch: Masked, fill: tuple[float, ...]) -> Masked:
    """Without its fill. Zeros stay, as they are a part of the speckle of a dark sea."""
    values, valid = patch
    if not (fill := tuple(value for value in fill if value != 0)):
        return patch
    is_data = ~is_fill(values, fill)
    if is_data.all():
        return patch
    return values, is_data if valid is None else valid & is_data


def _co_polarised(quantities: np.ndarray) -> int:
    """Which of a composite's first two bands: the co-polarised one is the brighter."""
    first, second = np.nanmean(quantities[..., :2], axis=(0, 1, 2))
    return int(second > first)
