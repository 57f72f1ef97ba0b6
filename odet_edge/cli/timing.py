"""`odet-edge bench`."""

from statistics import median
from time import perf_counter

import click
import numpy as np

from odet_edge.cli.shared import threads_option
from odet_edge.detector import Detector
from odet_edge.errors import ProviderError
from odet_edge.inference.model_file import ModelFile, locate
from odet_edge.inference.providers import PROVIDERS, providers_to_try

_SIDE = 1024  # px: the size that other detectors quote
_SECONDS = 2  # for each provider
_FEWEST_RUNS = 3  # for a median, however slow the model


@click.command()
@click.argument("model", required=False)
@threads_option
def bench(model: str | None, threads: int | None) -> None:
    """Check and time a model on this machine's CPU and GPU.

    On each device, the model must reproduce the boxes that are stored in its file. MODEL is an
    .onnx file or a bundled model. It is the starter by default.

    \b
    Example:
      odet-edge bench sar-ships --threads 2
    """
    failed = False
    for provider in providers_to_try("auto"):
        precision = ModelFile.read(locate(model, provider)).spec.precision
        if precision not in PROVIDERS[provider].precisions:
            click.echo(f"{provider:<7} skipped: {precision.upper()} models are for the CPU")
            continue
        try:
            outcome = _measure(Detector(model, provider, threads))
        except ProviderError as error:
            outcome = f"FAILED: {error}"
            failed = True
        click.echo(f"{provider:<7} {outcome}")
    raise SystemExit(int(failed))


def _measure(detector: Detector) -> str:
    model = detector.network.model
    network = detector.network
    answer = model.known_answer()
    if failure := answer.failure(network, model.spec):
        raise ProviderError(f"{model.path.name} fails its known-answer test: {failure}")
    side = min(_SIDE, model.spec.window)
    repeats = [side // length + 1 for length in answer.pixels.shape[:2]]
    window = np.tile(answer.pixels, (*repeats, 1))[:side, :side].copy()
    times: list[float] = []
    while len(times) < _FEWEST_RUNS or sum(times) < _SECONDS:
        started = perf_counter()
        detector.detect(window)
        times.append(perf_counter() - started)
    return (
        f"{model.path.name} passes its known-answer test; {1000 * median(times):.1f} ms from a "
        f"{side} px window to boxes (median of {len(times)})"
    )
