"""The helper's requests and results."""

import io
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pybase64

from odet_edge.detections import Detections
from odet_edge.errors import OptionError
from odet_edge.formats.geojson import write_geojson
from odet_edge.options import Options
from odet_edge.scenes import SceneSource
from odet_edge.scenes.folders import mosaic_of

PROTOCOL_VERSION = 1
LARGEST_REQUEST = 256 << 20  # bytes in a line, or after one

_SCENE_KEYS = ("path", "pixels", "file")
_REQUEST_KEYS = {"id", "method", "options", "geojson", "bytes", *_SCENE_KEYS}
_DETECTION = (
    '{"box":[%.4f,%.4f,%.4f,%.4f,%r],"corners":[' + ",".join(["[%.2f,%.2f]"] * 4) + "],"
    '"score":%.6f,"label":%d,"class":%s}'
)


def options_of(request: dict[str, Any]) -> Options:
    options = request.get("options", {})
    if not isinstance(options, dict):
        raise OptionError("options must be an object")
    options = {name: value for name, value in options.items() if name != "mosaic"}
    known = {field.name for field in fields(Options)}
    if unknown := sorted((request.keys() - _REQUEST_KEYS) | (options.keys() - known)):
        raise OptionError(f"unknown key {unknown[0][:100]!r}")
    return Options(**options)


@contextmanager
def scene_of(request: dict[str, Any], raw: bytes) -> Iterator[SceneSource]:
    """`raw` is what followed the request's line, in place of base64 within it."""
    given = [key for key in _SCENE_KEYS if key in request]
    if len(given) != 1:
        raise OptionError("give exactly one of path, pixels and file")
    if request.get("options", {}).get("mosaic"):
        yield mosaic_of(request.get("path"))
    elif given == ["path"]:
        yield request["path"]
    elif given == ["pixels"]:
        yield _pixels(request["pixels"], raw)
    else:
        with TemporaryDirectory() as folder:
            path = Path(folder, "scene")
            path.write_bytes(raw or _decoded(request["file"], "file"))
            yield path


def result_members(found: Detections, with_geojson: bool) -> str:
    """The members of a result, as JSON text: a template is several times faster than dumps."""
    scene = found.scene
    names = [json.dumps(name) for name in found.class_names]
    numbers = np.column_stack([found.boxes, found.corners().reshape(-1, 8), found.scores]).tolist()
    rows = zip(numbers, found.labels.tolist(), strict=True)
    detections = ",".join([_DETECTION % (*row, label, names[label]) for row, label in rows])
    members = f'"width":{scene.width},"height":{scene.height},"detections":[{detections}]'
    if scene.acquired:
        members += f',"acquired":{json.dumps(scene.acquired)}'
    if with_geojson and scene.georeference:
        text = io.StringIO()
        write_geojson([found], text)
        members += f',"geojson":{json.dumps(text.getvalue())}'
    return members


def _pixels(image: Any, raw: bytes) -> np.ndarray:
    keys = "height", "width", "channels"
    shape: list[Any] = [image.get(key) for key in keys] if isinstance(image, dict) else [None]
    if not all(type(side) is int and side > 0 for side in shape) or shape[2] > 4:
        raise OptionError("pixels needs a width, a height, 1 to 4 channels and data")
    data = raw or _decoded(image.get("data"), "pixels.data")
    if len(data) != (size := shape[0] * shape[1] * shape[2]):
        raise OptionError(f"pixels.data has {len(data):,} bytes, not {size:,}")
    return np.frombuffer(data, np.uint8).reshape(shape)


def _decoded(text: Any, name: str) -> bytes:
    if text in (None, True):
        raise OptionError(f"{name} is empty")
    try:
        return pybase64.b64decode(text, validate=True)
    except (TypeError, ValueError):
        raise OptionError(f"{name} must be base64 text") from None
