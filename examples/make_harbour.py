"""Simulate `harbour.tif`: a radar view of a made-up harbour whose ships are known exactly.

python examples/make_harbour.py
"""

from pathlib import Path

import numpy as np
import rasterio

SIZE = (512, 896)  # rows, columns
PIXEL_METRES = 3
# cx, cy, length, beam, degrees
SHIPS = np.array(
    [
        (322, 92, 62, 12, 20),
        (436, 196, 84, 15, -38),
        (352, 300, 44, 10, 75),
        (560, 84, 48, 11, -70),
        (612, 262, 96, 17, 12),
        (500, 396, 58, 12, 48),
        (742, 140, 70, 13, 58),
        (790, 336, 40, 9, -20),
        (688, 440, 76, 14, -55),
        (830, 56, 34, 9, 5),
        (330, 440, 52, 11, -8),
        (824, 452, 46, 10, 84),
    ],
    float,
)
SHIPS[:, 4] = np.radians(SHIPS[:, 4])


def blur(values, sigma):
    rows, columns = np.meshgrid(*map(np.fft.fftfreq, values.shape), indexing="ij")
    kernel = np.exp(-2 * (np.pi * sigma) ** 2 * (rows**2 + columns**2))
    return np.fft.ifft2(np.fft.fft2(values) * kernel)


def texture(rng, sigma):
    field = blur(rng.normal(size=SIZE), sigma).real
    return field / field.std()


def backscatter(rng):
    """The mean amplitude of each pixel: calm sea, rough land, and steel."""
    y, x = np.indices(SIZE) + 0.5
    amplitude = 22 * np.exp(0.1 * texture(rng, 25))
    land = x < 150 + 28 * np.sin(y / 70) + 9 * texture(rng, 12)
    quay = (x < 215) & (np.abs(y - 215) < 70)
    ground = 70 * np.exp(0.25 * texture(rng, 2) + 0.2 * texture(rng, 14))
    amplitude = np.where(land | quay, ground, amplitude)
    structure = 250 * np.exp(0.3 * texture(rng, 1.5))
    for cx, cy, length, beam, angle in SHIPS:
        along = ((x - cx) * np.cos(angle) + (y - cy) * np.sin(angle)) / (length / 2)
        across = ((y - cy) * np.cos(angle) - (x - cx) * np.sin(angle)) / (beam / 2)
        hull = np.abs(along) ** np.where(along > 0, 4, 12) + np.abs(across) ** 3 < 1
        amplitude = np.where(hull, structure, amplitude)
    return amplitude


def simulate(looks=3):
    rng = np.random.default_rng(7)
    amplitude = backscatter(rng)
    # Each look sums echoes of random phase within the radar's resolution, which is speckle.
    echoes = (rng.normal(size=SIZE) + 1j * rng.normal(size=SIZE) for _ in range(looks))
    power = np.mean([np.abs(blur(amplitude * echo, 0.55)) ** 2 for echo in echoes], axis=0)
    return (1.35 * np.sqrt(power)).clip(1, 255).astype(np.uint8)


def main():
    profile = {
        "driver": "GTiff",
        "height": SIZE[0],
        "width": SIZE[1],
        "count": 1,
        "dtype": "uint8",
        "crs": "EPSG:32631",
        "transform": rasterio.Affine(PIXEL_METRES, 0, 500_000, 0, -PIXEL_METRES, 6_000_000),
        "compress": "deflate",
    }
    with rasterio.open(Path(__file__).with_name("harbour.tif"), "w", **profile) as scene:
        scene.write(simulate(), 1)
        scene.update_tags(TIFFTAG_IMAGEDESCRIPTION="Simulated SAR scene. No such harbour exists.")


if __name__ == "__main__":
    main()
