"""A training run: its folder, its loop, and its checkpoints."""

import json
import logging
from collections.abc import Sequence
from dataclasses import replace
from itertools import count
from pathlib import Path
from time import monotonic

import torch
from tqdm import tqdm

from odet_edge.datasets import LabelledImage, read_dataset
from odet_edge.errors import DatasetError, OptionError, OutputError
from odet_edge.files import StrPath, replacing
from odet_edge.spec import ModelSpec
from odet_export.checkpoint import RUN_FILE, Checkpoint
from odet_export.models import EDGE_SIZES, Edge
from odet_export.training.corpus import Corpus
from odet_export.training.crops import Batches
from odet_export.training.recipe import Recipe
from odet_export.training.schedule import Schedule
from odet_export.training.trainer import Trainer
from odet_export.training.validation import validate

log = logging.getLogger(__name__)

_SAVE_EVERY_SECONDS = 30
_SAVES_PER_RUN = 20  # at least, so that a short run can resume too
_VALIDATIONS = 5
_VALIDATION_SHARE = 0.02  # of a time budget: a slower validation is kept for the end


class Run:
    """Trains into a folder, from the checkpoint that is there if there is one."""

    def __init__(
        self,
        recipe: Recipe,
        data: StrPath,
        folder: StrPath,
        minutes: float | None = None,
        device: torch.device | None = None,
    ) -> None:
        self._schedule = Schedule(recipe.steps, None if minutes is None else 60 * minutes)
        self._recipe, self._folder = recipe, Path(folder)
        self._device = device or torch.device("cuda" if torch.cuda.is_available() else "cpu")
        images, self._validation = _read_splits(recipe, Path(data))
        classes = _choose_classes(recipe, [image for part in images for image in part])
        self._batches = Batches([Corpus(part, classes) for part in images], recipe)
        torch.manual_seed(recipe.seed)
        model, licence = Edge(EDGE_SIZES[recipe.architecture], len(classes)), recipe.licence
        is_resumed = (self._folder / RUN_FILE).exists()
        if recipe.init and not is_resumed:
            licence = f"{licence} {_start_from(recipe, model, classes).licence}".strip()
        self._spec = ModelSpec(
            classes,
            recipe.architecture,
            gsd_ranges={str(kind): span for kind, span in recipe.gsd_ranges.items()},
            licence=licence,
        )
        self._trainer = Trainer(model, recipe, self._device)
        self._closing_seconds = 0.0
        if is_resumed:
            self._resume(Checkpoint.load(self._folder))

    def train(self) -> Checkpoint:
        schedule, trainer = self._schedule, self._trainer
        if schedule.progress == 1:
            log.info("%s has already finished", self._folder)
            return self._checkpoint()
        self._save()
        with replacing(self._folder / "recipe.json") as draft:
            draft.write_text(self._recipe.model_dump_json(indent=2) + "\n", encoding="utf-8")
        loader = torch.utils.data.DataLoader(
            self._batches,
            batch_size=None,
            sampler=count(trainer.steps),
            # On a CPU, workers would only take cores from the model.
            num_workers=0 if self._device.type == "cpu" else min(8, torch.get_num_threads()),
        )
        layout = "{percentage:3.0f}%|{bar}| {elapsed}<{remaining}{postfix}"
        saved_at, recent = monotonic(), []
        with tqdm(total=1, initial=schedule.progress, bar_format=layout, disable=None) as bar:
            for pixels, targets in loader:
                rate = self._recipe.learning_rate * schedule.rate_factor()
                recent.append(trainer.step(pixels, targets, rate))
                before = schedule.progress
                schedule.tick(trainer.steps, self._closing_seconds)
                bar.set_postfix(step=trainer.steps, loss=sum(recent[-1].values()), refresh=False)
                bar.update(schedule.progress - bar.n)

                overdue = monotonic() - saved_at > _SAVE_EVERY_SECONDS
                if overdue or _passes_mark(before, schedule.progress, _SAVES_PER_RUN):
                    self._record(recent, self._is_time_to_validate(before))
                    saved_at, recent = monotonic(), []
                if schedule.progress == 1:
                    break
        return self._checkpoint()

    def _is_time_to_validate(self, before: float) -> bool:
        progress, budget = self._schedule.progress, self._schedule.budget
        is_affordable = budget is None or self._closing_seconds < _VALIDATION_SHARE * budget
        return progress == 1 or (is_affordable and _passes_mark(before, progress, _VALIDATIONS))

    def _record(self, losses: list[dict[str, float]], with_validation: bool) -> None:
        """Save a checkpoint and add a line to the log."""
        started = monotonic()
        entry: dict[str, object] = {
            "step": self._trainer.steps,
            "minutes": round(self._schedule.spent / 60, 2),
            "loss": {k: round(sum(step[k] for step in losses) / len(losses), 4) for k in losses[0]},
        }
        if with_validation and self._validation:
            entry["map50"], threshold = validate(
                self._trainer.average, self._spec, self._validation
            )
            self._spec = replace(self._spec, score_threshold=threshold)
            self._closing_seconds = 1.2 * (monotonic() - started)
            log.info("step %d: mAP50 %s", self._trainer.steps, entry["map50"])
        self._save()
        with (self._folder / "log.jsonl").open("a", encoding="utf-8") as file:
            print(json.dumps(entry), file=file)

    def _save(self) -> None:
        self._checkpoint().save(self._folder / RUN_FILE)

    def _checkpoint(self) -> Checkpoint:
        state = {
            "recipe": self._recipe.model_dump_json(),
            "budget": self._schedule.budget,
            "progress": self._schedule.progress,
            "spent": self._schedule.spent,
            "trainer": self._trainer.state_dict(),
        }
        origin = f"trained by odet-export for {self._trainer.steps:,} steps"
        spec = replace(self._spec, origin=origin)
        return Checkpoint(spec, self._trainer.average.state_dict(), state)

    def _resume(self, saved: Checkpoint) -> None:
        state = saved.training
        if (
            state is None
            or Recipe.model_validate_json(state["recipe"]) != self._recipe
            or saved.spec.classes != self._spec.classes
        ):
            raise OutputError(
                f"{self._folder} holds a run of another recipe or other classes: "
                "choose a new folder"
            )
        self._spec = saved.spec
        self._trainer.load_state_dict(state["trainer"], saved.weights)
        schedule = self._schedule
        schedule.progress, schedule.spent_before = state["progress"], state["spent"]
        schedule.budget = schedule.budget or state["budget"]
        if schedule.progress < 1:
            if schedule.budget != state["budget"] and schedule.budget < state["spent"]:
                raise OptionError(
                    f"--minutes counts the whole run, which has used {state['spent'] / 60:.1f}"
                )
            log.info("resuming at step %d", self._trainer.steps)


