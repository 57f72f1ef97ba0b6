"""The tables, geometry blobs and spatial index that the GeoPackage standard prescribes."""

import sqlite3
import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from odet_edge.formats.placement import crs_text

_SQLITE_HEADER = b"SQLite format 3\0"
_APPLICATION_ID = 0x47504B47  # "GPKG"
# GDAL before 3.7 warns of 1.4, so new files are 1.3.
_VERSION_1_3 = 10300
_VERSION_1_4 = 10400
_UNDEFINED_CARTESIAN = -1
_FIRST_CUSTOM_SRS = 100_000

_CORE_TABLES = """
CREATE TABLE IF NOT EXISTS gpkg_spatial_ref_sys (
    srs_name TEXT NOT NULL, srs_id INTEGER PRIMARY KEY, organization TEXT NOT NULL,
    organization_coordsys_id INTEGER NOT NULL, definition TEXT NOT NULL, description TEXT);
INSERT OR IGNORE INTO gpkg_spatial_ref_sys
    (srs_name, srs_id, organization, organization_coordsys_id, definition) VALUES
    ('Undefined Cartesian SRS', -1, 'NONE', -1, 'undefined'),
    ('Undefined geographic SRS', 0, 'NONE', 0, 'undefined'),
    ('WGS 84', 4326, 'EPSG', 4326, 'GEOGCS["WGS 84",DATUM["WGS_1984",SPHEROID["WGS 84",6378137,'
        || '298.257223563]],PRIMEM["Greenwich",0],UNIT["degree",0.0174532925199433],'
        || 'AUTHORITY["EPSG","4326"]]');
CREATE TABLE IF NOT EXISTS gpkg_contents (
    table_name TEXT NOT NULL PRIMARY KEY, data_type TEXT NOT NULL, identifier TEXT UNIQUE,
    description TEXT DEFAULT '',
    last_change DATETIME NOT NULL DEFAULT (strftime('%Y-%m-%dT%H:%M:%fZ','now')),
    min_x DOUBLE, min_y DOUBLE, max_x DOUBLE, max_y DOUBLE,
    srs_id INTEGER REFERENCES gpkg_spatial_ref_sys (srs_id));
CREATE TABLE IF NOT EXISTS gpkg_geometry_columns (
    table_name TEXT NOT NULL UNIQUE REFERENCES gpkg_contents (table_name),
    column_name TEXT NOT NULL, geometry_type_name TEXT NOT NULL,
    srs_id INTEGER NOT NULL REFERENCES gpkg_spatial_ref_sys (srs_id),
    z TINYINT NOT NULL, m TINYINT NOT NULL, PRIMARY KEY (table_name, column_name));
CREATE TABLE IF NOT EXISTS gpkg_extensions (
    table_name TEXT, column_name TEXT, extension_name TEXT NOT NULL, definition TEXT NOT NULL,
    scope TEXT NOT NULL, CONSTRAINT ge_tce UNIQUE (table_name, column_name, extension_name))
"""
# The tables in which the standard, or GDAL, keeps rows about a layer.
_REGISTRIES = (
    "gpkg_extensions",
    "gpkg_geometry_columns",
    "gpkg_data_columns",
    "gpkg_metadata_reference",
    "gpkg_ogr_contents",
    "gpkg_contents",
)

# The triggers that keep the spatial index right while a GIS edits the layer: event, condition and
# actions, by the names that the standard gives them. Version 1.4 replaces two of them.
_HAS_NEW = "(NEW.geom NOTNULL AND NOT ST_IsEmpty(NEW.geom))"
_HAS_OLD = "(OLD.geom NOTNULL AND NOT ST_IsEmpty(OLD.geom))"
_SAME_ID = "OLD.fid = NEW.fid"
_NEW_ID = "OLD.fid != NEW.fid"
_ADD = (
    "INSERT OR REPLACE INTO {index} VALUES (NEW.fid, "
    "ST_MinX(NEW.geom), ST_MaxX(NEW.geom), ST_MinY(NEW.geom), ST_MaxY(NEW.geom));"
)
_REMOVE = "DELETE FROM {index} WHERE id = OLD.fid;"
_TRIGGERS = {
    "insert": ("INSERT", _HAS_NEW, _ADD),
    "update1": ("UPDATE OF geom", f"{_SAME_ID} AND {_HAS_NEW}", _ADD),
    "update2": ("UPDATE OF geom", f"{_SAME_ID} AND NOT {_HAS_NEW}", _REMOVE),
    "update3": ("UPDATE", f"{_NEW_ID} AND {_HAS_NEW}", _REMOVE + _ADD),
    "update4": ("UPDATE", f"{_NEW_ID} AND NOT {_HAS_NEW}", _REMOVE),
    "delete": ("DELETE", "OLD.geom NOTNULL", _REMOVE),
}
_TRIGGERS_1_4 = {name: _TRIGGERS[name] for name in ("insert", "update2", "update4", "delete")} | {
    "update5": _TRIGGERS["update3"],
    "update6": ("UPDATE OF geom", f"{_SAME_ID} AND {_HAS_NEW} AND {_HAS_OLD}", _REMOVE + _ADD),
    "update7": ("UPDATE OF geom", f"{_SAME_ID} AND {_HAS_NEW} AND NOT {_HAS_OLD}", _ADD),
}

