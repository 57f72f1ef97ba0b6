"""Where `odet-edge detect` puts each scene's results and preview."""

import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from threading import Lock
from typing import Any

from odet_edge import formats
from odet_edge.cli.result_folder import ResultFolder, UniqueStems
from odet_edge.detections import Detections
from odet_edge.errors import OptionError
from odet_edge.files import refuse_to_replace, require_replaceable, require_writable
from odet_edge.formats.geojson import require_georeference
from odet_edge.formats.joining import warn_of_overlap
from odet_edge.formats.preview import check_preview_name, draw_preview, save_picture
from odet_edge.scenes import SceneInfo, scene_files
from odet_edge.vectors import layer_files


class Destinations:
    """Checks the outputs before any work is done, then writes them.

    Ask `is_finished` of every scene before the first `check`: the files of a finished scene are
    left alone, so they need not be replaceable.
    """

    def __init__(
        self,
        output: str,
        preview: str | None,
        scenes: Sequence[Path],
        other_inputs: Sequence[Path],
        overwrite: bool = False,
    ) -> None:
        self._to_stdout = output == "-"
        to_folder = not self._to_stdout and _is_folder_name(output)
        to_file = not self._to_stdout and not to_folder
        self.folder = Path(output) if to_folder else None
        self._file = Path(output) if to_file else None
        self._preview = None if preview is None else Path(preview)
        self._previews_in_folder = preview is not None and _is_folder_name(preview)
        self._scenes = scenes
        self._other_inputs = [file for path in other_inputs for file in layer_files(path)]
        self._overwrite = overwrite
        self._unwritten: list[Detections] = []
        self._searched: list[SceneInfo] = []
        self._unchecked = dict.fromkeys(scenes)
        self._check_lock = Lock()

        self._check_shared_outputs()
        self._results = None
        if self.folder:
            self._results = ResultFolder(self.folder, scenes, self._other_inputs)
            self._stems = self._results.stems
        else:
            unique_stems = UniqueStems()
            self._stems = {scene: unique_stems.new(scene) for scene in scenes}

    def is_finished(self, scene: Path, record: dict[str, Any]) -> bool:
        """Whether the folder holds this scene's results, from this model and these options."""
        if self._results is None:
            return False
        if self._preview and not self._preview_path(scene).exists():
            return False
        is_finished = self._results.is_finished(scene, record)
        if is_finished:
            self._unchecked.pop(scene, None)
        return is_finished

    def check(self, scene: SceneInfo) -> None:
        """Refuse a scene that the output cannot hold, and any file that must not be replaced."""
        with self._check_lock:
            self._check_scene_outputs(list(self._unchecked))
            self._unchecked.clear()
        if self._file and formats.format_of(self._file) == ".geojson":
            require_georeference(scene)
        if self._results and scene.path:
            self._results.note_version(scene.path)

    def add(self, scene: Path, found: Detections) -> Path | None:
        """Take a scene's results. Gives their file, if they have one to themselves."""
        picture = draw_preview(found) if self._preview else None  # a damaged scene fails here
        path = None
        if self._results:
            path = self._results.save(scene, found, overwrite=self._overwrite)
        else:
            self._unwritten.append(found)
        if picture:
            save_picture(picture, self._preview_path(scene), overwrite=self._overwrite)
        self._searched.append(found.scene)
        return path

    def finish(self) -> Path | None:
        """Write the file that all scenes share, if there is one and any scene succeeded."""
        warn_of_overlap(self._searched)
        if self._unwritten and self._to_stdout:
            formats.write_text(self._unwritten, formats.default_format(self._unwritten), sys.stdout)
            sys.stdout.flush()
        elif self._unwritten and self._file:
            formats.save(self._unwritten, self._file, overwrite=self._overwrite)
            return self._file
        return None

    def _check_shared_outputs(self) -> None:
        if self._file:
            formats.format_of(self._file)
        if self._preview and not self._previews_in_folder:
            if len(self._scenes) > 1:
                raise OptionError(
                    f"with several scenes, --preview takes a folder, not {self._preview}"
                )
            check_preview_name(self._preview)
        single_preview = None if self._previews_in_folder else self._preview
        refuse_to_replace(self._inputs(), filter(None, [self._file, single_preview]))
        if self._file:
            formats.require_replaceable_result(self._file, overwrite=self._overwrite)
        if self.folder:
            require_writable(self.folder, is_folder=True)
        if self._preview:
            require_writable(self._preview, is_folder=self._previews_in_folder)

    def _check_scene_outputs(self, scenes: Sequence[Path]) -> None:
        targets = []
        for scene in scenes:
            if self._results:
                targets += self._results.targets(scene)
            if self._preview:
                targets.append(self._preview_path(scene))
        existing = [path for path in targets if path.exists()]
        refuse_to_replace(self._inputs(), existing)
        for path in existing:
            require_replaceable(path, overwrite=self._overwrite)

    def _inputs(self) -> Iterator[Path]:
        yield from self._other_inputs
        for scene in self._scenes:
            yield from (scene, *scene_files(scene))

    def _preview_path(self, scene: Path) -> Path:
        assert self._preview is not None
        if self._previews_in_folder:
            return self._preview / f"{self._stems[scene]}.png"
        return self._preview


def _is_folder_name(text: str) -> bool:
    return os.path.isdir(text) or text.endswith(("/", os.sep)) or not Path(text).suffix
