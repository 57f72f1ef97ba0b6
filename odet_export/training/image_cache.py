"""Training images, decoded once and kept on disk as plain arrays.

A crop maps its image's file and touches only the rows that it needs. The operating system keeps
what fits in memory, and all of the loader's processes share that one copy.
"""

import hashlib
import shutil
from collections.abc import Iterable
from dataclasses import dataclass
from math import ceil
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from odet_edge.files import replacing
from odet_edge.scenes import SceneInfo, Window, open_scene, reopen_scene

_LARGEST_READ_WHOLE = 16 << 20  # pixels; a larger GeoTIFF is quicker to read a crop at a time
_DECODED_WHOLE = (".png", ".jpg", ".jpeg")  # any part of these costs as much as all of it


@dataclass(frozen=True)
class StoredPixels:
    """Stands for the array of a scene that stays in its own file: a slice reads that part."""

    scene: SceneInfo
    reduction: int = 1

    @property
    def shape(self) -> tuple[int, int]:
        return ceil(self.scene.height / self.reduction), ceil(self.scene.width / self.reduction)

    def __getitem__(self, place: tuple[slice, slice]) -> np.ndarray:
        rows, columns = place
        bounds = columns.start, rows.start, columns.stop, rows.stop
        window = Window(*(self.reduction * bound for bound in bounds))
        with reopen_scene(self.scene) as scene:
            pixels = scene.read(window.within(scene.width, scene.height)).pixels
        return _reduced(pixels, self.reduction)


Pixels = np.ndarray | StoredPixels


class ImageCache:
    """Fills `folder` as images are asked for, up to half of the disk's free space.

    With no folder, or no room in it, an image is read from its own file for each crop. `sensors`
    are the model's, so that it trains on the pixels that it will be shown.
    """

    def __init__(self, folder: Path | None = None, sensors: Iterable[str] = ()) -> None:
        self._sensors = tuple(sensors)
        self._folder = folder
        self._reserved_bytes = _free_bytes(folder) // 2 if folder else 0
        self._stored: dict[Path, SceneInfo] = {}
        self._decoded: dict[tuple[Path, int], _Decoded] = {}

    def size(self, path: Path) -> tuple[int, int]:
        """The image's width and height."""
        image = self._decoded.get((path, 1)) or self.pixels(path)
        height, width = image.shape[:2]
        return width, height

    def pixels(self, path: Path, reduction: int = 1) -> Pixels:
        """The image as 8-bit RGB, with each square of `reduction` pixels averaged into one."""
        if (path, reduction) not in self._decoded and path not in self._stored:
            self._decode(path, reduction)
        if decoded := self._decoded.get((path, reduction)):
            return decoded.mapped()
        return StoredPixels(self._stored[path], reduction)

    def remove(self) -> None:
        if self._folder:
            shutil.rmtree(self._folder, ignore_errors=True)

    def _decode(self, path: Path, reduction: int) -> None:
        """Save the image unless another process has, and note where to read it."""
        file = self._file_for(path, reduction)
        if not (file and file.exists()):
            pixels = self._read_whole(path) if reduction == 1 else self.pixels(path)
            if file is None or not isinstance(pixels, np.ndarray):
                return
            with replacing(file) as draft:
                np.save(draft, _reduced(pixels, reduction))
        array = np.load(file, mmap_mode="r")
        self._decoded[path, reduction] = _Decoded(str(file), array.offset, array.shape)

    def _read_whole(self, path: Path) -> np.ndarray | None:
        with open_scene(path, sensors=self._sensors) as scene:
            area = scene.width * scene.height
            is_worthwhile = area <= _LARGEST_READ_WHOLE or path.suffix.lower() in _DECODED_WHOLE
            if is_worthwhile and self._has_room(3 * area):
                return scene.read_all()
            scene.read(Window(0, 0, 1, 1))  # settles the stretch, which `info` then keeps
            self._stored[path] = scene.info
            return None

    def _file_for(self, path: Path, reduction: int) -> Path | None:
        if self._folder is None:
            return None
        status = path.stat()
        identity = ascii([str(path.resolve()), status.st_size, status.st_mtime_ns])
        digest = hashlib.sha256(identity.encode()).hexdigest()
        return self._folder / f"{digest[:24]}-{reduction}.npy"

    def _has_room(self, size: int) -> bool:
        return self._folder is not None and _free_bytes(self._folder) - size > self._reserved_bytes


class _Decoded(NamedTuple):
    """An array's place in its file: parsing the header again would cost more than a crop."""

    file: str
    offset: int
    shape: tuple[int, ...]

    def mapped(self) -> np.ndarray:
        return np.memmap(self.file, np.uint8, "r", self.offset, self.shape)


def _reduced(pixels: np.ndarray, reduction: int) -> np.ndarray:
    return np.asarray(Image.fromarray(pixels).reduce(reduction)) if reduction > 1 else pixels


def _free_bytes(folder: Path) -> int:
    existing = next(place for place in (folder, *folder.absolute().parents) if place.exists())
    return shutil.disk_usage(existing).free
