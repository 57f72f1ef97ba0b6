"""What a saved result knows of its scene, and finding the scene's file again."""

import logging
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import shapely

from odet_edge.errors import MissingFileError, OdetError
from odet_edge.files import StrPath
from odet_edge.formats.identity import fingerprint, resolve_location
from odet_edge.formats.placement import footprint, georeference_from_json
from odet_edge.scenes import SceneInfo, find_scenes, open_scene, scene_files
from odet_edge.scenes.mosaic import MosaicPath
from odet_edge.scenes.stretch import Stretch

log = logging.getLogger(__name__)


class SceneSearch:
    """Looks where the record says, then by name: in `places`, near the result, and here."""

    def __init__(self, places: Sequence[StrPath] | StrPath = ()) -> None:
        places = [places] if isinstance(places, str | os.PathLike) else places
        if missing := [place for place in places if not os.path.exists(place)]:
            raise MissingFileError(f"{missing[0]} does not exist")
        self._named: dict[str, list[Path]] = {}
        for path in find_scenes(places):
            self._named.setdefault(path.name, []).append(path.absolute())

    def restore(self, entry: dict[str, Any], result: Path, lonlat: np.ndarray | None) -> SceneInfo:
        """The scene of a record's `entry`. `lonlat` has a point of each object, where known."""
        scene = scene_in_record(entry)
        folder = result.resolve().parent
        recorded = resolve_location(entry["path"], folder) if entry.get("path") else None
        if entry.get("parts"):
            recorded = self._mosaic(entry["parts"], folder)
        if entry.get("fingerprint"):
            for path in [*([recorded] if recorded else []), *self._namesakes(scene.name, folder)]:
                if fingerprint(scene_files(path)) == entry["fingerprint"]:
                    return replace(scene, source=path)
            if recorded and recorded.exists():
                log.warning("%s has changed since %s was made from it", recorded, result)
            # The user's word stands for a scene that has since gained overviews, say.
            candidates = self._given(scene.name)
        else:
            candidates = list(self._namesakes(scene.name, folder))
        for path in candidates:
            if opened := _opened_if_it_fits(path, scene, lonlat):
                return opened
        return scene

    def _mosaic(self, locations: Sequence[str | None], folder: Path) -> Path | None:
        """The mosaic of these parts, if every one is found."""
        parts = []
        for location in locations:
            if location is None:
                return None
            recorded = resolve_location(location, folder)
            paths = [recorded] if recorded.exists() else self._given(recorded.name)
            if len(paths) != 1:
                return None
            parts += paths
        return MosaicPath.of(parts)

    def _given(self, name: str) -> list[Path]:
        paths = self._named.get(PurePosixPath(name).name, [])
        return [path for path in paths if path.as_posix().endswith(f"/{name}")] or paths

    def _namesakes(self, name: str, folder: Path) -> Iterator[Path]:
        yield from self._given(name)
        if not os.path.isabs(name) and ".." not in Path(name).parts:
            for place in dict.fromkeys([folder, folder.parent, Path.cwd()]):
                if name and os.path.exists(place / name):
                    yield place / name


def scene_in_record(entry: dict[str, Any]) -> SceneInfo:
    georeference = entry.get("georeference")
    scale_x, scale_y = entry.get("scale") or (1, 1)
    return SceneInfo(
        source=None,
        name=str(entry["name"]),
        width=int(entry.get("width") or 0),
        height=int(entry.get("height") or 0),
        georeference=georeference_from_json(georeference) if georeference else None,
        bands=tuple(entry.get("bands") or ()),
        stretch=_stretch(entry.get("stretch")),
        scale=(float(scale_x), float(scale_y)),
        pixel_size=tuple(entry["pixel_size"]) if entry.get("pixel_size") else None,
        acquired=entry.get("acquired"),
    )


def _stretch(members: Any) -> Stretch | None:
    """None, for a stretch of another release, has it fitted again."""
    try:
        return Stretch(**members)
    except TypeError:
        return None


def _opened_if_it_fits(path: Path, saved: SceneInfo, lonlat: np.ndarray | None) -> SceneInfo | None:
    """With only a name to go by, the file must have the right size and lie under the objects."""
    try:
        with open_scene(path) as scene:
            info = scene.info
    except OdetError:
        return None
    if saved.width and (saved.width, saved.height) != (info.width, info.height):
        return None
    if lonlat is not None and len(lonlat):
        ground = footprint(info)
        if ground is None or shapely.intersects_xy(ground, *lonlat.T).mean() < 0.5:
            return None
    return replace(
        saved,
        source=info.source,
        width=info.width,
        height=info.height,
        georeference=saved.georeference or info.georeference,
        pixel_size=saved.pixel_size or info.pixel_size,
        acquired=saved.acquired or info.acquired,
    )
