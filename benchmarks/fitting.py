"""Any model with `losses`, in our loop, for a budget of CPU time that other work cannot eat."""

from pathlib import Path
from tempfile import TemporaryDirectory
from time import process_time

import torch

from odet_export.training.batches import Batches
from odet_export.training.image_cache import ImageCache
from odet_export.training.processes import Process
from odet_export.training.schedule import Schedule
from odet_export.training.trainer import Trainer


def fit(model, recipe, data, minutes):
    """The averaged model."""
    trainer, schedule = Trainer(model, recipe, Process(torch.device("cpu"))), Schedule(0, None)
    with TemporaryDirectory() as folder:
        batches = Batches(data.corpora(ImageCache(Path(folder))), recipe)
        started = process_time()
        while schedule.progress < 1:
            trainer.step(batches[trainer.steps], recipe.learning_rate * schedule.rate_factor())
            schedule.progress = (process_time() - started) / (60 * minutes)
    print(f"trained for {trainer.steps:,} steps", flush=True)
    return trainer.ema_model
