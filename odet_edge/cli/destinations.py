"""Where `odet-edge detect` puts each scene's results and preview."""

import json
import os
import sys
from collections.abc import Sequence
from itertools import count
from pathlib import Path
from typing import Any

from odet_edge import formats
from odet_edge.detections import Detections
from odet_edge.errors import OptionError
from odet_edge.files import refuse_to_replace, require_writable
from odet_edge.formats.common import read_record
from odet_edge.formats.geojson import require_place
from odet_edge.formats.preview import check_preview_name, save_preview
from odet_edge.scenes import SceneInfo
from odet_edge.scenes.scene import scene_id
from odet_edge.scenes.sources import RESULT_MARK

_DEFAULT_SUFFIXES = (".geojson", ".json")


class Destinations:
    """Checks the outputs before any work is done, then writes them."""

    def __init__(
        self,
        output: str,
        preview: str | None,
        scenes: Sequence[Path],
        other_inputs: Sequence[Path],
        overwrite: bool = False,
    ) -> None:
        self._overwrite = overwrite
        self._to_stdout = output == "-"
        self.folder = Path(output) if not self._to_stdout and _names_folder(output) else None
        self._file = None if self._to_stdout or self.folder else Path(output)
        self._preview = None if preview is None else Path(preview)
        self._previews_in_folder = preview is not None and _names_folder(preview)
        self._other_inputs = other_inputs
        self._held: list[Detections] = []
        self._stems: dict[Path, str] = {}
        self._taken: set[str] = set()

        if self._file:
            formats.format_of(self._file)
        if self._preview and not self._previews_in_folder:
            if len(scenes) > 1:
                raise OptionError(f"with several scenes, --preview takes a folder, not {preview}")
            check_preview_name(self._preview)
        targets = [path for path in (self.folder, self._file, self._preview) if path]
        refuse_to_replace([*scenes, *other_inputs], targets)
        for target in targets:
            is_folder = target is self.folder or (
                target is self._preview and self._previews_in_folder
            )
            require_writable(target, is_folder=is_folder)

    def is_finished(self, scene: Path, record: dict[str, Any]) -> bool:
        """Whether the folder holds this scene's results, from this model and these options."""
        if self.folder is None or not scene.is_file():
            return False
        if self._preview and not self._preview_path(scene).exists():
            return False
        changed = max(path.stat().st_mtime for path in [scene, *self._other_inputs])
        wanted = json.loads(json.dumps(record))
        return any(
            wanted.items() <= found.items() and path.stat().st_mtime >= changed
            for path, found in self._earlier_results(self._stem(scene))
        )

    def check(self, scene: SceneInfo) -> None:
        """Refuse a scene that the output cannot hold."""
        if self._file and formats.format_of(self._file) == ".geojson":
            require_place(scene)

    def add(self, scene: Path, found: Detections) -> Path | None:
        """Take a scene's results. Gives their file, if they have one to themselves."""
        if self._preview:
            save_preview(found, self._preview_path(scene))
        if self.folder is None:
            self._held.append(found)
            return None
        path = self.folder / f"{self._stem(scene)}{formats.default_format([found])}"
        refuse_to_replace(self._other_inputs, [path])
        found.save(path)
        return path

    def finish(self) -> Path | None:
        """Write the file that all scenes share, if there is one and any scene succeeded."""
        if self._held and self._to_stdout:
            formats.TEXT_WRITERS[formats.default_format(self._held)](self._held, sys.stdout)
            sys.stdout.flush()
        elif self._held and self._file:
            formats.save(self._held, self._file)
            return self._file
        return None

    def _preview_path(self, scene: Path) -> Path:
        assert self._preview is not None
        in_folder = self._previews_in_folder
        return self._preview / f"{self._stem(scene)}.png" if in_folder else self._preview

    def _stem(self, scene: Path) -> str:
        """`name.detections`, or `name-2.detections` if another scene has that, now or before."""
        numbers = count(1)
        while scene not in self._stems:
            number = next(numbers)
            stem = f"{scene.stem}{f'-{number}' if number > 1 else ''}{RESULT_MARK}"
            owners = {record["scenes"][0].get("id") for _, record in self._earlier_results(stem)}
            if stem.casefold() not in self._taken and owners <= {scene_id(scene)}:
                self._stems[scene] = stem
                self._taken.add(stem.casefold())
        return self._stems[scene]

    def _earlier_results(self, stem: str) -> list[tuple[Path, dict[str, Any]]]:
        paths = [self.folder / f"{stem}{end}" for end in _DEFAULT_SUFFIXES] if self.folder else []
        return [(path, record) for path in paths if (record := read_record(path))]


def _names_folder(text: str) -> bool:
    return os.path.isdir(text) or text.endswith(("/", os.sep)) or not Path(text).suffix
