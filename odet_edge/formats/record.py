"""The record that a result keeps of the model, options and scenes that gave it."""

import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from odet_edge.detection_data import DetectionData
from odet_edge.formats.identity import fingerprint, relative_location
from odet_edge.formats.placement import georeference_to_json
from odet_edge.json_stream import read_json_text, stream_array
from odet_edge.scenes.mosaic import mosaic_parts
from odet_edge.scenes.scene import scene_id
from odet_edge.version import __version__

# What describes a run. A scene repeats one of these only where it differs from the file's.
RUN_KEYS = ("model", "options", "filters")
_LONGEST_OPENING_LINE = 64 << 20  # a mosaic's record lists thousands of files


def run_record(results: Sequence[DetectionData], folder: Path | None = None) -> dict[str, Any]:
    """A record that is saved in a `folder` also says how to find the scenes from there."""
    run = {key: results[0].record[key] for key in RUN_KEYS if key in results[0].record}
    scenes = []
    for found in results:
        own = {key: found.record.get(key) for key in RUN_KEYS}
        differences = {key: value for key, value in own.items() if value != run.get(key)}
        scenes.append(_scene_entry(found, folder) | differences)
    return {
        "generator": f"odet-edge {__version__}",
        "class_names": results[0].class_names,
        **run,
        "scenes": scenes,
    }


def _scene_entry(found: DetectionData, folder: Path | None) -> dict[str, Any]:
    scene = found.scene
    entry = {
        "name": scene.name,
        "id": scene_id(scene.path) if scene.path else None,
        "width": scene.width,
        "height": scene.height,
        **scene.describe(),
    }
    # What is already known of the scene: from the file that it was loaded from, or for --resume.
    entry |= found.record.get("scene", {})
    entry["name"] = scene.name
    if scene.georeference:
        entry["georeference"] = georeference_to_json(scene.georeference)
    if folder and scene.path:
        entry["path"] = relative_location(scene.path, folder)
        if parts := mosaic_parts(scene.path):
            entry["parts"] = [relative_location(part, folder) for part in parts]
        if "fingerprint" not in entry:
            entry["fingerprint"] = fingerprint(scene.files)
    return entry


def opening_line(members: dict[str, Any]) -> str:
    """The start of a JSON object, on a line of its own so that `read_record` need read no more."""
    return json.dumps(members).removesuffix("}") + ",\n"


def read_record(path: Path) -> dict[str, Any] | None:
    """The record in a GeoJSON or JSON file, if it has one."""
    members: dict[str, Any] = {}
    try:
        with path.open(encoding="utf-8") as file, suppress(ValueError):
            members = dict(json.loads(file.readline(_LONGEST_OPENING_LINE).rstrip(",\n") + "}"))
        if "metadata" not in members:  # an editor may have laid it out anew
            for _ in stream_array(read_json_text(path), "features", members):
                if "metadata" in members:
                    break
    except (OSError, ValueError, RecursionError):
        return None
    return as_record(members.get("metadata"))


def as_record(value: Any) -> dict[str, Any] | None:
    """`value`, if it has the shape of a record."""
    scenes = value.get("scenes") if isinstance(value, dict) else None
    if not isinstance(scenes, list) or not scenes:
        return None
    is_named = all(isinstance(scene, dict) and "name" in scene for scene in scenes)
    return value if is_named else None
