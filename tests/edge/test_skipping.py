"""Skipping empty ground."""

from dataclasses import replace

import numpy as np
import pytest

from odet_edge import rotated_iou
from odet_edge.inference.pipeline import Pipeline
from odet_edge.options import Options
from odet_edge.scenes import open_scene
from odet_edge.spec import ModelSpec, Skipping
from tests.edge.test_scales import SHIP, SPEC, NearSightedNetwork, draw
from tests.support import assert_same

SKIPPING = replace(SPEC, skipping=Skipping(0.004, 0, 1000))
SIDE = 2400


class CountingNetwork(NearSightedNetwork):
    pixels_seen = 0

    def __call__(self, pixels, score_threshold):
        self.pixels_seen += pixels.shape[0] * pixels.shape[1]
        return super().__call__(pixels, score_threshold)


@pytest.fixture(scope="module")
def sea():
    return np.random.default_rng(0).integers(20, 40, (SIDE, SIDE, 3), "u1")


def search(pixels, spec=SKIPPING, **options):
    """The boxes, and the network's work as a multiple of the scene's area."""
    network = CountingNetwork()
    with open_scene(pixels) as scene:
        found = Pipeline(network, spec, Options(**options)).run(scene)
    return found, network.pixels_seen / SIDE**2


@pytest.mark.parametrize("seed", range(6))
def test_objects_anywhere_are_found_for_a_part_of_the_work(sea, seed):
    rng = np.random.default_rng(seed)
    # Near the scene's edges, across its seams, and anywhere else.
    centres = [
        (12, rng.uniform(20, 900)),
        (1216, 1216) + rng.uniform(-70, 70, 2),
        (SIDE - 12, 2380),
    ]
    lengths = [16, rng.choice([16, 90, 700]), 16]
    ships = [
        (*centre, length, max(10, length / 6), rng.uniform(-1.5, 1.5), SHIP)
        for centre, length in zip(centres, lengths, strict=True)
    ]
    pixels = np.maximum(sea, draw(ships, SIDE))
    found, work = search(pixels)
    expected, all_work = search(pixels, exhaustive=True)
    assert len(found) == len(expected) == 3
    assert rotated_iou(found.boxes, expected.boxes).max(axis=0).min() > 0.999
    assert work < all_work / 2


def test_busy_ground_costs_hardly_more(sea):
    spots = np.mgrid[20:SIDE:40, 20:SIDE:40].reshape(2, -1).T
    pixels = np.maximum(sea, draw([(x, y, 16, 12, 0, SHIP) for x, y in spots], SIDE))
    found, work = search(pixels)
    expected, all_work = search(pixels, exhaustive=True)
    assert_same(found, expected)
    assert work < 1.01 * all_work


@pytest.mark.parametrize(
    ("spec", "options"), [(SKIPPING, {"exhaustive": True}), (SKIPPING, {"score": 0.2}), (SPEC, {})]
)
def test_nothing_is_skipped_unless_that_was_measured_and_is_allowed(sea, spec, options):
    # Too thin to show at a quarter of the resolution.
    pixels = sea.copy()
    pixels[500, 500:512, SHIP] = 255
    assert len(search(pixels)[0]) == 0
    assert len(search(pixels, spec, **options)[0]) == 1


def test_the_spec_keeps_what_was_measured():
    assert ModelSpec.from_json(SKIPPING.to_json(), "model") == SKIPPING
    with pytest.raises(ValueError, match="skipping"):
        replace(SKIPPING, coarse_pass=None)
