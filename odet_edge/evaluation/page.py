"""An evaluation as one HTML page, which needs no script and no network."""

from base64 import b64encode
from collections.abc import Iterator, Mapping, Sequence
from html import escape
from pathlib import Path
from typing import Any

from odet_edge.evaluation import tables
from odet_edge.evaluation.crops import CROP_SIDE, Crop, read_crops
from odet_edge.evaluation.summary import image_names
from odet_edge.options import Options

_IMAGES_SHOWN = 20  # the others are folded away
_GALLERIES = {
    "false_alarms": ("False alarms", "The most confident first. Some may be missing labels."),
    "misses": ("Misses", "Those with the lowest score first, and then the largest."),
    "confusions": ("Confusions", "Objects that were found as another class."),
}
_STYLE = f"""
body {{ max-width: 78em; margin: 2em auto; padding: 0 1em; font: 15px/1.5 system-ui, sans-serif }}
table {{ margin: 1em 0; border-collapse: collapse; font-variant-numeric: tabular-nums }}
td, th {{ padding: .25em .8em; border-bottom: 1px solid #ddd; text-align: right }}
td:first-child, th:first-child {{ text-align: left; overflow-wrap: anywhere }}
.gallery {{ display: grid; grid-template-columns: repeat(auto-fill, {CROP_SIDE - 12}px); gap: 1em }}
figure {{ margin: 0 }}
figcaption {{ font-size: 13px; line-height: 1.35; overflow-wrap: anywhere }}
small {{ display: block; color: #666 }}
.curve {{ font-size: 7px; overflow: visible }}
.crop {{ display: block; margin-bottom: .3em; background: #222 }}
polygon {{ fill: none; stroke-width: 1.5; vector-effect: non-scaling-stroke }}
figure:hover polygon {{ opacity: .15 }}
polygon.found {{ stroke: #ff9f0a }}
polygon.label {{ stroke: #30e0ff; stroke-dasharray: 5 3 }}
span.found {{ border-bottom: 3px solid #ff9f0a }}
span.label {{ border-bottom: 3px dashed #30e0ff }}
"""
_CURVE = """<figure><figcaption>{name}</figcaption>
<svg class="curve" viewBox="-14 -4 118 122" role="img">
<path d="M0 0h100v100H0zM50 0v100M0 50h100" fill="none" stroke="#ccc" stroke-width=".5"/>
<polyline points="{points}" fill="none" stroke="#0b62d6" stroke-width="1.2"/>
<g text-anchor="middle"><text x="-4" y="106">0</text><text x="-5" y="3">1</text>
<text x="100" y="108">1</text><text x="50" y="110">recall</text>
<text transform="translate(-5 50) rotate(-90)">precision</text></g></svg></figure>"""


def as_html(summary: Mapping[str, Any], images: Sequence[Path], options: Options) -> str:
    """`images` are those that were scored, and `options` say how to show their pixels."""
    title = escape(f"{summary['detections']} on {summary['dataset']} ({summary['split']})")
    curves = (
        _CURVE.format(name=escape(name), points=_curve_points(row["precision_by_recall"]))
        for name, row in summary["classes"].items()
    )
    if tables.has_detect_thresholds(summary):
        thresholds = "the thresholds that <code>detect</code> uses"
    else:
        thresholds = f"the best single threshold, {summary['best_f1']['score']:g}"
    parts = [
        '<!doctype html><html lang="en"><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>{title}</title><style>{_STYLE}</style><h1>{title}</h1>",
        _table(tables.class_table(summary)),
        _table(tables.threshold_table(summary)),
        *(f"<p>{escape(note)}</p>" for note in tables.notes(summary)),
        f'<h2>Precision and recall at IoU 0.5</h2><div class="gallery">{"".join(curves)}</div>',
        f"<h2>Mistakes</h2><p>All that follows is at {thresholds}. Crops show the "
        '<span class="found">detection</span> and the <span class="label">label</span>. '
        "Point at one to see under its boxes.</p>",
        "<h3>By object size</h3>",
        _table(tables.size_table(summary)),
        "<h3>By class</h3>",
        _table(tables.confusion_table(summary)),
        *_galleries(summary["mistakes"], images, options),
        "<h3>By image</h3>",
        _folded_table(tables.image_table(summary)),
        "</html>\n",
    ]
    return "\n".join(parts)


def _galleries(
    mistakes: Mapping[str, Any], images: Sequence[Path], options: Options
) -> Iterator[str]:
    paths = dict(zip(image_names(images), images, strict=True))
    examples = [example for kind in _GALLERIES for example in mistakes[kind]]
    crops = iter(read_crops(examples, paths, options))
    for kind, (title, explanation) in _GALLERIES.items():
        figures = [_figure(example, next(crops)) for example in mistakes[kind]]
        yield f"<h3>{title}</h3><p>{explanation if figures else 'None.'}</p>"
        yield f'<div class="gallery" id="{kind}">{"".join(figures)}</div>'


def _figure(example: Mapping[str, Any], crop: Crop) -> str:
    found = example["found"]
    label = example["label"]
    outlines = "".join(
        f'<polygon class="{kind}" points="{" ".join(f"{x},{y}" for x, y in box["corners"])}"/>'
        for kind, box in (("label", label), ("found", found))
        if box
    )
    subject = label or found
    caption = f"{subject['class']} {found['score']:.2f}" if found else subject["class"]
    cause = example["cause"]
    if found and found["class"] != subject["class"]:
        caption = subject["class"]
        cause = f"found as {found['class']} {found['score']:.2f}"
    view = " ".join(f"{value:.2f}" for value in crop.view)
    jpeg = b64encode(crop.jpeg).decode()
    x, y, width, height = crop.picture
    centre_x, centre_y = (start + crop.view[2] / 2 for start in crop.view[:2])
    return (
        f'<figure><svg class="crop" viewBox="{view}" role="img">'
        f'<image x="{x:.2f}" y="{y:.2f}" width="{width:.2f}" height="{height:.2f}" '
        f'preserveAspectRatio="none" href="data:image/jpeg;base64,{jpeg}"/>'
        f"{outlines}</svg><figcaption><strong>{escape(caption)}</strong><br>{escape(cause)}"
        f"<small>{escape(example['image'])} at {centre_x:.0f}, {centre_y:.0f}</small>"
        "</figcaption></figure>"
    )


def _table(table: tables.Table) -> str:
    heading, *rows = table
    lines = [_row("th", heading), *(_row("td", row) for row in rows)]
    return f"<table>{''.join(lines)}</table>"


def _folded_table(table: tables.Table) -> str:
    heading, *rows = table
    shown = _table([heading, *rows[:_IMAGES_SHOWN]])
    if rest := rows[_IMAGES_SHOWN:]:
        shown += (
            f"<details><summary>{len(rest):,} more</summary>{_table([heading, *rest])}</details>"
        )
    return shown


def _row(tag: str, cells: Sequence[str]) -> str:
    return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"


def _curve_points(precisions: Sequence[float]) -> str:
    return " ".join(f"{recall},{100 - 100 * value:.1f}" for recall, value in enumerate(precisions))
