"""Everything that needs CUDA, tested and timed on a drawn image: `python -m benchmarks.gpu cuda`.

Each family learns the image and is exported. Each export must pass its known-answer test and agree
with PyTorch on the device, and then searches a scene beside PyTorch eager. With `cpu` in place of
`cuda`, small models take the same steps, which checks this script and times nothing of use.
"""

import sys
import traceback
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from time import perf_counter

import numpy as np
import torch

from benchmarks.timing import race, report
from odet_edge import Detector
from odet_edge.inference.network import pad_to
from odet_edge.inference.pipeline import Pipeline
from odet_edge.options import Options
from odet_edge.scenes import open_scene
from odet_edge.spec import ModelSpec
from odet_export.checkpoint import Checkpoint
from odet_export.export.check import Check
from odet_export.export.exporter import Source, export_onnx
from odet_export.export.images import built_in_window, draw_boats_and_cars
from odet_export.models import ARCHITECTURES, PUBLISHED_FAMILIES, Targets, build_model
from odet_export.torch_network import TorchNetwork
from odet_export.training.batches import Batch
from odet_export.training.processes import this_process
from odet_export.training.recipe import Recipe
from odet_export.training.trainer import Trainer

CLASSES = ("boat", "car")
BATCH_SIZE = 2
LEARNING_RATE = 1e-3
MOST_TRAINING_SECONDS = 25  # for each family, so that a slow GPU also ends within ten minutes

_SMALL_RESNET = {"backbone": "test_resnet", "fpn_channels": 64, "rpn_post_nms_top_n": 100}
SMALL_SETTINGS = dict.fromkeys(PUBLISHED_FAMILIES, _SMALL_RESNET) | {
    "rotated_rtmdet": {"backbone": "cspnext_tiny"},
    "yolo_obb": {"backbone": "yolo_obb_n"},
}


@dataclass(frozen=True)
class Workload:
    steps: int
    window: int
    scene_side: int
    rounds: int
    settings: dict  # for each family, the changes to its published settings


WORKLOADS = {
    "cuda": Workload(steps=200, window=512, scene_side=4096, rounds=3, settings={}),
    "cpu": Workload(steps=6, window=384, scene_side=384, rounds=1, settings=SMALL_SETTINGS),
}


def train(family, workload, process):
    """A checkpoint that has been taught the drawn image."""
    _, boxes, labels = draw_boats_and_cars()
    window = pad_to(built_in_window(), workload.window, workload.window)
    pixels = torch.tensor(np.stack([window] * BATCH_SIZE))
    targets = Targets(
        torch.tensor(boxes, dtype=torch.float32).repeat(BATCH_SIZE, 1),
        torch.tensor(labels).repeat(BATCH_SIZE),
        torch.arange(BATCH_SIZE).repeat_interleave(len(labels)),
    )
    batch = Batch(pixels, targets, unlabelled=torch.zeros(BATCH_SIZE, len(CLASSES)))
    settings = ARCHITECTURES[family].default_settings | workload.settings.get(family, {})
    torch.manual_seed(0)
    model = build_model(family, len(CLASSES), settings)
    trainer = Trainer(model, Recipe(architecture=family), process)

    losses, seconds = [], []
    # The first step is left out of the time: it tunes the kernels.
    while len(losses) < workload.steps and sum(seconds[1:]) < MOST_TRAINING_SECONDS:
        started = perf_counter()
        losses.append(sum(trainer.step(batch, LEARNING_RATE).values()))
        seconds.append(perf_counter() - started)
    print(
        f"{family}: {len(losses)} steps of {1000 * median(seconds[1:]):.0f} ms take the loss "
        f"from {losses[0]:.2f} to {losses[-1]:.2f}"
    )
    assert losses[-1] < losses[0], "the loss does not fall"

    spec = ModelSpec(CLASSES, family, window=workload.window, overlap=64, free_windows=False)
    return Checkpoint(spec, trainer.ema_model.cpu().state_dict(), settings=settings)


def checked_export(source, precision, eager, provider, folder):
    """A detector on the provider, which has passed both checks there."""
    path = Path(folder, f"{source.spec.architecture}-{precision}.onnx")
    export_onnx(source, path, precision=precision, force=True)  # its own check needs no GPU
    detector = Detector(path, provider)
    network, spec = detector.network, detector.spec
    failure = network.model.known_answer().failure(network, spec)
    assert failure is None, f"{precision} fails its known-answer test: {failure}"

    # A GPU multiplies float32 as TF32, which is only as exact as float16.
    window = pad_to(built_in_window(), spec.window, spec.window)
    agreement = Check(eager, replace(spec, precision="float16"), [window])(network)
    print(f"  {precision} passes its known-answer test; {agreement}")
    assert agreement.holds, f"{precision} disagrees with PyTorch"
    return detector


def search(network, spec, pixels):
    with open_scene(pixels) as scene:
        return Pipeline(network, spec, Options()).run(scene)


def check(family, workload, process, folder):
    checkpoint = train(family, workload, process)
    source = Source.from_checkpoint(checkpoint)
    eager = TorchNetwork(checkpoint.model().to(process.device))
    networks = {
        precision: checked_export(source, precision, eager, process.device.type, folder).network
        for precision in ("float32", "float16")
    }
    side, image = workload.scene_side, built_in_window()
    repeats = [side // length + 1 for length in image.shape[:2]]
    scene = np.tile(image, (*repeats, 1))[:side, :side].copy()
    contenders = {
        name: partial(search, network, checkpoint.spec, scene)
        for name, network in (networks | {"PyTorch eager": eager}).items()
    }
    report(f"  a {side} px scene", race(contenders, workload.rounds), list(networks))


def main(device):
    started, failed = perf_counter(), []
    with this_process(device) as process, TemporaryDirectory() as folder:
        print(torch.cuda.get_device_name() if device == "cuda" else "CPU, with small models")
        for family in ("edge-s", *PUBLISHED_FAMILIES):
            try:
                check(family, WORKLOADS[device], process, folder)
            except Exception:  # time on a GPU is scarce, so one run shows every failure
                traceback.print_exc()
                failed.append(family)
    outcome = f"FAILED: {', '.join(failed)}" if failed else "every family passes"
    print(f"{outcome} ({(perf_counter() - started) / 60:.1f} minutes)")
    sys.exit(bool(failed))


if __name__ == "__main__":
    main(sys.argv[1])
