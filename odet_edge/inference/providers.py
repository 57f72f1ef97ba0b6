"""The execution providers: one record for each, and which of them this machine has."""

import hashlib
import json
import logging
import os
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, redirect_stdout
from dataclasses import dataclass
from pathlib import Path

import onnxruntime as ort

from odet_edge.errors import OptionError, ProviderError

log = logging.getLogger(__name__)

ProviderOptions = dict[str, str]

_COREML_OPTIONS = {"ModelFormat": "MLProgram", "RequireStaticInputShapes": "1"}
# The two packages unpack into one folder, so removing either one breaks the other.
_UNINSTALL = "`pip uninstall -y onnxruntime onnxruntime-gpu`"
_INSTALL_CPU = f"run {_UNINSTALL} and then `pip install onnxruntime`"
_INSTALL_CUDA = f'run {_UNINSTALL} and then `pip install "onnxruntime-gpu[cuda,cudnn]"`'


@dataclass(frozen=True)
class Provider:
    name: str
    onnx_name: str
    precisions: tuple[str, ...]  # those that it runs well, the one to prefer first
    # An accelerator compiles or tunes for each shape, and can return wrong finite values. So it
    # gets windows of a fixed shape, and must pass the model's known-answer test.
    is_accelerator: bool
    remedy: str  # what to do when it is missing or does not start
    # Given the graph and the window's side, a context to open a session in. It yields the options.
    prepare: Callable[[bytes, int], AbstractContextManager[ProviderOptions]]


def _prepare_cuda(graph: bytes, side: int) -> AbstractContextManager[ProviderOptions]:
    with redirect_stdout(sys.stderr):  # it prints its failures, and stdout is for results
        ort.preload_dlls()
    return nullcontext({})


@contextmanager
def _prepare_coreml(graph: bytes, side: int) -> Iterator[ProviderOptions]:
    """Give CoreML a cache folder that is whole or empty: it trusts any files that it finds."""
    import fcntl  # which Windows lacks

    # CoreML's own cache key misses changed weights, shapes and options.
    settings = json.dumps([side, ort.__version__, _COREML_OPTIONS]).encode()
    key = hashlib.sha256(graph + settings).hexdigest()[:32]
    cache = Path.home() / "Library" / "Caches" / "odet-edge" / key
    cache.parent.mkdir(parents=True, exist_ok=True)
    complete = cache / "complete"

    with cache.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # the system releases it if this process is killed
        if not complete.exists():
            shutil.rmtree(cache, ignore_errors=True)
            cache.mkdir()
        try:
            yield _COREML_OPTIONS | {"ModelCacheDirectory": str(cache)}
        except Exception:
            complete.unlink(missing_ok=True)  # the cache may be the cause: compile anew next time
            raise
        complete.touch()


CUDA = Provider(
    "cuda",
    "CUDAExecutionProvider",
    precisions=("float32", "float16"),
    is_accelerator=True,
    remedy=f"with an NVIDIA GPU and driver 580 or later, {_INSTALL_CUDA}",
    prepare=_prepare_cuda,
)
COREML = Provider(
    "coreml",
    "CoreMLExecutionProvider",
    precisions=("float32", "float16"),
    is_accelerator=True,
    remedy="it needs macOS and the onnxruntime wheel for it",
    prepare=_prepare_coreml,
)
CPU = Provider(
    "cpu",
    "CPUExecutionProvider",
    precisions=("int8", "float32", "float16"),
    is_accelerator=False,
    remedy=_INSTALL_CPU,
    prepare=lambda graph, side: nullcontext({}),
)
PROVIDERS = {provider.name: provider for provider in (CUDA, COREML, CPU)}  # the best first


def providers_to_try(asked: str) -> list[str]:
    """The installed providers, best first, for "auto"; otherwise the one that was asked for."""
    if asked != "auto" and asked not in PROVIDERS:
        raise OptionError(f"provider must be auto or one of {', '.join(PROVIDERS)}, not {asked!r}")
    if not hasattr(ort, "InferenceSession"):
        raise ProviderError(
            f"ONNX Runtime is only half installed: {_INSTALL_CPU}; or, for CUDA, {_INSTALL_CUDA}"
        )
    available = ort.get_available_providers()
    installed = [name for name, provider in PROVIDERS.items() if provider.onnx_name in available]
    if asked in installed:
        return [asked]
    if asked != "auto":
        raise ProviderError(f"{asked} is not available: {PROVIDERS[asked].remedy}")
    if CUDA.name not in installed and _has_gpu_package():
        log.warning(
            "cuda is not available, because the onnxruntime package was installed over "
            "onnxruntime-gpu, as upgrading odet-edge does. To get it back, %s",
            _INSTALL_CUDA,
        )
    return installed


def _has_gpu_package() -> bool:
    site_packages = Path(ort.__file__).parent.parent
    return any(site_packages.glob("onnxruntime_gpu-*.dist-info"))


def usable_cores() -> int:
    # ONNX Runtime would count the machine's cores, even those that this process may not use.
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
