"""A reader for each format."""

import csv
import logging
import sqlite3
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import chain, zip_longest
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from shapely.geometry import shape

from odet_edge.files import StrPath
from odet_edge.formats import columns
from odet_edge.formats.geopackage import container, layer_record, our_layers
from odet_edge.formats.placement import parse_crs
from odet_edge.formats.predictions import PREDICTION_KEYS
from odet_edge.formats.record import as_record
from odet_edge.formats.tables import unescaped
from odet_edge.json_stream import read_json_text, stream_array
from odet_edge.loading.table import Table, batches
from odet_edge.vectors import geojson_crs, split_layer_name

log = logging.getLogger(__name__)

_DELIMITERS = ",;\t"  # a spreadsheet saves with its locale's


def read_json(path: StrPath) -> Iterator[Table]:
    """GeoJSON or `predictions.json`: people give either the ending .json."""
    table = Table()
    document: dict[str, Any] = {}
    for features, _ in stream_array(read_json_text(Path(path)), "features", document):
        properties = [feature.get("properties") or {} for feature in features]
        table.add(_by_column(properties), _geojson_quads(features, table))
    table.record = as_record(document.get("metadata"))
    if "features" in document:
        table.crs = geojson_crs(document)
        table.is_map_layer = True
    elif "results" in document:
        _add_predictions(document, table)
    else:
        raise ValueError("it has neither GeoJSON's features nor the results of predictions.json")
    yield table


def read_csv(path: StrPath) -> Iterator[Table]:
    with open(path, encoding="utf-8-sig", newline="") as file:
        header, delimiter = _csv_header(file)
        table = Table(decimal_comma=delimiter != ",")
        reader = csv.reader(file, delimiter=delimiter, skipinitialspace=True, strict=True)
        keys = [name.strip().casefold() for name in header]
        for batch in batches(row for row in reader if any(map(str.strip, row))):
            if ragged := [
                row for row in batch if len(row) < len(header) or any(row[len(header) :])
            ]:
                raise ValueError(
                    f"a row has {len(ragged[0])} cells, and the header {len(header)}: "
                    f"{delimiter.join(ragged[0])[:80]}"
                )
            cells = list(zip_longest(*batch))
            quads = np.full((len(batch), 4, 2), np.nan)
            if columns.OUTLINE in keys:  # the first: QGIS puts the edited geometry before ours
                quads = _wkt_quads(cells[keys.index(columns.OUTLINE)], table)
            named = [
                (unescaped(name), values if key in columns.DECIMALS else _csv_texts(values))
                for name, key, values in zip(header, keys, cells, strict=False)
                if key != columns.OUTLINE and (key or any(values))
            ]
            table.add(named, quads)
    table.is_map_layer = not table.size  # so that it does not stand in the way of a GeoJSON file
    yield table


def read_geopackage(path: StrPath) -> Iterator[Table]:
    file, layer = split_layer_name(path)
    if not container.is_geopackage(file):
        raise ValueError("it is not a GeoPackage")
    with closing(sqlite3.connect(file.absolute(), isolation_level=None)) as database:
        database.execute("BEGIN")  # one view of every layer, while a GIS may be writing
        descriptions = container.feature_layers(database)
        with_classes = [name for name in descriptions if "class" in _fields(database, name)]
        chosen = [layer] if layer else list(our_layers(database)) or with_classes
        if not chosen or chosen[0] not in descriptions:
            raise ValueError(
                f"it has no layer of results among {', '.join(descriptions) or 'none'}"
            )
        if not layer and (others := [name for name in with_classes if name not in chosen]):
            log.warning("%s: left out %s. Name a layer as %s:LAYER", file, ", ".join(others), file)
        for name in chosen:
            yield _read_layer(database, name, layer_record(descriptions[name]))


def _by_column(rows: Sequence[dict[str, Any]]) -> list[tuple[str, list[Any]]]:
    names = dict.fromkeys(chain.from_iterable(rows))
    return [(name, [row.get(name) for row in rows]) for name in names]


def _geojson_quads(features: Sequence[Any], table: Table) -> np.ndarray:
    geometries = [feature.get("geometry") for feature in features]
    try:  # usually every one is a quadrilateral, and needs no Shapely object
        rings = np.array([geometry["coordinates"] for geometry in geometries], float)
        if rings.shape[1:] == (1, 5, 2) and {g["type"] for g in geometries} == {"Polygon"}:
            return rings[:, 0, :4]
    except (TypeError, ValueError, KeyError):
        pass
    return table.quads_of(np.array([shape(g) if g else None for g in geometries], object))


