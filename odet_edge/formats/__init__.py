"""Writing detections. The extension picks the format, and each format takes several scenes."""

from collections.abc import Sequence
from pathlib import Path
from typing import TextIO

from odet_edge.detection_data import DetectionData
from odet_edge.errors import OptionError
from odet_edge.files import StrPath, refuse_to_replace, replacing, require_replaceable
from odet_edge.formats.geojson import require_georeference, write_geojson
from odet_edge.formats.geopackage import (
    is_geopackage,
    require_replaceable_layers,
    save_geopackage,
)
from odet_edge.formats.joining import joined
from odet_edge.formats.predictions import require_pixels, write_predictions
from odet_edge.formats.report import write_report
from odet_edge.formats.tables import holds_no_objects, write_csv, write_dota

SUFFIXES = (".geojson", ".json", ".csv", ".txt", ".html", ".gpkg")


def format_of(path: StrPath) -> str:
    suffix = Path(path).suffix.lower()
    if suffix not in SUFFIXES:
        raise OptionError(f"cannot tell what to write to {path}: end it in {', '.join(SUFFIXES)}")
    return suffix


def default_format(results: Sequence[DetectionData]) -> str:
    return ".geojson" if all(found.is_georeferenced for found in results) else ".json"


def save(results: Sequence[DetectionData], path: StrPath, *, overwrite: bool = False) -> None:
    """Write one or more scenes' results into one file, which appears whole or not at all.

    Without `overwrite`, only our own unedited output is replaced. A scene's files never are.
    """
    suffix = format_of(path)
    path = Path(path)
    if not results:
        raise OptionError(f"there are no results to write to {path}")
    for found in results:
        if suffix == ".geojson":
            require_georeference(found.scene, found.is_georeferenced)
        elif suffix in (".json", ".txt"):
            require_pixels(found)
    refuse_to_replace((file for found in results for file in found.scene.files), [path])
    require_replaceable_result(path, overwrite=overwrite)
    if suffix == ".gpkg":
        save_geopackage(joined(results), path, overwrite=overwrite)
        return
    with replacing(path, sealed=True) as draft, draft.open("w", encoding="utf-8", newline="") as f:
        write_text(results, suffix, f, draft.parent)


def write_text(
    results: Sequence[DetectionData], suffix: str, file: TextIO, folder: Path | None = None
) -> None:
    """Write any format but GeoPackage to a stream. `folder` is where the file will be."""
    results = joined(results)
    if suffix == ".geojson":
        write_geojson(results, file, folder)
    elif suffix == ".json":
        write_predictions(results, file, folder)
    else:
        {".csv": write_csv, ".txt": write_dota, ".html": write_report}[suffix](results, file)


def require_replaceable_result(path: Path, *, overwrite: bool = False) -> None:
    """`require_replaceable`, with what is particular to each format."""
    if format_of(path) == ".gpkg" and is_geopackage(path):
        require_replaceable_layers(path, overwrite=overwrite)
    else:
        require_replaceable(path, overwrite=overwrite, is_ours=holds_no_objects(path))
