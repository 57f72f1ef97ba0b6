"""RFC 7946 GeoJSON."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import shapely

from odet_edge.detection_data import DetectionData
from odet_edge.errors import OptionError
from odet_edge.formats import columns
from odet_edge.formats.record import opening_line, run_record
from odet_edge.geometry.earth import closed_rings, crosses_antimeridian, lonlat_polygon
from odet_edge.scenes import SceneInfo

_POLYGON = '{"type":"Polygon","coordinates":[[' + ",".join(["[%.8f,%.8f]"] * 5) + "]]}"


def require_georeference(scene: SceneInfo, has_saved_corners: bool = False) -> None:
    if scene.georeference is None and not has_saved_corners:
        raise OptionError(
            f"{scene.name} is not georeferenced, and GeoJSON holds only longitude and latitude: "
            "write .json, .csv or .gpkg for pixel coordinates"
        )


def write_geojson(
    results: Sequence[DetectionData], file: TextIO, folder: Path | None = None
) -> None:
    names = [*columns.ATTRIBUTES, *columns.optional_names(results)]
    properties = columns.json_members_template(names)
    template = '{"type":"Feature","properties":{' + properties + '},"geometry":%s}'
    file.write(opening_line({"type": "FeatureCollection", "metadata": run_record(results, folder)}))
    file.write('"features":[\n')
    separator = ""
    for part in (part for found in results for part in columns.map_chunks(found)):
        values = map(columns.as_json, columns.table(part, names).values())
        rows = zip(*values, _geometry_texts(part), strict=True)
        file.write(separator + ",\n".join([template % row for row in rows]))
        separator = ",\n"
    file.write("\n]}\n")


def feature_collection(found: DetectionData) -> dict[str, Any]:
    """What `write_geojson` writes, as Python values. With no georeference, it is in pixels."""
    names = [*columns.ATTRIBUTES, *columns.optional_names([found])]
    features = []
    for part in columns.map_chunks(found):
        values = map(columns.as_python, columns.table(part, names).values())
        for geometry, *row in zip(_geometries(part), *values, strict=True):
            properties = dict(zip(names, row, strict=True))
            features.append({"type": "Feature", "properties": properties, "geometry": geometry})
    return {"type": "FeatureCollection", "features": features}


def _geometry_texts(found: DetectionData) -> list[str]:
    corners = found.lonlat_corners()
    assert corners is not None
    texts = [_POLYGON % tuple(ring) for ring in closed_rings(corners).reshape(-1, 10).tolist()]
    for row in np.flatnonzero(crosses_antimeridian(corners)):
        texts[row] = shapely.to_geojson(lonlat_polygon(corners[row]))
    return texts


def _geometries(found: DetectionData) -> list[dict[str, Any]]:
    lonlat = found.lonlat_corners()
    rings = closed_rings(found.corners() if lonlat is None else lonlat)
    geometries = [{"type": "Polygon", "coordinates": [ring]} for ring in rings.tolist()]
    if lonlat is not None:
        for row in np.flatnonzero(crosses_antimeridian(lonlat)):
            geometries[row] = lonlat_polygon(lonlat[row]).__geo_interface__
    return geometries
