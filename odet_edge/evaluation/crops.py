"""Small pictures of the places where a model went wrong."""

import io
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from odet_edge.options import Options
from odet_edge.scenes import Scene, Window, open_scene

CROP_SIDE = 192
_CONTEXT = 2  # a crop's side, in lengths of its object
_SMALLEST_VIEW = 48  # pixels of the scene: less would show nothing of the surroundings


class Crop(NamedTuple):
    jpeg: bytes
    picture: tuple[float, float, float, float]  # x, y, width and height in the scene's pixels
    view: tuple[float, float, float, float]  # the square around the object, which may be larger


def read_crops(
    examples: Sequence[Mapping[str, Any]], paths: Mapping[str, Path], options: Options
) -> list[Crop]:
    """A crop for each of the summary's examples. Each image is opened once."""
    by_image = defaultdict(list)
    for index, example in enumerate(examples):
        by_image[example["image"]].append(index)
    crops = {}
    for name, indices in by_image.items():
        with open_scene(paths[name], options) as scene:
            for index in indices:
                boxes = filter(None, (examples[index]["found"], examples[index]["label"]))
                crops[index] = _crop(scene, np.concatenate([box["corners"] for box in boxes]))
    return [crops[index] for index in range(len(examples))]


def _crop(native: Scene, points: np.ndarray) -> Crop:
    low = points.min(axis=0)
    high = points.max(axis=0)
    side = max(_SMALLEST_VIEW, _CONTEXT * float((high - low).max()))
    corner = (low + high - side) / 2
    reduction = min(1, CROP_SIDE / side)
    scene = native.scaled(reduction, reduction)
    size = np.array([scene.width, scene.height])
    scale = size / [native.width, native.height]
    # At least a pixel, even for a box that lies outside its image.
    start = np.floor(corner * scale).clip(0, size - 1).astype(int)
    end = np.ceil((corner + side) * scale).clip(start + 1, size).astype(int)
    pixels = scene.read(Window(*start.tolist(), *end.tolist())).pixels

    jpeg = io.BytesIO()
    Image.fromarray(pixels).save(jpeg, "JPEG", quality=88)
    x, y = (start / scale).tolist()
    width, height = ((end - start) / scale).tolist()
    return Crop(jpeg.getvalue(), (x, y, width, height), (corner[0], corner[1], side, side))
