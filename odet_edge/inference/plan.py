"""Which of a scene's windows to read, and which to search."""

import logging
from typing import NamedTuple

import numpy as np
import shapely

from odet_edge.area import Area
from odet_edge.errors import OptionError
from odet_edge.inference.tiling import Tile, Tiling
from odet_edge.options import Options
from odet_edge.scenes import Scene, Window
from odet_edge.spec import ModelSpec

log = logging.getLogger(__name__)

MOST_WINDOWS = 4_000_000
_ASKED_SINGLY = 16  # windows


class Plan(NamedTuple):
    read: list[Tile]  # in file order; those that are not searched only feed the coarse pass
    searched: set[Window]


def plan_tiles(scene: Scene, tiling: Tiling, spec: ModelSpec, options: Options) -> Plan:
    if scene.width * scene.height > MOST_WINDOWS * (tiling.size - tiling.overlap) ** 2:
        raise OptionError(f"{scene.name} would take over {MOST_WINDOWS:,} windows: split it")
    tiles = tiling.tiles(scene.width, scene.height)
    searched = {tile.window for tile in tiles}
    if options.aoi is None and options.exclude is None:
        return Plan(tiles, searched)

    area = Area(options.aoi, scene, options.exclude)
    searched = set(_touching(list(searched), area))
    if not searched:
        cause = "lies outside the aoi" if options.exclude is None else "has no area left to search"
        log.warning("%s %s", scene.name, cause)
    elif spec.coarse_pass:
        # A large object that is centred in the area may reach this far out of it.
        reach = spec.coarse_pass.factor * spec.coarse_pass.longest // 2
        return Plan(_within_reach(tiles, searched, reach, area), searched)
    return Plan([tile for tile in tiles if tile.window in searched], searched)


def _touching(windows: list[Window], area: Area) -> list[Window]:
    """Asking the area is slow, so whole halves of the scene are ruled out first, and so on."""
    if len(windows) <= _ASKED_SINGLY:
        return list(filter(area.touches, windows))
    bounds = np.array(windows)
    whole = Window(*bounds[:, :2].min(axis=0).tolist(), *bounds[:, 2:].max(axis=0).tolist())
    if not area.touches(whole):
        return []
    windows = sorted(windows, key=lambda w: w.left if whole.width > whole.height else w.top)
    middle = len(windows) // 2
    return _touching(windows[:middle], area) + _touching(windows[middle:], area)


def _within_reach(tiles: list[Tile], searched: set[Window], reach: int, area: Area) -> list[Tile]:
    grown = np.array([tile.window for tile in tiles]) + [-reach, -reach, reach, reach]
    tree = shapely.STRtree(shapely.box(*np.array(list(searched)).T))
    neighbours = np.unique(tree.query(shapely.box(*grown.T))[0])
    return [
        tiles[index]
        for index in neighbours
        if tiles[index].window in searched or area.touches(tiles[index].window.grown(reach))
    ]
