"""Opening saved results again, as they were written or after a GIS has edited them.

A reader turns a file into `Table`s. `assembly` splits each by scene and makes it `Detections`.
"""

import csv
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from odet_edge.detections import Detections
from odet_edge.errors import MissingFileError, OdetError, OptionError, one_line
from odet_edge.files import StrPath
from odet_edge.loading.assembly import assemble
from odet_edge.loading.readers import read_csv, read_geopackage, read_json
from odet_edge.loading.scene_search import SceneSearch
from odet_edge.loading.table import Table
from odet_edge.vectors import MALFORMED_JSON, split_layer_name

__all__ = ["LOADABLE_SUFFIXES", "load"]

_READERS: dict[str, Callable[[StrPath], Iterator[Table]]] = {
    ".geojson": read_json,
    ".gpkg": read_geopackage,
    ".csv": read_csv,
    ".json": read_json,
}
LOADABLE_SUFFIXES = tuple(_READERS)


def load(path: StrPath, *, scenes: Sequence[StrPath] | StrPath = ()) -> list[Detections]:
    """The results in a GeoJSON, GeoPackage, CSV or JSON file: a `Detections` for each scene.

    `scenes` names the scenes' files, or folders that hold them, if they have been moved. A report
    needs them, and so do pixel boxes from a file that has no georeference in its record.
    """
    return load_with(path, SceneSearch(scenes))


def load_with(path: StrPath, search: SceneSearch) -> list[Detections]:
    """`load`, for many files that share one search."""
    file, _ = split_layer_name(path)
    if not file.is_file():
        raise MissingFileError(f"{path} {'is not a file' if file.exists() else 'does not exist'}")
    if (reader := _READERS.get(file.suffix.lower())) is None:
        raise OptionError(f"cannot load {path}: results are {', '.join(_READERS)} files")
    try:
        return [found for table in reader(path) for found in assemble(table, Path(file), search)]
    except UnicodeDecodeError:
        raise OptionError(f"cannot load {path}: save it as UTF-8 text") from None
    except (OSError, RecursionError, csv.Error, sqlite3.Error, *MALFORMED_JSON) as error:
        if isinstance(error, OdetError) and str(path) in str(error):
            raise
        cause = f"{error} is missing" if isinstance(error, KeyError) else one_line(error)
        raise OptionError(f"cannot load {path}: {cause}") from None
