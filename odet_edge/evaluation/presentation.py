"""An evaluation's summary as a text table, and as an HTML page."""

from collections.abc import Iterable, Sequence
from html import escape
from typing import Any

_COLUMNS = {
    "ap50": "AP50",
    "ap50_all_point": "all-point",
    "ap75": "AP75",
    "ap50_95": "AP50:95",
    "precision": "precision",
    "recall": "recall",
}
_STYLE = """
body { max-width: 60em; margin: 2em auto; padding: 0 1em; font: 15px/1.5 system-ui, sans-serif }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
td, th { padding: .25em .8em; border-bottom: 1px solid #ddd; text-align: right }
td:first-child, th:first-child { text-align: left }
figure { display: inline-block; width: 13em; margin: 0 1em 1em 0 }
svg { font-size: 7px; overflow: visible }
"""
_CURVE = """<figure><figcaption>{name}</figcaption><svg viewBox="-14 -4 118 122" role="img">
<path d="M0 0h100v100H0zM50 0v100M0 50h100" fill="none" stroke="#ccc" stroke-width=".5"/>
<polyline points="{points}" fill="none" stroke="#0b62d6" stroke-width="1.2"/>
<g text-anchor="middle"><text x="-4" y="106">0</text><text x="-5" y="3">1</text>
<text x="100" y="108">1</text><text x="50" y="110">recall</text>
<text transform="translate(-5 50) rotate(-90)">precision</text></g></svg></figure>"""


def as_text(summary: dict[str, Any]) -> str:
    rows = _class_rows(summary)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [
        "  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]).rstrip()
        for name, *cells in rows
    ]
    return "\n".join([*lines, *_notes(summary)])


def as_html(summary: dict[str, Any]) -> str:
    title = escape(f"{summary['detections']} on {summary['dataset']} ({summary['split']})")
    names, counts = summary["confusion"]["classes"], summary["confusion"]["counts"]
    confusion = [
        [name, *map(str, row)] for name, row in zip([*names, "(nothing)"], counts, strict=True)
    ]
    curves = (
        _CURVE.format(name=escape(name), points=_points(row["precision_by_recall"]))
        for name, row in summary["classes"].items()
    )
    return (
        f'<!doctype html><html lang="en"><meta charset="utf-8"><title>{title}</title>'
        f"<style>{_STYLE}</style><h1>{title}</h1>{_table(_class_rows(summary))}"
        + "".join(f"<p>{escape(note)}</p>" for note in _notes(summary))
        + f"<h2>Precision and recall at IoU 0.5</h2>{''.join(curves)}"
        f"<h2>Confusion at score {summary['best_f1']['score']:g}</h2>"
        f"{_table([['labelled, against found', *names, '(missed)'], *confusion])}</html>\n"
    )


def _class_rows(summary: dict[str, Any]) -> list[list[str]]:
    rows = [["class", "objects", *_COLUMNS.values(), "angle error"]]
    for name, row in summary["classes"].items():
        angle = "-" if row["angle_error_deg"] is None else f"{row['angle_error_deg']:.1f} deg"
        rows.append(
            [name, f"{row['objects']:,}", *(f"{100 * row[k]:.1f}" for k in _COLUMNS), angle]
        )
    means = (f"{100 * summary[f'm{key}']:.1f}" if f"m{key}" in summary else "" for key in _COLUMNS)
    return [*rows, ["mean", "", *means, ""]]


def _notes(summary: dict[str, Any]) -> list[str]:
    best, others = summary["best_f1"], summary["labels_not_in_model"]
    notes = [
        f"{summary['images']:,} images, {summary['empty_images']:,} of them empty. Precision and "
        f"recall are at score {best['score']:g}, which has the best F1, {100 * best['f1']:.1f}."
    ]
    if others:
        notes.append(f"Not scored, as the model lacks them: {', '.join(sorted(others))}.")
    return notes


def _table(rows: Iterable[Sequence[str]]) -> str:
    cells = (
        "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in row)
        for index, row in enumerate(rows)
        for tag in ["td" if index else "th"]
    )
    return "<table>" + "".join(f"<tr>{row}</tr>" for row in cells) + "</table>"


def _points(precisions: Sequence[float]) -> str:
    return " ".join(f"{recall},{100 - 100 * value:.1f}" for recall, value in enumerate(precisions))
