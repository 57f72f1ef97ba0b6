"""Choosing an execution provider and opening a session on it, with no silent fallback."""

import hashlib
import json
import os
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import onnxruntime as ort

from odet_edge.errors import OptionError, ProviderError, one_line

PROVIDERS = {
    "cuda": "CUDAExecutionProvider",
    "coreml": "CoreMLExecutionProvider",
    "cpu": "CPUExecutionProvider",
}  # in order of preference
_REMEDIES = {
    "cuda": "it needs an NVIDIA GPU and `pip uninstall -y onnxruntime && "
    'pip install "onnxruntime-gpu[cuda,cudnn]"`',
    "coreml": "it needs macOS and the onnxruntime wheel for it",
}
_COREML_OPTIONS = {"ModelFormat": "MLProgram", "RequireStaticInputShapes": "1"}


def providers_to_try(asked: str) -> list[str]:
    """The installed providers, best first, for "auto"; otherwise the one that was asked for."""
    installed = [name for name, full in PROVIDERS.items() if full in ort.get_available_providers()]
    if asked == "auto":
        return installed
    if asked not in PROVIDERS:
        raise OptionError(f"provider must be auto or one of {', '.join(PROVIDERS)}, not {asked!r}")
    if asked not in installed:
        raise ProviderError(f"{asked} is not available: {_REMEDIES[asked]}")
    return [asked]


def usable_cores() -> int:
    # ONNX Runtime would count the machine's cores, even those that this process may not use.
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def cpu_session(graph: bytes, threads: int, *, optimise: bool = True) -> ort.InferenceSession:
    options = _session_options(threads)
    if not optimise:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    return ort.InferenceSession(graph, options, [PROVIDERS["cpu"]], enable_fallback=0)


def accelerated_session(
    graph: bytes, provider: str, threads: int, side: int
) -> ort.InferenceSession:
    """A session for square windows of one size: accelerators compile or tune for each shape."""
    options = _session_options(threads)
    for dimension in ("height", "width"):
        options.add_free_dimension_override_by_name(dimension, side)
    try:
        providers = [(PROVIDERS[provider], _prepare(provider, graph, side)), PROVIDERS["cpu"]]
        session = ort.InferenceSession(graph, options, providers, enable_fallback=0)
    except Exception as error:  # ONNX Runtime's errors share no other base
        raise ProviderError(f"{provider} cannot load the model: {one_line(error)}") from None
    if PROVIDERS[provider] not in session.get_providers():
        raise ProviderError(f"{provider} did not start: {_REMEDIES[provider]}")
    return session


def _session_options(threads: int) -> ort.SessionOptions:
    options = ort.SessionOptions()
    options.log_severity_level = 4  # failures reach the caller as exceptions
    options.intra_op_num_threads = threads
    # Threads that spin after a run would take the cores from reading and NMS.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    # A memory plan is kept for every window shape ever seen.
    options.enable_mem_pattern = False
    return options


def _prepare(provider: str, graph: bytes, side: int) -> dict[str, Any]:
    """Get ready for `provider`, and give its options."""
    if provider == "cuda":
        with redirect_stdout(sys.stderr):  # it prints its failures, and stdout is for results
            ort.preload_dlls()
        return {}
    # CoreML's own cache key misses changed weights, shapes and options.
    settings = json.dumps([side, ort.__version__, _COREML_OPTIONS]).encode()
    key = hashlib.sha256(graph + settings).hexdigest()[:32]
    cache = Path.home() / "Library" / "Caches" / "odet-edge" / key
    cache.mkdir(parents=True, exist_ok=True)
    return _COREML_OPTIONS | {"ModelCacheDirectory": str(cache)}
