"""Large scenes for timing, made of real imagery."""

from pathlib import Path

import numpy as np
import rasterio
from PIL import Image

from odet_edge.scenes import find_scenes

GRD_SHAPE = 16_685, 25_788
SENTINEL_2_SIDE = 10_980
_SEA_SIDE = 768  # of each picture of the sea
_SEA_AMPLITUDE, _LOOKS = 60, 4.4  # as in a Sentinel-1 IW GRD


def rgb(path):
    return np.asarray(Image.open(path).convert("RGB"))


def mosaic(folder, side):
    """A square of real imagery: the top left 1024 px of each large enough image, in turn."""
    images = map(rgb, find_scenes([folder]))
    return grid([image[:1024, :1024] for image in images if min(image.shape[:2]) >= 1024], side)


def open_sea(sea_folder, boats, side):
    """Pictures of empty sea side by side, with a picture of boats in three places."""
    pixels = grid([rgb(path) for path in find_scenes([sea_folder])], side)
    boats = rgb(boats)[:_SEA_SIDE, :_SEA_SIDE]
    for x, y in (0.1, 0.2), (0.7, 0.4), (0.4, 0.8):
        top, left = int(y * side), int(x * side)
        pixels[top : top + boats.shape[0], left : left + boats.shape[1]] = boats
    return pixels


def grid(tiles, side):
    """Square tiles in reading order, repeated if need be, as a square of this side."""
    count = -(-side // len(tiles[0]))
    rows = [[tiles[(y * count + x) % len(tiles)] for x in range(count)] for y in range(count)]
    return np.vstack([np.hstack(row) for row in rows])[:side, :side].copy()


def radar_sea(shape, ships):
    """Simulated 16-bit speckle, with a ship of 8 by 2 px, 15 dB over the sea, at each `(x, y)`."""
    power = np.random.default_rng(0).gamma(_LOOKS, 1 / _LOOKS, (2048, 2048))
    tile = (_SEA_AMPLITUDE * np.sqrt(power)).astype("u2")
    pixels = np.tile(tile, [-(-side // len(tile)) for side in shape])[: shape[0], : shape[1]]
    for x, y in ships:
        pixels[y - 1 : y + 1, x - 4 : x + 4] = _SEA_AMPLITUDE * 10 ** (15 / 20)
    return pixels


def write_geotiff(path, pixels, overviews=(), metres=0.3, **layout):
    bands = np.moveaxis(np.atleast_3d(pixels), 2, 0)
    count, height, width = bands.shape
    place = {"crs": "EPSG:32631", "transform": rasterio.Affine(metres, 0, 5e5, 0, -metres, 5e6)}
    shape = {"width": width, "height": height, "count": count, "dtype": bands.dtype}
    if "driver" not in layout:
        layout = {"tiled": True, "photometric": "rgb" if count == 3 else "minisblack"} | layout
    with rasterio.open(path, "w", **place, **shape, **layout) as file:
        file.write(bands)
        if overviews:
            file.build_overviews(overviews)
    return Path(path).absolute()


def write_sentinel_2(folder, pixels):
    """Three band files in lossless JPEG 2000, in blocks of 1024 px as ESA writes them."""
    Path(folder).mkdir()
    layout = {"driver": "JP2OpenJPEG", "reversible": True, "quality": 100}
    for band, name in enumerate(["B04", "B03", "B02"]):
        values = pixels[..., band].astype("u2") * 12 + 100
        write_geotiff(Path(folder, f"T31UEV_{name}.jp2"), values, metres=10, **layout)
    return Path(folder).absolute()
