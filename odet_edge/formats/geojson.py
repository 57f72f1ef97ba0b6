"""RFC 7946 GeoJSON."""

import json
from collections.abc import Iterator, Sequence
from typing import TextIO

import numpy as np
import shapely

from odet_edge.detections import Detections
from odet_edge.errors import OptionError
from odet_edge.formats.common import MEASURES, chunks, on_ground, opening_line, run_record
from odet_edge.geometry.earth import counter_clockwise, crosses_antimeridian, lonlat_polygon
from odet_edge.scenes import SceneInfo

# Templates, because json.dumps on a dictionary per object is several times slower.
_POLYGON = '{"type":"Polygon","coordinates":[[' + ",".join(["[%.8f,%.8f]"] * 5) + "]]}"
_FEATURE = (
    '{"type":"Feature","properties":{"class":%s,"score":%.5f,'
    + "".join(f'"{name}":%.3f,' for name in MEASURES)
    + '"scene":%s},"geometry":%s}'
)


def require_place(scene: SceneInfo) -> None:
    if scene.georeference is None:
        raise OptionError(
            f"{scene.name} has no place on Earth, and GeoJSON holds only longitude and latitude: "
            "write .json, .csv or .gpkg for pixel coordinates"
        )


def write_geojson(results: Sequence[Detections], file: TextIO) -> None:
    for found in results:
        require_place(found.scene)
    file.write(opening_line({"type": "FeatureCollection", "metadata": run_record(results)}))
    file.write('"features":[\n')
    for index, part in enumerate(part for found in results for part in chunks(found)):
        file.write((",\n" if index else "") + ",\n".join(_features(part)))
    file.write("\n]}\n")


def _features(found: Detections) -> Iterator[str]:
    ground = on_ground(found)
    assert ground is not None
    rings = counter_clockwise(ground.outlines)[:, [0, 1, 2, 3, 0]].reshape(-1, 10)
    geometries = [_POLYGON % tuple(ring) for ring in rings.tolist()]
    for row in np.flatnonzero(crosses_antimeridian(ground.outlines)):
        geometries[row] = shapely.to_geojson(lonlat_polygon(ground.outlines[row]))
    names, scene = [json.dumps(name) for name in found.class_names], json.dumps(found.scene.name)
    columns = found.labels.tolist(), found.scores.tolist(), ground.measures.tolist(), geometries
    for label, score, measures, geometry in zip(*columns, strict=True):
        yield _FEATURE % (names[label], score, *measures, scene, geometry)
