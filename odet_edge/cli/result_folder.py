"""A folder with a file of results for each scene: their names, and which of them are finished."""

import json
import logging
import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from odet_edge import formats
from odet_edge.detections import Detections
from odet_edge.errors import OdetError
from odet_edge.files import drafting, move_into_place, require_replaceable
from odet_edge.formats import identity
from odet_edge.formats.record import read_record
from odet_edge.scenes import open_scene, scene_files
from odet_edge.scenes.scene import scene_id
from odet_edge.scenes.sources import RESULT_MARK
from odet_edge.seals import seal

log = logging.getLogger(__name__)

_SUFFIXES = (".geojson", ".json")
# `a-2.detections.json` is the result of the scene `a-2`, or of a second scene called `a`.
_RESULT_NAME = re.compile(
    rf"(?P<numbered>(?P<base>.*?)(-\d+)?){re.escape(RESULT_MARK)}\.(geo)?json", re.DOTALL
)


@dataclass(frozen=True)
class _Result:
    path: Path
    record: dict[str, Any]

    @property
    def scene(self) -> dict[str, Any]:
        return dict(self.record["scenes"][0])

    @property
    def location(self) -> Path | None:
        """Where its scene is, if the two have been moved together or not at all."""
        relative_path = self.scene.get("path")
        if not relative_path:
            return None
        return identity.resolve_location(relative_path, self.path.parent)

    @property
    def is_from_0_1_0(self) -> bool:
        """That release kept a scene's name and size, but no path, version or fingerprint."""
        return "path" not in self.scene


class UniqueStems:
    """Hands out `name.detections`, then `name-2.detections` and so on."""

    def __init__(self) -> None:
        self.taken: set[str] = set()  # in lower case, as some file systems ignore case
        self._counts: Counter[str] = Counter()

    def new(self, scene: Path) -> str:
        base = _base_name(scene)
        while True:
            self._counts[base.casefold()] += 1
            number = self._counts[base.casefold()]
            name = base if number == 1 else f"{base}-{number}"
            stem = name + RESULT_MARK
            if stem.casefold() not in self.taken:
                self.taken.add(stem.casefold())
                return stem


