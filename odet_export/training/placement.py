"""Where a training crop is cut from its image, and at what scale."""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from odet_edge.spec import CoarsePass
from odet_export.training.recipe import Augmentation

# The share of crops that are drawn as the coarse pass sees them, by the size of their object.
_COARSE_SHARE_IF_SMALL = 0.04  # only a speck there, but it shows where there is something to find
_COARSE_SHARE_IF_EITHER = 0.25
_COARSE_SHARE_IF_LARGE = 0.85  # the others teach that a part of it is no object
_FOCUS_SPREAD = 0.7  # of a crop's half side: how far from its middle the object may be
_LEAST_FILL = 0.9  # so that little of a crop is wasted outside its image


class View(NamedTuple):
    angle: float
    scale: float


def draw_view(amounts: Augmentation, rng: Generator) -> View:
    # The crops that are not turned freely keep their pixels as sharp as a scene's.
    is_resampled = rng.random() < amounts.rotate
    angle = rng.uniform(0, 2 * np.pi) if is_resampled else rng.integers(4) * np.pi / 2
    if not is_resampled and amounts.rotate > 0:
        return View(angle, 1)
    span = amounts.far_scale if rng.random() < amounts.far_scale_share else amounts.scale
    return View(angle, np.exp(rng.uniform(*np.log(sorted(span)))))


def draw_reduction(length: float | None, coarse_pass: CoarsePass | None, rng: Generator) -> int:
    """1 or the coarse pass's factor, for a crop around an object of this length or around none."""
    if coarse_pass is None:
        return 1
    if length is None or coarse_pass.shortest <= length <= coarse_pass.longest:
        share = _COARSE_SHARE_IF_EITHER
    elif length < coarse_pass.shortest:
        share = _COARSE_SHARE_IF_SMALL
    else:
        share = _COARSE_SHARE_IF_LARGE
    return coarse_pass.factor if rng.random() < share else 1


def draw_matrix(
    size: np.ndarray, focus: np.ndarray | None, view: View, side: int, rng: Generator
) -> np.ndarray:
    """A 2x3 transform from an image of this width and height to a crop that shows `focus`."""
    cos = view.scale * np.cos(view.angle)
    sin = view.scale * np.sin(view.angle)
    mirror = [rng.choice([-1, 1]), 1]
    linear = np.array([[cos, -sin], [sin, cos]]) * mirror

    reach = side / view.scale / 2
    if focus is None:
        centre = rng.uniform(0, size)
    else:
        centre = focus[:2] + rng.uniform(-_FOCUS_SPREAD, _FOCUS_SPREAD, 2) * reach
    margin = np.minimum(_LEAST_FILL * reach, size / 2)
    centre = centre.clip(margin, size - margin)
    # A whole shift, so that a crop that is neither turned nor scaled is not blurred.
    return np.column_stack([linear, (side / 2 - linear @ centre).round()])
