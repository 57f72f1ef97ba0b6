"""Merging the full pass's boxes with the coarse pass's, so that each object comes out once.

1. A long box of the full pass loses score if the coarse pass, which sees more around it, doubts it.
2. Where both passes boxed one object, the better box stands.
3. A large box that is filled with better boxes of its class is a row of them, and goes.
4. Any other box inside a much larger one of its kind is a part of it, such as a plane's tail.
"""

from typing import NamedTuple

import numpy as np

from odet_edge.geometry.iou import overlapping_pairs
from odet_edge.inference.network import Candidates
from odet_edge.spec import CoarsePass, ModelSpec

LEAST_SUPPORT = 0.1  # the lowest score of the coarse pass that counts in a box's favour
_SUPPORT_IOU = 0.4  # low, as the coarse pass draws thin objects too wide
_FULL_SAY_FROM = 2.5  # times the coarse pass's shortest: 30 px to the network, which it sees well
_SAME_OBJECT_IOU = 0.6  # for boxes of two classes: a van is one pass's car and the other's truck
_COARSE_HANDICAP = 0.2  # of score: the full pass fits an object that it sees whole more closely
_LEAST_INSIDE = 0.7  # of a part's area
_LEAST_AREA_RATIO = 2  # of a whole to its part
_ROW_COVER = 0.25  # of a large box's area: a tail covers less of a plane, and courts more of a club


class _Overlaps(NamedTuple):
    """Pairs of a large box and any other, as rows of the merged boxes."""

    large: np.ndarray
    other: np.ndarray
    iou: np.ndarray


def merge_scales(
    fine: Candidates, coarse: Candidates, spec: ModelSpec, thresholds: np.ndarray
) -> Candidates:
    """The boxes that reach `thresholds`, best first.

    Both passes' boxes are in pixels of the full resolution, and each has had its own NMS.
    """
    assert spec.coarse_pass is not None
    fine = fine.take(fine.boxes[:, 2] >= spec.coarse_pass.smallest)
    fine = _with_second_opinion(fine, coarse, spec.coarse_pass)
    found = _ranked(fine.above(thresholds), coarse.above(thresholds), spec.coarse_pass)
    large = np.flatnonzero(found.boxes[:, 2] >= spec.coarse_pass.shortest)
    if not len(large):
        return found

    any_class = np.zeros_like(found.labels)
    rows, other, iou = overlapping_pairs(
        found.boxes[large], any_class[large], found.boxes, any_class
    )
    overlaps = _Overlaps(large[rows], other, iou)
    kept = _without_doubles(found, overlaps, spec)
    kept = _without_rows_and_parts(found, overlaps, kept, spec)
    found = found.take(kept)
    return found.take(np.argsort(-found.scores, kind="stable"))


def _with_second_opinion(
    fine: Candidates, coarse: Candidates, coarse_pass: CoarsePass
) -> Candidates:
    """Scores lowered towards the coarse pass's for the same objects, by up to half the gap."""
    long = np.flatnonzero(fine.boxes[:, 2] > coarse_pass.shortest)
    if not len(long):
        return fine
    boxes, scores, labels = fine.take(long)
    coarse = coarse.take(coarse.scores >= LEAST_SUPPORT)
    rows, others, iou = overlapping_pairs(boxes, labels, coarse.boxes, coarse.labels)
    is_same = iou > _SUPPORT_IOU
    support = np.zeros_like(scores)
    np.maximum.at(support, rows[is_same], coarse.scores[others[is_same]])

    lengths = coarse_pass.shortest, _FULL_SAY_FROM * coarse_pass.shortest
    say = np.interp(boxes[:, 2], lengths, (0, 0.5))
    lowered = fine.scores.copy()
    lowered[long] -= say * (scores - support).clip(min=0)
    return fine._replace(scores=lowered)


def _ranked(fine: Candidates, coarse: Candidates, coarse_pass: CoarsePass) -> Candidates:
    """By score, but last of all the full pass's longest boxes, which may be only pieces."""
    found = Candidates.concatenate([fine, coarse])
    is_coarse = np.arange(len(found.scores)) >= len(fine.scores)
    is_long = found.boxes[:, 2] > coarse_pass.longest
    merit = found.scores - _COARSE_HANDICAP * (is_coarse & ~is_long)
    return found.take(np.lexsort([-merit, is_long & ~is_coarse]))


def _without_doubles(found: Candidates, overlaps: _Overlaps, spec: ModelSpec) -> np.ndarray:
    large, other, iou = overlaps
    is_same_class = found.labels[large] == found.labels[other]
    # Under its threshold, a box of another class is a second guess, which a low score asks for.
    is_sure = found.scores >= spec.thresholds()[found.labels]
    is_rival = is_sure[large] & is_sure[other] & (iou > _SAME_OBJECT_IOU)
    is_double = (large != other) & np.where(is_same_class, iou > spec.nms_iou, is_rival)
    pairs = np.sort([large[is_double], other[is_double]], axis=0)
    kept = np.ones(len(found.scores), bool)
    for better, worse in sorted(pairs.T.tolist()):
        if kept[better]:
            kept[worse] = False
    return kept


def _without_rows_and_parts(
    found: Candidates, overlaps: _Overlaps, kept: np.ndarray, spec: ModelSpec
) -> np.ndarray:
    boxes, scores, labels = found
    large, other, iou = overlaps
    areas = boxes[:, 2] * boxes[:, 3]
    shared = iou / (1 + iou) * (areas[large] + areas[other])
    is_inside = (shared > _LEAST_INSIDE * areas[other]) & kept[other]
    is_inside &= areas[large] > _LEAST_AREA_RATIO * areas[other]
    whole = large[is_inside]
    part = other[is_inside]

    is_rival = (labels[whole] == labels[part]) & (scores[part] > scores[whole])
    covered = np.bincount(whole[is_rival], areas[part[is_rival]], minlength=len(areas))
    kept = kept & (covered <= _ROW_COVER * areas)

    # A doubtful large box, which a low threshold lets through, must not remove sure small ones.
    is_sure = scores[whole] >= np.minimum(spec.thresholds()[labels[whole]], scores[part])
    is_part = _part_table(spec)[labels[whole], labels[part]]
    kept[part[is_part & is_sure & kept[whole]]] = False
    return kept


def _part_table(spec: ModelSpec) -> np.ndarray:
    """Whether a box of the column's class, inside one of the row's, is only a part of it."""
    table = np.eye(len(spec.classes), dtype=bool)
    for whole, parts in spec.class_parts.items():
        table[spec.classes.index(whole), [spec.classes.index(part) for part in parts]] = True
    return table
