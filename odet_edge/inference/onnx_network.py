"""A model file running on ONNX Runtime."""

from __future__ import annotations  # a half-installed ONNX Runtime has none of its classes

import logging
from collections.abc import Callable
from functools import partial
from math import ceil
from threading import Semaphore

import numpy as np
import onnxruntime as ort

from odet_edge.errors import ModelError, ProviderError, one_line
from odet_edge.inference.model_file import INPUTS, OUTPUTS, ModelFile
from odet_edge.inference.network import Candidates, Network, pad_to
from odet_edge.inference.providers import PROVIDERS, providers_to_try
from odet_edge.inference.sessions import SessionCache, accelerated_session, cpu_session
from odet_edge.inference.workers import Workers

log = logging.getLogger(__name__)

_SMALL_MODEL_BYTES = 16 << 20
_ACCELERATOR_WINDOWS = 3  # one copied in, one computed, one in NMS
_ACCELERATOR_SESSIONS = 2  # for the last two window sizes
_CPU_SESSIONS = 3  # for one window, for a few, and for a window on every core


class OnnxNetwork:
    """Thread-safe. An accelerator has passed the model's known-answer test before it is used."""

    def __init__(self, model: ModelFile, provider: str, threads: int) -> None:
        self.model = model
        self.provider = provider
        self.concurrency: int  # how many windows are worth running at once
        self._threads = threads
        self._provider = PROVIDERS[provider]
        if model.spec.precision not in self._provider.precisions:
            raise ProviderError(
                f"{provider} cannot run a model in {model.spec.precision} well: "
                f"use an export in {' or '.join(self._provider.precisions)}"
            )
        if self._provider.is_accelerator:
            self.concurrency = _ACCELERATOR_WINDOWS
            open_for_side = partial(accelerated_session, model.graph, self._provider, threads)
            self._sessions = SessionCache(open_for_side, _ACCELERATOR_SESSIONS)
            if failure := model.known_answer().failure(self, model.spec):
                raise ProviderError(f"{provider} fails the model's known-answer test: {failure}")
        else:
            # Whole windows side by side beat one window split over the same cores, unless the
            # network is so large that it fills them anyway and memory matters more.
            is_small = len(model.graph) <= _SMALL_MODEL_BYTES
            self.concurrency = threads if is_small else 1
            self._sessions = SessionCache(partial(cpu_session, model.graph), _CPU_SESSIONS)

    def __call__(self, pixels: np.ndarray, score_threshold: float) -> Candidates:
        return self._search(pixels, score_threshold, self._threads)

    def workers(self, scenes_at_once: int = 1) -> Workers:
        """For one of this many scenes that share the cores."""
        # A network that takes every core for one window still gains from one being read meanwhile.
        threads = max(self.concurrency, min(self._threads, 2))
        if self._provider.is_accelerator:
            threads = max(threads, self._threads)  # reading is the slow part
        share = ceil(threads / scenes_at_once)
        has_cores_to_spare = scenes_at_once == 1 and self.concurrency == self._threads
        return Workers(
            share,
            network_for=lambda windows: self._shared_by(windows * scenes_at_once),
            on_all_cores=self if has_cores_to_spare else None,
            has_fixed_shape=self._provider.is_accelerator,
        )

    def _shared_by(self, windows: int) -> Network:
        """The network for this many threads that call it at once."""
        windows = min(_next_power_of_two(windows), self.concurrency)  # so that few sessions do
        threads = self._threads - windows + 1  # every caller works too, beside the session's own
        turns = Semaphore(windows)

        def search(pixels: np.ndarray, score_threshold: float) -> Candidates:
            with turns:
                return self._search(pixels, score_threshold, threads)

        return search

    def _search(self, pixels: np.ndarray, score_threshold: float, threads: int) -> Candidates:
        if self._provider.is_accelerator:
            side = self._fixed_side(pixels)
            pixels = pad_to(pixels, side, side)
            session = self._sessions[side]
        else:
            session = self._sessions[threads]
        try:
            found = _run(session, pixels, score_threshold)
        except Exception as error:  # ONNX Runtime's errors share no other base
            cause = one_line(error)
            if _has_empty_tensor_bug() and _runs_with_boxes(session, pixels):
                cause = (
                    f"ONNX Runtime {ort.__version__} cannot run this file on a window with no "
                    'objects. Run `pip install "onnxruntime>=1.32"` (onnxruntime-gpu for CUDA), '
                    "or export the model again with this release of odet-export"
                )
            kind = ProviderError if self._provider.is_accelerator else ModelError
            raise kind(f"{self.model.path} failed on {self.provider}: {cause}") from None
        if found.labels.max(initial=0) >= len(self.model.spec.classes):
            raise ModelError(f"{self.model.path} has more classes than its spec names")
        return found

    def warm_up(self) -> None:
        """Open the session now and run an empty window, as an accelerator's test has done."""
        if not self._provider.is_accelerator:
            self(np.zeros((32, 32, 3), np.uint8), 1)

    def _fixed_side(self, pixels: np.ndarray) -> int:
        spec = self.model.spec
        side = max(pixels.shape[:2])
        return ceil(side / spec.window) * spec.window if spec.free_windows else side


def open_network(model_for: Callable[[str], ModelFile], asked: str, threads: int) -> OnnxNetwork:
    """The model on the provider that was asked for or, for "auto", on the best one that works."""
    *preferred, last = providers_to_try(asked)
    for provider in preferred:
        try:
            return OnnxNetwork(model_for(provider), provider, threads)
        except ProviderError as error:
            log.warning("%s; trying the next provider", error)
    return OnnxNetwork(model_for(last), last, threads)


def _next_power_of_two(count: int) -> int:
    return 1 << (count - 1).bit_length()


def _run(session: ort.InferenceSession, pixels: np.ndarray, score_threshold: float) -> Candidates:
    values = pixels[None], np.array(score_threshold, np.float32)
    return Candidates(*session.run(OUTPUTS, dict(zip(INPUTS, values, strict=True))))


def _has_empty_tensor_bug() -> bool:
    """Before 1.32, reducing an empty tensor ignores a negative axis. 0.1.0's exports have one."""
    major, minor = map(int, ort.__version__.split(".")[:2])
    return (major, minor) < (1, 32)


def _runs_with_boxes(session: ort.InferenceSession, pixels: np.ndarray) -> bool:
    try:
        _run(session, pixels, score_threshold=0)
    except Exception:
        return False
    return True
