"""Accuracy against speed: the starter, and its network and YOLO26n-obb trained on equal terms."""

from contextlib import chdir
from functools import partial
from pathlib import Path

import click
import torch
from matplotlib.figure import Figure

from benchmarks.accuracy import average_precisions
from benchmarks.fitting import fit
from benchmarks.peers import ultralytics
from benchmarks.scenes import mosaic, write_geotiff
from benchmarks.timing import race
from odet_edge import Detector
from odet_export.checkpoint import Checkpoint
from odet_export.export.exporter import export_onnx
from odet_export.sources import open_source
from odet_export.training.data import Data
from odet_export.training.recipe import Recipe
from odet_export.training.start import first_checkpoint

SOURCES = {"YOLO26n-obb": "yolo26n-obb.onnx", "edge-s": "edge.pt"}
RECIPE = Recipe(
    classes=("plane", "ship", "small-vehicle", "large-vehicle"),
    datasets=[
        {"path": "aerial", "weight": 0.78, "offset": (0.5, 0.5)},
        {"path": "ssdd", "weight": 0.22, "offset": (0.7, 1.1)},
    ],
    crops=(256, 256, 384),
    batch_size=22,
    learning_rate=0.003,
    loss={"auxiliary_weight": 0.08},
    coarse_pass=False,
)


def train_missing(recipe, data, minutes):
    """The same crops, optimiser and schedule, each with its own losses, from scratch."""
    if not Path(SOURCES["YOLO26n-obb"]).exists():
        yolo = ultralytics.InOurLoop("yolo26n-obb", data.classes)
        fit(yolo, recipe, data, minutes).export(1024)
    if not Path(SOURCES["edge-s"]).exists():
        start = first_checkpoint(recipe, data)
        weights = fit(start.model(), recipe, data, minutes).state_dict()
        Checkpoint(start.spec, weights).save(SOURCES["edge-s"])


def model_files(root, minutes):
    files = {("starter", "float"): "starter-float", ("starter", "INT8"): "starter-int8"}
    for name, source in SOURCES.items():
        for kind, precision in (("float", "float32"), ("INT8", "int8")):
            files[f"{name}, {minutes:g} minutes", kind] = path = Path(f"{name}-{kind}.onnx")
            if not path.exists():
                model, images = open_source(source), [root / "aerial", root / "ssdd"]
                export_onnx(model, path, precision=precision, images=images, force=True)
    return files


def draw(times, scores, path):
    figure = Figure((7, 3.8), dpi=110, layout="constrained")
    axes = figure.subplots()
    for name in dict.fromkeys(name for name, _ in times):
        points = [(times[name, kind] / 1000, scores[name, kind]) for kind in ("INT8", "float")]
        axes.plot(*zip(*points, strict=True), "o-", label=name)
        for kind, point in zip(("INT8", "float"), points, strict=True):
            axes.annotate(kind, point, (0, 6), textcoords="offset points", ha="center", size=8)
    axes.set(xlabel="seconds for a 4096 px scene", ylabel="mAP50 on aerial/val", xlim=(0, None))
    axes.margins(y=0.15)
    axes.grid(alpha=0.3)
    axes.legend(frameon=False)
    figure.savefig(path)


@click.command()
@click.argument("root", type=click.Path(resolve_path=True, path_type=Path))
@click.argument("folder", type=Path)
@click.option("--minutes", default=10.0, help="On one core, for each model not yet in FOLDER.")
def main(root, folder, minutes):
    recipe, threads = RECIPE, torch.get_num_threads()
    data = Data.read(recipe, root, folder)
    folder.mkdir(parents=True, exist_ok=True)
    with chdir(folder):
        torch.set_num_threads(1)
        train_missing(recipe, data, minutes)
        torch.set_num_threads(threads)
        detectors = {key: Detector(file, "cpu") for key, file in model_files(root, minutes).items()}
        scene = write_geotiff("scene.tif", mosaic(root / "dota/images", 4096))
        times = race({key: partial(d.detect, scene) for key, d in detectors.items()}, 5)
        scores = {}
        for key, detector in detectors.items():
            detect = partial(detector.detect, score=0.01)
            scores[key], radar = (
                average_precisions(detect, dataset.images, RECIPE.classes)["mAP50"]
                for dataset in data.validation.values()
            )
            print(*key, f"{times[key]:.0f} ms, aerial {scores[key]}, SSDD {radar}", flush=True)
        draw(times, scores, "tradeoff.png")


if __name__ == "__main__":
    main()
