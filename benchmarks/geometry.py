"""Rotated NMS and IoU beside OpenCV, Shapely and oriented-det, from 100 to 1,000,000 boxes."""

from functools import partial

import cv2
import numpy as np
import shapely
import torch

from benchmarks.peers import oriented_det as peer
from benchmarks.timing import race, report
from odet_edge import rotated_iou, rotated_nms
from odet_edge.geometry import box_corners

THRESHOLD = 0.3
OBJECTS = 100  # the columns of the IoU matrix
SLOW = 400  # ms: a peer that takes longer sits out the next size


def scattered(count, rng):
    """Ten candidates for each object, and 200 objects to a 1024 px window."""
    objects = count // 10
    field = 72 * objects**0.5
    boxes = rng.uniform([0, 0, 20, 8, -1.57], [field, field, 60, 20, 1.57], (objects, 5))
    noise = rng.normal(0, [1.5, 1.5, 1.5, 0.7, 0.05], (count, 5))
    return rng.permutation(np.repeat(boxes, 10, axis=0) + noise)


def chained(count, rng):
    return np.arange(count)[:, None] * [4.0, 0, 0, 0, 0] + [0, 0, 10, 10, 0]


def piled(count, rng):
    return rng.normal([0, 0, 40, 20, 0], 0.02, (count, 5))


def rectangles(boxes):
    return [((x, y), (w, h), np.degrees(angle)) for x, y, w, h, angle in boxes.tolist()]


def polygon_iou(a, b):
    shared = shapely.area(shapely.intersection(a, b))
    return shared / (shapely.area(a) + shapely.area(b) - shared)


def shapely_nms(boxes):
    outlines, kept = shapely.polygons(box_corners(boxes)), np.ones(len(boxes), bool)
    tree = shapely.STRtree(outlines)
    for index, outline in enumerate(outlines):
        if kept[index]:
            near = tree.query(outline)
            near = near[(near > index) & kept[near]]
            kept[near] = polygon_iou(outline, outlines[near]) <= THRESHOLD
    return np.flatnonzero(kept)


def shapely_iou(a, b):
    iou, (a, b) = np.zeros((len(a), len(b))), (shapely.polygons(box_corners(x)) for x in (a, b))
    rows, columns = shapely.STRtree(b).query(a)
    iou[rows, columns] = polygon_iou(a[rows], b[columns])
    return iou


def nms_contenders(boxes):
    """The boxes come best first. Each peer's input is made ready outside its time."""
    scores = np.linspace(1, 0.01, len(boxes))
    return {
        "odet-edge": partial(rotated_nms, boxes, scores, THRESHOLD),
        "OpenCV": partial(
            cv2.dnn.NMSBoxesRotated, rectangles(boxes), scores.tolist(), 0, THRESHOLD
        ),
        "Shapely": partial(shapely_nms, boxes),
        "oriented-det": partial(
            peer.ops.rotated_nms, *map(torch.tensor, (boxes, scores)), THRESHOLD
        ),
    }


def iou_contenders(boxes):
    objects = boxes[:: len(boxes) // OBJECTS]
    rows, columns = rectangles(boxes), rectangles(objects)
    return {
        "odet-edge": partial(rotated_iou, boxes, objects),
        # Only the outlines of the intersections, with no areas.
        "OpenCV": lambda: all(
            cv2.rotatedRectangleIntersection(a, b) for a in rows for b in columns
        ),
        "Shapely": partial(shapely_iou, boxes, objects),
        "oriented-det": partial(
            peer.ops.pairwise_rotated_iou, *map(torch.tensor, (boxes, objects))
        ),
    }


def main():
    rng = np.random.default_rng(0)
    for task, contenders in (("NMS", nms_contenders), ("IoU", iou_contenders)):
        for shape in (scattered, chained, piled):
            resting = set()
            for count in (100, 1_000, 10_000, 100_000, 1_000_000):
                work = {k: v for k, v in contenders(shape(count, rng)).items() if k not in resting}
                times = race(work, 5, patience=100)
                report(f"{task}, {count:,} boxes, {shape.__name__}", times, ["odet-edge"])
                resting |= {k for k in times if times[k] > SLOW and k != "odet-edge"}


if __name__ == "__main__":
    main()
