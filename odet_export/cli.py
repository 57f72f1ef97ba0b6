"""The `odet-export` command. Torch is imported only once a command needs it."""

import logging
import os
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

import click

from odet_edge import Detector, __version__
from odet_edge.cli.console import Commands, say
from odet_edge.cli.shared import model_option
from odet_edge.datasets import read_dataset
from odet_edge.errors import OptionError
from odet_edge.files import refuse_to_replace, require_replaceable, require_writable
from odet_edge.scenes import find_scenes

if TYPE_CHECKING:
    from odet_export.checkpoint import Checkpoint
    from odet_export.training.data import Data
    from odet_export.training.recipe import Recipe

# How long an idle OpenMP thread spins. With the default, a hundred times this, it holds on to the
# core that its partner needs whenever another program is busy.
_OPENMP_SPINS = "3000"


@click.group(cls=Commands)
@click.version_option(__version__, prog_name="odet-export")
def main() -> None:
    """Train rotated-object detectors, and export them for odet-edge."""
    if not all(
        map(find_spec, ("torch", "onnx", "onnxsim", "cv2", "pydantic", "timm", "matplotlib"))
    ):
        raise OptionError('odet-export needs its extra: pip install "odet-edge[export]"')


run_option = click.option("-o", "--output", required=True, metavar="RUN", help="The run's folder.")
minutes_option = click.option(
    "--minutes", type=float, metavar="N", help="Fit the whole schedule into this time."
)
init_option = click.option(
    "--init", metavar="RUN|CHECKPOINT|hf://SLUG", help="Fine-tune this model."
)
device_option = click.option(
    "--device", type=click.Choice(["auto", "cuda", "mps", "cpu"]), default="auto"
)


@main.command()
@click.argument("recipe")
@click.option("--data", required=True, metavar="DIR", help="The dataset, or the recipe's datasets.")
@run_option
@minutes_option
@init_option
@device_option
def train(
    recipe: str, data: str, output: str, minutes: float | None, init: str | None, device: str
) -> None:
    """Train from a built-in RECIPE or a JSON file. Run it again to resume."""
    _prepare_for_training(minutes)
    from odet_export.training.recipe import load_recipe

    plan = load_recipe(recipe).model_copy(update={"init": init} if init else {})
    _train(plan, data, output, minutes, device)


@main.command()
@click.argument("teacher", metavar="TEACHER")
@click.option("--images", required=True, type=Path, metavar="DIR", help="They need no labels.")
@run_option
@minutes_option
@init_option
@device_option
def distill(
    teacher: str, images: Path, output: str, minutes: float | None, init: str | None, device: str
) -> None:
    """Train a fast model to find what TEACHER finds in your images. Run it again to resume.

    TEACHER is anything that `odet-export onnx` or `odet-edge -m` takes.
    """
    _prepare_for_training(minutes)
    from odet_export.distill import Teacher, student_recipe, teacher_data
    from odet_export.export.images import training_scenes
    from odet_export.training.run_folder import RunFolder

    paths = training_scenes(images)
    folder = RunFolder(output)
    model = Teacher.open(teacher)
    recipe = student_recipe(model, init)
    run = _train(recipe, teacher_data(model, paths, recipe, folder.path), output, minutes, device)
    assert run.training is not None
    for score in run.training["history"][-1].get("map50", {}).values():
        say(f"agreement with the teacher on images held out of training: mAP50 {100 * score:.1f}")


