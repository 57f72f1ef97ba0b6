"""Matching anchors and regions to objects by IoU."""

import torch
from torch import Tensor
from torchvision.ops import box_iou

from odet_edge.geometry import box_envelopes
from odet_export.models.coders import Anchors
from odet_export.models.losses.matching import Matches, Targets, group_argmax, in_top_k
from odet_export.models.losses.objective import Objective
from odet_export.models.pyramid import Predictions

_RADIUS = 4  # cells: further off, an anchor of 8 strides overlaps an object by under a third
_FEWEST_ANCHORS = 3  # for each object, however poorly they fit
# How much worse than the best an anchor's area may fit, as a logarithm: under one level's log(4).
_AREA_TOLERANCE = 1.2
_DISTANCE_WEIGHT = 0.01  # small, as it only breaks ties between equal IoUs
# Fast R-CNN's sampling (Girshick, 2015).
_POSITIVE_IOU = 0.5
_POSITIVE_SHARE = 0.25


@torch.no_grad()
def match_anchors(
    predictions: Predictions,
    anchors: Anchors,
    targets: Targets,
    outlines: Tensor,
    objective: Objective,
    iou_thresholds: tuple[float, float],
) -> tuple[Matches, Tensor]:
    """The positives, and a `[B, rows]` mask of the anchors that are neither those nor negatives.

    `outlines` are the boxes that stand for the targets in the comparison. An anchor is negative
    under the first of the `iou_thresholds`, and positive from the second.
    """
    logits, _, pyramid = predictions
    negative_iou, positive_iou = iou_thresholds

    # A row for each object, with a slot for each anchor near it.
    points = pyramid.indices_near(targets.boxes[:, :2], _RADIUS)
    nearby = (points[..., None] * len(anchors) + points.new_tensor(range(len(anchors)))).flatten(1)
    nearby_boxes = anchors.at(nearby.clamp(min=0), pyramid)
    eligible = (nearby >= 0) & _has_similar_area(nearby_boxes, outlines)

    # From here on, a row for each pair of an object and an eligible anchor.
    objects, slots = eligible.nonzero(as_tuple=True)
    rows = nearby[eligible]
    anchor_boxes = nearby_boxes[eligible]
    boxes, _, images = targets.take(objects)
    iou = objective.iou(anchor_boxes, outlines[objects])
    # A small object lies wholly inside many anchors: of those, the nearest are best.
    offsets = (anchor_boxes - boxes)[:, :2] / anchor_boxes[:, 2:4]
    fit = iou / (1 + _DISTANCE_WEIGHT * offsets.norm(dim=1))
    is_best = in_top_k(fit, objects, slots, nearby.shape, _FEWEST_ANCHORS) & (iou > 0)
    chosen = ((iou >= positive_iou) | is_best).nonzero()[:, 0]

    # An anchor that several objects chose goes first to one that has it among its best.
    priority = fit + is_best
    batch_rows = images * logits.shape[1] + rows
    chosen = chosen[group_argmax(priority[chosen], batch_rows[chosen])]

    ignored = torch.zeros_like(logits[..., 0], dtype=torch.bool)
    is_near = iou >= negative_iou
    ignored[images[is_near], rows[is_near]] = True
    ignored[images[chosen], rows[chosen]] = False
    matches = Matches(targets.take(objects[chosen]), rows[chosen], iou.new_ones(len(chosen)))
    return matches, ignored


def _has_similar_area(anchor_boxes: Tensor, boxes: Tensor) -> Tensor:
    """The ratio of two areas bounds their IoU, which rules out most levels."""
    ratio = anchor_boxes[..., 2:4].prod(-1) / boxes[:, None, 2:4].prod(-1)
    mismatch = ratio.log().abs()
    return mismatch < mismatch.amin(dim=1, keepdim=True) + _AREA_TOLERANCE


@torch.no_grad()
def sample_regions(
    regions: Tensor, boxes: Tensor, objective: Objective, count: int
) -> tuple[Tensor, Tensor]:
    """Up to `count` of one image's regions, and for each the index of its box, or -1."""
    envelope_iou = box_iou(box_envelopes(regions), box_envelopes(boxes))
    rows, objects = envelope_iou.nonzero(as_tuple=True)
    iou = objective.iou(regions[rows], boxes[objects])
    best = group_argmax(iou, rows)
    best = best[iou[best] >= _POSITIVE_IOU]
    assigned = rows.new_full([len(regions)], -1)
    assigned[rows[best]] = objects[best]

    shuffled = torch.randperm(len(regions), device=regions.device)
    positives = shuffled[assigned[shuffled] >= 0][: int(_POSITIVE_SHARE * count)]
    negatives = shuffled[assigned[shuffled] < 0]
    chosen = torch.cat([positives, negatives])[:count]
    return regions[chosen], assigned[chosen]
