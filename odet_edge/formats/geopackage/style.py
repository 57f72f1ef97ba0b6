"""The style that QGIS opens a layer with: an outline in each class's colour."""

import sqlite3
from collections.abc import Sequence
from xml.etree.ElementTree import Element, SubElement, tostring

from odet_edge.formats.common import class_colour

_STYLE_NAME = "odet-edge"
_OTHER_CLASSES = "#c0c0c0"  # for those that a user adds
_TABLE = """
CREATE TABLE IF NOT EXISTS layer_styles (
    id INTEGER PRIMARY KEY AUTOINCREMENT NOT NULL, f_table_catalog TEXT(256),
    f_table_schema TEXT(256), f_table_name TEXT(256), f_geometry_column TEXT(256),
    styleName TEXT(30), styleQML TEXT, styleSLD TEXT, useAsDefault BOOLEAN, description TEXT,
    owner TEXT(30), ui TEXT(30),
    update_time DATETIME DEFAULT (strftime('%Y-%m-%dT%H:%M:%fZ','now')))
"""


def set_default_style(database: sqlite3.Connection, table: str, classes: Sequence[str]) -> None:
    """A style that the user has saved for the layer stays, and stays the default."""
    database.execute(_TABLE)
    database.execute(
        "INSERT OR IGNORE INTO gpkg_contents (table_name, data_type, identifier, srs_id) "
        "VALUES ('layer_styles', 'attributes', 'layer_styles', 0)"
    )
    # QGIS rewrites the description of a style that it saves over.
    database.execute(
        "DELETE FROM layer_styles WHERE f_table_name = ? AND styleName = ? AND description = ?",
        [table, _STYLE_NAME, _STYLE_NAME],
    )
    query = "SELECT 1 FROM layer_styles WHERE f_table_name = ? AND useAsDefault"
    has_default = database.execute(query, [table]).fetchone() is not None
    database.execute(
        "INSERT INTO layer_styles (f_table_catalog, f_table_schema, f_table_name, "
        "f_geometry_column, styleName, styleQML, useAsDefault, description) "
        "VALUES ('', '', :table, 'geom', :name, :qml, :default, :name)",
        {"table": table, "name": _STYLE_NAME, "qml": _qml(classes), "default": not has_default},
    )


def _qml(classes: Sequence[str]) -> str:
    root = Element("qgis", version="3.22.0", styleCategories="Symbology")
    renderer = SubElement(root, "renderer-v2", type="categorizedSymbol", attr="class")
    categories = SubElement(renderer, "categories")
    symbols = SubElement(renderer, "symbols")
    colours = {name: class_colour(label) for label, name in enumerate(classes)}
    # To QGIS, the empty value stands for every other one.
    for number, (name, colour) in enumerate((colours | {"": _OTHER_CLASSES}).items()):
        label = name or "other"
        SubElement(
            categories, "category", value=name, label=label, symbol=str(number), render="true"
        )
        symbol = SubElement(symbols, "symbol", name=str(number), type="fill", alpha="1")
        layer = SubElement(symbol, "layer", {"class": "SimpleFill", "enabled": "1"})
        options = SubElement(layer, "Option", type="Map")
        settings = {
            "style": "no",  # no fill, so that the object shows
            "outline_color": ",".join(map(str, [*bytes.fromhex(colour[1:]), 255])),
            "outline_width": "0.5",
            "outline_width_unit": "MM",
            "joinstyle": "miter",
        }
        for key, value in settings.items():
            SubElement(options, "Option", name=key, value=value, type="QString")
    return tostring(root, encoding="unicode")
