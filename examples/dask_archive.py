"""Spread a folder of scenes over a Dask cluster, and gather the objects into one file.

    python examples/dask_archive.py ARCHIVE objects.gpkg [SCHEDULER]

Workers need odet-edge and the same path to the archive. The model travels with the detector.
"""

import sys

from dask.distributed import Client

from odet_edge import Detector, OdetError
from odet_edge.formats import save
from odet_edge.scenes import find_scenes


def detect_archive(client, folder):
    """Each scene's detections, in the order of their paths. Bad scenes are reported and left out."""
    detector = client.scatter(Detector(threads=1), broadcast=True)
    scenes = [path.absolute() for path in find_scenes([folder])]
    results = []
    for future in [client.submit(Detector.detect, detector, scene) for scene in scenes]:
        try:
            results.append(future.result())
        except OdetError as error:
            print(error, file=sys.stderr)
    return results


if __name__ == "__main__":
    archive, output, *scheduler = sys.argv[1:]
    with Client(*scheduler) as cluster:
        save(detect_archive(cluster, archive), output)
