"""Our own results in pixel coordinates, as labels. Those on the ground are vector layers."""

from pathlib import Path

import numpy as np

from odet_edge.datasets.labels import Outline
from odet_edge.errors import DatasetError
from odet_edge.loading import load

OWN_SUFFIXES = (".json", ".gpkg")


def is_ours(path: Path) -> bool:
    """Whether it is a JSON file or a GeoPackage with the record of a run."""
    return path.suffix.lower() in OWN_SUFFIXES and b'"generator": "odet-edge' in path.read_bytes()


def read_own_results(path: Path) -> dict[str, list[Outline]]:
    """Each scene's objects, by its path if that is still known, or else by its name."""
    outlines = {}
    for found in load(path):
        name = str(found.scene.path or found.scene.name)
        corners = found.corners().reshape(-1, 8)
        if name in outlines:
            raise DatasetError(f"{path} holds two scenes called {name}")
        if np.isnan(corners).any():
            raise DatasetError(f"{path} does not say where on {name} its objects lie")
        names = [found.class_names[label] for label in found.labels]
        outlines[name] = list(map(Outline, corners.tolist(), names))
    return outlines
