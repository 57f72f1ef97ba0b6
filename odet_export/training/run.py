"""A training run: its folder, its loop, and its checkpoints."""

import json
import logging
from dataclasses import replace
from itertools import count
from pathlib import Path
from time import monotonic
from typing import Any

import torch
from tqdm import tqdm

from odet_edge.errors import OptionError, OutputError
from odet_edge.files import StrPath, replacing, require_writable
from odet_edge.inference.providers import usable_cores
from odet_export.checkpoint import RUN_FILE, Checkpoint
from odet_export.training.corpus import CACHE_BYTES, Corpus
from odet_export.training.crops import Batches
from odet_export.training.data import Data
from odet_export.training.pictures import SAMPLE_COUNT, draw_progress, draw_samples
from odet_export.training.processes import Process
from odet_export.training.recipe import Recipe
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


class Run:
    """Trains into a folder, from the checkpoint that is there if there is one."""

    def __init__(
        self,
        recipe: Recipe,
        data: StrPath,
        folder: StrPath,
        minutes: float | None,
        process: Process,
    ) -> None:
        self._schedule = Schedule(recipe.steps, None if minutes is None else 60 * minutes)
        self._folder, self._process = Path(folder), process
        require_writable(self._folder, is_folder=True)
        self._data = Data.read(recipe, Path(data))
        is_resumed = (self._folder / RUN_FILE).exists()
        start = (
            Checkpoint.load(folder) if is_resumed else first_checkpoint(recipe, self._data.classes)
        )
        self._spec, self._settings, self._parentage = start.spec, start.settings, start.spec.origin
        self._recipe = recipe = recipe.settled(start.spec.architecture)

        # On a CPU, workers would only take cores from the model.
        spare_cores = 0 if process.device.type == "cpu" else usable_cores() // process.count
        self._workers = min(_MOST_WORKERS, spare_cores)
        cache = CACHE_BYTES // max(1, self._workers) // len(recipe.datasets)
        corpora = [Corpus(part, self._data.classes, cache) for part in self._data.training]
        self._batches = Batches(corpora, recipe, process.rank)
        if recipe.epochs:
            crops = recipe.epochs * sum(c.occupied_squares(recipe.crops[0]) for c in corpora)
            self._schedule.steps = -(-crops // (recipe.batch_size * process.count))
            self._schedule.drops = [epoch / recipe.epochs for epoch in recipe.milestones]

        self._trainer = Trainer(start.model(), recipe, process)
        self._history: list[dict[str, Any]] = []
        self._closing_seconds = 0.0
        if is_resumed:
            self._resume(start)

    def train(self) -> Checkpoint:
        schedule, trainer, leads = self._schedule, self._trainer, self._process.leads
        if schedule.progress == 1:
            log.info("%s has already finished", self._folder)
            return self._checkpoint()
        if leads:
            self._open_folder()
        loader = torch.utils.data.DataLoader(
            self._batches, batch_size=None, sampler=count(trainer.steps), num_workers=self._workers
        )
        layout = "{percentage:3.0f}%|{bar}| {elapsed}<{remaining}{postfix}"
        saved_at, recent, hidden = monotonic(), [], None if leads else True
        with tqdm(total=1, initial=schedule.progress, bar_format=layout, disable=hidden) as bar:
            for pixels, targets in loader:
                rate = self._recipe.learning_rate * schedule.rate_factor()
                recent.append(trainer.step(pixels, targets, rate))
                before = schedule.progress
                schedule.tick(trainer.steps, self._closing_seconds)
                schedule.progress = self._process.leaders(schedule.progress)  # clocks differ
                bar.set_postfix(step=trainer.steps, loss=sum(recent[-1].values()), refresh=False)
                bar.update(schedule.progress - bar.n)

                overdue = monotonic() - saved_at > _SAVE_EVERY_SECONDS
                if overdue or _passes_mark(before, schedule.progress, _SAVES_PER_RUN):
                    if leads:
                        self._record(recent, self._is_time_to_validate(before))
                    saved_at, recent = monotonic(), []
                if schedule.progress == 1:
                    break
        return self._checkpoint()

    def _open_folder(self) -> None:
        samples = self._batches.samples(SAMPLE_COUNT, self._recipe.crops[0])
        self._checkpoint().save(self._folder / RUN_FILE)
        self._write("recipe.json", [self._recipe.model_dump_json(indent=2)])
        draw_samples(samples, self._spec.classes, self._folder / "samples.png")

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
            entry["map50"], score = validate(
                self._trainer.average, self._spec, self._data.validation
            )
            self._spec = replace(self._spec, score_threshold=score)
            scores = (f"{100 * value:.1f} on {name}" for name, value in entry["map50"].items())
            log.info("step %d: mAP50 %s", steps, ", ".join(scores))
        self._checkpoint().save(self._folder / RUN_FILE)
        self._write("log.jsonl", list(map(json.dumps, self._history)))
        if with_validation:
            draw_progress(self._history, self._folder / "progress.png")
            self._closing_seconds = 1.2 * (monotonic() - started)

    def _write(self, name: str, lines: list[str]) -> None:
        with replacing(self._folder / name) as draft:
            draft.write_text("\n".join(lines) + "\n", encoding="utf-8")

    def _checkpoint(self) -> Checkpoint:
        state = {
            "recipe": self._recipe.model_dump_json(),
            "budget": self._schedule.budget,
            "progress": self._schedule.progress,
            "spent": self._schedule.spent,
            "history": self._history,
            "parentage": self._parentage,
            "trainer": self._trainer.state_dict(),
        }
        origin = f"trained by odet-export for {self._trainer.steps:,} steps"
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
                f"{self._folder} holds a run of another recipe or other classes: "
                "choose a new folder"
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
