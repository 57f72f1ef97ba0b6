"""`odet-edge info`."""

import click

from odet_edge.inference.model_file import ModelFile, bundled_models, locate
from odet_edge.inference.providers import providers_to_try
from odet_edge.spec import Skipping


@click.command()
@click.argument("model", required=False)
def info(model: str | None) -> None:
    """Show a model's classes, default settings and licence.

    MODEL is an .onnx file from odet-export, or a bundled model. It is the starter by default.

    \b
    Examples:
      odet-edge info
      odet-edge info sar-ships
    """
    providers = providers_to_try("auto")
    file = ModelFile.read(locate(model, providers[0]))
    spec = file.spec
    window_rule = "at most, fitted to the scene" if spec.free_windows else "fixed"
    resolutions = [f"{_metres(span)} {sensor}" for sensor, span in spec.gsd_ranges.items()]
    lengths = [f"{name} {_metres(span)}" for name, span in spec.class_lengths.items()]
    thresholds = [f"{name} {score:g}" for name, score in spec.class_thresholds.items()]
    thresholds.append(f"score {spec.score_threshold:g}")
    thresholds.append(f"NMS IoU {spec.nms_iou:g}")
    coarse = spec.coarse_pass
    rows = {
        "model": f"{file.path.name} ({len(file.graph) / 1e6:.1f} MB)",
        "architecture": f"{spec.architecture}, {spec.precision}",
        "classes": ", ".join(spec.classes),
        "window": f"{spec.window} px {window_rule}, overlap {spec.overlap} px",
        "resize": f"long side to {spec.long_side} px" if spec.long_side else "none",
        "coarse pass": f"at 1/{coarse.factor} of the resolution" if coarse else "none",
        "empty ground": _skipping(spec.skipping),
        "thresholds": ", ".join(thresholds),
        "lengths": ", ".join(lengths),
        "resolution": ", ".join(resolutions),
        "origin": spec.origin,
        "licence": spec.licence,
        "sha256": file.identity["sha256"],
        "providers": ", ".join(providers),
        "bundled": ", ".join(bundled_models()),
    }
    for name, value in rows.items():
        click.echo(f"{name:<13} {value or 'not stated'}")


def _skipping(skipping: Skipping | None) -> str:
    if skipping is None:
        return "searched"
    return f"skipped, which lost {skipping.lost_boxes} of {skipping.all_boxes:,} boxes at export"


def _metres(span: tuple[float, float]) -> str:
    low, high = span
    return f"{low:g} to {high:g} m"
