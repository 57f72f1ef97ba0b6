"""Keeping the objects that were asked for, in a search and in saved results alike."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from odet_edge.area import Polygons, no_georeference
from odet_edge.detections import Detections
from odet_edge.errors import OptionError
from odet_edge.geometry.earth import lonlat_bounds
from odet_edge.options import parse_length
from odet_edge.scenes import SceneInfo


def select(
    found: Detections,
    aoi: Any = None,
    exclude: Any = None,
    length: Sequence[float] | str | None = None,
) -> Detections:
    """The objects centred in `aoi` and not in `exclude`, whose metres are within `length`.

    Named polygons in `aoi` set each object's `zone`. With no limits, this costs nothing:

        return select(Detections(...), options.aoi, options.exclude, options.length)
    """
    if length is not None:
        shortest, longest = parse_length(length)
        if (metres := found.length_m) is None:
            raise _no_metres(found.scene)
        metres = metres.round(3)  # as they are written, so that the limits agree with the file
        found = found[(metres >= shortest) & (metres <= longest)]
    if aoi is None and exclude is None:
        return found
    if (lonlat := found.lonlat) is None:
        raise no_georeference(found.scene.name)
    if not len(found):
        return found
    bounds = lonlat_bounds(lonlat)
    is_kept = np.ones(len(found), bool)
    if aoi is not None:
        zones = Polygons(aoi, bounds)
        is_kept &= zones.contains(lonlat)
        if (names := zones.names_at(lonlat)) is not None:
            found = replace(found, columns=found.columns | {"zone": names})
    if exclude is not None:
        is_kept &= ~Polygons(exclude, bounds).contains(lonlat)
    return found[is_kept]


def require_metres(scene: SceneInfo) -> None:
    """Call this before a search that has a `length`, to fail before the work."""
    if scene.georeference is None and scene.pixel_size is None:
        raise _no_metres(scene)


def _no_metres(scene: SceneInfo) -> OptionError:
    return OptionError(
        f"length is in metres, and {scene.name} is not georeferenced: detect with --pixel-size"
    )
