"""Vector layers in each format and CRS, written by GDAL and checked against PROJ."""

import json
from pathlib import Path

import numpy as np
import pyogrio
import pytest
import shapely
from pyproj import Transformer

from odet_edge import OdetError
from odet_edge.json_stream import stream_array
from odet_edge.vectors import open_layer
from tests.support import local_server

SQUARES = shapely.box([3, 3.1, 4], 54, [3.01, 3.11, 4.01], 54.01)


def reproject(shapes, source, target):
    transform = Transformer.from_crs(source, target, always_xy=True).transform
    return shapely.transform(shapes, transform, interleaved=False)


def write_layer(path, shapes, crs=4326, names=None, **options):
    columns = [] if names is None else [np.array(names, object)]
    pyogrio.raw.write(
        path,
        shapely.to_wkb(shapes),
        columns,
        ["name"] * len(columns),
        crs=f"EPSG:{crs}",
        geometry_type="Polygon",
        **options,
    )
    return path


@pytest.mark.parametrize("suffix", [".geojson", ".gpkg", ".shp"])
@pytest.mark.parametrize("crs", [4326, 4258, 32631, 3035])
def test_any_format_and_crs(suffix, crs):
    path = write_layer(f"a{suffix}", reproject(SQUARES, 4326, crs), crs, ["Quai é", None, "c"])
    geometries, properties = open_layer(path).read()
    assert shapely.hausdorff_distance(geometries, SQUARES).max() < 1e-6
    assert properties == [{"name": "Quai é"}, {"name": None}, {"name": "c"}]
    assert open_layer(path).read((3.9, 53, 4.1, 55)).properties == [{"name": "c"}]
    assert open_layer(path).read((-120, -40, -119, -39)).properties in ([], properties)


def test_a_projected_polygon_across_the_antimeridian():
    x, y = Transformer.from_crs(4326, 32660, always_xy=True).transform(180, 10)
    path = write_layer("a.gpkg", [shapely.box(x - 9e3, y - 9e3, x + 9e3, y + 9e3)], 32660)
    (polygon,), _ = open_layer(path).read((179.9, 9.9, -179.9, 10.1))
    assert shapely.contains_xy(polygon, [179.99, -179.99, 0], 10).tolist() == [True, True, False]


def test_a_geopackage_of_several_layers_needs_a_name():
    write_layer("a.gpkg", SQUARES[:1], layer="land")
    write_layer("a.gpkg", SQUARES[1:], layer="berths")
    with pytest.raises(OdetError, match="land, berths"):
        open_layer("a.gpkg")
    assert len(open_layer("a.gpkg:berths").read().geometries) == 2


def test_a_shapefile_with_no_prj_is_refused():
    write_layer("a.shp", SQUARES)
    Path("a.prj").unlink()
    with pytest.raises(OdetError, match=r"\.prj"):
        open_layer("a.shp")


def test_a_layer_cannot_reach_the_network():
    with local_server() as (url, requests):
        source = f"<SrcDataSource>/vsicurl/{url}/a.shp</SrcDataSource>"
        layer = f'<OGRVRTLayer name="a">{source}</OGRVRTLayer>'
        Path("a.gpkg").write_text(f"<OGRVRTDataSource>{layer}</OGRVRTDataSource>")
        crs = {"type": "name", "properties": {"name": f"{url}/crs"}}
        for bad in ("a.gpkg", f"{url}/a.shp", SQUARES[0].__geo_interface__ | {"crs": crs}):
            with pytest.raises(OdetError):
                open_layer(bad).read()
    assert requests == []


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("items", [[], [1], [{"a": "],"}, [2, []], None]])
def test_streamed_json_is_what_json_reads_and_no_truncation_passes(indent, items):
    text = json.dumps({"a": {"items": 1}, "items": items, "z": "}"}, indent=indent)
    members = {}
    assert [item for batch, _ in stream_array(text, "items", members) for item in batch] == items
    assert members == {"a": {"items": 1}, "items": [], "z": "}"}
    for end in range(len(text)):
        with pytest.raises(json.JSONDecodeError):
            list(stream_array(text[:end], "items", {}))


@pytest.mark.parametrize("layout", ["lines", "indented", "minified"])
def test_a_long_geojson_file_in_any_layout(layout):
    squares = shapely.box(west := np.arange(1500) / 100, 0, west + 0.005, 1)
    features = [
        {"type": "Feature", "geometry": square.__geo_interface__, "properties": {"row": row}}
        for row, square in enumerate(squares)
    ]
    items = {
        "lines": "[\n" + ",\n".join(map(json.dumps, features)) + "\n]",
        "indented": json.dumps(features, indent=1),
        "minified": json.dumps(features),
    }
    Path("a.json").write_text(f'{{"features": {items[layout]}}}')
    layer = open_layer("a.json")
    assert shapely.equals(layer.read().geometries, squares).all()
    assert layer.read((9.999, 0, 10.011, 1)).properties == [{"row": 1000}, {"row": 1001}]
