"""The checkpoints and recipes of 0.1.0 keep working."""

import json
import shutil
from pathlib import Path

import pytest

from odet_export import cli
from tests.edge.test_releases import RELEASE, assert_alike, predictions
from tests.export.conftest import train
from tests.support import invoke


@pytest.fixture(autouse=True)
def _beside_the_files(_in_scratch_folder):
    shutil.copytree(RELEASE, ".", dirs_exist_ok=True)


def boxes_of_the_run():
    assert invoke("onnx", "run", "-o", "new.onnx", command=cli.main).exit_code == 0
    invoke("detect", "scene.tif", "-m", "new.onnx", "--score", 0.3, "-o", "new.json")
    return predictions("new.json")


def logged_steps():
    return [json.loads(line)["step"] for line in Path("run/log.jsonl").read_text().splitlines()]


def test_its_checkpoint_exports_to_the_same_boxes():
    assert_alike(boxes_of_the_run(), predictions("run-boxes.json"), pixels=0.01, score=1e-4)


@pytest.mark.parametrize("recipe", ["recipe.json", "run/recipe.json"])
def test_its_run_resumes_from_the_users_recipe_or_the_runs_own(recipe):
    before = logged_steps()
    result = train(recipe, "--data", "bars", "-o", "run")
    assert (result.exit_code, "resuming at step 190" in result.stderr) == (0, True), result.stderr
    assert logged_steps() == [*before, 200]
    # Ten more steps, at the end of the schedule, move a box by under a tenth of its length.
    assert_alike(boxes_of_the_run(), predictions("run-boxes.json"), pixels=3, score=0.05)
