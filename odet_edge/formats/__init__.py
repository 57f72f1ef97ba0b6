"""Writing detections. The extension picks the format, and each format takes several scenes."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TextIO

from odet_edge.detections import Detections
from odet_edge.errors import OptionError
from odet_edge.files import StrPath, refuse_to_replace, replacing
from odet_edge.formats.geojson import write_geojson
from odet_edge.formats.geopackage import write_geopackage
from odet_edge.formats.predictions import write_predictions
from odet_edge.formats.report import write_report
from odet_edge.formats.tables import write_csv, write_dota

TEXT_WRITERS: dict[str, Callable[[Sequence[Detections], TextIO], None]] = {
    ".geojson": write_geojson,
    ".json": write_predictions,
    ".csv": write_csv,
    ".txt": write_dota,
    ".html": write_report,
}
SUFFIXES = (*TEXT_WRITERS, ".gpkg")


def format_of(path: StrPath) -> str:
    suffix = Path(path).suffix.lower()
    if suffix not in SUFFIXES:
        raise OptionError(f"cannot tell what to write to {path}: end it in {', '.join(SUFFIXES)}")
    return suffix


def default_format(results: Sequence[Detections]) -> str:
    return ".geojson" if all(found.scene.georeference for found in results) else ".json"


def save(results: Sequence[Detections], path: StrPath) -> None:
    """Write one or more scenes' results into one file, which appears whole or not at all."""
    suffix = format_of(path)
    if not results:
        raise OptionError(f"there are no results to write to {path}")
    refuse_to_replace([found.scene.path for found in results if found.scene.path], [path])
    with replacing(path) as draft:
        if suffix == ".gpkg":
            write_geopackage(results, draft)
            return
        with draft.open("w", encoding="utf-8", newline="") as file:
            TEXT_WRITERS[suffix](results, file)
