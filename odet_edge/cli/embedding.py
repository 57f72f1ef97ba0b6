"""`odet-edge serve` and `odet-edge freeze`."""

import os
import sys
from contextlib import suppress
from pathlib import Path

import click

from odet_edge.cli.console import say
from odet_edge.cli.shared import model_option, provider_option, threads_option
from odet_edge.detector import Detector
from odet_edge.errors import OdetError
from odet_edge.helper import freezing
from odet_edge.helper.server import Server, claim_stdout


@click.command()
@model_option
@provider_option
@threads_option
def serve(model: str | None, provider: str, threads: int | None) -> None:
    """Answer JSON-lines requests on standard input and output."""
    server = Server(claim_stdout())
    try:
        detector = Detector(model, provider, threads)
    except OdetError as error:
        server.send(None, "error", message=str(error))
        raise
    if sys.platform == "linux":
        import fcntl

        with suppress(OSError):  # a megapixel would take fifty turns through the default pipe
            fcntl.fcntl(0, fcntl.F_SETPIPE_SZ, 1 << 20)
    # Not sys.stdin: Python aborts at exit if a thread is still reading that.
    server.serve(detector, os.fdopen(os.dup(0), "rb", buffering=1 << 20))


@click.command()
@model_option
@click.option("-o", "--output", required=True, type=Path, metavar="DIR", help="A new folder.")
@click.option("--gdal/--no-gdal", default=True, help="Without GDAL it reads PNG, JPEG and pixels.")
def freeze(model: str | None, output: Path, gdal: bool) -> None:
    """Freeze this command and a model into a folder that needs no Python."""
    freezing.freeze(model, output, with_gdal=gdal)
    size = sum(path.lstat().st_size for path in output.rglob("*"))
    say(f"wrote {output / 'odet-edge'} ({size / 1e6:.0f} MB in all)")
