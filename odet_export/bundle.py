"""For maintainers: `python -m odet_export.bundle RUN NAME IMAGES...` puts a run in the package."""

from collections.abc import Sequence
from dataclasses import replace

import click

from odet_edge.inference import model_file
from odet_export import checkpoint
from odet_export.checkpoint import Checkpoint
from odet_export.export.exporter import Source, export_onnx
from odet_export.models import build_model
from odet_export.training.start import inherit


@click.command()
@click.argument("run")
@click.argument("name")
@click.argument("images", nargs=-1, required=True)
@click.option("--classes", metavar="A,B", help="Keep only these of the run's classes.")
def bundle(run: str, name: str, images: tuple[str, ...], classes: str | None) -> None:
    trained = Checkpoint.load(run)
    if classes:
        trained = with_classes(trained, classes.split(","))
    # The exports are of the halved weights, so that all three files are one model.
    halved = trained.halved()
    source = Source.from_checkpoint(halved)
    for ending, precision in (("float", "float32"), ("int8", "int8")):
        path = model_file.BUNDLED / f"{name}-{ending}.onnx"
        print(path.name, export_onnx(source, path, precision=precision, images=images))
    halved.save(checkpoint.BUNDLED / f"{name}.pt")


def with_classes(trained: Checkpoint, classes: Sequence[str]) -> Checkpoint:
    spec = trained.spec
    if unknown := set(classes) - set(spec.classes):
        raise click.BadParameter(f"the run has no class {', '.join(sorted(unknown))}")
    model = build_model(spec.architecture, len(classes), trained.settings)
    inherit(model, classes, trained)
    kept = replace(
        spec,
        classes=tuple(classes),
        class_thresholds={k: v for k, v in spec.class_thresholds.items() if k in classes},
        class_lengths={k: v for k, v in spec.class_lengths.items() if k in classes},
        class_parts={
            whole: [part for part in parts if part in classes]
            for whole, parts in spec.class_parts.items()
            if whole in classes
        },
    )
    return Checkpoint(kept, model.state_dict(), settings=trained.settings)


if __name__ == "__main__":
    bundle()
