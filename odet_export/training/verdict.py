"""Telling a useless run from one that worked."""

from odet_edge.errors import OdetError
from odet_export.checkpoint import Checkpoint

_FEWEST_STEPS = 50  # even the easiest fine-tuning has not settled before this
_LEAST_MAP50 = 0.01  # less is what chance gives


class TrainingError(OdetError, RuntimeError):
    """A run ended with a model that is of no use."""


def require_useful(run: Checkpoint, name: str) -> None:
    assert run.training is not None
    steps = run.training["trainer"]["steps"]
    if run.training["budget"] and steps < _FEWEST_STEPS:
        raise TrainingError(
            f"{name} made only {steps} steps in its time, too few to learn from: train again into "
            "a new folder, with more --minutes or on an idle machine"
        )
    scores = run.training["history"][-1].get("map50")
    if scores and max(scores.values()) < _LEAST_MAP50:
        raise TrainingError(
            f"{name} finds none of its val objects after {steps:,} steps: check the boxes in its "
            "samples.png, or train for longer into a new folder"
        )
