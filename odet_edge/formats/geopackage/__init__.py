"""GeoPackage, in each scene's own CRS: a layer for every CRS among the scenes.

An existing file is changed in place, in one transaction. Its other layers stay, and a program
that has it open sees either the old objects or the new ones.
"""

import json
import marshal
import re
import sqlite3
import zlib
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from odet_edge.detection_data import DetectionData
from odet_edge.errors import OutputError
from odet_edge.files import OVERWRITE_HINT, is_read_only, replacing
from odet_edge.formats import columns
from odet_edge.formats.geopackage import container
from odet_edge.formats.geopackage.container import is_geopackage, quoted
from odet_edge.formats.geopackage.style import set_default_style
from odet_edge.formats.placement import lonlat_to_crs, parse_crs
from odet_edge.formats.record import as_record, run_record
from odet_edge.geometry.earth import closed_rings

__all__ = [
    "is_geopackage",
    "layer_record",
    "our_layers",
    "require_replaceable_layers",
    "save_geopackage",
]

_OUR_NAMES = re.compile(r"detections(_\d+)?")
_LOCK_WAIT = 30  # seconds for another program's transaction to end


def save_geopackage(results: Sequence[DetectionData], path: Path, *, overwrite: bool) -> None:
    folder = path.resolve().parent
    if is_geopackage(path):
        with _transaction(path, "IMMEDIATE") as database:
            for table in _replaceable_layers(database, path, overwrite):
                container.drop_layer(database, table)
            _write_layers(database, results, folder)
        return
    with replacing(path) as draft:
        with _transaction(draft, "IMMEDIATE", name=path) as database:
            container.mark_as_geopackage(database)
            _write_layers(database, results, folder)
        # SQLite would replay a deleted file's journal into the new one.
        for ending in ("-wal", "-shm", "-journal"):
            Path(f"{path.resolve()}{ending}").unlink(missing_ok=True)


def require_replaceable_layers(path: Path, *, overwrite: bool) -> None:
    """Raise if writing into this GeoPackage would lose anything of the user's."""
    if is_read_only(path):
        raise OutputError(
            f"cannot write into {path}: it is read-only. Even --overwrite needs it to be writable"
        )
    if not overwrite:
        with _transaction(path, "DEFERRED") as database:
            _replaceable_layers(database, path, overwrite=False)


def our_layers(database: sqlite3.Connection) -> dict[str, dict[str, Any]]:
    """The record of each layer that we wrote, whether or not it has been edited since."""
    layers = {}
    for table, description in container.feature_layers(database).items():
        if _OUR_NAMES.fullmatch(table) and (record := layer_record(description)):
            layers[table] = record
    return layers


def layer_record(description: str | None) -> dict[str, Any] | None:
    try:
        return as_record(json.loads(description or ""))
    except ValueError:
        return None


@contextmanager
def _transaction(path: Path, mode: str, name: Path | None = None) -> Iterator[sqlite3.Connection]:
    try:
        connection = sqlite3.connect(path.absolute(), _LOCK_WAIT, isolation_level=None)
        with closing(connection) as database, database:
            database.execute("PRAGMA cache_size = -65536")  # KiB: the spatial index is built in it
            database.execute(f"BEGIN {mode}")
            yield database
    except sqlite3.Error as error:
        raise OutputError(f"cannot write {name or path}: {error}") from None


def _replaceable_layers(database: sqlite3.Connection, path: Path, overwrite: bool) -> list[str]:
    """The layers that new results take the place of."""
    ours = our_layers(database)
    causes = {}
    if "detections" not in ours and container.has_table(database, "detections"):
        causes["detections"] = "was written by another program"
    for table, record in ours.items():
        if "checksum" not in record:
            causes[table] = "was written by odet-edge 0.1.0, and may have been edited"
        elif not overwrite and record["checksum"] != _checksum(database, table):
            causes[table] = "has been edited"
    if causes and not overwrite:
        table, cause = next(iter(causes.items()))
        raise OutputError(f"cannot write {path}: its layer {table} {cause}. {OVERWRITE_HINT}")
    return list(ours | causes)


def _checksum(database: sqlite3.Connection, table: str) -> int:
    """Of the values alone, which stay the same when a GIS indexes or compacts the file."""
    cursor = database.execute(f"SELECT * FROM {quoted(table)} ORDER BY rowid")
    crc = zlib.crc32(repr([column[0] for column in cursor.description]).encode())
    while rows := cursor.fetchmany(1000):
        crc = zlib.crc32(marshal.dumps(rows, 2), crc)  # version 2 is fixed, and has no references
    return crc


def _write_layers(
    database: sqlite3.Connection, results: Sequence[DetectionData], folder: Path
) -> None:
    container.create_core_tables(database)
    by_crs: dict[Any, list[DetectionData]] = {}
    for found in results:
        by_crs.setdefault(_crs_of(found), []).append(found)
    number = 1
    for crs, members in by_crs.items():
        table = "detections"
        while container.has_table(database, table):
            number += 1
            table = f"detections_{number}"
        _write_layer(database, table, crs, members)
        record = run_record(members, folder) | {"checksum": _checksum(database, table)}
        container.describe_layer(database, table, json.dumps(record))
        set_default_style(database, table, members[0].class_names)


def _crs_of(found: DetectionData) -> Any:
    if found.scene.georeference:
        return found.scene.georeference.crs
    return parse_crs("EPSG:4326") if found.is_georeferenced else None


def _write_layer(
    database: sqlite3.Connection, table: str, crs: Any, results: Sequence[DetectionData]
) -> None:
    names = [*columns.ATTRIBUTES, *columns.optional_names(results)]
    fields = {name: _field_type(name, results) for name in names}
    with container.new_layer(database, table, crs, fields) as insert:
        for found in results:
            for part, on_map in zip(columns.chunks(found), columns.map_chunks(found), strict=True):
                values = columns.table(on_map, names).values()
                insert(closed_rings(_corners(part, crs)), [_storable(each) for each in values])


def _corners(found: DetectionData, crs: Any) -> np.ndarray:
    if found.saved_corners is not None:
        return lonlat_to_crs(found.saved_corners, crs)
    georeference = found.scene.georeference
    return georeference.to_map(found.corners()) if georeference else found.corners()


def _field_type(name: str, results: Sequence[DetectionData]) -> str:
    if name in columns.DECIMALS:
        return "REAL"
    kinds = {
        type(value)
        for found in results
        if name in found.columns
        for value in np.asarray(found.columns[name]).tolist()
        if value is not None
    }
    for field_type, allowed in (
        ("BOOLEAN", {bool}),
        ("INTEGER", {int}),
        ("REAL", {int, float}),
        ("BLOB", {bytes}),
    ):
        if kinds and kinds <= allowed:
            return field_type
    return "TEXT"


def _storable(column: np.ndarray) -> list[Any]:
    values = columns.as_python(column)
    if column.dtype.kind == "f" or not {list, dict} & set(map(type, values)):
        return values
    return [json.dumps(value) if isinstance(value, list | dict) else value for value in values]
