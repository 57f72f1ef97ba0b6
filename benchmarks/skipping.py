"""Skipping empty ground: what it gains on open sea, and what it loses on labelled images."""

from contextlib import chdir
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import click
import numpy as np

from benchmarks.interfaces import each_interface, helper
from benchmarks.scenes import GRD_SHAPE, open_sea, radar_sea, write_geotiff
from benchmarks.timing import race, report
from odet_edge import Detector, rotated_iou
from odet_edge.datasets import read_dataset
from odet_edge.scenes import open_scene

LABELLED_SETS = ("dota-tiles", "hrsc", "sentinel2", "nwpu", "pleiades", "drone")
FOUND_IOU = 0.3  # some sets have only upright labels


def on_open_sea(detector, corpus, data):
    from benchmarks.scene import export_yolo, yolo_contenders  # which takes seconds to import

    pixels = open_sea(corpus / "sea/val/images", data / "rasters/marina.tif", 8192)
    path = write_geotiff("sea.tif", pixels)
    with helper() as process:
        ours = each_interface(detector, process, path)
        others = {"Python, exhaustive": partial(detector.detect, path, exhaustive=True)}
        others |= yolo_contenders(*export_yolo(), pixels)
        counts = len(ours["Python"]()), len(others["Python, exhaustive"]())
        title = "8192 px of sea: {:,} objects, or {:,} if exhaustive".format(*counts)
        report(title, race(ours | others, 3), list(ours))


def lost_objects(detector, dataset):
    """The labelled objects that only an exhaustive search finds, and all that it finds."""
    lost = found = 0
    for image in read_dataset(dataset, "val"):
        with open_scene(image.path) as scene:
            # An image of one tile is always searched whole, so each is cut into at least two.
            tile = min(detector.spec.window, max(scene.width, scene.height) // 2 + 64)
        with_skipping, exhaustive = (
            rotated_iou(image.boxes, result.boxes).max(axis=1, initial=0) > FOUND_IOU
            for result in (
                detector.detect(image.path, tile=tile),
                detector.detect(image.path, tile=tile, exhaustive=True),
            )
        )
        lost += int((exhaustive & ~with_skipping).sum())
        found += int(exhaustive.sum())
    return lost, found


def lone_ship(detector):
    ship = 17_003, 9_001
    path = write_geotiff("grd.tif", radar_sea(GRD_SHAPE, [ship]), metres=10, tiled=False)
    found = detector.detect(path)
    distances = np.hypot(*(found.boxes[:, :2] - ship).T)
    print(f"one 8 px ship in a full-size GRD: {len(found)} boxes, {(distances < 4).sum()} on it")


@click.command()
@click.argument("corpus", type=click.Path(path_type=Path, resolve_path=True))
@click.argument("data", type=click.Path(path_type=Path, resolve_path=True))
def main(corpus, data):
    detector = Detector(provider="cpu")
    with TemporaryDirectory() as folder, chdir(folder):
        on_open_sea(detector, corpus, data)
        lone_ship(detector)
    for dataset in (*(corpus / name for name in LABELLED_SETS), data / "ssdd"):
        print("{}: loses {} of {:,} objects".format(dataset.name, *lost_objects(detector, dataset)))


if __name__ == "__main__":
    main()