def _add_predictions(document: dict[str, Any], table: Table) -> None:
    metadata = document.get("metadata") or {}
    class_names = metadata.get("class_names") or []
    scenes = []
    namesakes: Counter[str] = Counter()
    for image in document["results"]:
        name = image["image_name"]
        namesakes[name] += 1
        if namesakes[name] > 1:  # 0.1.0 did not tell them apart
            name = f"{name} ({namesakes[name]})"
        size = {"width": image.get("image_width"), "height": image.get("image_height")}
        scenes.append({"name": name} | size)
        for batch in batches(image["predictions"]):
            boxes = np.array([item["bbox"] for item in batch], float).reshape(len(batch), 5)
            classes = [item.get("class_name") or class_names[item["label"] - 1] for item in batch]
            values = [
                ("scene", [name] * len(batch)),
                ("class", classes),
                ("score", [item.get("score") for item in batch]),
                *zip(columns.PIXEL_BOX, boxes.T.tolist(), strict=True),
                *(pair for pair in _by_column(batch) if pair[0] not in PREDICTION_KEYS),
            ]
            table.add(values, np.full((len(batch), 4, 2), np.nan))
    recorded = table.record["scenes"] if table.record else []
    names = [image["image_name"] for image in document["results"]]
    if [entry["name"] for entry in recorded] == names:
        scenes = [entry | scene for entry, scene in zip(recorded, scenes, strict=True)]
    elif recorded:  # someone has added, removed or moved a scene
        by_name = {entry["name"]: entry for entry in recorded}
        scenes = [by_name.get(scene["name"], {}) | scene for scene in scenes]
    table.record = as_record(metadata | {"scenes": scenes})


def _csv_header(lines: Iterator[str]) -> tuple[list[str], str]:
    """The first line with a `class` column, which also shows the delimiter."""
    for line in lines:
        for delimiter in _DELIMITERS:
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            if len(cells) > 1 and "class" in (cell.strip().casefold() for cell in cells):
                return cells, delimiter
    raise ValueError("it has no header with a class column")


def _wkt_quads(cells: Sequence[str], table: Table) -> np.ndarray:
    texts = np.array([cell.strip() for cell in cells], object)
    shapes = shapely.from_wkt(texts, on_invalid="ignore")
    if len(wrong := np.flatnonzero(shapely.is_missing(shapes) & (texts != ""))):
        number = table.size + wrong[0] + 1
        raise ValueError(f"the wkt of object {number} is not a geometry: {texts[wrong[0]][:40]!r}")
    return table.quads_of(shapes)


def _csv_texts(cells: Sequence[str]) -> list[str | None]:
    texts = {cell: unescaped(cell).strip() or None for cell in set(cells)}
    return [texts[cell] for cell in cells]


def _fields(database: sqlite3.Connection, layer: str) -> dict[str, tuple[str, str, bool]]:
    """Each column's name, type and whether it is the key, by its name in lower case."""
    rows = database.execute(f"PRAGMA table_info({container.quoted(layer)})")
    return {name.casefold(): (name, kind, bool(key)) for _, name, kind, _, _, key in rows}


def _read_layer(database: sqlite3.Connection, layer: str, record: dict[str, Any] | None) -> Table:
    geometry, srs, organization, code, definition = database.execute(
        "SELECT column_name, srs_id, upper(organization), organization_coordsys_id, definition "
        "FROM gpkg_geometry_columns JOIN gpkg_spatial_ref_sys USING (srs_id) WHERE table_name = ?",
        [layer],
    ).fetchone()
    # GDAL saves a layer that has no CRS with a local one.
    table = Table(record, is_in_pixels=srs <= 0 or definition.startswith(("LOCAL_CS", "ENGCRS")))
    if not table.is_in_pixels:
        table.is_map_layer = True
        table.crs = parse_crs(f"EPSG:{code}" if organization == "EPSG" else definition)
    fields = {
        name: kind
        for name, kind, is_key in _fields(database, layer).values()
        if not is_key and name.casefold() != geometry.casefold()
    }
    selected = ", ".join(map(container.quoted, [geometry, *fields]))
    for batch in batches(database.execute(f"SELECT {selected} FROM {container.quoted(layer)}")):
        blobs, *cells = zip(*batch, strict=True)
        values = [
            (name, [None if v is None else bool(v) for v in each] if kind == "BOOLEAN" else each)
            for (name, kind), each in zip(fields.items(), cells, strict=True)
        ]
        table.add(values, _wkb_quads([blob and container.wkb_in(blob) for blob in blobs], table))
    return table


def _wkb_quads(shapes: list[bytes | None], table: Table) -> np.ndarray:
    start = len(container.QUAD_WKB_HEADER)
    points = [wkb[start:] for wkb in shapes if wkb and wkb[:start] == container.QUAD_WKB_HEADER]
    if len(points) == len(shapes):  # as is usual, so no Shapely object is needed
        return np.frombuffer(b"".join(points), "<f8").reshape(len(shapes), 5, 2)[:, :4]
    return table.quads_of(shapely.from_wkb(np.array(shapes, object)))