def _start_from(recipe: Recipe, model: Edge, classes: Sequence[str]) -> ModelSpec:
    """Give `model` the weights that the recipe names. Their terms carry over to the result."""
    start = Checkpoint.load(recipe.init or "")
    if start.spec.architecture != recipe.architecture:
        raise OptionError(f"{recipe.init} is {start.spec.architecture}, not {recipe.architecture}")
    known = {name.casefold(): label for label, name in enumerate(start.spec.classes)}
    model.inherit(start.model().state_dict(), [known.get(name.casefold()) for name in classes])
    return start.spec


def _passes_mark(before: float, after: float, marks: int) -> bool:
    return int(after * marks) > int(before * marks)


def _read_splits(
    recipe: Recipe, data: Path
) -> tuple[list[list[LabelledImage]], dict[str, list[LabelledImage]]]:
    """Each dataset's training images, and the validation images of those that have some."""
    training, validation = [], {}
    for source in recipe.datasets:
        root = data / source.path
        train, val = (
            [image.renamed(source.rename) for image in read_dataset(root, split)]
            for split in ("train", "val")
        )
        if not train:
            raise DatasetError(f"{root} has no images in its train split")
        training.append([replace(i, boxes=i.boxes + [*source.offset, 0, 0, 0]) for i in train])
        if val:
            validation[root.resolve().name] = val
        else:
            log.warning("%s has no val split, so it will not be scored", root)
    return training, validation


def _choose_classes(recipe: Recipe, images: Sequence[LabelledImage]) -> tuple[str, ...]:
    labelled = {name.casefold(): str(name) for image in images for name in image.names}
    classes = recipe.classes or tuple(labelled[key] for key in sorted(labelled))
    if not classes:
        raise DatasetError("the training images have no labelled objects")
    if missing := [name for name in classes if labelled.pop(name.casefold(), None) is None]:
        raise DatasetError(f"no training image has an object of class {', '.join(missing)}")
    if labelled:
        log.info("not in the recipe, so background: %s", ", ".join(sorted(labelled.values())))
    return classes
