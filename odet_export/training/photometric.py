"""Changes of colour, light and sharpness, and crops with nothing in them."""

import cv2
import numpy as np
from numpy.random import Generator

from odet_edge.geometry import box_corners
from odet_export.training.recipe import Augmentation

_LUMA = np.array([0.299, 0.587, 0.114])
_PAINT_CONTRAST = 40  # levels of grey: more than the texture of a road
_RELIEF_SHARE = 0.4  # of blank crops: radar datasets of ships show few hills


def vary_appearance(pixels: np.ndarray, amounts: Augmentation, rng: Generator) -> np.ndarray:
    """The crop as another sensor, light or stretch might have shown it."""
    is_grey = np.array_equal(pixels[::8, ::8, 0], pixels[::8, ::8, 2])
    if rng.random() < amounts.grey and not is_grey:
        weights = rng.dirichlet(_LUMA * 12)  # panchromatic bands differ from sensor to sensor
        pixels = cv2.transform(pixels, np.tile(weights, (3, 1)))
        is_grey = True
    if rng.random() < amounts.speckle:
        return _as_radar(pixels, rng)
    if amounts.sidelobes and rng.random() < amounts.sidelobes:
        pixels = _with_sidelobes(pixels, rng)
    if amounts.sharpen and rng.random() < amounts.sharpen:
        pixels = _sharpen(pixels, rng)
    if amounts.hue and rng.random() < amounts.hue:
        pixels = cv2.transform(pixels, np.eye(3)[rng.permutation(3)])
    if rng.random() < amounts.colour:
        pixels = _recolour(pixels, is_grey, rng)
        if rng.random() < amounts.haze:
            pixels = _flatten(pixels, rng)
    if rng.random() < amounts.degrade:
        if rng.random() < 0.5:
            return cv2.GaussianBlur(pixels, (5, 5), rng.uniform(0.4, 1.1))
        noise = rng.standard_normal((*pixels.shape[:2], 1), np.float32) * rng.uniform(1, 8)
        return _to_bytes(pixels + noise)
    return pixels


def cast_shadows(pixels: np.ndarray, boxes: np.ndarray, rng: Generator) -> np.ndarray:
    """The crop under a low sun. Satellites pass near noon, but drones fly all day."""
    bearing = rng.uniform(0, 2 * np.pi)
    # An object is taken to be as tall as it is wide.
    throw = rng.uniform(0.4, 2) * np.array([np.cos(bearing), np.sin(bearing)])
    bodies = box_corners(boxes * [1, 1, 0.92, 0.85, 1])  # a label is a little loose
    shade = np.zeros(pixels.shape[:2], np.uint8)
    for body, width in zip(bodies, boxes[:, 3], strict=True):
        roof = 0.8 * body + 0.2 * body.mean(axis=0) + width * throw
        outline = cv2.convexHull(np.vstack([body, roof]).round().astype(np.int32))
        cv2.fillConvexPoly(shade, outline, 255)
    for body in bodies:
        cv2.fillConvexPoly(shade, body.round().astype(np.int32), 0)
    darkening = cv2.blur(shade, (3, 3)) * np.float32(rng.uniform(0.3, 0.7) / 255)
    return _to_bytes(pixels * (1 - darkening[..., None]))


def paint(pixels: np.ndarray, boxes: np.ndarray, rng: Generator) -> np.ndarray:
    """About half of the objects in other colours: most labelled buses and trucks are white."""
    tints = np.ones(pixels.shape, np.float32)
    for body in box_corners(boxes[rng.random(len(boxes)) < 0.5]):
        cv2.fillConvexPoly(tints, body.round().astype(np.int32), rng.uniform(0.1, 1.1, 3).tolist())
    # Only what is lighter than the ground takes the paint, or the box itself would show.
    lightness = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY).astype(np.float32)
    cover = ((lightness - np.median(lightness[::4, ::4])) / _PAINT_CONTRAST - 0.5).clip(0, 1)
    return _to_bytes(pixels * (1 + cover[..., None] * (tints - 1)))


def _sharpen(pixels: np.ndarray, rng: Generator) -> np.ndarray:
    """An unsharp mask. Without it, a model takes blur as the sign of an enlarged object."""
    amount = rng.uniform(0.5, 1.6)
    blurred = cv2.GaussianBlur(pixels, (0, 0), rng.uniform(1, 2))
    return cv2.addWeighted(pixels, 1 + amount, blurred, -amount, 0)


def _recolour(pixels: np.ndarray, is_grey: bool, rng: Generator) -> np.ndarray:
    if not is_grey:
        saturation = rng.uniform(0.5, 1.5)
        mix = saturation * np.eye(3) + (1 - saturation) * _LUMA
        twist = rng.normal(0, 0.08, (3, 3))
        mix += twist - twist.mean(axis=1, keepdims=True)  # shifts hues and leaves greys grey
        pixels = cv2.transform(pixels, mix * rng.normal(1, 0.04, (3, 1)))
    mean = pixels[::8, ::8].mean()
    contrast, gain, gamma = np.exp(rng.normal(0, [0.22, 0.15, 0.15]))
    levels = ((np.arange(256) - mean) * contrast + mean) * gain
    return cv2.LUT(pixels, _to_bytes(255 * (levels / 255).clip(0, 1) ** gamma))