# The WKB of a polygon up to its points: little-endian, type 3, one ring, five points.
QUAD_WKB_HEADER = struct.pack("<BIII", 1, 3, 1, 5)
_ENVELOPE_BYTES = (0, 32, 48, 48, 64)  # by the code in a blob's flags

Insert = Callable[[np.ndarray, list[list[Any]]], None]  # [N, 5, 2] rings, and each field's values


def is_geopackage(path: Path) -> bool:
    """Whether this is an SQLite database, and so a file to write into, never to replace."""
    try:
        if not path.is_file():
            return False
        with path.open("rb") as file:
            return file.read(len(_SQLITE_HEADER)) == _SQLITE_HEADER
    except OSError:
        return False


def quoted(identifier: str) -> str:
    return '"' + identifier.replace('"', '""') + '"'


def wkb_in(blob: bytes) -> bytes:
    return blob[8 + _ENVELOPE_BYTES[blob[3] >> 1 & 7] :]


def mark_as_geopackage(database: sqlite3.Connection) -> None:
    database.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
    database.execute(f"PRAGMA user_version = {_VERSION_1_3}")


def create_core_tables(database: sqlite3.Connection) -> None:
    for statement in _CORE_TABLES.split(";"):  # `executescript` would end the transaction
        database.execute(statement)


def has_table(database: sqlite3.Connection, table: str) -> bool:
    query = "SELECT 1 FROM sqlite_master WHERE name = ? COLLATE NOCASE"
    return database.execute(query, [table]).fetchone() is not None


def feature_layers(database: sqlite3.Connection) -> dict[str, str | None]:
    """Each vector layer's description, by its name."""
    query = "SELECT table_name, description FROM gpkg_contents WHERE data_type = 'features'"
    return dict(database.execute(query + " ORDER BY rowid"))


def describe_layer(database: sqlite3.Connection, table: str, description: str) -> None:
    query = "UPDATE gpkg_contents SET description = ? WHERE table_name = ?"
    database.execute(query, [description, table])


def drop_layer(database: sqlite3.Connection, table: str) -> None:
    if has_table(database, "gpkg_geometry_columns"):
        query = "SELECT column_name FROM gpkg_geometry_columns WHERE table_name = ? COLLATE NOCASE"
        for (column,) in database.execute(query, [table]).fetchall():
            database.execute(f"DROP TABLE IF EXISTS {quoted(f'rtree_{table}_{column}')}")
    database.execute(f"DROP TABLE {quoted(table)}")
    for registry in _REGISTRIES:
        if has_table(database, registry):
            database.execute(f"DELETE FROM {registry} WHERE table_name = ? COLLATE NOCASE", [table])


