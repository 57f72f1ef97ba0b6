"""Box codes, matching and losses, against independent references."""

import numpy as np
import pytest
import torch

from odet_edge import normalize_le90, rotated_iou
from odet_export.models import ARCHITECTURES, Objective, Targets, build_model, edge_coder
from odet_export.models.coders import Anchors, DeltaCoder, with_nearest_angle
from odet_export.models.losses.by_overlap import match_anchors, sample_regions
from odet_export.models.losses.probiou import probiou
from odet_export.models.losses.sampled_iou import sampled_iou
from odet_export.models.pyramid import Predictions, Pyramid
from tests.export.conftest import SMALL_MODELS
from tests.support import polygon, polygon_iou, random_boxes


def small(architecture):
    settings = ARCHITECTURES[architecture].default_settings | SMALL_MODELS.get(architecture, {})
    return build_model(architecture, 2, settings)


def some_boxes(seed, count=300, field=100):
    return torch.tensor(normalize_le90(random_boxes(seed, count, field))).float()


def assert_same_rectangles(a, b):
    np.testing.assert_allclose(rotated_iou(a, b).diagonal(), 1, atol=2e-3)


def test_the_box_code_round_trips_and_never_jumps():
    boxes = torch.tensor(normalize_le90(random_boxes(0, 300)))
    boxes[:50, 3] = boxes[:50, 2]
    points = torch.tensor([40.0, 56.0, 16.0]).expand(300, 3)
    decoded = edge_coder.decode(edge_coder.encode(boxes, points), points)
    np.testing.assert_allclose(rotated_iou(boxes, decoded).diagonal(), 1, atol=1e-6)
    across_the_wrap = torch.tensor([[0, 0, 40, 10, 1.5707], [0, 0, 40, 10, -1.5707]])
    across_a_swap = torch.tensor([[0, 0, 20.01, 20, 0.3], [0, 0, 20.01, 20, 0.3 - np.pi / 2]])
    for pair in (across_the_wrap, across_a_swap):
        assert edge_coder.encode(pair, points[:2]).diff(dim=0).abs().max() < 0.01


def test_probiou_is_the_hellinger_distance_by_its_definition():
    def density(box, grid):
        turn = np.array([[np.cos(box[4]), -np.sin(box[4])], [np.sin(box[4]), np.cos(box[4])]])
        covariance = torch.tensor(turn @ np.diag(np.square(box[2:4]) / 12) @ turn.T)
        return (
            torch.distributions.MultivariateNormal(torch.tensor(box[:2]), covariance)
            .log_prob(grid)
            .exp()
        )

    a, b = np.array([0, 0, 20, 6, 0.4]), np.array([2, 1, 14, 8, -0.3])
    grid = torch.cartesian_prod(*[torch.arange(-40, 40, 0.25, dtype=torch.float64)] * 2)
    overlap = (density(a, grid) * density(b, grid)).sqrt().sum() * 0.25**2
    assert probiou(torch.tensor(a), torch.tensor(b)).item() == pytest.approx(
        1 - (1 - overlap.item()) ** 0.5, abs=1e-4
    )


@pytest.mark.parametrize(
    "box", [(5, 5, 20, 4, 1), (5, 5, 9, 9, 0), (5, 5, 1e-4, 1e-4, 0), (5, 5, 4000, 0.1, 0.7)]
)
def test_probiou_has_finite_gradients_at_identical_boxes(box):
    predicted = torch.tensor(box, dtype=torch.float32, requires_grad=True)
    probiou(predicted, predicted.detach()).backward()
    assert predicted.grad.isfinite().all()


@pytest.mark.parametrize("proj_xy", [False, True])
def test_deltas_round_trip_with_at_most_an_eighth_of_a_turn(proj_xy):
    coder = DeltaCoder((0.1, 0, 0, 0.2, 0), (0.1, 0.1, 0.2, 0.2, 0.1), 2 * np.pi, proj_xy)
    boxes, references = some_boxes(0), some_boxes(1)
    deltas = coder.encode(with_nearest_angle(boxes, references[:, 4]), references)
    assert_same_rectangles(boxes, coder.decode(deltas, references))
    assert deltas[:, 4].abs().max() * 0.2 * np.pi <= np.pi / 4 + 1e-5


@pytest.mark.parametrize("family", ["rotated_faster_rcnn", "oriented_rcnn"])
def test_proposal_codes_round_trip(family):
    model, boxes = small(family), some_boxes(0) + torch.tensor([100, 100, 2, 2, 0])
    boxes[:20, 4], boxes[20:40, 4] = 0, -np.pi / 2
    anchors = torch.tensor([150.0, 150, 32, 32, 0]).expand(300, 5)
    codes = model.encode_proposals(boxes, anchors)
    regions, _ = model.decode_proposals(codes, anchors, torch.tensor([400.0, 400]))
    assert_same_rectangles(model.as_regions(boxes), regions)


