"""The `odet-export` command. Torch is imported only once a command needs it."""

from importlib.util import find_spec
from pathlib import Path

import click

from odet_edge import __version__
from odet_edge.cli.console import Commands, say
from odet_edge.errors import OptionError
from odet_edge.files import refuse_to_replace


@click.group(cls=Commands)
@click.version_option(__version__, prog_name="odet-export")
def main() -> None:
    """Train rotated-object detectors, and export them for odet-edge."""
    if not all(map(find_spec, ("torch", "onnx", "onnxsim", "cv2", "pydantic"))):
        raise OptionError('odet-export needs its extra: pip install "odet-edge[export]"')


@main.command()
@click.argument("recipe")
@click.option("--data", required=True, metavar="DIR", help="The dataset, or the recipe's datasets.")
@click.option("-o", "--output", required=True, metavar="RUN", help="The run's folder.")
@click.option("--minutes", type=float, metavar="N", help="Fit the whole schedule into this time.")
def train(recipe: str, data: str, output: str, minutes: float | None) -> None:
    """Train from a built-in RECIPE or a JSON file. Run it again to resume."""
    from odet_export.training.recipe import load_recipe
    from odet_export.training.run import Run

    if minutes is not None and not 0 < minutes < 1e6:
        raise OptionError(f"--minutes must be above 0 and below a million, not {minutes}")
    checkpoint = Run(load_recipe(recipe), data, output, minutes).train()
    say(f"{output}: {checkpoint.spec.origin}; `odet-export onnx` exports it")


@main.command()
@click.argument("source", metavar="RUN|CHECKPOINT")
@click.option("-o", "--output", metavar="MODEL", help="[default: NAME.onnx, or NAME-int8.onnx]")
@click.option(
    "--int8",
    "calibration",
    multiple=True,
    metavar="IMAGES",
    help="Quantise, calibrating on an image or a folder of them. May be repeated.",
)
@click.option(
    "--images", multiple=True, metavar="IMAGES", help="Check on these, not on the built-in image."
)
@click.option("--force", is_flag=True, help="Write the export with no agreement check.")
def onnx(
    source: str,
    output: str | None,
    calibration: tuple[str, ...],
    images: tuple[str, ...],
    force: bool,
) -> None:
    """Export a model file, after checking it against PyTorch."""
    from odet_export.checkpoint import Checkpoint
    from odet_export.export.exporter import export_onnx

    precision = "int8" if calibration else "float32"
    name = Path(source).resolve().name if Path(source).is_dir() else Path(source).stem
    path = Path(output or f"{name}{'-int8' if calibration else ''}.onnx")
    if path.suffix.lower() != ".onnx":
        raise OptionError(f"a model file's name ends in .onnx, and {path} does not")
    refuse_to_replace([source], [path])
    agreement = export_onnx(
        Checkpoint.load(source), path, precision=precision, images=calibration + images, force=force
    )
    say(str(agreement or "not checked against PyTorch, as --force asks"))
    say(f"wrote {path} ({precision}, {path.stat().st_size / 1e6:.1f} MB)")
