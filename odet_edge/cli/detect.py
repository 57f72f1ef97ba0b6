"""`odet-edge detect`."""

from contextlib import closing
from pathlib import Path
from typing import Any

import click
from tqdm import tqdm

from odet_edge.area import read_polygons
from odet_edge.cli.console import say
from odet_edge.cli.destinations import Destinations
from odet_edge.cli.shared import model_option, overwrite_option, provider_option, threads_option
from odet_edge.cli.totals import Totals, describe
from odet_edge.detections import Detections
from odet_edge.detector import Detector
from odet_edge.errors import OdetError, OptionError, OutputError
from odet_edge.inference.passes import Progress
from odet_edge.inference.side_by_side import Pending, side_by_side
from odet_edge.options import STRETCHES, UNITS, Options
from odet_edge.scenes import open_scene
from odet_edge.scenes.folders import list_scenes
from odet_edge.scenes.mosaic import MosaicPath
from odet_edge.words import counted


@click.command()
@click.argument("scenes", nargs=-1, required=True, metavar="SCENE...")
@model_option
@click.option(
    "-o",
    "--output",
    default=".",
    metavar="OUT",
    help="A .geojson, .json, .gpkg, .csv, .txt or .html file for all results, a folder for one "
    "file per scene, or - for standard output.  [default: the current folder]",
)
@click.option(
    "--score",
    type=float,
    metavar="S",
    help="Confidence threshold, from 0 to 1.  [default: the model's, for each class]",
)
@click.option(
    "--classes", metavar="A,B", help="Keep only these classes. `odet-edge info` lists them."
)
@click.option(
    "--preview",
    metavar="PNG",
    help="Also draw the boxes on this image. Give a folder for several scenes.",
)
@click.option(
    "--tile", type=int, metavar="PX", help="Largest tile size, in pixels.  [default: the model's]"
)
@click.option(
    "--overlap",
    type=int,
    metavar="PX",
    help="Overlap between tiles, in pixels.  [default: the model's]",
)
@click.option(
    "--gsd",
    type=float,
    metavar="M",
    help="Resample to this many metres per pixel before detecting.",
)
@click.option(
    "--scale",
    type=float,
    metavar="F",
    help="Resize by this factor before detecting. 1 turns automatic resampling off.",
)
@click.option(
    "--aoi",
    metavar="FILE",
    help="Area of interest: search only inside these polygons (GeoJSON, GeoPackage or Shapefile).",
)
@click.option(
    "--exclude", metavar="FILE", help="Drop the objects inside these polygons, such as a land mask."
)
@click.option("--length", metavar="MIN,MAX", help="Keep only objects of this length, in metres.")
@click.option("--mosaic", is_flag=True, help="Treat adjacent georeferenced files as one scene.")
@click.option(
    "--bands",
    metavar="3,2,1",
    help="The numbers of the red, green and blue bands, or of one band, counted from 1.",
)
@click.option(
    "--range",
    metavar="LO,HI",
    help="The pixel values to map to black and white.  [default: from the scene]",
)
@click.option(
    "--stretch",
    type=click.Choice(STRETCHES),
    default="auto",
    help="Scale pixel values as optical imagery or as radar.  [default: auto]",
)
@click.option(
    "--units",
    type=click.Choice(UNITS, case_sensitive=False),
    help="The units of radar pixel values.  [default: from the metadata, or guessed]",
)
@click.option(
    "--pixel-size",
    type=float,
    metavar="M",
    help="Metres per pixel, for an image that is not georeferenced.",
)
@click.option(
    "--height",
    type=float,
    metavar="M",
    help="Ground height in metres above the WGS 84 ellipsoid, for a scene with RPCs.",
)
@click.option(
    "--exhaustive", is_flag=True, help="Also search ground that looks empty at a low resolution."
)
@click.option(
    "--resume",
    is_flag=True,
    help="Skip the scenes that already have a result in the output folder.",
)
@overwrite_option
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
    """Detect objects in satellite, aerial or drone images.

    SCENE is an image (GeoTIFF, JPEG 2000, PNG, JPEG and others), a Sentinel-1 or Sentinel-2
    product, or a folder of them.

    \b
    Examples:
      odet-edge detect scene.tif --preview scene.png
      odet-edge detect S1A_IW_GRDH.zip -m sar-ships -o ships.gpkg
      odet-edge detect archive/ -o results/ --resume
    """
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

    def search(path: Path, progress: Progress | None, scenes_at_once: int) -> Detections:
        with open_scene(path, options) as scene:
            destinations.check(scene.info)
            return detector.run(scene, options, progress, scenes_at_once)

    wanted = [path for path in paths if not (resume and destinations.is_finished(path, record))]
    skipped = len(paths) - len(wanted)
    totals = Totals()
    failed = 0
    hidden = None if len(paths) > 1 else True  # None: unless this is a terminal
    with closing(side_by_side(search, wanted, detector.network.concurrency)) as pending:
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
        say(f"{describe(totals.classes)} in {counted(done, 'scene')}, by {engine}")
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
