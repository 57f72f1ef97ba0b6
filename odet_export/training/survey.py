"""What a model records of its training data: the resolutions, and the lengths of its classes."""

from collections import defaultdict
from collections.abc import Iterator
from math import sqrt
from typing import NamedTuple

import numpy as np

from odet_edge.datasets import LabelledImage
from odet_edge.inference.class_limits import FEWEST_PIXELS
from odet_edge.scenes import open_scene
from odet_edge.spec import CoarsePass
from odet_export.training.data import Data

Span = tuple[float, float]

_MOST_IMAGES = 100  # of each dataset, as each has to be opened
_USUAL_PERCENTILES = (1, 99)  # which leave out slips in labels and headers
_LENGTH_MARGIN = 2  # objects elsewhere may well be twice or half as long as any in a small dataset
_COARSE_PASS_MARGIN = 0.7  # a predicted box may be shorter than the shortest label


class Survey(NamedTuple):
    gsd_ranges: dict[str, Span]
    class_lengths: dict[str, Span]


def survey(data: Data) -> Survey:
    """Both are empty unless the pixel size of most of the images is known."""
    measured = list(_measure(data))
    known = [(image, sensor, size) for image, sensor, size in measured if size is not None]
    if 2 * len(known) <= len(measured):
        return Survey({}, {})

    sizes = defaultdict(list)
    lengths = defaultdict(list)
    for image, sensor, size in known:
        sizes[sensor].append(size)
        for label, length in zip(image.labels(data.classes), image.boxes[:, 2], strict=True):
            if label >= 0 and length > 0:
                lengths[data.classes[label]].append(length * size)

    gsd_ranges = {}
    for sensor, metres in sizes.items():
        finest, coarsest = np.percentile(metres, _USUAL_PERCENTILES)
        gsd_ranges[sensor] = _rounded(finest, coarsest)

    # However small its objects are, a class must be searched for in imagery like its own.
    coarsest = max(high for _, high in gsd_ranges.values())
    visible_length = _LENGTH_MARGIN * FEWEST_PIXELS * coarsest
    class_lengths = {}
    for name, metres in lengths.items():
        shortest = min(metres) / _LENGTH_MARGIN
        longest = max(max(metres) * _LENGTH_MARGIN, visible_length)
        class_lengths[name] = _rounded(shortest, longest)
    return Survey(gsd_ranges, class_lengths)


def fitted_coarse_pass(data: Data) -> CoarsePass:
    """The usual one, but keeping boxes as small as the data's objects."""
    lengths = [np.array([np.inf])]  # so that there is a percentile even with no objects
    seen = set()
    for images, source in zip(data.training, data.sources, strict=True):
        if source.path in seen:  # listed again at another scale, as to teach the specks
            continue
        seen.add(source.path)
        for image in images:
            is_taught = ~image.difficult & (image.labels(data.classes) >= 0)
            lengths.append(image.boxes[is_taught, 2] * source.scale)
    shortest = np.percentile(np.concatenate(lengths), _USUAL_PERCENTILES[0], method="lower")
    smallest = min(CoarsePass.smallest, _COARSE_PASS_MARGIN * shortest)
    return CoarsePass(smallest=round(float(smallest), 1))


def _measure(data: Data) -> Iterator[tuple[LabelledImage, str, float | None]]:
    """A spread of the images, each with its sensor and its pixel size in metres."""
    for images in data.training:
        step = 1 + len(images) // _MOST_IMAGES
        for image in images[::step]:
            with open_scene(image.path) as scene:
                sides = scene.pixel_size()
                size = sqrt(sides[0] * sides[1]) if sides else image.pixel_size
                sensor = scene.sensor_kind() if size else ""
                yield image, sensor, size


def _rounded(low: float, high: float) -> Span:
    return float(f"{low:.3g}"), float(f"{high:.3g}")
