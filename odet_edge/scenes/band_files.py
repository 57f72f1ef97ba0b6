"""Files that differ only by a band's name, as Sentinel-2, Landsat and radar services deliver."""

import os
import re
import zipfile
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path

from odet_edge.errors import OdetError
from odet_edge.scenes.metadata import COLOURS, POLARISATIONS

Member = Path | zipfile.Path

# One set among other scenes in a folder goes by a path that is no file: its name with this suffix.
BAND_SET_SUFFIX = ".bands"

_BAND_FILE = re.compile(
    r"(?P<before>(?:.*[^a-z0-9])?)"
    r"(?P<band>b\d\d?a?|band_?\d\d?|red|green|blue|nir\d*|swir\d*|vv|vh|hh|hv)"
    r"(?:_(?P<metres>\d+)m)?(?P<after>(?:[^a-z0-9].*)?)\.(?:tiff?|jp2|img)",
    re.IGNORECASE,
)
# What else comes with the bands: quality masks, angles and previews.
_COMPANION = re.compile(
    r"(b?qa|s[rt]|tci|scl|aot|wvp|pvi|thumb|[sv][az]a|rgb|ls_map|inc_map|dem|area|mask)(?![a-z])",
    re.IGNORECASE,
)
_EARLY_LANDSAT = re.compile(r"L[TE]0?[457]", re.IGNORECASE)  # whose blue is band 1, not band 2


@dataclass(frozen=True)
class BandSet:
    name: str  # the files' own, less the band
    images: tuple[Member, ...]  # to be shown
    roles: tuple[str, ...]
    members: tuple[Member, ...]  # the files of all its bands
    prefix: str

    def is_companion(self, file: Member) -> bool:
        """Whether a file that is none of the bands came with them."""
        prefix = self.prefix.removesuffix("SR_")
        return file.name.startswith(prefix) and bool(_COMPANION.match(file.name, len(prefix)))


def band_sets(files: Iterable[Member]) -> list[BandSet]:
    """The sets among one folder's files that have true colour, or two polarisations."""
    groups: dict[tuple[str, str], list[tuple[int, str, Member]]] = defaultdict(list)
    for file in files:
        if match := _BAND_FILE.fullmatch(file.name):
            band = re.sub(r"^b(and_?)?0?(?=\d)", "b", match["band"].lower())
            groups[match["before"], match["after"]].append((int(match["metres"] or 0), band, file))
    sets = []
    for (before, after), members in groups.items():
        coarsest_first = sorted(members, key=lambda member: -member[0])
        by_band = {band: file for _, band, file in coarsest_first}
        shown, roles = _bands_to_show(by_band, before)
        if shown and _share_a_grid([by_band[band] for band in shown]):
            name = (before[:-1] + after).strip("_-. ") or "scene"
            images = tuple(by_band[band] for band in shown[: len(roles)])
            sets.append(BandSet(name, images, roles, tuple(m[2] for m in members), before))
    return sets


def band_set_at(path: Path) -> BandSet | None:
    """The set that a path with `BAND_SET_SUFFIX` stands for."""
    folder = path.absolute().parent
    if not os.path.isdir(folder):
        return None
    return _named_sets(folder, folder.stat().st_mtime_ns).get(path.stem)


@lru_cache(maxsize=4)  # or each of a folder's scenes would open all the others
def _named_sets(folder: Path, modified: int) -> dict[str, BandSet]:
    return {found.name: found for found in band_sets(sorted(folder.iterdir()))}


def _bands_to_show(bands: Iterable[str], prefix: str) -> tuple[Sequence[str], tuple[str, ...]]:
    """The bands that make it a set, and the roles of the first of them, which are shown."""
    numbered = ("b3", "b2", "b1") if _EARLY_LANDSAT.match(prefix) else ("b4", "b3", "b2")
    for colours in (COLOURS, numbered):
        if set(colours) <= set(bands):
            return colours, COLOURS
    polarisations = [name for name in POLARISATIONS if name in set(bands)]
    return (polarisations, (polarisations[0],)) if len(polarisations) > 1 else ((), ())


def _share_a_grid(files: Sequence[Member]) -> bool:
    """Whether these are single bands of one scene: B2, B3 and B4 can also be a map's sheets."""
    if find_spec("rasterio") is None:
        return False
    from odet_edge.scenes.gdal_raster import GdalRaster

    try:
        with ExitStack() as resources:
            rasters = [GdalRaster(file, resources) for file in files]
    except (OdetError, OSError):  # a damaged band fails its scene, with the cause
        return True
    grids = {
        (r.width, r.height, len(r.roles), r.georeference and r.georeference.key) for r in rasters
    }
    return len(grids) == 1 and len(rasters[0].roles) <= 2
