"""The brightness of the background around each pixel, the same in every window that holds it."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

CELL = 8  # px, on the scene's own grid
# A median over 15 cells ignores anything under 60 px across, such as a ship, and keeps a step
# between two backgrounds where it is. An average would blur the step into a bright band.
_RADIUS = 7
MARGIN = (_RADIUS + 1) * CELL  # the px around a window that its levels depend on


def local_level(grey: np.ndarray, valid: np.ndarray | None, usual: float) -> np.ndarray:
    """The background of each cell of `[H, W]` pixels. Cells with no data count as `usual`."""
    if valid is None:
        heights, widths = (np.diff([*range(0, side, CELL), side]) for side in grey.shape)
        counts = np.outer(heights, widths)
    else:
        grey = np.where(valid, grey, 0)
        counts = _cell_sums(valid.astype(np.float32))
    means = _cell_sums(grey) / np.maximum(counts, 1)
    levels = np.where(counts > 0, means, usual).astype(np.float32)
    for _ in ("rows", "columns"):
        padded = np.pad(levels, [(0, 0), (_RADIUS, _RADIUS)], mode="symmetric")
        levels = np.sort(sliding_window_view(padded, 2 * _RADIUS + 1, axis=1))[..., _RADIUS].T
    return levels


def per_pixel(cells: np.ndarray, height: int, width: int) -> np.ndarray:
    return cells.repeat(CELL, axis=1)[:, :width].repeat(CELL, axis=0)[:height]


def _cell_sums(values: np.ndarray) -> np.ndarray:
    for _ in ("rows", "columns"):
        sums = values[::CELL].copy()
        for start in range(1, CELL):
            part = values[start::CELL]
            sums[: len(part)] += part
        values = sums.T
    return values
