"""The `odet-export` command. Torch is imported only once a command needs it."""

import logging
import os
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

import click

from odet_edge import Detector, __version__
from odet_edge.cli.console import Commands, abridge_scene_messages, say
from odet_edge.cli.shared import model_option
from odet_edge.datasets import read_dataset
from odet_edge.errors import OptionError
from odet_edge.files import refuse_to_replace, require_replaceable, require_writable
from odet_edge.scenes import find_scenes
from odet_edge.words import counted

if TYPE_CHECKING:
    from odet_export.checkpoint import Checkpoint
    from odet_export.training.data import Data
    from odet_export.training.recipe import Recipe

# How long an idle OpenMP thread spins. With the default, a hundred times this, it holds on to the
# core that its partner needs whenever another program is busy.
_OPENMP_SPINS = "3000"
_EXTRA_MODULES = ("torch", "onnx", "onnxsim", "cv2", "pydantic", "timm", "matplotlib")
_PRECISION_SUFFIXES = {"float32": "", "float16": "-fp16", "int8": "-int8"}


@click.group(cls=Commands)
@click.version_option(__version__, prog_name="odet-export")
def main() -> None:
    """Train rotated-object detectors, and export them to ONNX for odet-edge.

    \b
    Examples:
      odet-export train edge --data my-dataset -o runs/mine --minutes 30
      odet-export onnx runs/mine --int8 my-dataset
    """
    if not all(find_spec(module) for module in _EXTRA_MODULES):
        raise OptionError('odet-export needs its extra: pip install "odet-edge[export]"')
    abridge_scene_messages()


run_option = click.option(
    "-o",
    "--output",
    required=True,
    metavar="RUN",
    help="The folder for the checkpoint, the log and the plots.",
)
minutes_option = click.option(
    "--minutes",
    type=float,
    metavar="N",
    help="Train for this long in all, in place of a fixed number of steps.",
)
init_option = click.option(
    "--init",
    metavar="MODEL",
    help="Start from these weights: starter, an earlier run's folder, a checkpoint or hf://SLUG.",
)
device_option = click.option(
    "--device",
    type=click.Choice(["auto", "cuda", "mps", "cpu"]),
    default="auto",
    help="The device to train on. auto tries CUDA, then Apple's MPS, then the CPU.",
)


@main.command()
@click.argument("recipe")
@click.option(
    "--data",
    required=True,
    metavar="DIR",
    help="A folder of images and labels, or the folder of the datasets that the recipe lists.",
)
@run_option
@minutes_option
@init_option
@device_option
def train(
    recipe: str, data: str, output: str, minutes: float | None, init: str | None, device: str
) -> None:
    """Train a model on labelled images.

    RECIPE is a JSON file of training settings, or the name of a built-in one. The same command
    resumes an interrupted run.

    \b
    Built-in recipes for your own data:
      edge          fine-tunes the bundled starter model (academic use only)
      edge_scratch  trains the same small network from scratch
      fine_tune     fine-tunes the published model that --init names

    \b
    Example:
      odet-export train edge --data my-dataset -o runs/mine --minutes 30
    """
    _prepare_for_training(minutes)
    from odet_export.training.recipe import load_recipe

    settings = load_recipe(recipe)
    if init:
        settings = settings.model_copy(update={"init": init})
    _train(settings, data, output, minutes, device)


@main.command()
@click.argument("teacher", metavar="TEACHER")
@click.option(
    "--images",
    required=True,
    type=Path,
    metavar="DIR",
    help="The images to learn from. They need no labels.",
)
@run_option
@minutes_option
@init_option
@device_option
def distill(
    teacher: str, images: Path, output: str, minutes: float | None, init: str | None, device: str
) -> None:
    """Train a small, fast model to imitate a larger one.

    TEACHER labels your images, and the small model trains on those labels. TEACHER is any source
    that `odet-export onnx` takes, or an exported .onnx file. The same command resumes an
    interrupted run.

    \b
    Example:
      odet-export distill rtmdet.onnx --images my-images/ -o runs/student
    """
    _prepare_for_training(minutes)
    from odet_export.distill import Teacher, student_recipe, teacher_data
    from odet_export.export.images import training_scenes
    from odet_export.training.run_folder import RunFolder

    paths = training_scenes(images)
    folder = RunFolder(output)
    model = Teacher.open(teacher)
    recipe = student_recipe(model, init)
    data = teacher_data(model, paths, recipe, folder.path)
    checkpoint = _train(recipe, data, output, minutes, device)
    assert checkpoint.training is not None
    last_entry = checkpoint.training["history"][-1]
    for score in last_entry.get("map50", {}).values():
        say(f"agreement with the teacher on images held out of training: mAP50 {100 * score:.1f}")


