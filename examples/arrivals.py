"""What arrived and what left between two georeferenced scenes of one place.

    pip install geopandas
    python examples/arrivals.py BEFORE.tif AFTER.tif changes.geojson

An object that scores near the threshold is found on one date and missed on the other, though it
never moved. So an object has changed only if the other date has not even a weak box there.
"""

import sys

import geopandas
import pandas

from odet_edge import Detector
from odet_edge.formats.placement import footprint

WEAK_SCORE = 0.1
MISALIGNMENT = 3  # pixels by which the two scenes may be out of register


def changes(detector, before, after):
    """The objects that changed, with a column `change` of "left" or "arrived"."""
    results = [detector.detect(scene, score=WEAK_SCORE) for scene in (before, after)]
    if not all(found.is_georeferenced for found in results):
        raise ValueError("both scenes must be georeferenced")
    grounds = geopandas.GeoSeries([footprint(found.scene) for found in results], crs=4326)
    in_metres = grounds.estimate_utm_crs()
    seen_twice = grounds.to_crs(in_metres).intersection_all()
    tolerance = MISALIGNMENT * max(max(found.scene.pixel_size) for found in results)
    earlier, later = (as_frame(found).to_crs(in_metres) for found in results)

    def missing(objects, others):
        is_sure = objects.score >= detector.spec.score_threshold
        sure = objects[is_sure & objects.within(seen_twice)]
        matched, _ = others.sindex.query(sure.centroid, "dwithin", distance=tolerance)
        return sure.drop(sure.index[matched])

    left = missing(earlier, later).assign(change="left")
    arrived = missing(later, earlier).assign(change="arrived")
    return pandas.concat([left, arrived], ignore_index=True).to_crs(4326)


def as_frame(found):
    columns = None if len(found) else ["geometry", "class", "score"]
    return geopandas.GeoDataFrame.from_features(found, crs=4326, columns=columns)


if __name__ == "__main__":
    before, after, output = sys.argv[1:]
    changed = changes(Detector(), before, after)
    print(changed.value_counts(["change", "class"]).to_string() if len(changed) else "no change")
    with open(output, "x", encoding="utf-8") as file:  # "x" replaces nothing
        file.write(changed.to_json(drop_id=True))
