"""`odet-edge detect`."""

from contextlib import closing
from pathlib import Path
from typing import Any

import click
from tqdm import tqdm

from odet_edge.cli.console import say
from odet_edge.cli.destinations import Destinations
from odet_edge.cli.shared import model_option, provider_option, threads_option
from odet_edge.cli.totals import Totals, describe
from odet_edge.detections import Detections
from odet_edge.detector import Detector
from odet_edge.errors import OdetError, OptionError, OutputError
from odet_edge.inference.pipeline import Progress
from odet_edge.inference.side_by_side import Pending, side_by_side
from odet_edge.options import STRETCHES, UNITS, Options
from odet_edge.scenes import open_scene
from odet_edge.scenes.area import read_polygons
from odet_edge.scenes.folders import list_scenes
from odet_edge.scenes.mosaic import MosaicPath


@click.command()
@click.argument("scenes", nargs=-1, required=True, metavar="SCENE...")
@model_option
@click.option(
    "-o",
    "--output",
    default=".",
    metavar="OUT",
    help="A .geojson, .json, .gpkg, .csv, .txt or .html file for all scenes, a folder for a file "
    "each, or - for standard output.  [default: this folder]",
)
@click.option("--score", type=float, metavar="S", help="Score threshold.  [default: the model's]")
@click.option("--classes", metavar="A,B", help="Keep only these classes.")
@click.option("--preview", metavar="PNG", help="Draw the boxes. A folder for several scenes.")
@click.option("--tile", type=int, metavar="PX", help="Largest window.  [default: the model's]")
@click.option("--overlap", type=int, metavar="PX", help="Between windows.  [default: the model's]")
@click.option("--gsd", type=float, metavar="M", help="Work at this many metres per pixel.")
@click.option("--scale", type=float, metavar="F", help="Work at F times the native resolution.")
@click.option("--aoi", metavar="FILE", help="Search only in these polygons, which name zones.")
@click.option("--exclude", metavar="FILE", help="Leave out these polygons, such as the land.")
@click.option("--length", metavar="MIN,MAX", help="Keep objects of this length, in metres.")
@click.option("--mosaic", is_flag=True, help="Search georeferenced files as one scene.")
@click.option("--bands", metavar="3,2,1", help="The red, green and blue bands, or a single one.")
@click.option("--range", metavar="LO,HI", help="The values that are black and white.")
@click.option("--stretch", type=click.Choice(STRETCHES), default="auto", help="The kind of sensor.")
@click.option("--units", type=click.Choice(UNITS, case_sensitive=False), help="Of radar pixels.")
@click.option("--pixel-size", type=float, metavar="M", help="Of a scene with no georeference.")
@click.option("--height", type=float, metavar="M", help="Of the ground, for a scene with RPCs.")
@click.option("--resume", is_flag=True, help="Skip scenes already finished in the output folder.")
@click.option("--overwrite", is_flag=True, help="Replace files that are edited, or not ours.")
@provider_option
@threads_option
def detect(
    scenes: tuple[str, ...],
    model: str | None,
    output: str,
    preview: str | None,
    mosaic: bool,
    resume: bool,
    overwrite: bool,
    provider: str,
    threads: int | None,
    **settings: Any,
) -> None:
    """Find objects in images, rasters, products or folders of them."""
    options = Options(**settings)
    listing = list_scenes(scenes)
    paths = [MosaicPath.of(listing.scenes)] if mosaic else listing.scenes
    detector = Detector(model, provider, threads)
    record = detector.record(options)
    other_inputs = [detector.network.model.path]
    for layer in (options.aoi, options.exclude):
        if layer is not None:
            read_polygons(layer)  # a bad file fails once, not once a scene
            other_inputs.append(Path(layer))
    destinations = Destinations(output, preview, paths, other_inputs, overwrite=overwrite)
    if resume and destinations.folder is None:
        raise OptionError("--resume needs a folder for -o, where each scene has its own file")

    def search(path: Path, progress: Progress | None, alone: bool) -> Detections:
        with open_scene(path, options) as scene:
            destinations.check(scene.info)
            return detector.run(scene, options, progress, alone)

    wanted = [path for path in paths if not (resume and destinations.is_finished(path, record))]
    skipped, threads = len(paths) - len(wanted), min(len(wanted), detector.network.concurrency)
    totals = Totals()
    failed, hidden = 0, None if len(paths) > 1 else True
    with closing(side_by_side(search, wanted, threads or 1)) as pending:
        for path, result in tqdm(
            pending, total=len(wanted), unit="scene", leave=False, disable=hidden
        ):
            try:
                found = _with_window_bar(result)
                _deliver(path, found, destinations)
                totals.add(found)
            except OutputError:
                raise  # the next scene would meet the same full disk
            except OdetError as error:
                say(f"error: {error}")
                failed += 1

    if written := destinations.finish():
        say(f"wrote {written}")
    if done := len(paths) - failed - skipped:
        engine = f"{record['model']['name']} on {detector.provider}"
        say(f"{describe(totals.classes)} in {done:,} scene{'s' * (done != 1)}, by {engine}")
        for line in totals.zone_lines():
            say(line)
    if skipped:
        say(f"{skipped:,} of {len(paths):,} scenes were already finished")
    if failed and len(paths) > 1:
        say(f"{failed:,} of {len(paths):,} scenes failed")
    if others := listing.passed_over():
        say(f"passed over {others}")
    if failed:
        raise SystemExit(1)


def _with_window_bar(result: Pending) -> Detections:
    with tqdm(unit="window", leave=False, disable=None, delay=0.2) as bar:

        def advance(done: int, total: int) -> None:
            bar.total = total
            bar.update(done - bar.n)

        return result(advance)


def _deliver(path: Path, found: Detections, destinations: Destinations) -> None:
    written = destinations.add(path, found)
    if found.scene.georeference is None:
        say(f"{path} is not georeferenced, so its boxes are in pixel coordinates")
    say(f"{path}: {describe(found.counts())}{f' -> {written}' if written else ''}")
