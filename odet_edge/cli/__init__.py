"""The `odet-edge` command."""

import os

import click

from odet_edge.cli.console import Commands
from odet_edge.cli.convert import convert
from odet_edge.cli.detect import detect
from odet_edge.cli.embedding import freeze, serve
from odet_edge.cli.evaluate import evaluate
from odet_edge.cli.info import info
from odet_edge.cli.timing import bench
from odet_edge.version import __version__


@click.group(cls=Commands, commands=[detect, convert, evaluate, info, bench, serve, freeze])
@click.version_option(__version__, prog_name="odet-edge")
def main() -> None:
    """Detect objects as rotated boxes in satellite, aerial and drone images, offline.

    \b
    Examples:
      odet-edge detect scene.tif --preview scene.png
      odet-edge convert scene.detections.geojson -o report.html
    """
    # PROJ could download datum grids. Unlike a host program's, this process is ours to set.
    os.environ["PROJ_NETWORK"] = "OFF"
