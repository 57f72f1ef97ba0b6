"""A model file running on ONNX Runtime."""

import logging
from collections.abc import Callable
from functools import lru_cache, partial
from math import ceil
from threading import Lock

import numpy as np

from odet_edge.errors import ModelError, ProviderError, one_line
from odet_edge.inference.model_file import INPUTS, OUTPUTS, ModelFile
from odet_edge.inference.network import Candidates, pad_to
from odet_edge.inference.providers import accelerated_session, cpu_session, providers_to_try

log = logging.getLogger(__name__)

_MOST_CPU_WINDOWS = 4  # each holds its own activations
_SMALL_MODEL_BYTES = 16 << 20
_ACCELERATOR_WINDOWS = 3  # one copied in, one computed, one in NMS


class OnnxNetwork:
    """Thread-safe. An accelerator has passed the model's known-answer test before it is used."""

    def __init__(self, model: ModelFile, provider: str, threads: int) -> None:
        self.model, self.provider, self._threads = model, provider, threads
        self._opening = Lock()
        if provider == "cpu":
            # Whole windows side by side beat one window split over the same cores, unless the
            # network is so large that it fills them anyway and memory matters more.
            is_small = len(model.graph) <= _SMALL_MODEL_BYTES
            self.concurrency = min(threads, _MOST_CPU_WINDOWS) if is_small else 1
            self._session = lru_cache(partial(cpu_session, model.graph))
            return
        if model.spec.precision == "int8":
            raise ProviderError(f"{provider} cannot run an INT8 model well: use a float export")
        self.concurrency = _ACCELERATOR_WINDOWS
        self._session = lru_cache(2)(partial(accelerated_session, model.graph, provider, threads))
        if failure := model.known_answer().failure(self, model.spec):
            raise ProviderError(f"{provider} fails the model's known-answer test: {failure}")

    def __call__(
        self, pixels: np.ndarray, score_threshold: float, alone: bool = True
    ) -> Candidates:
        if self.provider == "cpu":
            # Every caller works too, beside the session's own threads.
            variant = self._threads if alone else self._threads - self.concurrency + 1
        else:
            spec, side = self.model.spec, max(pixels.shape[:2])
            variant = ceil(side / spec.window) * spec.window if spec.free_windows else side
            pixels = pad_to(pixels, variant, variant)
        with self._opening:
            session = self._session(variant)
        values = pixels[None], np.array(score_threshold, np.float32)
        try:
            found = Candidates(*session.run(OUTPUTS, dict(zip(INPUTS, values, strict=True))))
        except Exception as error:  # ONNX Runtime's errors share no other base
            kind = ModelError if self.provider == "cpu" else ProviderError
            raise kind(f"{self.model.path} failed on {self.provider}: {one_line(error)}") from None
        if found.labels.max(initial=0) >= len(self.model.spec.classes):
            raise ModelError(f"{self.model.path} has more classes than its spec names")
        return found


def open_network(model_for: Callable[[str], ModelFile], asked: str, threads: int) -> OnnxNetwork:
    """The model on the provider that was asked for or, for "auto", on the best one that works."""
    *preferred, last = providers_to_try(asked)
    for provider in preferred:
        try:
            return OnnxNetwork(model_for(provider), provider, threads)
        except ProviderError as error:
            log.warning("%s; trying the next provider", error)
    return OnnxNetwork(model_for(last), last, threads)
