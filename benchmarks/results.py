"""Writing, loading, filtering and evaluating 1,000,000 detections, beside the time to find them."""

import sys
from contextlib import chdir
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import shapely

from benchmarks.scenes import mosaic, write_geotiff
from benchmarks.timing import once, race
from odet_edge import Detector, load
from odet_edge.datasets import LabelledImage
from odet_edge.evaluation import summarize
from odet_edge.selection import select

SIDE = 4096


def repeated(found, count):
    """As if the scene went on in both directions."""
    copy, rows = np.divmod(np.arange(count), len(found))
    many = found[rows]
    many.boxes[:, :2] += SIDE * np.column_stack(np.divmod(copy, 20))
    return replace(many, scores=np.random.default_rng(0).random(count, "f4"))


def main(images):
    with TemporaryDirectory() as folder, chdir(folder):
        detect = partial(
            Detector(provider="cpu").detect, write_geotiff("a.tif", mosaic(images, SIDE))
        )
        found, each = detect(), race({"scene": detect}, 5)["scene"]
        for count in (100_000, 1_000_000):
            many, detecting = repeated(found, count), each * count / len(found)
            names, boxes = np.array(many.class_names)[many.labels], many.boxes + [1, 1, 0, 0, 0]
            truth = LabelledImage(Path("a.tif"), boxes, names, np.zeros(count, bool))
            suffixes = (".geojson", ".json", ".gpkg", ".csv", ".txt", ".html")
            work = {suffix: partial(many.save, f"found{suffix}") for suffix in suffixes}
            work |= {f"load {suffix}": partial(load, f"found{suffix}") for suffix in suffixes[:4]}
            port = shapely.multipoints(many.lonlat).convex_hull
            land = port.centroid.buffer(port.length / 20)
            work["filter"] = partial(select, many, port, land, (3, 400))
            work["evaluation"] = partial(summarize, many.class_names, [(many, truth)])
            print(
                f"{count:,} detections, which take {detecting / 1000:.1f} s to find at this density"
            )
            for name, call in work.items():
                spent = once(call)
                print(f"  {name:<14}{spent / 1000:8.2f} s {spent / detecting:6.1%}", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
