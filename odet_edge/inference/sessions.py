"""Opening ONNX Runtime sessions with no silent fallback, and keeping them safe across a fork."""

from __future__ import annotations  # a half-installed ONNX Runtime has none of its classes

import ctypes
import os
from collections.abc import Callable
from functools import lru_cache
from threading import Lock
from typing import Any
from weakref import WeakSet

import onnxruntime as ort

from odet_edge.errors import ProviderError, one_line
from odet_edge.inference.providers import CPU, Provider

_sessions: WeakSet[ort.InferenceSession] = WeakSet()
_caches: WeakSet[SessionCache] = WeakSet()


def cpu_session(graph: bytes, threads: int, *, optimise: bool = True) -> ort.InferenceSession:
    options = _session_options(threads)
    if not optimise:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    return _open(graph, options, [CPU.onnx_name])


def accelerated_session(
    graph: bytes, provider: Provider, threads: int, side: int
) -> ort.InferenceSession:
    """A session for square windows of one size."""
    options = _session_options(threads)
    for dimension in ("height", "width"):
        options.add_free_dimension_override_by_name(dimension, side)
    try:
        with provider.prepare(graph, side) as its_options:
            session = _open(graph, options, [(provider.onnx_name, its_options), CPU.onnx_name])
    except Exception as error:  # ONNX Runtime's errors share no other base
        raise ProviderError(f"{provider.name} cannot load the model: {one_line(error)}") from None
    if provider.onnx_name not in session.get_providers():
        raise ProviderError(f"{provider.name} did not start: {provider.remedy}")
    return session


class SessionCache:
    """Calls `open_session` once for each key, whichever thread asks, and again after a fork."""

    def __init__(self, open_session: Callable[[int], ort.InferenceSession], size: int) -> None:
        self._open_session = open_session
        self._size = size
        self.clear()
        _caches.add(self)

    def __getitem__(self, key: int) -> ort.InferenceSession:
        with self._lock:
            return self._cached(key)

    def clear(self) -> None:
        self._lock = Lock()  # a new one: at a fork, a thread that is now gone may have held it
        self._cached = lru_cache(self._size)(self._open_session)


def _open(graph: bytes, options: ort.SessionOptions, providers: list[Any]) -> ort.InferenceSession:
    session = ort.InferenceSession(graph, options, providers, enable_fallback=0)
    _sessions.add(session)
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


def _abandon_inherited_sessions() -> None:
    """A forked child has none of a session's threads, and freeing it would wait for them forever.

    So each session gets a reference that nothing owns, which outlasts even the interpreter's exit.
    """
    for session in _sessions:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(session))
    for cache in _caches:
        cache.clear()


if hasattr(os, "register_at_fork"):  # Windows has no fork
    os.register_at_fork(after_in_child=_abandon_inherited_sessions)
