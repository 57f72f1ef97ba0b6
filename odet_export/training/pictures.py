"""The two pictures in a run's folder."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from matplotlib import rc_context
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from odet_edge.files import replacing
from odet_edge.formats.common import class_colour
from odet_edge.geometry import box_corners
from odet_export.training.crops import Crop

_PLAIN_TEXT: Any = {"text.parse_math": False}  # a "$" in a user's name is not a formula
SAMPLE_COUNT = 16


@rc_context(_PLAIN_TEXT)
def draw_progress(history: Sequence[Mapping[str, Any]], path: Path) -> None:
    figure = Figure((10, 3.6), layout="constrained")
    for axes, key, title in zip(
        figure.subplots(1, 2), ("loss", "map50"), ("loss", "mAP50"), strict=True
    ):
        entries = [entry for entry in history if entry.get(key)]
        names, steps = list(entries[-1][key] if entries else ()), [e["step"] for e in entries]
        lines = [axes.plot(steps, [e[key].get(name) for e in entries], ".-")[0] for name in names]
        axes.legend(lines, names, frameon=False)
        axes.set(title=title, xlabel="step", xlim=(0, None), ylim=(0, None if key == "loss" else 1))
        axes.grid(alpha=0.3)
    _save(figure, path)


@rc_context(_PLAIN_TEXT)
def draw_samples(crops: Sequence[Crop], classes: Sequence[str], path: Path) -> None:
    figure = Figure((10, 10.4), layout="constrained")
    for axes, (pixels, boxes, labels, _) in zip(figure.subplots(4, 4).flat, crops, strict=True):
        axes.imshow(pixels, extent=(0, len(pixels), len(pixels), 0))
        colours = list(map(class_colour, labels))
        outlines = PolyCollection(list(box_corners(boxes)), facecolors="none", edgecolors=colours)
        axes.add_collection(outlines, autolim=False)
        axes.set_axis_off()
    shown = sorted({label for crop in crops for label in crop.labels})
    keys = [Patch(color=class_colour(label)) for label in shown]
    names = [classes[label] for label in shown]
    figure.legend(keys, names, loc="outside lower center", ncols=6, frameon=False)
    _save(figure, path)


def _save(figure: Figure, path: Path) -> None:
    with replacing(path) as draft:
        figure.savefig(draft)