def _flatten(pixels: np.ndarray, rng: Generator) -> np.ndarray:
    """Less contrast at any level of grey, as haze, dusk or a logarithmic display gives."""
    contrast = rng.uniform(0.35, 0.9)
    black = rng.uniform(0, 0.8) * (1 - contrast)
    gamma = rng.uniform(0.5, 1.1)
    levels = black + contrast * np.linspace(0, 1, 256) ** gamma
    return cv2.LUT(pixels, _to_bytes(255 * levels))


def _as_radar(pixels: np.ndarray, rng: Generator) -> np.ndarray:
    """Optical ground as radar might show it: bright slopes and edges, under speckle."""
    side = len(pixels)
    grey = pixels.mean(axis=2, dtype=np.float32) + 1
    slope = np.abs(cv2.Sobel(cv2.GaussianBlur(grey, (5, 5), 1), cv2.CV_32F, 1, 0))
    backscatter = (grey / grey.mean()) ** rng.uniform(1, 3)
    backscatter += rng.uniform(0, 0.7) * slope / (slope.mean() + 1)
    grain = round(side / rng.uniform(1, 2))
    speckle = cv2.resize(_speckle(grain, rng), (side, side))
    amplitude = backscatter * speckle * rng.uniform(20, 90) / backscatter.mean()
    return np.repeat(_to_bytes(amplitude)[..., None], 3, axis=2)


def _with_sidelobes(pixels: np.ndarray, rng: Generator) -> np.ndarray:
    """Radar's bright spots made brighter: each is clipped to white, blooms, and throws a cross."""
    floor = max(rng.uniform(0.4, 0.8) * pixels.max(), 2 * np.median(pixels[::4, ::4]))
    excess = np.maximum(pixels[..., 1] - np.float32(floor), 0) * np.float32(rng.uniform(2, 10))
    glow = cv2.GaussianBlur(excess, (5, 5), rng.uniform(0.4, 0.9))
    # A sinc's envelope falls with the distance. Only the strongest scatterers show it.
    arm = rng.uniform(0, 0.25) / (1 + np.abs(np.arange(-24, 25, dtype=np.float32)))
    peaks = np.where(excess >= cv2.dilate(excess, np.ones((7, 7))), 4 * excess, 0)
    glow += cv2.filter2D(peaks, -1, arm[None]) + cv2.filter2D(peaks, -1, arm[:, None])
    return _to_bytes(pixels + glow[..., None])


def _speckle(side: int, rng: Generator) -> np.ndarray:
    looks = rng.uniform(1, 5)
    return np.sqrt(rng.gamma(looks, 1 / looks, (side, side)))


def blank_crop(side: int, rng: Generator) -> np.ndarray:
    """Flat colour, sensor noise, swell, radar speckle or hills: what most of a real scene is."""
    if rng.random() < _RELIEF_SHARE:
        return _radar_relief(side, rng)
    channels = rng.choice([1, 3])
    grain = round(side / rng.choice([1, 1, 1.5, 2, 3, 6]))
    if rng.random() < 0.4:
        texture = _speckle(grain, rng) * rng.uniform(5, 110)
    else:
        spread = rng.choice([0, 3, 10, 25, 70])
        noise = rng.normal(0, spread, (grain, round(grain * rng.uniform(0.4, 1)), channels))
        texture = rng.uniform(-20, 275) + rng.normal(0, 20, channels) + noise
    resized = cv2.resize(_to_bytes(texture), (side, side)).reshape(side, side, -1)
    return np.broadcast_to(resized, (side, side, 3)).copy()


def _radar_relief(side: int, rng: Generator) -> np.ndarray:
    """Random hills. A slope that faces the radar is a bright band, which can pass for a hull."""
    roughness = rng.uniform(0.25, 0.5)  # of each octave to the one before
    heights = np.zeros((side, side), np.float32)
    for octave, cells in enumerate(rng.integers(2, 6) * 2 ** np.arange(6)):
        noise = rng.standard_normal((cells, cells), np.float32) * roughness**octave
        heights += cv2.resize(noise, (side, side), interpolation=cv2.INTER_CUBIC)
    if rng.random() < 0.5:
        heights = np.tanh(heights * rng.uniform(1, 5))  # cliffs and crater walls
    bearing = rng.uniform(0, 2 * np.pi)
    down, across = np.gradient(heights)
    slope = across * np.cos(bearing) + down * np.sin(bearing)
    backscatter = np.logaddexp(0, rng.uniform(1, 4) * slope / slope.std()) + rng.uniform(0.1, 0.6)
    amplitude = backscatter * _speckle(side, rng) * rng.uniform(100, 300) / backscatter.max()
    return np.repeat(_to_bytes(amplitude)[..., None], 3, axis=2)


def _to_bytes(values: np.ndarray) -> np.ndarray:
    return (values + 0.5).clip(0, 255).astype(np.uint8)
