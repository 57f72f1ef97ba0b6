"""Telling scenes apart, and knowing one again after it has been moved or changed."""

import hashlib
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

# Reading a whole scene would cost as much as searching it.
_SAMPLES = 8
_SAMPLE_BYTES = 16 << 10
# What QGIS and GDAL leave in an .aux.xml after only looking at a scene.
_STATISTICS = re.compile(
    rb'<Histograms>.*?</Histograms>|<MDI key="STATISTICS_.*?</MDI>'
    rb"|</?(PAMDataset|PAMRasterBand|Metadata)\b[^>]*>",
    re.DOTALL,
)


def fingerprint(files: Sequence[Path]) -> str | None:
    """Identifies a scene wherever it is kept, by its first file's size and samples of its bytes."""
    try:
        return _digest(_samples(files[0])) if files else None
    except OSError:
        return None


def version(scene_files: Sequence[Path]) -> str | None:
    """Changes when any of the files does, to an older date too, and not when they are moved."""
    if not scene_files:
        return None
    try:
        return _digest(
            part
            for path in scene_files
            if not _holds_only_statistics(path)
            for part in (*_samples(path), b"%d" % (path.stat().st_mtime_ns // 1000))
        )
    except OSError:
        return None


def content_hash(files: Sequence[Path]) -> str:
    digests = []
    for path in files:
        with path.open("rb") as file:
            digests.append(hashlib.file_digest(file, "sha256").digest())
    return _digest(digests)


def relative_location(scene: Path, folder: Path) -> str | None:
    """The way from a result's folder to its scene, which does not name the user's home."""
    scene = Path(os.path.realpath(scene))
    folder = folder.resolve()
    home = Path(os.path.expanduser("~"))
    if scene.is_relative_to(home) and not folder.is_relative_to(home) and home.name:
        return ("~" / scene.relative_to(home)).as_posix()
    try:
        way = Path(os.path.relpath(scene, folder)).as_posix()
    except ValueError:  # on another Windows drive
        return None
    return f"./{way}" if way.startswith("~") else way


def resolve_location(location: str, folder: Path) -> Path:
    """The inverse of `relative_location`."""
    return Path(os.path.realpath(folder.resolve() / os.path.expanduser(location)))


def _samples(path: Path) -> list[bytes]:
    size = path.stat().st_size
    with path.open("rb") as file:
        if size <= _SAMPLES * _SAMPLE_BYTES:
            return [file.read()]
        samples = [b"%d" % size]
        for index in range(_SAMPLES):
            file.seek((size - _SAMPLE_BYTES) * index // (_SAMPLES - 1))
            samples.append(file.read(_SAMPLE_BYTES))
    return samples


def _holds_only_statistics(path: Path) -> bool:
    return path.name.endswith(".aux.xml") and not _STATISTICS.sub(b"", path.read_bytes()).strip()


def _digest(parts: Iterable[bytes]) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part)
    return digest.hexdigest()[:16]
