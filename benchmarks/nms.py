"""Rotated NMS against OpenCV's, with ten candidates per object; then alone, on hard shapes."""

from functools import partial

import cv2
import numpy as np

from benchmarks.timing import race, report
from odet_edge import rotated_nms

THRESHOLD = 0.3


def candidates(count, rng):
    objects = count // 10
    field = 72 * objects**0.5  # 200 objects to a 1024 px window
    boxes = rng.uniform([0, 0, 20, 8, -1.57], [field, field, 60, 20, 1.57], (objects, 5))
    return np.repeat(boxes, 10, axis=0) + rng.normal(0, [1.5, 1.5, 1.5, 0.7, 0.05], (count, 5))


def main():
    rng = np.random.default_rng(0)
    for count, rounds in ((2_000, 21), (20_000, 5)):
        boxes, scores = candidates(count, rng), rng.random(count)
        rectangles = [((x, y), (w, h), np.degrees(angle)) for x, y, w, h, angle in boxes.tolist()]
        contenders = {
            "odet-edge": partial(rotated_nms, boxes, scores, THRESHOLD),
            "OpenCV": partial(cv2.dnn.NMSBoxesRotated, rectangles, scores.tolist(), 0, THRESHOLD),
        }
        kept = [len(work()) for work in contenders.values()]
        report(
            f"{count:,} boxes, of which they keep {kept}", race(contenders, rounds), ["odet-edge"]
        )

    for count in (100_000, 1_000_000):
        scores = np.linspace(1, 0, count)
        shapes = {
            "scattered": rng.permutation(candidates(count, rng)),
            "chained": np.arange(count)[:, None] * [4.0, 0, 0, 0, 0] + [0, 0, 10, 10, 0],
            "piled": rng.normal([0, 0, 40, 20, 0], 0.02, (count, 5)),
        }
        work = {
            name: partial(rotated_nms, boxes, scores, THRESHOLD) for name, boxes in shapes.items()
        }
        report(f"{count:,} boxes", race(work, 1), [])


if __name__ == "__main__":
    main()
