"""The two pictures in a run's folder."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from odet_edge.files import replacing
from odet_edge.formats.common import class_colour
from odet_edge.geometry import box_corners
from odet_export.training.crops import Crop

_PLAIN_TEXT: Any = {"text.parse_math": False}  # a "$" in a user's name is not a formula
_SAMPLES_PER_SIDE = 4
SAMPLE_COUNT = _SAMPLES_PER_SIDE**2


@rc_context(_PLAIN_TEXT)
def draw_progress(history: Sequence[Mapping[str, Any]], path: Path) -> None:
    figure = Figure((10, 3.6), layout="constrained")
    loss_axes, map_axes = figure.subplots(1, 2)
    _plot_curves(loss_axes, history, "loss")
    loss_axes.set(title="loss", ylim=(0, None))
    _plot_curves(map_axes, history, "map50")
    map_axes.set(title="mAP50", ylim=(0, 1))
    _save(figure, path)


def _plot_curves(axes: Axes, history: Sequence[Mapping[str, Any]], key: str) -> None:
    """A line for each of the values that the log keeps under `key`."""
    entries = [entry for entry in history if entry.get(key)]
    steps = [entry["step"] for entry in entries]
    names = list(entries[-1][key]) if entries else []
    lines = []
    for name in names:
        lines += axes.plot(steps, [entry[key].get(name) for entry in entries], ".-")
    axes.legend(lines, names, frameon=False)
    axes.set(xlabel="step", xlim=(0, None))
    axes.grid(alpha=0.3)


@rc_context(_PLAIN_TEXT)
def draw_samples(crops: Sequence[Crop], classes: Sequence[str], path: Path) -> None:
    figure = Figure((10, 10.4), layout="constrained")
    grid = figure.subplots(_SAMPLES_PER_SIDE, _SAMPLES_PER_SIDE)
    for axes, crop in zip(grid.flat, crops, strict=True):
        side = len(crop.pixels)
        axes.imshow(crop.pixels, extent=(0, side, side, 0))
        corners = list(box_corners(crop.boxes))
        colours = list(map(class_colour, crop.labels))
        outlines = PolyCollection(corners, facecolors="none", edgecolors=colours)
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