def test_sampled_iou_is_near_shapelys():
    a, b = some_boxes(0, 500, 20), some_boxes(1, 500, 20)
    exact = polygon_iou(*(np.array(list(map(polygon, x))) for x in (a, b)))
    error = sampled_iou(a, b) - torch.tensor(exact)
    assert 0 < error.abs().mean() < 0.01
    assert error.abs().max() < 0.1
    assert sampled_iou(a, a).min() == 1


def test_anchor_matching_agrees_with_a_search_of_every_anchor():
    anchors, sides = Anchors([4], [0.5, 1, 2], scales_per_octave=3), (16, 8, 4)
    pyramid = Pyramid([torch.zeros(1, 1, side, side) for side in sides], (8, 16, 32))
    every = anchors.at(torch.arange(9 * sum(side**2 for side in sides)), pyramid)
    boxes = torch.cat([some_boxes(2, 12, 128), torch.tensor([[3, 125, 4, 2, 0.3]])])
    targets = Targets(boxes, torch.arange(13), torch.zeros(13, dtype=torch.long))
    nothing = torch.zeros(1, len(every), 1)
    found, ignored = match_anchors(
        Predictions(nothing, nothing, pyramid), anchors, targets, boxes, Objective(), (0.4, 0.5)
    )
    best = rotated_iou(every, boxes).max(axis=1)
    positives = set(found.rows.tolist())
    assert len(positives) == len(found.rows)
    assert positives > set(np.flatnonzero(best > 0.5))
    assert set(ignored[0].nonzero()[:, 0].tolist()) == set(np.flatnonzero(best > 0.4)) - positives
    assert set(found.targets.labels.tolist()) == set(range(13))  # even the speck has an anchor


def test_sampled_regions_are_labelled_by_their_overlap():
    boxes = some_boxes(0, 8)
    offered = torch.cat([some_boxes(1), boxes.repeat(6, 1) + torch.randn(48, 5) / 20])
    regions, owners = sample_regions(offered, boxes, Objective(), 64)
    iou = rotated_iou(regions, boxes)
    assert owners.tolist() == np.where(iou.max(axis=1) >= 0.5, iou.argmax(axis=1), -1).tolist()
    assert (len(regions), (owners >= 0).sum()) == (64, 16)


def test_the_recipes_choice_of_box_loss():
    truth = torch.tensor([[0.0, 0, 20, 20, 0]])
    turned, errors = truth + torch.tensor([0, 0, 0, 0, 0.6]), torch.tensor([[0, 0, 0, 0, 0.6]])

    def loss(**choices):
        return Objective(**choices).box_loss(turned, truth, errors).item()

    assert loss(auxiliary_weight=0) == pytest.approx(0, abs=1e-3)  # blind to a square's angle
    assert loss() == pytest.approx(0.1 * 0.5, abs=1e-3)
    assert loss(angle_weight=3) == pytest.approx(0.3 * 0.5, abs=1e-3)
    overlap = polygon_iou(polygon(turned[0]), polygon(truth[0]))
    assert loss(auxiliary_weight=0, iou_weight=2) == pytest.approx(2 * (1 - overlap), abs=1e-3)
    assert loss(box="smooth_l1") == pytest.approx(0.5 / 5)


AWKWARD = {
    "no objects": [],
    "twins, a square, a speck and a giant": [
        *[(30, 30, 20, 6, 0.4)] * 2,
        (40, 20, 16, 16, 0),
        (5, 60, 0.2, 0.1, -np.pi / 2),
        (-20, 90, 900, 300, 1),
    ],
}


@pytest.mark.parametrize("objects", AWKWARD.values(), ids=AWKWARD)
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_every_weight_gets_a_finite_gradient(architecture, objects):
    model, zeros = small(architecture), torch.zeros(len(objects), dtype=torch.long)
    targets = Targets(torch.tensor(objects).reshape(-1, 5), zeros, zeros)
    pixels = torch.randint(256, (2, 64, 64, 3), dtype=torch.uint8)
    with torch.device("meta"):  # a tensor that ignores its input's device fails, as on a GPU
        losses = model.losses(pixels, targets, Objective(matching="sampled"))
    sum(losses.values()).backward()
    assert (losses["class"] > 0, losses["box"] > 0) == (True, bool(objects))
    assert all(weight.grad.isfinite().all() for weight in model.parameters())
