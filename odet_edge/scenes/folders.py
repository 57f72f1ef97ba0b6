"""Finding the scenes in folders, and keeping count of what is passed over."""

import os
import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from odet_edge.errors import MissingFileError, OptionError, SceneError
from odet_edge.files import StrPath
from odet_edge.scenes.band_files import BAND_SET_SUFFIX, band_sets
from odet_edge.scenes.mosaic import MosaicPath
from odet_edge.scenes.products import is_safe_folder, open_product
from odet_edge.scenes.sources import IMAGE_SUFFIXES, RESULT_MARK
from odet_edge.words import counted

_OTHER_RASTER_SUFFIXES = frozenset(
    ".asc .avif .cog .ecw .geotiff .gif .grb .grb2 .grib .grib2 .gtif .gtiff .h5 .hdf5 .heic .heif "
    ".j2k .jfif .jpe .jpx .jxl .kea .mbtiles .nc .nitf .nsf .pgm .pnm .ppm .sdat .sid .tga".split()
)
# Raw pixels, which are a raster only beside the header that describes them.
_HEADERS = {".rst": ".rdc", ".gri": ".grd"} | dict.fromkeys(
    ["", ".bil", ".bin", ".bip", ".bsq", ".dat", ".envi", ".flt", ".raw"], ".hdr"
)
_SIDECAR_ENDINGS = tuple(
    ".aux .aux.xml .grd .hdr .ige .imd .j2w .jgw .jpgw .msk .ovr .pgw .pngw .prj .rdc .rpb .rrd "
    ".tab .tfw .tifw .wld _rpc.txt".split()
)


@dataclass
class Listing:
    """The scenes under some paths, and what else was there."""

    scenes: list[Path] = field(default_factory=list)
    other_files: Counter[str] = field(default_factory=Counter)  # by suffix
    unreadable_folders: list[Path] = field(default_factory=list)

    def passed_over(self) -> str:
        """Such as "3 files that are not scenes (2 .txt, 1 .pdf)", or "" for nothing."""
        parts = []
        if count := self.other_files.total():
            kinds = [
                f"{n:,} {suffix or 'with no suffix'}"
                for suffix, n in self.other_files.most_common()
            ]
            what = "file that is not a scene" if count == 1 else "files that are not scenes"
            parts.append(f"{count:,} {what} ({_first_few(kinds)})")
        if count := len(self.unreadable_folders):
            names = _first_few([str(folder) for folder in self.unreadable_folders])
            parts.append(f"{counted(count, 'unreadable folder')} ({names})")
        return " and ".join(parts)


def find_scenes(paths: Iterable[StrPath]) -> list[Path]:
    """The paths, once each, with every folder replaced by the scenes at any depth in it.

    A product is one scene, and goes by its folder or its zip.
    """
    return list_scenes(paths).scenes


def mosaic_of(paths: Any) -> Path:
    """One scene that joins those under a path, or under a list of paths."""
    paths = list(paths) if isinstance(paths, list | tuple | Iterator) else [paths]
    if not all(isinstance(path, str | os.PathLike) for path in paths):
        raise OptionError("a mosaic is made of files and folders")
    return MosaicPath.of(find_scenes(paths))


def list_scenes(paths: Iterable[StrPath]) -> Listing:
    """`find_scenes`, with what it passes over."""
    listing = Listing()
    scenes: dict[str, Path] = {}
    for path in map(Path, paths):
        found = sorted(_scenes_under(path, listing)) if os.path.isdir(path) else [path]
        if not found:
            others = listing.passed_over()
            raise MissingFileError(f"{path} holds no images{f', only {others}' if others else ''}")
        for scene in found:
            scenes.setdefault(os.path.realpath(scene), scene)
    listing.scenes = list(scenes.values())
    return listing


def _scenes_under(top: Path, listing: Listing) -> Iterator[Path]:
    """Through links too, but for hidden files and our own results."""

    def note_unreadable(error: OSError) -> None:
        listing.unreadable_folders.append(Path(error.filename))

    visited = set()
    for parent, folders, names in os.walk(top, onerror=note_unreadable, followlinks=True):
        folder = Path(parent)
        real = os.path.realpath(parent)
        is_new = real not in visited
        visited.add(real)
        try:
            is_product = is_new and is_safe_folder(folder)
        except OSError as error:  # it can be listed, but not entered
            note_unreadable(error)
            is_new = is_product = False
        if is_product:
            yield _named(folder)
        if is_product or not is_new:
            folders.clear()
            continue
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__MACOSX")))
        files = [folder / name for name in sorted(names) if not name.startswith(".")]
        yield from _scenes_among([f for f in files if not f.stem.endswith(RESULT_MARK)], listing)


def _scenes_among(files: list[Path], listing: Listing) -> list[Path]:
    """The scenes that one folder's files make."""
    sets = band_sets(files)
    in_sets = {member for found in sets for member in found.members}
    scenes = []
    for file in files:
        if file in in_sets or file.name.lower().endswith(_SIDECAR_ENDINGS):
            continue
        if _is_scene(file) and not any(found.is_companion(file) for found in sets):
            scenes.append(file)
        else:
            listing.other_files[file.suffix.lower()] += 1
    if len(sets) == 1 and not scenes:
        return [_named(files[0].parent)]
    return scenes + [files[0].with_name(found.name + BAND_SET_SUFFIX) for found in sets]


def _is_scene(file: Path) -> bool:
    suffix = file.suffix.lower()
    if suffix in _HEADERS:
        header = _HEADERS[suffix]
        starts = str(file), str(file.with_suffix(""))
        return any(os.path.isfile(s + end) for s in starts for end in (header, header.upper()))
    if suffix == ".gpkg":
        return _has_tiles(file)
    if suffix == ".zip":
        return _holds_product(file)
    return suffix in IMAGE_SUFFIXES or suffix in _OTHER_RASTER_SUFFIXES


def _has_tiles(geopackage: Path) -> bool:
    """Most GeoPackages hold only vectors, as our results do."""
    query = "SELECT 1 FROM gpkg_contents WHERE data_type IN ('tiles', '2d-gridded-coverage')"
    try:
        address = f"{geopackage.absolute().as_uri()}?immutable=1"
        with closing(sqlite3.connect(address, uri=True)) as database:
            return database.execute(query).fetchone() is not None
    except sqlite3.Error:
        return True  # so that it is reported as damaged


def _holds_product(archive: Path) -> bool:
    try:
        with ExitStack() as resources:
            return open_product(archive, resources) is not None
    except SceneError:
        return True  # a download that was cut short must fail aloud


def _named(folder: Path) -> Path:
    """Results are named after their scene, and "." is no name."""
    return folder.resolve() if folder.name in ("", "..") else folder


def _first_few(items: list[str]) -> str:
    return ", ".join(items[:4] + ["..."] * (len(items) > 4))
