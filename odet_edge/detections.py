"""The objects found in one scene, as a user gets them: their data, and the ways to write it."""

from dataclasses import dataclass
from typing import Any

from odet_edge import formats
from odet_edge.detection_data import DetectionData
from odet_edge.files import StrPath
from odet_edge.formats.geojson import feature_collection


@dataclass(frozen=True, eq=False, repr=False)
class Detections(DetectionData):
    """Parallel arrays with a row per object, best first. Index it as you would an array."""

    @property
    def __geo_interface__(self) -> dict[str, Any]:
        """A GeoJSON FeatureCollection: in longitude and latitude, or else in pixels."""
        return feature_collection(self)

    def save(self, path: StrPath, *, overwrite: bool = False) -> None:
        """Write the format that the extension names: `docs/formats.md` lists them.

        Without `overwrite`, only our own unedited output is replaced.
        """
        formats.save([self], path, overwrite=overwrite)
