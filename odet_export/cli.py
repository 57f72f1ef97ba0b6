"""The `odet-export` command. Torch is imported only once a command needs it."""

import logging
import os
from importlib.util import find_spec
from pathlib import Path

import click

from odet_edge import __version__
from odet_edge.cli.console import Commands, say
from odet_edge.errors import OptionError
from odet_edge.files import refuse_to_replace, require_writable
from odet_edge.scenes import find_scenes


@click.group(cls=Commands)
@click.version_option(__version__, prog_name="odet-export")
def main() -> None:
    """Train rotated-object detectors, and export them for odet-edge."""
    if not all(
        map(find_spec, ("torch", "onnx", "onnxsim", "cv2", "pydantic", "timm", "matplotlib"))
    ):
        raise OptionError('odet-export needs its extra: pip install "odet-edge[export]"')


@main.command()
@click.argument("recipe")
@click.option("--data", required=True, metavar="DIR", help="The dataset, or the recipe's datasets.")
@click.option("-o", "--output", required=True, metavar="RUN", help="The run's folder.")
@click.option("--minutes", type=float, metavar="N", help="Fit the whole schedule into this time.")
@click.option("--init", metavar="RUN|CHECKPOINT|hf://SLUG", help="Fine-tune this model.")
@click.option("--device", type=click.Choice(["auto", "cuda", "mps", "cpu"]), default="auto")
def train(
    recipe: str, data: str, output: str, minutes: float | None, init: str | None, device: str
) -> None:
    """Train from a built-in RECIPE or a JSON file. Run it again to resume."""
    if minutes is not None and not 0 < minutes < 1e6:
        raise OptionError(f"--minutes must be above 0 and below a million, not {minutes}")
    os.environ.setdefault("PYTORCH_ENABLE_MPS_FALLBACK", "1")  # for the operators that MPS lacks

    from odet_export.training.processes import this_process
    from odet_export.training.recipe import load_recipe
    from odet_export.training.run import Run

    plan = load_recipe(recipe).model_copy(update={"init": init} if init else {})
    with this_process(device) as process:
        if not process.leads:
            logging.disable(logging.WARNING)
        checkpoint = Run(plan, data, output, minutes, process).train()
    if process.leads:
        say(f"{output}: {checkpoint.spec.origin}; `odet-export onnx` exports it")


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
def onnx(
    source: str,
    output: str | None,
    config: str | None,
    calibration: tuple[str, ...],
    fp16: bool,
    images: tuple[str, ...],
    force: bool,
) -> None:
    """Export a model file, after checking it against PyTorch."""
    if calibration and fp16:
        raise OptionError("give --int8 or --fp16, not both")
    precision = "int8" if calibration else "float16" if fp16 else "float32"
    path = Path(output or _default_name(source, precision))
    if path.suffix.lower() != ".onnx":
        raise OptionError(f"a model file's name ends in .onnx, and {path} does not")
    refuse_to_replace([source], [path])
    require_writable(path)
    find_scenes(calibration + images)

    from odet_export.export.exporter import export_onnx
    from odet_export.sources import open_source

    model = open_source(source, config)
    agreement = export_onnx(
        model, path, precision=precision, images=calibration + images, force=force
    )
    say(str(agreement or "not checked against PyTorch, as --force asks"))
    say(f"wrote {path} ({precision}, {path.stat().st_size / 1e6:.1f} MB)")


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


def _default_name(source: str, precision: str) -> str:
    path = Path(source)
    name = path.resolve().name if path.is_dir() else path.stem
    mark = "-odet" if path.suffix.lower() == ".onnx" else ""
    return name + mark + {"int8": "-int8", "float16": "-fp16"}.get(precision, "") + ".onnx"
