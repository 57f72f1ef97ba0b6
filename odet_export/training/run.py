"""A training run: its loop, and resuming it."""

import logging
from collections.abc import Iterable
from dataclasses import replace
from itertools import count
from math import ceil
from pathlib import Path
from time import monotonic
from typing import Any

from torch.utils.data import DataLoader
from tqdm import tqdm

from odet_edge.errors import OptionError, OutputError
from odet_edge.files import StrPath
from odet_edge.inference.providers import usable_cores
from odet_export.checkpoint import Checkpoint
from odet_export.torch_network import TorchNetwork
from odet_export.training.batches import Batch, Batches
from odet_export.training.data import Data
from odet_export.training.image_cache import ImageCache
from odet_export.training.pictures import SAMPLE_COUNT
from odet_export.training.processes import Process
from odet_export.training.recipe import Recipe
from odet_export.training.run_folder import RunFolder
from odet_export.training.schedule import Schedule
from odet_export.training.start import first_checkpoint
from odet_export.training.threads import on_fastest_threads
from odet_export.training.trainer import Trainer
from odet_export.training.validation import validate

log = logging.getLogger(__name__)

_SAVE_EVERY_SECONDS = 30  # about the most work that a killed run loses
_SAVES_PER_RUN = 20  # at least, so that a short run can resume too
_VALIDATIONS_PER_RUN = 5  # enough to draw a curve
_VALIDATION_SHARE = 0.02  # of a time budget: a slower validation is kept for the end
_VALIDATION_MARGIN = 1.2  # the last validation may take longer than the one before it
_MOST_LOADER_WORKERS = 8  # each is a process with its own PyTorch
_BAR_FORMAT = "{percentage:3.0f}%|{bar}| {elapsed}<{remaining}{postfix}"