@main.command()
@click.argument("source", metavar="RUN|CHECKPOINT|hf://SLUG|THEIRS.onnx")
@click.option("-o", "--output", metavar="MODEL", help="[default: named after the source]")
@click.option("--config", metavar="JSON", help="The config of an oriented-det .pth file.")
@click.option(
    "--int8",
    "calibration",
    multiple=True,
    metavar="IMAGES",
    help="Quantise for CPUs, calibrating on an image or a folder of them. May be repeated.",
)
@click.option("--fp16", is_flag=True, help="Half precision, for GPUs and the Neural Engine.")
@click.option(
    "--images", multiple=True, metavar="IMAGES", help="Check on these, not on the built-in image."
)
@click.option("--force", is_flag=True, help="Write the export as asked, with no agreement check.")
@click.option("--overwrite", is_flag=True, help="Replace a file that is edited or not this model.")
def onnx(
    source: str,
    output: str | None,
    config: str | None,
    calibration: tuple[str, ...],
    fp16: bool,
    images: tuple[str, ...],
    force: bool,
    overwrite: bool,
) -> None:
    """Export a model file, after checking it against PyTorch."""
    if calibration and fp16:
        raise OptionError("give --int8 or --fp16, not both")
    precision = "int8" if calibration else "float16" if fp16 else "float32"
    path = Path(output or _default_name(source, precision))
    if path.suffix.lower() != ".onnx":
        raise OptionError(f"a model file's name ends in .onnx, and {path} does not")
    refuse_to_replace([source], [path])
    origin = os.path.realpath(source) if os.path.exists(source) else source
    # Two runs may have one name, and a default name must not cost the first its model.
    require_replaceable(path, overwrite=overwrite, origin=None if output else origin)
    find_scenes(calibration + images)

    from odet_export.export.exporter import export_onnx
    from odet_export.sources import open_source

    model = open_source(source, config)
    agreement = export_onnx(
        model, path, precision=precision, images=calibration + images, force=force, origin=origin
    )
    say(str(agreement or "not checked against PyTorch, as --force asks"))
    say(f"wrote {path} ({precision}, {path.stat().st_size / 1e6:.1f} MB)")


@main.command()
@click.argument("dataset", type=Path, metavar="DATASET|IMAGES")
@model_option
@click.option("-o", "--output", required=True, type=Path, metavar="DIR", help="The new dataset.")
@click.option("--unlabelled", is_flag=True, help="The images have no labels, and may hold objects.")
@click.option("--classes", metavar="A,B", help="Mine only these classes.")
def mine(
    dataset: Path, model: str | None, output: Path, unlabelled: bool, classes: str | None
) -> None:
    """Label a model's false alarms in training images, so that its next run learns from them."""
    from odet_export import mining
    from odet_export.export.images import training_scenes
    from odet_export.training.corpus import FALSE_ALARM

    mining.require_new(output)
    require_writable(output, is_folder=True)
    detector = Detector(model)
    if unlabelled:
        mined = mining.mine_unlabelled(detector, training_scenes(dataset), classes)
    else:
        mined = mining.mine_labelled(detector, read_dataset(dataset, "train"), classes)
    mining.write_dataset(mined, output, detector.network.model.path.name, had_labels=not unlabelled)
    count = sum(image.names.tolist().count(FALSE_ALARM) for image in mined)
    say(f"wrote {output}: {count:,} model-labelled false alarms in {len(mined):,} images")


@main.command()
def zoo() -> None:
    """List the published checkpoints that hf://SLUG names."""
    from odet_export.published.zoo import DOTA_CLASSES, TERMS, ZOO

    click.echo(f"{'slug':<38} {'classes':<8} {'Task 1':<7} data terms")
    for entry in ZOO.values():
        classes = "15 DOTA" if entry.dataset == "dota" else ", ".join(entry.classes)
        score = "-" if entry.task1 is None else f"{entry.task1:.2f}"
        click.echo(f"{entry.slug:<38} {classes:<8} {score:<7} {TERMS[entry.dataset]}")
    click.echo(f"\nDOTA's classes: {', '.join(DOTA_CLASSES)}")
    click.echo("Task 1 is mAP50 on DOTA's test server, as DL4EO publishes it.")


def _prepare_for_training(minutes: float | None) -> None:
    """Check what can be checked, and set what PyTorch reads as it is imported."""
    if minutes is not None and not 0 < minutes < 1e6:
        raise OptionError(f"--minutes must be above 0 and below a million, not {minutes}")
    os.environ.setdefault("PYTORCH_ENABLE_MPS_FALLBACK", "1")  # for the operators that MPS lacks
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", _OPENMP_SPINS)


def _train(
    recipe: "Recipe", data: "str | Data", output: str, minutes: float | None, device: str
) -> "Checkpoint":
    from odet_export.training.processes import this_process
    from odet_export.training.run import Run
    from odet_export.training.verdict import require_useful

    with this_process(device) as process:
        if not process.leads:
            logging.disable(logging.WARNING)
        checkpoint = Run(recipe, data, output, minutes, process).train()
    if process.leads:
        require_useful(checkpoint, output)
        say(f"{output}: {checkpoint.spec.origin}; `odet-export onnx` exports it")
    return checkpoint


def _default_name(source: str, precision: str) -> str:
    path = Path(source)
    name = path.resolve().name if path.is_dir() else path.stem
    mark = "-odet" if path.suffix.lower() == ".onnx" else ""
    return name + mark + {"int8": "-int8", "float16": "-fp16"}.get(precision, "") + ".onnx"
