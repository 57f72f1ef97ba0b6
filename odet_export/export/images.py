"""The windows on which an export is calibrated and checked."""

from collections.abc import Iterator, Sequence
from itertools import islice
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

_FREE_WINDOW, _FEWEST_WINDOWS = 512, 8
_COARSE_EVERY = 4  # one scene in this many is seen as the coarse pass sees it


def sample_windows(paths: Sequence[StrPath], spec: ModelSpec, count: int) -> list[np.ndarray]:
    """Windows with data, shared out over `paths`: about the area of `count` small ones."""
    rng = np.random.default_rng(0)
    # Small windows show a purely local model more of the images for the same work.
    side = _FREE_WINDOW if spec.free_windows and not spec.long_side else spec.window
    tiling = Tiling(side, 0, spec.free_windows)
    count = min(count, max(_FEWEST_WINDOWS, count * _FREE_WINDOW**2 // side**2))
    windows: list[np.ndarray] = []
    for path in paths:
        scenes, wanted = training_scenes(Path(path)), -(-count // len(paths))
        for turn, index in enumerate(rng.permutation(len(scenes))[:wanted], 1):
            with open_scene(scenes[index], sensors=spec.gsd_ranges) as native:
                scale = np.array(working_scale(native, spec, Options()))
                if spec.coarse_pass and turn % _COARSE_EVERY == 0:
                    scale = scale / spec.coarse_pass.factor
                with_data = _windows_with_data(native.scaled(*scale), tiling, rng)
                windows += islice(with_data, max(1, wanted // len(scenes)))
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
    boxes, labels = [], []
    image = Image.new("RGB", (384, 256), (18, 36, 44))
    draw = ImageDraw.Draw(image)
    draw.rectangle((256, 0, 384, 256), (105, 103, 100))
    for x, y in np.mgrid[32:384:64, 32:256:64].reshape(2, -1).T:
        afloat, angle = x < 256, rng.uniform(0, np.pi)
        length = rng.uniform(30, 56) if afloat else rng.uniform(22, 34)
        boxes.append([x, y, length, length / (3.6 if afloat else 2.3), angle])
        labels.append(0 if afloat else 1)
        body = box_corners(boxes[-1])
        if afloat:  # a pointed bow
            shoulders = 0.7 * body[[1, 2]] + 0.3 * body[[0, 3]]
            body = np.array([body[0], shoulders[0], body[1:3].mean(axis=0), shoulders[1], body[3]])
        paint = (235, 235, 230) if afloat else tuple(rng.integers(0, 256, 3).tolist())
        draw.polygon(body.ravel().tolist(), paint)
        glass = box_corners([x + 3 * np.cos(angle), y + 3 * np.sin(angle), 4, length / 4, angle])
        draw.polygon(glass.ravel().tolist(), (40, 45, 55))
    return np.asarray(image), normalize_le90(np.array(boxes)), np.array(labels)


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
