"""The files of a training run."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from odet_edge.errors import OutputError
from odet_edge.files import StrPath, replacing, require_writable
from odet_export.checkpoint import RUN_FILE, Checkpoint
from odet_export.training.crops import Crop
from odet_export.training.pictures import draw_progress, draw_samples
from odet_export.training.recipe import Recipe

History = Sequence[Mapping[str, Any]]

_RECIPE = "recipe.json"
_LOG = "log.jsonl"
_SAMPLES = "samples.png"
_PROGRESS = "progress.png"
_CACHE = ".decoded"  # hidden, so that no search for images enters it


class RunFolder:
    def __init__(self, path: StrPath) -> None:
        self.path = Path(path)
        require_writable(self.path, is_folder=True)
        self.has_run = (self.path / RUN_FILE).exists()
        for name in (_RECIPE, _LOG, _SAMPLES, _PROGRESS):
            if not self.has_run and (self.path / name).exists():
                raise OutputError(f"a run in {path} would replace its {name}: choose a new folder")
        self.image_cache = self.path / _CACHE

    def begin(self, checkpoint: Checkpoint, recipe: Recipe, samples: Sequence[Crop]) -> None:
        checkpoint.save(self.path / RUN_FILE)
        self._write(_RECIPE, [recipe.model_dump_json(indent=2)])
        draw_samples(samples, checkpoint.spec.classes, self.path / _SAMPLES)

    def save(self, checkpoint: Checkpoint, history: History) -> None:
        checkpoint.save(self.path / RUN_FILE)
        self._write(_LOG, [json.dumps(entry) for entry in history])

    def plot(self, history: History) -> None:
        draw_progress(history, self.path / _PROGRESS)

    def _write(self, name: str, lines: Sequence[str]) -> None:
        with replacing(self.path / name) as draft:
            draft.write_text("\n".join(lines) + "\n", encoding="utf-8")
