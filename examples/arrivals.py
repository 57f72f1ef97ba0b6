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

WEAK_SCORE = 0.05  # a shift of a few pixels can take a small boat's score from 0.45 to under 0.1
MISALIGNMENT = 3  # pixels by which the two scenes may be out of register
LENGTH_RATIO = 2  # a van may change its class between dates, but a boat is not its harbor


def changes(detector, before, after):
    """The objects that changed, with a column `change` of "left" or "arrived"."""
    results = [detector.detect(scene, score=WEAK_SCORE) for scene in (before, after)]
    if not all(found.is_georeferenced for found in results):
        raise ValueError("both scenes must be georeferenced")
    footprints = geopandas.GeoSeries([footprint(found.scene) for found in results], crs=4326)
    utm = footprints.estimate_utm_crs()
    tolerance = MISALIGNMENT * max(max(found.scene.pixel_size) for found in results)
    # What touches the edge of one scene may be cut off in the other.
    common_area = footprints.to_crs(utm).intersection_all().buffer(-tolerance)
    earlier, later = (as_frame(found).to_crs(utm) for found in results)
    thresholds = dict(zip(detector.spec.classes, detector.spec.thresholds(), strict=True))

    def missing(objects, others):
        is_confident = objects.score >= objects["class"].map(thresholds)
        confident = objects[is_confident & objects.within(common_area)]
        return without_matches(confident, others, tolerance)

    left = missing(earlier, later).assign(change="left")
    arrived = missing(later, earlier).assign(change="arrived")
    return pandas.concat([left, arrived], ignore_index=True).to_crs(4326)


def without_matches(objects, others, tolerance):
    """The objects whose centre is near no other box of their class, or of about their length."""
    rows, other_rows = others.sindex.query(objects.centroid, "dwithin", distance=tolerance)
    ours = objects.iloc[rows].reset_index(drop=True)
    theirs = others.iloc[other_rows].reset_index(drop=True)
    is_same_class = ours["class"] == theirs["class"]
    is_similar_length = (ours.length_m / theirs.length_m).between(1 / LENGTH_RATIO, LENGTH_RATIO)
    return objects.drop(objects.index[rows[is_same_class | is_similar_length]])


def as_frame(found):
    columns = None if len(found) else ["geometry", "class", "score", "length_m"]
    return geopandas.GeoDataFrame.from_features(found, crs=4326, columns=columns)


if __name__ == "__main__":
    before, after, output = sys.argv[1:]
    changed = changes(Detector(), before, after)
    print(changed.value_counts(["change", "class"]).to_string() if len(changed) else "no change")
    with open(output, "x", encoding="utf-8") as file:  # "x" replaces nothing
        file.write(changed.to_json(drop_id=True))