@main.command()
@click.argument("source")
@click.option(
    "-o",
    "--output",
    metavar="MODEL",
    help="The .onnx file to write.  [default: named after SOURCE]",
)
@click.option(
    "--config",
    metavar="JSON",
    help="The config file that belongs to an oriented-det .pth checkpoint.",
)
@click.option(
    "--int8",
    "calibration",
    multiple=True,
    metavar="IMAGES",
    help="Quantise to INT8 for CPUs. IMAGES is an image or a folder to calibrate on. May be "
    "repeated.",
)
@click.option(
    "--fp16", is_flag=True, help="Use half precision, for GPUs and Apple's Neural Engine."
)
@click.option(
    "--images",
    multiple=True,
    metavar="IMAGES",
    help="Compare the export with PyTorch on these images.  [default: the --int8 images, or a "
    "built-in one]",
)
@click.option("--force", is_flag=True, help="Skip the comparison with PyTorch.")
@click.option(
    "--overwrite",
    is_flag=True,
    help="Replace the output file even if it was edited, or holds another model.",
)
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
    """Export a model to ONNX, and check it against PyTorch.

    SOURCE is a training run's folder, a checkpoint (starter, a .pt file or oriented-det's .pth),
    hf://SLUG from `odet-export zoo`, or an .onnx file that Ultralytics exported.

    \b
    Examples:
      odet-export onnx runs/mine --int8 my-dataset
      odet-export onnx hf://rotated_rtmdet_dota_le90_3x --fp16 -o rtmdet.onnx
    """
    if calibration and fp16:
        raise OptionError("give --int8 or --fp16, not both")
    if calibration:
        precision = "int8"
    elif fp16:
        precision = "float16"
    else:
        precision = "float32"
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
@click.argument("dataset", type=Path, metavar="DATASET")
@model_option
@click.option(
    "-o",
    "--output",
    required=True,
    type=Path,
    metavar="DIR",
    help="The folder to create for the new dataset.",
)
@click.option(
    "--unlabelled",
    is_flag=True,
    help="DATASET is a folder of mostly empty images with no labels, such as open sea.",
)
@click.option("--classes", metavar="A,B", help="Collect only the false positives of these classes.")
def mine(
    dataset: Path, model: str | None, output: Path, unlabelled: bool, classes: str | None
) -> None:
    """Collect a model's false positives, to train on them.

    This is hard negative mining. It runs the model over the training images of DATASET, and
    writes a new dataset in which the false positives are labelled too.

    \b
    Example:
      odet-export mine my-dataset -m mine-int8.onnx -o mined/my-dataset
    """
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
    model_name = detector.network.model.path.name
    mining.write_dataset(mined, output, model_name, had_labels=not unlabelled)
    count = sum(image.names.tolist().count(FALSE_ALARM) for image in mined)
    alarms = counted(count, "model-labelled false alarm")
    say(f"wrote {output}: {alarms} in {counted(len(mined), 'image')}")


@main.command()
def zoo() -> None:
    """List oriented-det's pretrained models on the Hugging Face Hub.

    The other commands take one as hf://SLUG, where SLUG is its name in the first column.

    \b
    Example:
      odet-export zoo
      odet-export onnx hf://rotated_rtmdet_dota_le90_3x
    """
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
        if not process.is_main:
            logging.disable(logging.WARNING)
        checkpoint = Run(recipe, data, output, minutes, process).train()
    if process.is_main:
        require_useful(checkpoint, output)
        say(f"{output}: {checkpoint.spec.origin}; `odet-export onnx` exports it")
    return checkpoint


def _default_name(source: str, precision: str) -> str:
    path = Path(source)
    name = path.resolve().name if path.is_dir() else path.stem
    if path.suffix.lower() == ".onnx":
        name += "-odet"  # or the export would take its source's name
    return f"{name}{_PRECISION_SUFFIXES[precision]}.onnx"
