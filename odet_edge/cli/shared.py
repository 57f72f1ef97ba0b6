"""Options that several commands take."""

import click

from odet_edge.inference.providers import PROVIDERS

model_option = click.option(
    "-m", "--model", metavar="MODEL", help="A file or a bundled model.  [default: starter]"
)
provider_option = click.option(
    "--provider",
    type=click.Choice(["auto", *PROVIDERS]),
    default="auto",
    help="auto tries CUDA, then CoreML, then the CPU.",
)
threads_option = click.option(
    "--threads", type=int, metavar="N", help="CPU threads.  [default: every core]"
)
