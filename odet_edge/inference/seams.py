"""Merging windows' detections so that each object comes out once and whole.

1. A window gives up the boxes whose middle lies in another window's core: that one sees more.
2. A box that reaches a cut is a piece. Two boxes from different windows are one object if they
   agree on the ground that both windows see, which tells pieces of one ship from its neighbours.
3. Each such group becomes its whole box, if a window saw one, or else the fit of its pieces.
4. NMS removes the doubles left along the cores' borders.
"""

from collections.abc import Sequence

import numpy as np
import shapely

from odet_edge.geometry import box_corners, box_envelopes, quad_to_box
from odet_edge.geometry.iou import overlapping_pairs
from odet_edge.inference.network import Candidates
from odet_edge.inference.tiling import Tile
from odet_edge.spec import ModelSpec

_CORE_SLACK = 6  # px: two windows never place a centre exactly alike, and one must keep it
_CUT_REACH = 3  # px: a box that ends this near a cut may go on past it
_SAME_OBJECT_IOU = 0.5
_WHOLE_SHARE = 0.8
_FAR = 1e9


def owned(boxes: np.ndarray, tile: Tile) -> np.ndarray:
    """Which of a window's boxes, in scene pixels, no other window has a better view of."""
    envelopes = box_envelopes(boxes)
    cuts = np.array(tile.cuts)
    core = np.array(tile.core)
    middle = (np.maximum(envelopes[:, :2], cuts[:2]) + np.minimum(envelopes[:, 2:], cuts[2:])) / 2
    inside = (middle >= core[:2] - _CORE_SLACK) & (middle <= core[2:] + _CORE_SLACK)
    return np.asarray(inside.all(axis=1))


def merge(views: Sequence[tuple[Tile, Candidates]], spec: ModelSpec) -> Candidates:
    """One box per object, best first, from each window's owned boxes after its own NMS."""
    settled = []
    contested = []
    for tile, found in views:
        # Most boxes lie well inside their core, where no other window has a claim.
        is_inner = _clearance(found.boxes, np.array(tile.core)) > 2 * _CORE_SLACK
        settled.append(found.take(is_inner))
        if not is_inner.all():
            contested.append((tile, found.take(~is_inner)))
    found = Candidates.concatenate(
        [*settled, _reconcile(contested, spec)] if contested else settled
    )
    return found.take(np.argsort(-found.scores, kind="stable"))


def _reconcile(views: Sequence[tuple[Tile, Candidates]], spec: ModelSpec) -> Candidates:
    found = Candidates.concatenate([part for _, part in views])
    windows = np.repeat(np.arange(len(views)), [len(part.scores) for _, part in views])
    cuts = np.array([tile.cuts for tile, _ in views]).clip(-_FAR, _FAR)
    is_piece = _clearance(found.boxes, cuts[windows]) < _CUT_REACH

    kept = np.ones(len(windows), bool)
    for group in _groups(found, np.flatnonzero(is_piece), windows, cuts):
        found.boxes[group[0]] = _join(found.boxes[group], cuts[windows[group]], is_piece[group])
        found.scores[group[0]] = found.scores[group].max()
        kept[group[1:]] = False
    return found.take(kept).after_nms(spec)


def _clearance(boxes: np.ndarray, cuts: np.ndarray) -> np.ndarray:
    return np.asarray(((box_envelopes(boxes) - cuts) * [1, 1, -1, -1]).min(axis=1))


def _groups(
    found: Candidates, pieces: np.ndarray, windows: np.ndarray, cuts: np.ndarray
) -> list[np.ndarray]:
    """The sets of boxes that show one object and include a piece."""
    if not len(pieces):
        return []
    boxes, _, labels = found
    rows, others, _ = overlapping_pairs(boxes[pieces], labels[pieces], boxes, labels)
    pairs = np.array([pieces[rows], others])
    pairs = pairs[:, windows[pairs[0]] != windows[pairs[1]]]
    first, second = cuts[windows[pairs]]
    shared = np.hstack([np.maximum(first, second)[:, :2], np.minimum(first, second)[:, 2:]])
    a, b = (_clipped(boxes[side], shared) for side in pairs)
    both = shapely.area(shapely.intersection(a, b))
    agree = both > _SAME_OBJECT_IOU * (shapely.area(a) + shapely.area(b) - both)

    group_of: dict[int, set[int]] = {}
    for pair in pairs[:, agree].T.tolist():
        joined = set(pair).union(*(group_of.get(member, ()) for member in pair))
        group_of.update(dict.fromkeys(joined, joined))
    return [np.array(sorted(group)) for member, group in group_of.items() if member == min(group)]


def _join(boxes: np.ndarray, cuts: np.ndarray, is_piece: np.ndarray) -> np.ndarray:
    # What a network draws past its window's cut is a guess, so only the rest counts.
    seen = _clipped(boxes, cuts)
    outline = shapely.union_all(seen)
    areas = shapely.area(seen) * ~is_piece
    if areas.max() >= _WHOLE_SHARE * outline.area:
        return np.asarray(boxes[areas.argmax()])
    box = quad_to_box(shapely.get_coordinates(shapely.oriented_envelope(outline))[:4])
    box[3] = outline.area / box[2]  # pieces never line up exactly, which fattens their envelope
    return np.asarray(box)


def _clipped(boxes: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    # Bounds near the boxes keep the clipping precise, and windows that do not meet clip to nothing.
    near = box_envelopes(boxes) + [-1, -1, 1, 1]
    low = np.maximum(bounds[:, :2], near[:, :2])
    high = np.maximum(np.minimum(bounds[:, 2:], near[:, 2:]), low + 1e-6)
    frames = shapely.box(*low.T, *high.T)
    return np.asarray(shapely.intersection(shapely.polygons(box_corners(boxes)), frames))
