"""What each class may look like in a scene: whether it shows at all, and how long it can be."""

import logging
from dataclasses import dataclass
from math import sqrt
from typing import Self

import numpy as np

from odet_edge.errors import OptionError
from odet_edge.inference.network import Candidates
from odet_edge.options import Options
from odet_edge.scenes import Scene
from odet_edge.spec import ModelSpec

log = logging.getLogger(__name__)

# A class is searched for if its very longest objects span this many pixels; most are far shorter.
FEWEST_PIXELS = 10
_BLUR_PIXELS = 6  # at 30 m, radar draws a 350 m hull 500 m long
_RULER_SPREAD = 5  # of a class's longest length to its shortest: cars and courts, but not ships
_FEWEST_RULERS = 5  # so that a false alarm or two cannot set the scale


@dataclass(frozen=True)
class ClassLimits:
    """Arrays by label. Lengths are in working pixels."""

    visible: np.ndarray
    wanted: np.ndarray  # visible, and asked for
    shortest: np.ndarray
    longest: np.ndarray

    @classmethod
    def in_scene(cls, scene: Scene, spec: ModelSpec, options: Options) -> Self:
        """Says which classes are too small to see, and refuses a scene in which all are."""
        wanted = wanted_classes(spec, options)
        pixel_size = scene.pixel_size()
        if pixel_size is None or not spec.class_lengths:
            count = len(wanted)
            return cls(np.ones(count, bool), wanted, np.zeros(count), np.full(count, np.inf))

        native = sqrt(np.prod(pixel_size))
        working = native / sqrt(np.prod(scene.info.scale))
        resolution = max(native, working)  # enlarging a scene shows nothing more
        shortest, longest = _class_metres(spec)
        is_visible = longest >= FEWEST_PIXELS * resolution
        if options.scale is not None:  # the user knows better, or the georeference is wrong
            shortest[~is_visible] = 0
            longest[~is_visible] = np.inf
            is_visible[:] = True
        names = ", ".join(np.array(spec.classes)[wanted & ~is_visible])
        if not (wanted & is_visible).any():
            coarsest = longest[wanted].max() / FEWEST_PIXELS
            raise OptionError(
                f"{scene.name}: pixels of {resolution:.3g} m are too coarse to show any {names}, "
                f"which needs {coarsest:.3g} m or finer; --scale 1 searches it anyway"
            )
        if names:
            log.info(
                "%s: too small to see at %.3g m, so not searched for: %s",
                scene.name,
                resolution,
                names,
            )
        blur = _BLUR_PIXELS * resolution
        return cls(
            is_visible, wanted & is_visible, (shortest - blur) / working, (longest + blur) / working
        )

    def possible(self, found: Candidates) -> Candidates:
        lengths = found.boxes[:, 2]
        is_long_enough = lengths >= self.shortest[found.labels]
        return found.take(is_long_enough & (lengths <= self.longest[found.labels]))


def in_proportion(found: Candidates, spec: ModelSpec) -> Candidates:
    """For a scene of unknown pixel size: without the boxes that are far too small beside the rest.

    Objects that vary little in length are a ruler. Among a drone's cars, a person is no small car.
    """
    shortest, longest = _class_metres(spec)
    sure = found.above(spec.thresholds())
    counts = np.bincount(sure.labels, minlength=len(spec.classes))
    is_ruler = (longest <= _RULER_SPREAD * shortest) & (counts >= _FEWEST_RULERS)
    if not is_ruler.any():
        return found
    # Where rulers differ, the coarsest pixel size drops the fewest boxes.
    pixel_size = max(
        sqrt(shortest[label] * longest[label]) / np.median(sure.boxes[sure.labels == label, 2])
        for label in np.flatnonzero(is_ruler)
    )
    return found.take(found.boxes[:, 2] >= shortest[found.labels] / pixel_size - _BLUR_PIXELS)


def _class_metres(spec: ModelSpec) -> np.ndarray:
    """A row of each class's shortest length, and a row of its longest."""
    return np.array([spec.class_lengths.get(name, (0, np.inf)) for name in spec.classes], float).T


def wanted_classes(spec: ModelSpec, options: Options) -> np.ndarray:
    """Whether the options ask for each of the model's classes."""
    known = [name.casefold() for name in spec.classes]
    wanted = np.zeros(len(known), bool)
    for name in options.classes or spec.classes:
        if name.casefold() not in known:
            raise OptionError(f"the model has no class {name!r}: it has {', '.join(spec.classes)}")
        wanted[known.index(name.casefold())] = True
    return wanted
