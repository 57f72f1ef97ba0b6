"""Spread a folder of scenes over a Dask cluster, and gather the objects into one file.

    python examples/dask_archive.py ARCHIVE objects.gpkg [SCHEDULER]

Workers need odet-edge and the same path to the archive. The model travels with the detector.
"""

import sys

from dask.distributed import Client

from odet_edge import Detector, OdetError
from odet_edge.formats import save
from odet_edge.scenes import find_scenes


def detect_or_explain(detector, scene):
    try:
        return detector.detect(scene)
    except OdetError as error:
        return str(error)


def detect_archive(client, folder):
    """Each scene's detections, in path order. Bad scenes are reported and left out."""
    detector = client.scatter(Detector(threads=1), broadcast=True)
    scenes = [path.absolute() for path in find_scenes([folder])]
    outcomes = client.gather([client.submit(detect_or_explain, detector, s) for s in scenes])
    for message in (outcome for outcome in outcomes if isinstance(outcome, str)):
        print(message, file=sys.stderr)
    return [outcome for outcome in outcomes if not isinstance(outcome, str)]


if __name__ == "__main__":
    archive, output, *scheduler = sys.argv[1:]
    with Client(*scheduler) as cluster:
        save(detect_archive(cluster, archive), output)
