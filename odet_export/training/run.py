"""A training run: its loop, and resuming it."""

import logging
from collections.abc import Iterable
from dataclasses import replace
from itertools import count
from math import ceil
from pathlib import Path
from time import monotonic
from typing import Any

import torch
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
from odet_export.training.trainer import Trainer
from odet_export.training.validation import validate

log = logging.getLogger(__name__)

_SAVE_EVERY_SECONDS = 30
_SAVES_PER_RUN = 20  # at least, so that a short run can resume too
_VALIDATIONS = 5
_VALIDATION_SHARE = 0.02  # of a time budget: a slower validation is kept for the end
_MOST_WORKERS = 8
_BAR = "{percentage:3.0f}%|{bar}| {elapsed}<{remaining}{postfix}"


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
        self._schedule = Schedule(recipe.steps, None if minutes is None else 60 * minutes)
        self._process = process
        self._folder = RunFolder(folder)
        if not isinstance(data, Data):
            data = Data.read(recipe, Path(data), Path(folder))
        self._data = data
        self._fingerprint = data.fingerprint()

        start = Checkpoint.load(folder) if self._folder.has_run else first_checkpoint(recipe, data)
        self._spec = start.spec
        self._settings = start.settings
        self._parentage = start.spec.origin
        self._recipe = recipe = recipe.with_model_defaults(start.spec.architecture)

        self._cache = ImageCache(self._folder.image_cache, start.spec.gsd_ranges)
        corpora = data.corpora(self._cache)
        self._batches = Batches(corpora, recipe, start.spec.coarse_pass, process.rank)
        if recipe.epochs:
            squares = sum(corpus.occupied_squares(recipe.crops[0]) for corpus in corpora)
            self._schedule.steps = ceil(
                recipe.epochs * squares / (recipe.batch_size * process.count)
            )
            self._schedule.drops = [epoch / recipe.epochs for epoch in recipe.milestones]

        self._trainer = Trainer(start.model(), recipe, process)
        self._history: list[dict[str, Any]] = []
        self._closing_seconds = 0.0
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
        schedule, trainer, leads = self._schedule, self._trainer, self._process.is_main
        saved_at = monotonic()
        recent = []
        hidden = None if leads else True
        with tqdm(total=1, initial=schedule.progress, bar_format=_BAR, disable=hidden) as bar:
            for batch in self._loader():
                rate = self._recipe.learning_rate * schedule.rate_factor()
                recent.append(trainer.step(batch, rate))
                before = schedule.progress
                schedule.tick(trainer.steps, self._closing_seconds)
                schedule.progress = self._process.broadcast(schedule.progress)  # clocks differ
                bar.set_postfix(step=trainer.steps, loss=sum(recent[-1].values()), refresh=False)
                bar.update(schedule.progress - bar.n)

                overdue = monotonic() - saved_at > _SAVE_EVERY_SECONDS
                if overdue or _passes_mark(before, schedule.progress, _SAVES_PER_RUN):
                    if leads:
                        self._record(recent, self._is_time_to_validate(before))
                    saved_at = monotonic()
                    recent = []
                if schedule.progress == 1:
                    return

    def _loader(self) -> Iterable[Batch]:
        # On a CPU, workers would only take cores from the model.
        is_cpu = self._process.device.type == "cpu"
        workers = 0 if is_cpu else min(_MOST_WORKERS, usable_cores() // self._process.count)
        steps = count(self._trainer.steps)
        return torch.utils.data.DataLoader(self._batches, None, sampler=steps, num_workers=workers)

    def _is_time_to_validate(self, before: float) -> bool:
        progress, budget = self._schedule.progress, self._schedule.budget
        is_affordable = budget is None or self._closing_seconds < _VALIDATION_SHARE * budget
        return progress == 1 or (is_affordable and _passes_mark(before, progress, _VALIDATIONS))

    def _record(self, losses: list[dict[str, float]], with_validation: bool) -> None:
        """Save a checkpoint and add a line to the log."""
        started, steps = monotonic(), self._trainer.steps
        entry: dict[str, Any] = {
            "step": steps,
            "minutes": round(self._schedule.spent / 60, 2),
            "loss": {k: round(sum(step[k] for step in losses) / len(losses), 4) for k in losses[0]},
        }
        self._history.append(entry)
        if with_validation and self._data.validation:
            network = TorchNetwork(self._trainer.average)
            entry["map50"], self._spec = validate(network, self._spec, self._data.validation)
            scores = [f"{100 * value:.1f} on {name}" for name, value in entry["map50"].items()]
            if scores:
                log.info("step %d: mAP50 %s", steps, ", ".join(scores))
            elif self._schedule.progress == 1:
                log.warning("val has no objects of the model's classes, so the run has no score")
        self._folder.save(self._checkpoint(), self._history)
        if with_validation:
            self._folder.plot(self._history)
            self._closing_seconds = 1.2 * (monotonic() - started)

    def _checkpoint(self) -> Checkpoint:
        state = {
            "recipe": self._recipe.model_dump_json(),
            "data": self._fingerprint,
            "budget": self._schedule.budget,
            "progress": self._schedule.progress,
            "spent": self._schedule.spent,
            "history": self._history,
            "parentage": self._parentage,
            "trainer": self._trainer.state_dict(),
        }
        origin = f"trained by odet-export for {self._trainer.steps:,} steps"
        if self._data.provenance:
            origin += f" on {self._data.provenance}"
        spec = replace(
            self._spec, origin="; before that, ".join(filter(None, [origin, self._parentage]))
        )
        return Checkpoint(spec, self._trainer.average.state_dict(), state, self._settings)

    def _resume(self, saved: Checkpoint) -> None:
        state = saved.training
        if (
            state is None
            or Recipe.model_validate_json(state["recipe"]).model_dump() != self._recipe.model_dump()
            or saved.spec.classes != self._data.classes
        ):
            raise OutputError(
                f"{self._folder.path} holds a run of another recipe or other classes: "
                "choose a new folder, or resume it with its own recipe.json"
            )
        if state.get("data", self._fingerprint) != self._fingerprint:  # 0.1.0 kept none
            raise OutputError(
                f"{self._folder.path} holds a run on other images or labels: choose a new folder, "
                "and give this one as --init to go on from its weights"
            )
        self._history, self._parentage = state["history"], state["parentage"]
        self._trainer.load_state_dict(state["trainer"])
        schedule = self._schedule
        schedule.progress, schedule.spent_before = state["progress"], state["spent"]
        schedule.budget = schedule.budget or state["budget"]
        if schedule.progress < 1:
            if schedule.budget != state["budget"] and schedule.budget < state["spent"]:
                raise OptionError(
                    f"--minutes counts the whole run, which has used {state['spent'] / 60:.1f}"
                )
            log.info("resuming at step %d", self._trainer.steps)


def _passes_mark(before: float, after: float, marks: int) -> bool:
    return int(after * marks) > int(before * marks)