class ResultFolder:
    def __init__(self, folder: Path, scenes: Sequence[Path], other_inputs: Sequence[Path]) -> None:
        self._folder = folder
        self._inputs_hash = identity.content_hash(other_inputs)
        self._versions: dict[Path, str | None] = {}
        self._unique_stems = UniqueStems()
        self._earlier = self._match(scenes, self._read_results(scenes))
        self.stems = {
            scene: self._earlier[scene].path.stem
            if scene in self._earlier
            else self._unique_stems.new(scene)
            for scene in scenes
        }

    def targets(self, scene: Path) -> list[Path]:
        """The files that this scene's results may take the place of."""
        if scene in self._earlier:
            return [self._earlier[scene].path]
        return [self._folder / f"{self.stems[scene]}{suffix}" for suffix in _SUFFIXES]

    def note_version(self, scene: Path) -> str | None:
        """The version of a scene's files when first asked, which is before they are searched."""
        key = scene.absolute()
        if key not in self._versions:
            self._versions[key] = identity.version(scene_files(scene))
        return self._versions[key]

    def is_finished(self, scene: Path, record: dict[str, Any]) -> bool:
        """Whether the folder holds this scene's results, from this model and these options."""
        earlier = self._earlier.get(scene)
        if earlier is None or _settings(earlier.record) != _settings(record):
            return False
        if self.note_version(scene) is None:  # its files are missing, or cannot be read
            return False
        if earlier.is_from_0_1_0:  # only the files' dates can tell
            files = list(scene_files(scene))
            if "aoi" in record["options"]:
                files.append(Path(record["options"]["aoi"]))
            return all(file.stat().st_mtime <= earlier.path.stat().st_mtime for file in files)
        is_same_scene = earlier.scene.get("version") == self.note_version(scene)
        has_same_inputs = earlier.scene.get("inputs") == self._inputs_hash
        return is_same_scene and has_same_inputs

    def save(self, scene: Path, found: Detections, *, overwrite: bool) -> Path:
        versions = {"version": self.note_version(scene), "inputs": self._inputs_hash}
        found = replace(found, record=found.record | {"scene": versions})
        suffix = formats.default_format([found])
        with drafting(self._folder / f"{self.stems[scene]}{suffix}") as draft:
            with draft.open("w", encoding="utf-8", newline="") as file:
                formats.write_text([found], suffix, file, self._folder)
            seal(draft)
            path = self._claim(scene, suffix, overwrite)
            move_into_place(draft, path)
        if scene in self._earlier and (stale := self._earlier[scene].path) != path:
            require_replaceable(stale, overwrite=overwrite)
            stale.unlink(missing_ok=True)  # the scene has gained or lost its georeference
        return path

    def _claim(self, scene: Path, suffix: str, overwrite: bool) -> Path:
        """A name that no other scene has, though another command may be writing here too."""
        while True:
            path = self._folder / f"{self.stems[scene]}{suffix}"
            try:
                path.touch(exist_ok=False)  # only one command can create it
                return path
            except FileExistsError:
                pass
            if scene in self._earlier and path == self._earlier[scene].path:
                is_available = True
            elif record := read_record(path):
                is_available = _Result(path, record).location == scene.resolve()
            else:  # an empty file is another command's claim
                is_available = path.exists() and path.stat().st_size > 0
            if is_available:
                require_replaceable(path, overwrite=overwrite)
                return path
            self.stems[scene] = self._unique_stems.new(scene)

    def _read_results(self, scenes: Sequence[Path]) -> list[_Result]:
        """The results whose names these scenes could have, in the order that they were given."""
        bases = {_base_name(scene).casefold() for scene in scenes}
        names = os.listdir(self._folder) if self._folder.is_dir() else []
        results = []
        for name in sorted(names, key=lambda name: (len(Path(name).stem), name)):
            match = _RESULT_NAME.fullmatch(name.casefold())
            if match is None or bases.isdisjoint([match["numbered"], match["base"]]):
                continue
            if record := read_record(self._folder / name):
                results.append(_Result(self._folder / name, record))
                self._unique_stems.taken.add(Path(name).stem.casefold())
        return results

    def _match(self, scenes: Sequence[Path], results: list[_Result]) -> dict[Path, _Result]:
        """Each scene's earlier result: by relative path, then absolute path, then content."""
        matched: dict[Path, _Result] = {}
        if not results:
            return matched
        by_location = {scene.resolve(): scene for scene in scenes}
        by_id = {scene_id(scene): scene for scene in scenes}
        orphans = []
        for result in results:
            location = result.location
            if location in by_location:
                matched.setdefault(by_location[location], result)
            elif location and location.exists():
                continue  # it belongs to a scene that this command was not given
            elif result.scene.get("id") in by_id:
                matched.setdefault(by_id[result.scene["id"]], result)
            else:
                orphans.append(result)
        unmatched = [scene for scene in scenes if scene not in matched]
        return _match_moved(unmatched, orphans) | matched


def _match_moved(scenes: Sequence[Path], orphans: Sequence[_Result]) -> dict[Path, _Result]:
    """Pair scenes with the results of scenes that are no longer where they were."""
    by_name_and_content: dict[tuple[Any, ...], list[_Result]] = {}
    for result in reversed(orphans):
        entry = result.scene
        size = entry.get("width"), entry.get("height")
        content = size if result.is_from_0_1_0 else entry.get("fingerprint")
        by_name_and_content.setdefault((entry["name"], content), []).append(result)
    names = {result.scene["name"] for result in orphans}
    names_from_0_1_0 = {result.scene["name"] for result in orphans if result.is_from_0_1_0}

    matched = {}
    for scene in scenes:
        if scene.name not in names:
            continue
        fingerprint = identity.fingerprint(scene_files(scene))
        if same_content := by_name_and_content.get((scene.name, fingerprint)):
            matched[scene] = same_content.pop()
            continue
        if scene.name not in names_from_0_1_0:
            continue
        if same_size := by_name_and_content.get((scene.name, _size(scene))):
            matched[scene] = same_size.pop()
            log.warning(
                "taking %s for the result of %s, by its name and size", matched[scene].path, scene
            )
    return matched


def _base_name(scene: Path) -> str:
    return Path(os.path.abspath(scene)).stem  # a product's folder may be given as "."


def _size(path: Path) -> tuple[int, int] | None:
    try:
        with open_scene(path) as scene:
            return scene.width, scene.height
    except OdetError:
        return None


def _settings(record: dict[str, Any]) -> Any:
    """What decides the results, less the names of files, which change when a project moves."""
    options = dict(record.get("options") or {})
    for name in ("aoi", "exclude"):
        if name in options:
            options[name] = os.path.basename(options[name])
    model = (record.get("model") or {}).get("sha256")
    settings = [model, options, record.get("filters")]
    return json.loads(json.dumps(settings))  # as a saved record has them: tuples become lists
