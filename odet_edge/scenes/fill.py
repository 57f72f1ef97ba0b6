"""Fill: the value that stands for no data, whether or not the file declares it."""

from collections.abc import Sequence

import numpy as np

from odet_edge.scenes.raster import Masked
from odet_edge.scenes.sampling import in_any_band

# A region of the fill value that holds no square of this side is an island: a white boat under
# nodata=255, or a shadow under nodata=0.
ISLAND_SIDE = 48

CUSTOMARY_FILL = (0, -99, -999, -9999, -99999, 9999, 32767, -32767, -32768, 65535)
_SHORTEST_RUN = 16  # px: a shorter line of one value may be chance
_MOST_CANDIDATES = 4
_SAMPLES_PER_LINE = 4


def find_fill(patches: Sequence[Masked]) -> tuple[float, ...]:
    """Values that fill whole lines of a patch, and are customary for fill or far from the data."""
    flat = [value for patch in patches for value in _flat_lines(*patch)]
    if not flat:
        return ()
    candidates, counts = np.unique(flat, return_counts=True)
    candidates = candidates[np.argsort(-counts)[:_MOST_CANDIDATES]]
    values = np.concatenate(
        [(v[..., 0] if valid is None else v[valid][:, 0]).ravel()[::7] for v, valid in patches]
    )
    others = values[~np.isin(values, candidates)].astype(float)
    low, high = np.percentile(others, [0.1, 99.9]) if len(others) else (-np.inf, np.inf)
    spread = high - low
    return tuple(
        value
        for value in sorted(candidates.tolist())
        # 9999 is also an ordinary number, so only 0 counts within the range of the data.
        if value == 0
        or (value in CUSTOMARY_FILL and not low < value < high)
        or not low - spread <= value <= high + 4 * spread
    )


def is_fill(values: np.ndarray, fill: Sequence[float]) -> np.ndarray:
    """Which pixels have a fill value in every band: a dark pixel can touch it in one."""
    return np.logical_or.reduce([~in_any_band(values != value) for value in fill])


def has_only_islands(values: np.ndarray, fill: float) -> bool:
    """A quick proof, from a few rows and columns, that `without_islands` would leave nothing.

    What it leaves holds a corner, or else a line of `ISLAND_SIDE` pixels across or down.
    """
    if is_fill(values[[0, 0, -1, -1], [0, -1, 0, -1]], [fill]).any():
        return False
    step = ISLAND_SIDE // _SAMPLES_PER_LINE
    # A line down is found in every `step`th row. One across is a border, in the first or last row.
    lines = values[::step], values[[0, -1], ::step].swapaxes(0, 1)
    for samples in (is_fill(line, [fill]) for line in lines):
        count = max(len(samples) - _SAMPLES_PER_LINE + 1, 0)
        runs = [samples[start : start + count] for start in range(_SAMPLES_PER_LINE)]
        if np.logical_and.reduce(runs).any():
            return False
    return True


def without_islands(mask: np.ndarray) -> np.ndarray:
    """A morphological opening. All beyond the edge counts as set, so a thin border is kept."""
    padded = np.pad(mask, ISLAND_SIDE - 1, constant_values=True)
    fits = _over_squares(padded, np.logical_and)
    return _over_squares(fits, np.logical_or)


def _over_squares(mask: np.ndarray, combine: np.ufunc) -> np.ndarray:
    """`combine` over each whole square of `ISLAND_SIDE`, by doubling the run that is covered."""
    for _ in ("rows", "columns"):
        run = 1
        while run < ISLAND_SIDE:
            step = min(run, ISLAND_SIDE - run)
            mask = combine(mask[:-step], mask[step:])
            run += step
        mask = mask.T
    return mask


def _flat_lines(values: np.ndarray, valid: np.ndarray | None) -> list[float]:
    """The value of each outermost row and column that has only one, in all its bands."""
    found = []
    for side in (np.s_[0], np.s_[-1], np.s_[:, 0], np.s_[:, -1]):
        line = values[side]
        is_flat = len(line) >= _SHORTEST_RUN and line[0, 0] == line[-1, 0] == line[1, 0]
        if is_flat and (line == line[0, 0]).all() and (valid is None or valid[side].all()):
            found.append(line[0, 0].item())
    return found
