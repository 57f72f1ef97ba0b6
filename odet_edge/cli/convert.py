"""`odet-edge convert`."""

import logging
import os
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import click
import numpy as np

from odet_edge import formats
from odet_edge.area import read_polygons
from odet_edge.cli.console import say
from odet_edge.cli.shared import overwrite_option
from odet_edge.cli.totals import Totals, describe
from odet_edge.detections import Detections
from odet_edge.errors import MissingFileError, OptionError
from odet_edge.files import refuse_to_replace
from odet_edge.formats.joining import joined, warn_of_overlap
from odet_edge.loading import LOADABLE_SUFFIXES, load_with
from odet_edge.loading.scene_search import SceneSearch
from odet_edge.options import Options, parse_length
from odet_edge.scenes.sources import RESULT_MARK
from odet_edge.selection import select
from odet_edge.vectors import layer_files
from odet_edge.words import counted

log = logging.getLogger(__name__)


@click.command()
@click.argument("results", nargs=-1, required=True, metavar="RESULTS...")
@click.option(
    "-o",
    "--output",
    required=True,
    metavar="OUT",
    help="A .geojson, .json, .gpkg, .csv, .txt or .html file, or - for standard output.",
)
@click.option(
    "--score",
    type=float,
    metavar="S",
    help="Keep only objects with at least this confidence, from 0 to 1.",
)
@click.option("--classes", metavar="A,B", help="Keep only these classes.")
@click.option(
    "--aoi",
    metavar="FILE",
    help="Area of interest: keep only the objects inside these polygons, and count them by each "
    "polygon's name.",
)
@click.option(
    "--exclude", metavar="FILE", help="Drop the objects inside these polygons, such as a land mask."
)
@click.option("--length", metavar="MIN,MAX", help="Keep only objects of this length, in metres.")
@click.option(
    "--scenes",
    multiple=True,
    metavar="PATH",
    help="Where the source images are, if they have moved: a file or a folder. May be repeated.",
)
@overwrite_option
def convert(
    results: tuple[str, ...], output: str, scenes: tuple[str, ...], overwrite: bool, **filters: Any
) -> None:
    """Filter, merge or change the format of saved results.

    RESULTS are .geojson, .gpkg, .csv or .json files from `odet-edge detect`, or folders of them.

    \b
    Examples:
      odet-edge convert ships.gpkg -o report.html
      odet-edge convert results/ -o ships.csv --score 0.5 --classes ship
    """
    options = Options(score=filters["score"], classes=filters["classes"])
    if filters["length"] is not None:
        parse_length(filters["length"])
    layers = [filters[name] for name in ("aoi", "exclude") if filters[name] is not None]
    for layer in layers:
        read_polygons(layer)
    paths = _result_files(results, output)
    if output != "-":
        inputs = [file for path in paths + layers for file in layer_files(path)]
        refuse_to_replace(inputs, [output])
        formats.require_replaceable_result(Path(output), overwrite=overwrite)

    search = SceneSearch(scenes)
    loaded = joined([found for path in paths for found in load_with(path, search)])
    labels = _wanted_labels(options.classes, loaded[0].class_names)
    _warn_of_higher_threshold(loaded, options.score)
    kept = [_filtered(found, labels, filters) for found in loaded]
    warn_of_overlap([found.scene for found in kept])
    if output == "-":
        formats.write_text(kept, formats.default_format(kept), sys.stdout)
        sys.stdout.flush()
    else:
        formats.save(kept, output, overwrite=overwrite)
        say(f"wrote {output}")
    _summarize(loaded, kept)


def _result_files(names: Sequence[str], output: str) -> list[str]:
    """Each file once, with a folder standing for the results that `detect` put in it."""
    files: dict[str, str] = {}
    for name in names:
        members = [name]
        if os.path.isdir(name):
            members = [
                str(path)
                for path in sorted(Path(name).glob(f"*{RESULT_MARK}.*"))
                if path.suffix in LOADABLE_SUFFIXES and path.resolve() != Path(output).resolve()
            ]
        if not members:
            raise MissingFileError(f"{name} holds no results named *{RESULT_MARK}.*")
        for member in members:
            files.setdefault(os.path.realpath(member), member)
    return list(files.values())


def _wanted_labels(asked: Sequence[str] | None, class_names: Sequence[str]) -> list[int]:
    known = [name.casefold() for name in class_names]
    wanted = known if asked is None else [name.casefold() for name in asked]
    unknown = [name for name in asked or () if name.casefold() not in known]
    if unknown:
        message = f"the results have no class {unknown[0]!r}: they have {', '.join(class_names)}"
        if not set(wanted) & set(known):
            raise OptionError(message)
        log.warning(message)  # a CSV lists only the classes that were found
    return [label for label, name in enumerate(known) if name in wanted]


def _warn_of_higher_threshold(results: Sequence[Detections], score: float | None) -> None:
    threshold = max(found.record.get("options", {}).get("score", 0) for found in results)
    if score is not None and score < threshold:
        log.warning("the search had the threshold %g, so weaker objects were not saved", threshold)


def _filtered(found: Detections, labels: list[int], filters: dict[str, Any]) -> Detections:
    """The objects that pass the filters, with the filters added to their record."""
    is_wanted_class = np.isin(found.labels, labels)
    is_confident = found.scores >= (filters["score"] or 0)
    found = found[is_wanted_class & is_confident]
    found = select(found, filters["aoi"], filters["exclude"], filters["length"])
    given = {name: value for name, value in filters.items() if value is not None}
    if not given:
        return found
    for name in ("aoi", "exclude"):
        if name in given:
            given[name] = os.path.basename(given[name])
    history = [*found.record.get("filters", []), given]
    return replace(found, record=found.record | {"filters": history})


def _summarize(loaded: Sequence[Detections], kept: Sequence[Detections]) -> None:
    totals = Totals()
    for found in kept:
        totals.add(found)
    dropped = sum(map(len, loaded)) - totals.classes.total()
    summary = f"{describe(totals.classes)} in {counted(len(kept), 'scene')}"
    if dropped:
        summary += f"; filtered out {dropped:,}"
    say(summary)
    for line in totals.zone_lines():
        say(line)