@contextmanager
def new_layer(
    database: sqlite3.Connection, table: str, crs: Any, fields: dict[str, str]
) -> Iterator[Insert]:
    """Yield a function that adds quadrilaterals. The layer then gets its index and extent."""
    srs = _register_crs(database, crs)
    names = _field_names(fields)
    definitions = [
        f"{quoted(name)} {kind}" for name, kind in zip(names, fields.values(), strict=True)
    ]
    database.execute(
        f"CREATE TABLE {table} (fid INTEGER PRIMARY KEY AUTOINCREMENT NOT NULL, geom POLYGON, "
        f"{', '.join(definitions)})"
    )
    # Version 1 of the blob, little-endian, with no envelope.
    header = b"GP\x00\x01" + struct.pack("<i", srs) + QUAD_WKB_HEADER
    envelopes = [np.empty((0, 4))]

    def insert(rings: np.ndarray, values: list[list[Any]]) -> None:
        points = np.ascontiguousarray(rings, "<f8").reshape(-1, 10).view("V80").ravel().tolist()
        database.executemany(
            f"INSERT INTO {table} VALUES (NULL, ?{', ?' * len(values)})",
            zip([header + each for each in points], *values, strict=True),
        )
        envelopes.append(np.hstack([rings.min(axis=1), rings.max(axis=1)]))

    yield insert
    bounds = np.concatenate(envelopes)
    extent = [*bounds[:, :2].min(axis=0), *bounds[:, 2:].max(axis=0)] if len(bounds) else [None] * 4
    database.execute(
        "INSERT INTO gpkg_contents (table_name, data_type, identifier, min_x, min_y, max_x, max_y,"
        " srs_id) VALUES (?, 'features', ?, ?, ?, ?, ?, ?)",
        [table, table, *extent, srs],
    )
    database.execute(
        "INSERT INTO gpkg_geometry_columns VALUES (?, 'geom', 'POLYGON', ?, 0, 0)", [table, srs]
    )
    _create_spatial_index(database, table, bounds)


def _field_names(wanted: dict[str, str]) -> list[str]:
    """SQL ignores letter case, so a name that is taken gains underscores."""
    taken = {"fid", "geom"}
    names = []
    for name in wanted:
        while name.lower() in taken:
            name += "_"
        taken.add(name.lower())
        names.append(name)
    return names


def _register_crs(database: sqlite3.Connection, crs: Any) -> int:
    if crs is None:
        return _UNDEFINED_CARTESIAN
    text = crs_text(crs.wkt)
    code = int(text.removeprefix("EPSG:")) if text.startswith("EPSG:") else None
    systems = database.execute(
        "SELECT srs_id, upper(organization), organization_coordsys_id, definition "
        "FROM gpkg_spatial_ref_sys"
    ).fetchall()
    for srs, organization, number, definition in systems:
        if (organization, number) == ("EPSG", code) or definition == crs.wkt:
            return int(srs)
    taken = {system[0] for system in systems}
    srs = code if code and code not in taken else max(_FIRST_CUSTOM_SRS, max(taken) + 1)
    row = {
        "srs_name": text if code else "Scene CRS",
        "srs_id": srs,
        "organization": "EPSG" if code else "NONE",
        "organization_coordsys_id": code or srs,
        "definition": crs.wkt,
    }
    fields = [field[1] for field in database.execute("PRAGMA table_info(gpkg_spatial_ref_sys)")]
    if "definition_12_063" in fields:  # the file uses the extension for WKT 2
        row["definition_12_063"] = crs.to_wkt(version="WKT2_2015")
    database.execute(
        f"INSERT INTO gpkg_spatial_ref_sys ({', '.join(row)}) VALUES ({', '.join('?' * len(row))})",
        list(row.values()),
    )
    return int(srs)


def _create_spatial_index(database: sqlite3.Connection, table: str, bounds: np.ndarray) -> None:
    index = f"rtree_{table}_geom"
    database.execute(f'CREATE VIRTUAL TABLE "{index}" USING rtree(id, minx, maxx, miny, maxy)')
    for start in range(0, len(bounds), 100_000):
        part = bounds[start : start + 100_000]
        ids = range(start + 1, start + len(part) + 1)
        rows = zip(ids, *part[:, [0, 2, 1, 3]].T.tolist(), strict=True)
        database.executemany(f"INSERT INTO {index} VALUES (?, ?, ?, ?, ?)", rows)
    (version,) = database.execute("PRAGMA user_version").fetchone()
    triggers = _TRIGGERS_1_4 if version >= _VERSION_1_4 else _TRIGGERS
    for name, (event, condition, actions) in triggers.items():
        database.execute(
            f"CREATE TRIGGER {index}_{name} AFTER {event} ON {table} WHEN {condition} "
            f"BEGIN {actions.format(index=index)} END"
        )
    database.execute(
        "INSERT INTO gpkg_extensions VALUES (?, 'geom', 'gpkg_rtree_index', "
        "'http://www.geopackage.org/spec120/#extension_rtree', 'write-only')",
        [table],
    )
