"""Measuring what skipping empty ground would lose, which decides whether a model may do it."""

import logging
from collections.abc import Sequence

import numpy as np

from odet_edge.files import StrPath
from odet_edge.inference.coarse_windows import reduced_patch
from odet_edge.inference.network import Network
from odet_edge.inference.skipping import screen
from odet_edge.scenes import Patch, Window
from odet_edge.spec import ModelSpec, Skipping
from odet_export.export.images import sample_windows

log = logging.getLogger(__name__)

_THRESHOLD = 0.002  # open sea scores under this, and a speck of two pixels over it
_WINDOWS = 700  # enough for `_FEWEST_BOXES` in images of a ship or two
_MOST_LOSS = 0.0025  # half of the 0.5% that is promised, as other scenes will differ
_FEWEST_BOXES = 1000  # with fewer, a loss that small could be luck


def measure_skipping(
    network: Network, spec: ModelSpec, images: Sequence[StrPath]
) -> Skipping | None:
    """None unless these images show that it is safe."""
    if not (images and spec.coarse_pass and spec.free_windows):
        return None
    thresholds = spec.thresholds()
    boxes = lost = 0
    for pixels in sample_windows(images, spec, _WINDOWS):
        found = network(pixels, float(thresholds.min())).above(thresholds).after_nms(spec)
        window = Window(0, 0, pixels.shape[1], pixels.shape[0])
        coarse = reduced_patch(Patch(pixels, None), window, spec.coarse_pass.factor)
        regions, _ = screen(network, coarse.pixels, window, spec.coarse_pass, _THRESHOLD)
        boxes += len(found.scores)
        if regions is not None:
            is_lost = np.ones(len(found.scores), bool)
            for region in regions:
                is_lost &= ~region.holds(found.boxes)
            lost += int(is_lost.sum())

    if boxes < _FEWEST_BOXES:
        log.info("empty ground will not be skipped: %d boxes are too few to test that on", boxes)
        return None
    is_safe = lost <= _MOST_LOSS * boxes
    verdict = "will be skipped" if is_safe else "will not be skipped"
    log.info("empty ground %s: that loses %d of %d boxes", verdict, lost, boxes)
    return Skipping(_THRESHOLD, lost, boxes) if is_safe else None