class Run:
    """Trains into a folder, from the checkpoint that is there if there is one."""

    def __init__(
        self,
        recipe: Recipe,
        data: StrPath | Data,
        folder: StrPath,
        minutes: float | None,
        process: Process,
    ) -> None:
        budget = None if minutes is None else 60 * minutes
        self._schedule = Schedule(recipe.steps, budget)
        self._process = process
        self._folder = RunFolder(folder)
        if not isinstance(data, Data):
            data = Data.read(recipe, Path(data), Path(folder))
        self._data = data
        self._fingerprint = data.fingerprint()

        start = Checkpoint.load(folder) if self._folder.has_run else first_checkpoint(recipe, data)
        self._spec = start.spec
        self._settings = start.settings
        self._parent_origin = start.spec.origin
        recipe = recipe.with_model_defaults(start.spec.architecture)
        self._recipe = recipe

        self._cache = ImageCache(self._folder.image_cache, start.spec.gsd_ranges)
        corpora = data.corpora(self._cache)
        self._batches = Batches(corpora, recipe, start.spec.coarse_pass, process.rank)
        if recipe.epochs:
            # An epoch is as many crops as there would be tiles with objects.
            tiles = sum(corpus.occupied_squares(recipe.crops[0]) for corpus in corpora)
            crops_per_step = recipe.batch_size * process.count
            self._schedule.steps = ceil(recipe.epochs * tiles / crops_per_step)
            self._schedule.milestones = [epoch / recipe.epochs for epoch in recipe.milestones]

        self._trainer = Trainer(start.model(), recipe, process)
        self._history: list[dict[str, Any]] = []
        self._validation_seconds = 0.0  # kept back from a time budget, for the last one
        if self._folder.has_run:
            self._resume(start)

    def train(self) -> Checkpoint:
        if self._schedule.progress == 1:
            log.info("%s has already finished", self._folder.path)
            return self._checkpoint()
        log.info("training on %s", self._process.describe())
        if self._process.is_main:
            samples = self._batches.samples(SAMPLE_COUNT, self._recipe.crops[0])
            self._folder.begin(self._checkpoint(), self._recipe, samples)
        self._take_steps()
        if self._process.is_main:
            self._cache.remove()
        return self._checkpoint()

    def _take_steps(self) -> None:
        schedule = self._schedule
        saved_at = monotonic()
        losses = []  # of each step since then
        batches = self._loader()
        if self._process.device.type == "cpu":
            batches = on_fastest_threads(batches)
        with self._progress_bar() as bar:
            for batch in batches:
                learning_rate = self._recipe.learning_rate * schedule.rate_factor()
                losses.append(self._trainer.step(batch, learning_rate))

                before = schedule.progress
                schedule.tick(self._trainer.steps, reserve=self._validation_seconds)
                schedule.progress = self._process.broadcast(schedule.progress)  # clocks differ
                loss = sum(losses[-1].values())
                bar.set_postfix(step=self._trainer.steps, loss=loss, refresh=False)
                bar.update(schedule.progress - bar.n)

                is_overdue = monotonic() - saved_at > _SAVE_EVERY_SECONDS
                if is_overdue or _passes_mark(before, schedule.progress, _SAVES_PER_RUN):
                    if self._process.is_main:
                        self._record(losses, self._is_time_to_validate(before))
                    saved_at = monotonic()
                    losses = []
                if schedule.progress == 1:
                    return

    def _progress_bar(self) -> tqdm:
        disable = None if self._process.is_main else True  # None shows it only on a terminal
        progress = self._schedule.progress
        return tqdm(total=1, initial=progress, bar_format=_BAR_FORMAT, disable=disable)

    def _loader(self) -> Iterable[Batch]:
        if self._process.device.type == "cpu":
            workers = 0  # they would only take cores from the model
        else:
            workers = min(_MOST_LOADER_WORKERS, usable_cores() // self._process.count)
        steps = count(self._trainer.steps)
        return DataLoader(self._batches, batch_size=None, sampler=steps, num_workers=workers)

    def _is_time_to_validate(self, before: float) -> bool:
        progress = self._schedule.progress
        if progress == 1:
            return True
        budget = self._schedule.budget
        is_affordable = budget is None or self._validation_seconds < _VALIDATION_SHARE * budget
        return is_affordable and _passes_mark(before, progress, _VALIDATIONS_PER_RUN)

    def _record(self, losses: list[dict[str, float]], with_validation: bool) -> None:
        """Save a checkpoint and add a line to the log."""
        started = monotonic()
        entry: dict[str, Any] = {
            "step": self._trainer.steps,
            "minutes": round(self._schedule.spent / 60, 2),
            "loss": _mean_losses(losses),
        }
        self._history.append(entry)
        if with_validation and self._data.validation:
            entry["map50"] = self._validate()
        self._folder.save(self._checkpoint(), self._history)
        if with_validation:
            self._folder.plot(self._history)
            self._validation_seconds = _VALIDATION_MARGIN * (monotonic() - started)

    def _validate(self) -> dict[str, float]:
        """Each validation set's mAP50. The spec takes the thresholds that suit them best."""
        network = TorchNetwork(self._trainer.ema_model)
        map50, self._spec = validate(network, self._spec, self._data.validation)
        if map50:
            scores = ", ".join(f"{100 * value:.1f} on {name}" for name, value in map50.items())
            log.info("step %d: mAP50 %s", self._trainer.steps, scores)
        elif self._schedule.progress == 1:
            log.warning("val has no objects of the model's classes, so the run has no score")
        return map50

    def _checkpoint(self) -> Checkpoint:
        state = {
            "recipe": self._recipe.model_dump_json(),
            "data": self._fingerprint,
            "budget": self._schedule.budget,
            "progress": self._schedule.progress,
            "spent": self._schedule.spent,
            "history": self._history,
            "parentage": self._parent_origin,
            "trainer": self._trainer.state_dict(),
        }
        origin = f"trained by odet-export for {self._trainer.steps:,} steps"
        if self._data.provenance:
            origin += f" on {self._data.provenance}"
        if self._parent_origin:
            origin += f"; before that, {self._parent_origin}"
        spec = replace(self._spec, origin=origin)
        return Checkpoint(spec, self._trainer.ema_model.state_dict(), state, self._settings)

    def _is_same_recipe(self, saved_json: str) -> bool:
        return Recipe.model_validate_json(saved_json).model_dump() == self._recipe.model_dump()

    def _resume(self, saved: Checkpoint) -> None:
        state = saved.training
        has_same_classes = saved.spec.classes == self._data.classes
        if state is None or not self._is_same_recipe(state["recipe"]) or not has_same_classes:
            raise OutputError(
                f"{self._folder.path} holds a run of another recipe or other classes: "
                "choose a new folder, or resume it with its own recipe.json"
            )
        if state.get("data", self._fingerprint) != self._fingerprint:  # 0.1.0 kept none
            raise OutputError(
                f"{self._folder.path} holds a run on other images or labels: choose a new folder, "
                "and give this one as --init to go on from its weights"
            )
        self._history = state["history"]
        self._parent_origin = state["parentage"]
        self._trainer.load_state_dict(state["trainer"])
        schedule = self._schedule
        schedule.progress = state["progress"]
        schedule.spent_before = state["spent"]
        schedule.budget = schedule.budget or state["budget"]
        if schedule.progress < 1:
            if schedule.budget != state["budget"] and schedule.budget < state["spent"]:
                raise OptionError(
                    f"--minutes counts the whole run, which has used {state['spent'] / 60:.1f}"
                )
            log.info("resuming at step %d", self._trainer.steps)


def _mean_losses(steps: list[dict[str, float]]) -> dict[str, float]:
    totals = {name: sum(losses[name] for losses in steps) for name in steps[0]}
    return {name: round(total / len(steps), 4) for name, total in totals.items()}


def _passes_mark(before: float, after: float, marks: int) -> bool:
    """Whether the progress has just passed one of this many evenly spaced marks."""
    return int(after * marks) > int(before * marks)
