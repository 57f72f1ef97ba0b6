"""GeoPackage 1.3, in each scene's own CRS: a layer for every CRS among the scenes."""

import json
import sqlite3
import struct
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import shapely

from odet_edge.detections import Detections
from odet_edge.formats.common import MEASURES, chunks, on_ground, rounded_scores, run_record
from odet_edge.geometry.earth import counter_clockwise

_PIXELS, _FIRST_CUSTOM_SRS = -1, 100_000
_SCHEMA = """
PRAGMA application_id = 0x47504B47;
PRAGMA user_version = 10300;
PRAGMA journal_mode = OFF;
CREATE TABLE gpkg_spatial_ref_sys (
    srs_name TEXT NOT NULL, srs_id INTEGER PRIMARY KEY, organization TEXT NOT NULL,
    organization_coordsys_id INTEGER NOT NULL, definition TEXT NOT NULL, description TEXT);
INSERT INTO gpkg_spatial_ref_sys VALUES
    ('Undefined Cartesian SRS', -1, 'NONE', -1, 'undefined', NULL),
    ('Undefined geographic SRS', 0, 'NONE', 0, 'undefined', NULL),
    ('WGS 84', 4326, 'EPSG', 4326, 'GEOGCS["WGS 84",DATUM["WGS_1984",SPHEROID["WGS 84",6378137,'
        || '298.257223563]],PRIMEM["Greenwich",0],UNIT["degree",0.0174532925199433],'
        || 'AUTHORITY["EPSG","4326"]]', NULL);
CREATE TABLE gpkg_contents (
    table_name TEXT NOT NULL PRIMARY KEY, data_type TEXT NOT NULL, identifier TEXT UNIQUE,
    description TEXT DEFAULT '',
    last_change DATETIME NOT NULL DEFAULT (strftime('%Y-%m-%dT%H:%M:%fZ','now')),
    min_x DOUBLE, min_y DOUBLE, max_x DOUBLE, max_y DOUBLE,
    srs_id INTEGER REFERENCES gpkg_spatial_ref_sys (srs_id));
CREATE TABLE gpkg_geometry_columns (
    table_name TEXT NOT NULL UNIQUE REFERENCES gpkg_contents (table_name),
    column_name TEXT NOT NULL, geometry_type_name TEXT NOT NULL,
    srs_id INTEGER NOT NULL REFERENCES gpkg_spatial_ref_sys (srs_id),
    z TINYINT NOT NULL, m TINYINT NOT NULL, PRIMARY KEY (table_name, column_name));
"""
_COLUMNS = "fid INTEGER PRIMARY KEY AUTOINCREMENT NOT NULL, geom POLYGON, class TEXT, score REAL, "
_COLUMNS += "".join(f"{name} REAL, " for name in MEASURES) + "scene TEXT"


def write_geopackage(results: Sequence[Detections], path: Path) -> None:
    layers: dict[Any, list[Detections]] = {}
    for found in results:
        place = found.scene.georeference
        layers.setdefault(place.crs if place else None, []).append(found)
    try:
        with closing(sqlite3.connect(path)) as database, database:
            database.executescript(_SCHEMA)
            for index, (crs, members) in enumerate(layers.items()):
                table = f"detections_{index + 1}" if index else "detections"
                _write_layer(database, table, _register(database, crs, index), members)
    except sqlite3.Error as error:
        raise OSError(str(error)) from None


def _register(database: sqlite3.Connection, crs: Any, index: int) -> int:
    if crs is None:
        return _PIXELS
    code = crs.to_epsg(confidence_threshold=100)
    srs = int(code or _FIRST_CUSTOM_SRS + index)
    database.execute(
        "INSERT OR IGNORE INTO gpkg_spatial_ref_sys VALUES (?, ?, ?, ?, ?, NULL)",
        (f"EPSG:{code}" if code else "Scene CRS", srs, "EPSG" if code else "NONE", srs, crs.wkt),
    )
    return srs


def _write_layer(
    database: sqlite3.Connection, table: str, srs: int, results: Sequence[Detections]
) -> None:
    database.execute(f"CREATE TABLE {table} ({_COLUMNS})")
    database.execute(
        "INSERT INTO gpkg_contents (table_name, data_type, identifier, description, srs_id) "
        "VALUES (?, 'features', ?, ?, ?)",
        (table, table, json.dumps(run_record(results)), srs),
    )
    database.execute(
        "INSERT INTO gpkg_geometry_columns VALUES (?, 'geom', 'POLYGON', ?, 0, 0)", (table, srs)
    )
    header = b"GP\x00\x01" + struct.pack("<i", srs)  # version 1, little-endian, no envelope
    for part in (part for found in results for part in chunks(found)):
        place, ground = part.scene.georeference, on_ground(part)
        outlines = place.to_map(part.corners()) if place else part.corners()
        shapes = shapely.to_wkb(shapely.polygons(counter_clockwise(outlines)))
        measures = ground.measures.tolist() if ground else [[None] * len(MEASURES)] * len(part)
        rows = zip(shapes, part.labels, rounded_scores(part), measures, strict=True)
        database.executemany(
            f"INSERT INTO {table} VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)",
            (
                (header + shape, part.class_names[label], score, *sizes, part.scene.name)
                for shape, label, score, sizes in rows
            ),
        )
