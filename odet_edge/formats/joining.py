"""Putting several scenes' results into one output."""

import logging
import os
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

import numpy as np
import shapely

from odet_edge.detection_data import DetectionData
from odet_edge.formats.placement import footprint
from odet_edge.scenes import SceneInfo

log = logging.getLogger(__name__)

Found = TypeVar("Found", bound=DetectionData)

_TOUCHING = 2  # px: neighbouring tiles may share this much without sharing an object


def joined(results: Sequence[Found]) -> list[Found]:
    """The results with one list of classes, and a name of its own for each scene."""
    if len(results) == 1:
        return list(results)
    classes = tuple(dict.fromkeys(name for found in results for name in found.class_names))
    aligned = []
    for found, name in zip(results, _distinct_names(results), strict=True):
        if found.class_names != classes:
            labels = np.array([classes.index(name) for name in found.class_names], int)
            found = replace(found, labels=labels[found.labels], class_names=classes)
        if name != found.scene.name:
            found = replace(found, scene=replace(found.scene, name=name))
        aligned.append(found)
    return aligned


def warn_of_overlap(scenes: Sequence[SceneInfo]) -> None:
    """Say once if any two scenes cover the same ground."""
    if len(scenes) < 2:
        return
    footprints = np.array([footprint(scene, _TOUCHING) for scene in scenes], object)
    index = shapely.STRtree(footprints)
    for row, outline in enumerate(footprints):
        others = index.query(outline, "intersects")
        if len(others := others[others != row]):
            log.warning(
                "%s and %s overlap, so an object that both show is counted twice. "
                "If they are parts of one scene, detect with --mosaic",
                scenes[row].name,
                scenes[others.min()].name,
            )
            return


def _distinct_names(results: Sequence[DetectionData]) -> list[str]:
    """Scenes that share a name gain the folders that tell them apart, or else a number."""
    namesakes: dict[str, dict[Hashable, Path | None]] = {}
    for found in results:
        namesakes.setdefault(found.scene.name, {})[_scene_key(found)] = found.scene.path
    taken = set(namesakes)
    new_names = {}
    for name, paths in namesakes.items():
        if len(paths) == 1:
            continue
        endings = _shortest_endings([path for path in paths.values() if path])
        number = 0
        for key, path in paths.items():
            new_name = endings[path] if path and endings[path] not in taken else None
            while new_name is None or new_name in taken:
                number += 1
                new_name = f"{name} ({number})"
            taken.add(new_name)
            new_names[name, key] = new_name
    return [
        new_names.get((found.scene.name, _scene_key(found)), found.scene.name) for found in results
    ]


def _scene_key(found: DetectionData) -> Hashable:
    """A file that was replaced between two runs is two scenes."""
    saved = found.record.get("scene", {})
    place = found.scene.path or saved.get("id") or id(found.scene)
    return place, saved.get("fingerprint"), found.acquired


def _shortest_endings(paths: Sequence[Path]) -> dict[Path, str]:
    parts = {path: Path(os.path.abspath(path)).parts[1:] for path in paths}
    for length in range(2, max(map(len, parts.values()), default=0) + 1):
        if max(Counter(each[-length:] for each in parts.values()).values()) == 1:
            break
    else:
        length = 2
    return {
        path: os.fsencode("/".join(each[-length:])).decode(errors="replace")
        for path, each in parts.items()
    }
