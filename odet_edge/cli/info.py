"""`odet-edge info`."""

import click

from odet_edge.inference.model_file import ModelFile, bundled_models, locate
from odet_edge.inference.providers import providers_to_try


@click.command()
@click.argument("model", required=False)
def info(model: str | None) -> None:
    """Describe a model: by default, the starter."""
    providers = providers_to_try("auto")
    file = ModelFile.read(locate(model, providers[0]))
    spec = file.spec
    windows = "at most, fitted to the scene" if spec.free_windows else "fixed"
    trained_on = (f"{low:g} to {high:g} m {kind}" for kind, (low, high) in spec.gsd_ranges.items())
    own = (f"{name} {score:g}" for name, score in spec.class_thresholds.items())
    lengths = (f"{name} {low:g} to {high:g} m" for name, (low, high) in spec.class_lengths.items())
    coarse = spec.coarse_pass
    rows = {
        "model": f"{file.path.name} ({len(file.graph) / 1e6:.1f} MB)",
        "architecture": f"{spec.architecture}, {spec.precision}",
        "classes": ", ".join(spec.classes),
        "window": f"{spec.window} px {windows}, overlap {spec.overlap} px",
        "resize": f"long side to {spec.long_side} px" if spec.long_side else "none",
        "coarse pass": f"at 1/{coarse.factor} of the resolution" if coarse else "none",
        "thresholds": ", ".join(
            [*own, f"score {spec.score_threshold:g}, NMS IoU {spec.nms_iou:g}"]
        ),
        "lengths": ", ".join(lengths),
        "resolution": ", ".join(trained_on),
        "origin": spec.origin,
        "licence": spec.licence,
        "sha256": file.identity["sha256"],
        "providers": ", ".join(providers),
        "bundled": ", ".join(bundled_models()),
    }
    for name, value in rows.items():
        click.echo(f"{name:<13} {value or 'not stated'}")
