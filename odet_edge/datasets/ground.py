"""Which images show the same ground: by their georeference, their names, and their bytes."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import shapely

from odet_edge.datasets.extents import Extent, read_extent

_EARTH = "longitude and latitude"
# A tile's name ends in its place in the scene.
_TILE_NAMES = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        r"(?P<scene>.+)__[\d.]+__(?P<x>\d+)___(?P<y>\d+)",  # DOTA's devkit, MMRotate, Ultralytics
        r"(?P<scene>.+)_(?P<y>\d+)_\d+_(?P<x>\d+)_\d+",  # HRSID: top, bottom, left, right
        r"(?P<scene>.*?)[_-]?(?:x|c|col)(?P<x>\d+)[_-]?(?:y|r|row)(?P<y>\d+)",
        r"(?P<scene>.*?)[_-]?(?:y|r|row)(?P<y>\d+)[_-]?(?:x|c|col)(?P<x>\d+)",
        r"(?P<scene>.+)_(?P<x>-?\d{1,6})_(?P<y>-?\d{1,6})",
    )
]
# Roboflow saves several altered copies of `a.jpg`, each as `a_jpg.rf.<hash>.jpg`.
_ROBOFLOW_ENDING = re.compile(r"(_[a-z]+)?\.rf\.[0-9a-z]+$", re.IGNORECASE)
_LARGEST_GRID_STEP = 16  # places closer than this count rows and columns, not pixels
_SLIVER = 1e-3  # of a footprint's area: neighbouring tiles can share this much by rounding


class Ground:
    """Where a list of images lie. Methods take and give indices into that list.

    Footprints compare only within a frame: the Earth, or the scene that tiles were cut from.
    """

    def __init__(self, paths: Sequence[Path]) -> None:
        self.extents = [read_extent(path) for path in paths]
        self.footprints = np.full(len(paths), None, object)
        self._frames: dict[str, list[int]] = defaultdict(list)
        named = _tiles_by_scene(paths)
        for index, extent in enumerate(self.extents):
            if extent.georeference:
                self.footprints[index] = extent.footprint()
                self._frames[_EARTH].append(index)
        for scene, places in named.items():
            places = {i: place for i, place in places.items() if not self.extents[i].georeference}
            if places:
                self._frames[scene] = list(places)
                self.footprints[list(places)] = self._tile_footprints(places)

        self.copies = _groups(len(paths), _copies(paths))
        self._neighbours: list[set[int]] = [set() for _ in paths]
        for group in self.copies:
            for index in group:
                self._neighbours[index].update(group)
        for index, other in self._overlaps():
            self._neighbours[index].add(other)
        self.scenes = _groups(len(paths), [*self._neighbours, *named.values()])

    def overlapping(self, indices: Iterable[int]) -> list[int]:
        """The other images that share ground with any of these."""
        own = set(indices)
        return sorted({other for index in own for other in self._neighbours[index]} - own)

    def sweeps(self, scene: Sequence[int]) -> Iterator[list[int]]:
        """A scene's tiles from left to right, from right to left, and so on for up and down."""
        members = set(scene)
        frames = ([index for index in frame if index in members] for frame in self._frames.values())
        tiles = np.array(max(frames, key=len, default=[]), int)
        if len(tiles) < 2:
            return
        x, y = shapely.get_coordinates(shapely.centroid(self.footprints[tiles])).T
        # A grid is seldom square to north, and a column must still come as one.
        side = np.sqrt(np.median(shapely.area(self.footprints[tiles])))
        for along, across in ((x, y), (-x, y), (y, x), (-y, x)):
            rank = np.round((along - along.min()) / side * 4)
            yield tiles[np.lexsort((across, rank))].tolist()

    def _tile_footprints(self, places: dict[int, tuple[int, int]]) -> np.ndarray:
        corners = np.array(list(places.values()), float)
        steps = np.concatenate([np.diff(np.unique(axis)) for axis in corners.T])
        if len(steps) and np.median(steps) < _LARGEST_GRID_STEP:
            sides = np.full(len(corners), 2)  # such tiles often overlap by up to half
        else:
            # The longer side, as a name does not say whether x or y comes first.
            sides = np.array([_long_side(self.extents[index]) for index in places])
        return shapely.box(*corners.T, *(corners.T + sides))

    def _overlaps(self) -> Iterator[tuple[int, int]]:
        for frame in self._frames.values():
            footprints = self.footprints[frame]
            a, b = shapely.STRtree(footprints).query(footprints, "intersects")
            shared = shapely.area(shapely.intersection(footprints[a], footprints[b]))
            areas = shapely.area(footprints)
            overlap = shared > _SLIVER * np.minimum(areas[a], areas[b])
            yield from ((frame[i], frame[j]) for i, j in zip(a[overlap], b[overlap], strict=True))


def _long_side(extent: Extent) -> int:
    return max(extent.width, extent.height)


def _tiles_by_scene(paths: Sequence[Path]) -> dict[str, dict[int, tuple[int, int]]]:
    scenes: dict[str, dict[int, tuple[int, int]]] = defaultdict(dict)
    stems = [_ROBOFLOW_ENDING.sub("", path.stem) for path in paths]
    for index, stem in enumerate(stems):
        if match := next(filter(None, (name.fullmatch(stem) for name in _TILE_NAMES)), None):
            scenes[match["scene"]][index] = int(match["x"]), int(match["y"])
    for index, stem in enumerate(stems):
        if stem in scenes:  # the whole scene, beside its tiles
            scenes[stem][index] = 0, 0
    return scenes


def _copies(paths: Sequence[Path]) -> list[list[int]]:
    """Groups of files with the same bytes, and of Roboflow's copies of one image."""
    by_size = defaultdict(list)
    groups = defaultdict(list)
    for index, path in enumerate(paths):
        by_size[path.stat().st_size].append(index)
        if (original := _ROBOFLOW_ENDING.sub("", path.stem)) != path.stem:
            groups[original].append(index)
    for indices in by_size.values():
        for index in indices if len(indices) > 1 else ():
            with paths[index].open("rb") as file:
                groups[hashlib.file_digest(file, "sha256").hexdigest()].append(index)
    return list(groups.values())


def _groups(count: int, links: Iterable[Iterable[int]]) -> list[list[int]]:
    """The connected groups of `range(count)`, where each of `links` joins all its members."""
    parents = list(range(count))

    def root(index: int) -> int:
        while parents[index] != index:
            parents[index] = parents[parents[index]]
            index = parents[index]
        return index

    for link in links:
        roots = [root(index) for index in link]
        for other in roots:
            parents[other] = roots[0]
    groups = defaultdict(list)
    for index in range(count):
        groups[root(index)].append(index)
    return list(groups.values())
