"""`sar-ships` is under Apache-2.0, so it may owe nothing to academic data, as the starter does."""

import re

import numpy as np
import pytest
import torch

from odet_edge import Detector
from odet_export.checkpoint import Checkpoint
from odet_export.torch_network import TorchNetwork
from odet_export.training.recipe import load_recipe

# SSDD, which is "." where it is all of `--data`, and images that this project generates.
FREE_DATASETS = r"\.|ssdd|(generated|simulated)[\w/-]*"


@pytest.fixture(scope="module")
def sar_ships():
    return Checkpoint.load("sar-ships")


@pytest.fixture(scope="module")
def starter():
    return Checkpoint.load("starter")


def runs_of(checkpoint):
    """From the last to the first. Each run that has a parent also records the parent's origin."""
    return checkpoint.spec.origin.split("; before that, ")


def test_its_recipe_names_no_other_data_or_weights(sar_ships):
    recipe = load_recipe("edge_ssdd")
    assert recipe.init in (None, "sar-ships")
    assert not recipe.imagenet
    for source in recipe.datasets:
        assert re.fullmatch(FREE_DATASETS, source.path)
    # A run adds its parent's licence to the recipe's, so the two are equal only if it added none.
    assert sar_ships.spec.licence == recipe.licence
    assert recipe.licence.startswith("Apache-2.0")
    assert sar_ships.spec.classes == recipe.classes == ("ship",)


def test_its_origin_names_no_other_model(sar_ships, starter):
    for run in runs_of(sar_ships):
        # A published model or a teacher's labels would be named here.
        assert re.fullmatch(r"trained by odet-export for [\d,]+ steps", run)
    assert runs_of(sar_ships)[-1] != runs_of(starter)[-1]


def test_its_weights_are_unrelated_to_the_starters(sar_ships, starter):
    """A model and one that is fine-tuned from it keep a cosine of 0.6 or more in these kernels.

    Two that are trained apart from one seed keep up to 0.15, in their first layers.
    """
    cosines = []
    for key, kernel in sar_ships.weights.items():
        if kernel.ndim == 4 and not key.startswith("network.outputs."):
            pair = kernel.flatten().float(), starter.weights[key].flatten().float()
            cosines.append(torch.cosine_similarity(*pair, dim=0).item())
    assert len(cosines) > 20
    assert max(cosines) < 0.3


@pytest.mark.parametrize(("kind", "tolerance"), [("float", 1e-4), ("int8", 0.03)])
def test_its_model_files_are_exports_of_that_checkpoint(sar_ships, harbour, kind, tolerance):
    detector = Detector(f"sar-ships-{kind}")
    assert detector.spec.origin == sar_ships.spec.origin
    assert detector.spec.licence == sar_ships.spec.licence

    pixels = np.dstack([harbour[:256, 384:768]] * 3)
    expected = TorchNetwork(sar_ships.model())(pixels, 0).scores
    on_ships = expected > 0.1
    assert on_ships.sum() >= 10
    scores = detector.network(pixels, 0).scores
    assert np.abs(scores - expected)[on_ships].mean() < tolerance
