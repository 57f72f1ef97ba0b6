"""An evaluation's summary as tables of text, for the terminal and the HTML report."""

from collections.abc import Mapping
from typing import Any

from odet_edge.words import counted

Table = list[list[str]]  # the first row is the heading

_AP_COLUMNS = {"ap50": "AP50", "ap50_all_point": "all-point", "ap75": "AP75", "ap50_95": "AP50:95"}
_COUNT_COLUMNS = ["objects", "found", "missed", "false alarms", "precision", "recall"]


def as_text(summary: Mapping[str, Any]) -> str:
    tables = (_aligned(table) for table in (class_table(summary), threshold_table(summary)))
    return "\n\n".join([*tables, "\n".join(map(_printable, notes(summary)))])


def class_table(summary: Mapping[str, Any]) -> Table:
    rows = [["class", "objects", *_AP_COLUMNS.values(), "angle error"]]
    for name, row in summary["classes"].items():
        angle = "-" if row["angle_error_deg"] is None else f"{row['angle_error_deg']:.1f} deg"
        rows.append([name, f"{row['objects']:,}", *(_percent(row[k]) for k in _AP_COLUMNS), angle])
    return [*rows, ["mean", "", *(_percent(summary[f"m{key}"]) for key in _AP_COLUMNS), ""]]


def threshold_table(summary: Mapping[str, Any]) -> Table:
    """Precision and recall at the threshold that `detect` uses, beside the best for each class."""
    points = {"at_detect": "detect's threshold", "at_best": "best threshold"}
    if not has_detect_thresholds(summary):
        del points["at_detect"]
    heading = ["class"]
    for title in points.values():
        heading += [title, "precision", "recall", "F1"]
    rows = [heading]
    for name, row in summary["classes"].items():
        cells = [name]
        for point in (row[key] for key in points):
            cells.append(f"{point['score']:.3g}")
            cells += [_percent(point[key]) for key in ("precision", "recall", "f1")]
        rows.append(cells)
    return rows


def size_table(summary: Mapping[str, Any]) -> Table:
    rows = [["length in pixels", *_COUNT_COLUMNS]]
    for row in summary["mistakes"]["by_size"]:
        low, high = row["length_px"]
        rows.append([f"{low} to {high}" if high else f"{low} or more", *_count_cells(row)])
    return rows


def image_table(summary: Mapping[str, Any]) -> Table:
    rows = ([row["image"], *_count_cells(row)] for row in summary["mistakes"]["by_image"])
    return [["image", *_COUNT_COLUMNS], *rows]


def confusion_table(summary: Mapping[str, Any]) -> Table:
    names = summary["confusion"]["classes"]
    counts = summary["mistakes"]["confusion_counts"]
    rows = [
        [name, *(f"{count:,}" for count in row)]
        for name, row in zip([*names, "(nothing)"], counts, strict=True)
        if any(row)
    ]
    return [["labelled, against found", *names, "(missed)"], *rows]


def notes(summary: Mapping[str, Any]) -> list[str]:
    images = counted(summary["images"], "image")
    best = summary["best_f1"]
    lines = [
        f"{images}, {summary['empty_images']:,} empty. The best single "
        f"threshold is {best['score']:g}, with a mean F1 of {_percent(best['f1'])}."
    ]
    if others := summary["labels_not_in_model"]:
        lines.append(f"Not scored, as the model lacks them: {', '.join(sorted(others))}.")
    return lines


def has_detect_thresholds(summary: Mapping[str, Any]) -> bool:
    return all(row["at_detect"] for row in summary["classes"].values())


def _count_cells(row: Mapping[str, int]) -> list[str]:
    counts = [f"{row[key]:,}" for key in ("objects", "found", "missed", "false_alarms")]
    totals = row["found"] + row["false_alarms"], row["objects"]
    return [*counts, *(_percent(row["found"] / total) if total else "-" for total in totals)]


def _percent(share: float) -> str:
    return f"{100 * share:.1f}"


def _printable(text: str) -> str:
    """A class's name cannot steer a terminal."""
    return "".join(character if character.isprintable() else " " for character in text)


def _aligned(table: Table) -> str:
    table = [list(map(_printable, row)) for row in table]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return "\n".join(
        "  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]).rstrip()
        for name, *cells in table
    )
