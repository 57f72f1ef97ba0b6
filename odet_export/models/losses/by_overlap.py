"""Matching anchors and regions to objects by IoU."""

import torch
from torch import Tensor
from torchvision.ops import box_iou

from odet_edge.geometry import box_envelopes
from odet_export.models.coders import Anchors
from odet_export.models.losses.matching import Matches, Targets, among_best, winners
from odet_export.models.losses.objective import Objective
from odet_export.models.pyramid import Predictions

_REACH = 4  # cells: further off, an anchor of 8 strides overlaps an object by under a third
_FEWEST_ANCHORS = 3  # for each object, however poorly they fit
_REGION_IOU, _POSITIVE_SHARE = 0.5, 0.25


@torch.no_grad()
def match_anchors(
    predictions: Predictions,
    anchors: Anchors,
    targets: Targets,
    outlines: Tensor,
    objective: Objective,
    undecided: tuple[float, float],
) -> tuple[Matches, Tensor]:
    """The positives, and a `[B, rows]` mask of the other anchors whose IoU is `undecided`.

    `outlines` are the boxes that stand for the targets in the comparison.
    """
    logits, _, pyramid = predictions
    points = pyramid.around(targets.boxes[:, :2], _REACH)
    nearby = (points[..., None] * len(anchors) + points.new_tensor(range(len(anchors)))).flatten(1)
    references, boxes = anchors.at(nearby.clamp(min=0), pyramid), outlines[:, None]
    # The ratio of two areas bounds their IoU, which rules out most levels.
    mismatch = (references[..., 2:4].prod(-1) / boxes[..., 2:4].prod(-1)).log().abs()
    eligible = (nearby >= 0) & (mismatch < mismatch.amin(dim=1, keepdim=True) + 1.2)
    objects, slots = eligible.nonzero(as_tuple=True)
    rows, references, found = nearby[eligible], references[eligible], targets.take(objects)

    iou = objective.overlap(references, outlines[objects])
    # A small object lies wholly inside many anchors: of those, the nearest are best.
    distance = ((references - found.boxes)[:, :2] / references[:, 2:4]).norm(dim=1)
    fit = iou / (1 + 0.01 * distance)
    is_best = among_best(fit, objects, slots, nearby.shape, _FEWEST_ANCHORS) & (iou > 0)
    chosen = ((iou >= undecided[1]) | is_best).nonzero()[:, 0]
    chosen = chosen[
        winners((fit + is_best)[chosen], (found.images * logits.shape[1] + rows)[chosen])
    ]

    ignored = torch.zeros_like(logits[..., 0], dtype=torch.bool)
    is_near = iou >= undecided[0]
    ignored[found.images[is_near], rows[is_near]] = True
    ignored[found.images[chosen], rows[chosen]] = False
    return Matches(targets.take(objects[chosen]), rows[chosen], iou.new_ones(len(chosen))), ignored


@torch.no_grad()
def sample_regions(
    regions: Tensor, boxes: Tensor, objective: Objective, count: int
) -> tuple[Tensor, Tensor]:
    """Up to `count` of one image's regions, and for each the index of its box, or -1."""
    rows, objects = box_iou(box_envelopes(regions), box_envelopes(boxes)).nonzero(as_tuple=True)
    iou = objective.overlap(regions[rows], boxes[objects])
    best = winners(iou, rows)
    best = best[iou[best] >= _REGION_IOU]
    owners = rows.new_full([len(regions)], -1).index_put_((rows[best],), objects[best])

    shuffled = torch.randperm(len(regions), device=regions.device)
    positives = shuffled[owners[shuffled] >= 0][: int(_POSITIVE_SHARE * count)]
    chosen = torch.cat([positives, shuffled[owners[shuffled] < 0]])[:count]
    return regions[chosen], owners[chosen]
