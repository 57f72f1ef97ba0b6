"""A training step and an export, in time and peak memory, for each family against oriented-det."""

import subprocess
import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import click
import torch

from benchmarks.memory import peak_of
from benchmarks.peers import oriented_det as peer
from benchmarks.scenes import mosaic
from benchmarks.timing import race, report
from odet_edge.datasets import read_dataset
from odet_export.sources import load_checkpoint
from odet_export.training.batches import Batches
from odet_export.training.corpus import Corpus
from odet_export.training.processes import Process
from odet_export.training.recipe import Recipe
from odet_export.training.trainer import Trainer

CROP = 512


def their_step(model, config, pixels, targets):
    optimizer = torch.optim.SGD(model.parameters(), 1e-6, momentum=0.9)

    def step():
        optimizer.zero_grad()
        sum(peer.losses(model.train(), config, pixels, targets).values()).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 35)
        optimizer.step()

    return step


def time_steps(weights, config, dataset):
    """The same weights, crops and optimiser. oriented-det has no mixed precision on a CPU."""
    checkpoint = load_checkpoint(str(weights))
    recipe = Recipe(crops=(CROP,), batch_size=2, optimizer="sgd", frozen_norms=True)
    batch = Batches([Corpus(read_dataset(dataset, "train"), checkpoint.spec.classes)], recipe)[0]
    work = {}
    for precision in ("auto", "float32"):
        plan = recipe.model_copy(update={"precision": precision})
        trainer = Trainer(checkpoint.model(), plan, Process(torch.device("cpu")))
        work[precision] = partial(trainer.step, batch, 1e-6)
    with peer.default_backend():
        times = race(work | {"oriented-det": their_step(peer.load(weights), config, *batch[:2])}, 2)
    report(
        f"{checkpoint.spec.architecture}: a step on {len(batch[1].boxes)} objects",
        times,
        list(work),
    )


def time_exports(weights, family):
    onnx = weights.with_suffix(".onnx")
    commands = {"odet-export": ["odet_export", "onnx", weights, "-o", onnx]}
    if family in peer.EXPORTED:
        commands["oriented-det"] = ["benchmarks.peers.oriented_det", weights, family, onnx]
    for name, arguments in commands.items():
        print(
            "  export by {:<14}{:6.0f} MB {:6.1f} s".format(name, *peak_of("-m", *arguments)),
            flush=True,
        )


@click.command()
@click.argument("dataset")
@click.argument("images")
@click.option("--family", "families", multiple=True, default=list(peer.SLUGS))
def main(dataset, images, families):
    if len(families) > 1:  # a process each: their graphs hold gigabytes
        for family in families:
            subprocess.run(
                [sys.executable, "-m", __spec__.name, dataset, images, "--family", family],
                check=True,
            )
        return
    with TemporaryDirectory() as folder:
        config, weights = (
            peer.published_config(peer.SLUGS[families[0]]),
            Path(folder, "weights.pth"),
        )
        peer.generate(config, weights, mosaic(images, 1024)[:CROP, :CROP], firing_share=0.002)
        time_steps(weights, config, dataset)
        time_exports(weights, families[0])


if __name__ == "__main__":
    main()
