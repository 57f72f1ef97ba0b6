"""Choosing the resolution at which a model sees a scene."""

import logging
from math import sqrt

from odet_edge.errors import OptionError
from odet_edge.options import LARGEST_SCALE, SMALLEST_SCALE, Options
from odet_edge.scenes.scene import Scene
from odet_edge.spec import ModelSpec

log = logging.getLogger(__name__)

_SQUARE_ENOUGH = 1.25
_FINE_ENOUGH = 0.9  # of the finest trained pixel: resampling by less would only blur
_MUCH_COARSER = 2


def working_scale(scene: Scene, spec: ModelSpec, options: Options) -> tuple[float, float]:
    """Working pixels per scene pixel, along rows and down columns."""
    if options.scale is not None:
        return options.scale, options.scale
    if spec.long_side and options.gsd is None:
        factor = spec.long_side / max(scene.width, scene.height)
        if factor < 1 / _MUCH_COARSER:
            log.warning(
                "%s: this model sees a whole scene at %d px, 1/%.0f of its size; --scale tiles it",
                *(scene.name, spec.long_side, 1 / factor),
            )
        return factor, factor
    pixel_size = scene.pixel_size()
    if pixel_size is None:
        if options.gsd is not None:
            raise OptionError(
                f"{scene.name} is not georeferenced, so --gsd needs --pixel-size; or use --scale"
            )
        return 1, 1
    across, down = pixel_size
    native = sqrt(across * down)
    gsd = options.gsd or _trained_gsd(scene, spec, native)
    # Pixels in degrees are oblong away from the equator, which would squash every object.
    if max(across / down, down / across) < _SQUARE_ENOUGH:
        across = down = native
    scale = across / gsd, down / gsd
    if not SMALLEST_SCALE <= min(scale) <= max(scale) <= LARGEST_SCALE:
        raise OptionError(
            f"{scene.name} has pixels of {across:.3g} x {down:.3g} m, and {gsd:.3g} m is past the "
            f"scale limits, 1/{1 / SMALLEST_SCALE:.0f} to {LARGEST_SCALE}: see --gsd and --scale"
        )
    if scale != (1, 1):
        log.info("%s: pixels of %.3g x %.3g m resampled to %.3g m", scene.name, across, down, gsd)
    return scale


def _trained_gsd(scene: Scene, spec: ModelSpec, native: float) -> float:
    """`native`, unless it is finer than the model has seen from that kind of sensor."""

    def suits(finest: float, coarsest: float) -> bool:
        return finest * _FINE_ENOUGH <= native <= coarsest * _MUCH_COARSER

    ranges = spec.gsd_ranges
    if all(suits(*span) for span in ranges.values()):
        return native
    kind = scene.sensor_kind() if len(ranges) > 1 else next(iter(ranges))
    finest, coarsest = ranges[kind]
    if suits(finest, coarsest):
        return native
    if native < finest:
        return finest
    log.warning(
        "%s: its %.3g m pixels are much coarser than the model's %s data (%g to %g m), so it "
        "will miss objects (see --scale)",
        *(scene.name, native, kind, finest, coarsest),
    )
    return native
