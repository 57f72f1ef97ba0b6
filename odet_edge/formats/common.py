"""What the writers share: the record of a run, and objects in chunks with their ground measures."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import odet_edge
from odet_edge.detections import Detections
from odet_edge.geometry.earth import measure_quads
from odet_edge.scenes.scene import scene_id

MEASURES = ("length_m", "width_m", "azimuth_deg")
_CHUNK = 20_000
_PALETTE = "#ffd60a #ff375f #30e0ff #7cff4f #ff9f0a #bf7bff #ff7be5 #3b82ff #00d6a0 #ffffff".split()


class Ground(NamedTuple):
    outlines: np.ndarray  # [N, 4, 2] longitude and latitude
    measures: np.ndarray  # [N, 3], as MEASURES names them


def chunks(found: Detections) -> Iterator[Detections]:
    """Few enough objects at a time that their text takes little memory."""
    return (found[start : start + _CHUNK] for start in range(0, len(found), _CHUNK))


def on_ground(found: Detections) -> Ground | None:
    if found.scene.georeference is None:
        return None
    outlines = found.scene.georeference.to_lonlat(found.corners())
    length, width, azimuth, _ = measure_quads(outlines)
    return Ground(
        outlines, np.column_stack([length.round(3), width.round(3), azimuth.round(2) % 180])
    )


def rounded_scores(found: Detections) -> list[float]:
    return list(found.scores.astype(float).round(5).tolist())


def class_colour(label: int) -> str:
    return _PALETTE[label % len(_PALETTE)]


def run_record(results: Sequence[Detections]) -> dict[str, Any]:
    """The model, options and scenes that gave these results."""
    scenes = [
        {
            "name": scene.name,
            "id": scene_id(scene.path) if scene.path else None,
            "width": scene.width,
            "height": scene.height,
            "bands": scene.bands,
            "stretch": asdict(scene.stretch) if scene.stretch else None,
            "scale": scene.scale,
        }
        for scene in (found.scene for found in results)
    ]
    return {
        "generator": f"odet-edge {odet_edge.__version__}",
        **results[0].record,
        "scenes": scenes,
    }


def opening_line(members: dict[str, Any]) -> str:
    """The start of a JSON object, on a line of its own so that `read_record` need read no more."""
    return json.dumps(members).removesuffix("}") + ",\n"


def read_record(path: Path) -> dict[str, Any] | None:
    """The record in a GeoJSON or JSON file, if it is one of ours."""
    try:
        with path.open(encoding="utf-8") as file:
            members = json.loads(file.readline(1 << 20).rstrip(",\n") + "}")
        record = members.get("metadata")
    except (OSError, ValueError):
        return None
    return record if isinstance(record, dict) and record.get("scenes") else None
