"""Sampled against exact IoU as training uses them: the error by size and overlap, and the time."""

from functools import partial

import numpy as np
import torch

from benchmarks.timing import race, report
from odet_edge.geometry.iou import paired_iou
from odet_export.models.losses.sampled_iou import sampled_iou

PAIRS = 20_000
SIZES = {  # the ranges of the long side in pixels, and of length over width
    "vehicles": ((10, 25), (1.5, 3)),
    "ships": ((40, 150), (3, 20)),
    "large": ((100, 400), (1, 2)),
}
BANDS = ((0, 1), (0, 0.3), (0.3, 0.7), (0.7, 1))


def overlapping_pairs(lengths, aspects, rng):
    """Boxes, and copies that are moved, resized and turned by anything from a hair to a lot."""
    length, aspect = rng.uniform(*lengths, PAIRS), rng.uniform(*aspects, PAIRS)
    a = np.column_stack(
        [np.zeros((PAIRS, 2)), length, length / aspect, rng.uniform(-1.6, 1.6, PAIRS)]
    )
    change = rng.normal(size=(PAIRS, 5)) * rng.uniform(0.02, 0.6, (PAIRS, 1))
    b = a + change * np.column_stack([a[:, 3], a[:, 3], np.zeros((PAIRS, 2)), 2 / aspect])
    b[:, 2:4] *= np.exp(change[:, 2:4] / 2)
    return torch.tensor(a).float(), torch.tensor(b).float()


def main():
    rng = np.random.default_rng(0)
    for name, size in SIZES.items():
        a, b = overlapping_pairs(*size, rng)
        work = {"exact": partial(paired_iou, a, b), "sampled": partial(sampled_iou, a, b)}
        report(f"{PAIRS:,} pairs of {name}", race(work, 15), ["exact"])
        exact = paired_iou(a.double(), b.double())
        for spacing in (2, 4):
            error = (sampled_iou(a, b, spacing) - exact).abs()
            for low, high in BANDS:
                part = error[(exact > low) & (exact <= high)]
                print(
                    f"  {spacing} px, IoU {low} to {high}: mean error {part.mean():.4f}, "
                    f"over 0.1 in {(part > 0.1).float().mean():.2%} of {len(part):,}"
                )


if __name__ == "__main__":
    main()
