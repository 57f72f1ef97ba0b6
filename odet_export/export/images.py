"""The windows on which an export is calibrated and checked."""

from collections.abc import Iterator, Sequence
from itertools import islice, product
from math import ceil
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from odet_edge.datasets import held_out_images
from odet_edge.errors import SceneError
from odet_edge.files import StrPath
from odet_edge.geometry import box_corners, normalize_le90
from odet_edge.inference.network import pad_to
from odet_edge.inference.tiling import Tiling
from odet_edge.options import Options
from odet_edge.scenes import Scene, find_scenes, open_scene
from odet_edge.scenes.resolution import working_scale
from odet_edge.spec import ModelSpec

_SMALL_WINDOW = 512  # px: small windows show a purely local model more images for the same work
_FEWEST_WINDOWS = 8  # however large they are, so that no one image sets the ranges
_COARSE_EVERY = 4  # one scene in this many is seen as the coarse pass sees it

# The built-in image: an object in each cell of a grid, on water or on tarmac.
_WIDTH = 384
_HEIGHT = 256
_SHORE = 256  # the x at which the tarmac starts
_CELL = 64
_WATER = (18, 36, 44)
_TARMAC = (105, 103, 100)
_HULL = (235, 235, 230)
_GLASS = (40, 45, 55)
_BOAT = 0  # the labels
_CAR = 1


def sample_windows(paths: Sequence[StrPath], spec: ModelSpec, count: int) -> list[np.ndarray]:
    """Windows with data, shared out over `paths`: about the area of `count` small ones."""
    rng = np.random.default_rng(0)
    side = _SMALL_WINDOW if spec.free_windows and not spec.long_side else spec.window
    tiling = Tiling(side, 0, spec.free_windows)
    count_of_same_area = count * _SMALL_WINDOW**2 // side**2
    count = min(count, max(_FEWEST_WINDOWS, count_of_same_area))

    windows: list[np.ndarray] = []
    for path in paths:
        scenes = training_scenes(Path(path))
        per_path = ceil(count / len(paths))
        per_scene = max(1, per_path // len(scenes))
        for number, index in enumerate(rng.permutation(len(scenes))[:per_path], start=1):
            with open_scene(scenes[index], sensors=spec.gsd_ranges) as native:
                scale = np.array(working_scale(native, spec, Options()))
                if spec.coarse_pass and number % _COARSE_EVERY == 0:
                    scale = scale / spec.coarse_pass.factor
                with_data = _windows_with_data(native.scaled(*scale), tiling, rng)
                windows += islice(with_data, per_scene)
    if not windows:
        raise SceneError(f"the images in {', '.join(map(str, paths))} are all blank")
    return [windows[index] for index in rng.permutation(len(windows))]


def _windows_with_data(
    scene: Scene, tiling: Tiling, rng: np.random.Generator
) -> Iterator[np.ndarray]:
    """In a random order."""
    tiles = tiling.tiles(scene.width, scene.height)
    for pick in rng.permutation(len(tiles)):
        window = tiles[pick].window
        if scene.is_unwritten(window):
            continue
        pixels = scene.read(window).pixels
        if np.ptp(pixels):
            yield pad_to(pixels, *tiling.input_shape(window))


def built_in_image() -> np.ndarray:
    """Drawn boats on water and cars on tarmac. Flat colours keep it small inside a model file."""
    return draw_boats_and_cars()[0]


def draw_boats_and_cars() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The built-in image, its objects' boxes, and their labels: 0 for a boat and 1 for a car."""
    rng = np.random.default_rng(0)
    image = Image.new("RGB", (_WIDTH, _HEIGHT), _WATER)
    draw = ImageDraw.Draw(image)
    draw.rectangle((_SHORE, 0, _WIDTH, _HEIGHT), _TARMAC)
    boxes = []
    labels = []
    for x, y in product(range(_CELL // 2, _WIDTH, _CELL), range(_CELL // 2, _HEIGHT, _CELL)):
        angle = rng.uniform(0, np.pi)
        if x < _SHORE:
            length = rng.uniform(30, 56)
            box = [x, y, length, length / 3.6, angle]
            draw.polygon(_with_pointed_bow(box_corners(box)).ravel().tolist(), _HULL)
            labels.append(_BOAT)
        else:
            length = rng.uniform(22, 34)
            box = [x, y, length, length / 2.3, angle]
            paint = tuple(rng.integers(0, 256, 3).tolist())
            draw.polygon(box_corners(box).ravel().tolist(), paint)
            labels.append(_CAR)
        boxes.append(box)
        windscreen = [x + 3 * np.cos(angle), y + 3 * np.sin(angle), 4, length / 4, angle]
        draw.polygon(box_corners(windscreen).ravel().tolist(), _GLASS)
    return np.asarray(image), normalize_le90(np.array(boxes)), np.array(labels)


def _with_pointed_bow(corners: np.ndarray) -> np.ndarray:
    stern = corners[[0, 3]]
    front = corners[[1, 2]]
    shoulders = 0.7 * front + 0.3 * stern
    return np.array([stern[0], shoulders[0], front.mean(axis=0), shoulders[1], stern[1]])


def built_in_window() -> np.ndarray:
    """The built-in image with grain. Flat ground gives tied scores, which runtimes rank apart."""
    image = built_in_image()
    grain = np.random.default_rng(0).normal(0, 3, image.shape)
    return (image + grain).clip(0, 255).astype(np.uint8)


def training_scenes(path: Path) -> list[Path]:
    """The images under `path`. Given a dataset's root, those it is scored on are left out."""
    held_out = held_out_images(path) if path.is_dir() else set()
    if scenes := [scene for scene in find_scenes([path]) if scene not in held_out]:
        return scenes
    raise SceneError(f"{path} has only val and test images: to use those, name their own folder")
