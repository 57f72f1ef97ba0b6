"""`odet-edge serve` and `odet-edge freeze`."""

from pathlib import Path

import click

from odet_edge.cli.console import say
from odet_edge.cli.shared import model_option, provider_option, threads_option
from odet_edge.detector import Detector
from odet_edge.errors import OdetError
from odet_edge.helper import freezing
from odet_edge.helper.parent import exit_with_parent
from odet_edge.helper.server import Server
from odet_edge.helper.streams import claim_streams


@click.command()
@model_option
@provider_option
@threads_option
def serve(model: str | None, provider: str, threads: int | None) -> None:
    """Keep a model loaded, and answer another program's requests.

    Requests are lines of JSON on standard input. Replies are lines of JSON on standard output.

    \b
    Example:
      echo '{"id":1,"method":"detect","path":"scene.tif"}' | odet-edge serve
    """
    requests, replies = claim_streams()
    exit_with_parent()
    server = Server(replies)
    try:
        detector = Detector(model, provider, threads)
        detector.network.warm_up()
    except OdetError as error:
        server.send(None, "error", message=str(error))
        raise
    server.serve(detector, requests)


@click.command()
@model_option
@click.option(
    "-o", "--output", required=True, type=Path, metavar="DIR", help="The folder to create."
)
@click.option(
    "--gdal/--no-gdal",
    default=True,
    help="--no-gdal makes a smaller app that reads no GeoTIFF: only PNG, JPEG and raw pixels.",
)
def freeze(model: str | None, output: Path, gdal: bool) -> None:
    """Package odet-edge and a model as an app that needs no Python.

    The app runs on the same operating system and CPU architecture as this machine.

    \b
    Example:
      odet-edge freeze -m sar-ships -o app
      app/odet-edge detect scene.tif
    """
    freezing.freeze(model, output, with_gdal=gdal)
    size = sum(path.lstat().st_size for path in output.rglob("*"))
    say(f"wrote {output / 'odet-edge'} ({size / 1e6:.0f} MB in all)")
