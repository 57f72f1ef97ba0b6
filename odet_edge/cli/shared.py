"""Options that several commands take."""

import click

from odet_edge.inference.providers import PROVIDERS

model_option = click.option(
    "-m",
    "--model",
    metavar="MODEL",
    help="An .onnx file from odet-export, or a bundled model: starter or sar-ships.  "
    "[default: starter]",
)
provider_option = click.option(
    "--provider",
    type=click.Choice(["auto", *PROVIDERS]),
    default="auto",
    help="The device that runs the model. auto tries CUDA, then CoreML, then the CPU.",
)
threads_option = click.option(
    "--threads", type=int, metavar="N", help="CPU threads.  [default: every core]"
)
overwrite_option = click.option(
    "--overwrite",
    is_flag=True,
    help="Replace an output file even if it was edited, or written by another program.",
)
