"""Where a run computes: on one device, or on one for each process that `torchrun` started."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta

import torch
from torch import distributed

from odet_edge.errors import OptionError
from odet_edge.words import counted

_TIMEOUT = timedelta(hours=3)  # the others wait while the main process validates


@dataclass(frozen=True)
class Process:
    device: torch.device
    rank: int = 0
    count: int = 1

    @property
    def is_main(self) -> bool:
        """The main process alone validates and writes."""
        return self.rank == 0

    def describe(self) -> str:
        """The device and its threads, and why it is not the GPU if there is one."""
        text = f"{self.device} with {counted(torch.get_num_threads(), 'thread')}"
        if self.device.type == "cuda":
            text += f" ({torch.cuda.get_device_name(self.device)})"
        if self.count > 1:
            text += f", in each of {self.count} processes"
        if self.device.type == "cpu" and (cause := _why_no_gpu()):
            text += f", and not on the GPU: {cause}"
        return text

    def broadcast(self, value: float) -> float:
        """The main process's `value`. Every process must ask."""
        shared = [value]
        if self.count > 1:
            distributed.broadcast_object_list(shared)
        return shared[0]


@contextmanager
def this_process(kind: str = "auto") -> Iterator[Process]:
    """`kind` is "cuda", "mps", "cpu", or "auto" for the first of those that there is."""
    is_distributed = int(os.environ.get("WORLD_SIZE", "1")) > 1
    device = _choose_device(kind, is_distributed)
    if device.type == "cuda":
        torch.cuda.set_device(device)
        torch.backends.cudnn.benchmark = True
    if not is_distributed:
        yield Process(device)
        return
    backend = "nccl" if device.type == "cuda" else "gloo"
    distributed.init_process_group(backend, timeout=_TIMEOUT)
    try:
        yield Process(device, distributed.get_rank(), distributed.get_world_size())
    finally:
        distributed.destroy_process_group()


def _choose_device(kind: str, is_distributed: bool) -> torch.device:
    is_available = {
        "cuda": torch.cuda.is_available(),
        "mps": torch.backends.mps.is_available() and not is_distributed,
        "cpu": True,
    }
    if kind == "auto":
        kind = next(name for name in is_available if is_available[name])
    if not is_available[kind]:
        message = f"PyTorch finds no {kind} device to train on"
        if cause := _why_no_gpu():
            message += f": {cause}"
        raise OptionError(message)
    if kind != "cuda":
        return torch.device(kind)
    index = int(os.environ.get("LOCAL_RANK", "0"))
    if index >= torch.cuda.device_count():
        raise OptionError(f"there are more processes than GPUs ({torch.cuda.device_count()})")
    return torch.device(kind, index)


def _why_no_gpu() -> str | None:
    """Why PyTorch cannot use the GPU that this machine has, if it has one and PyTorch cannot."""
    if torch.backends.mps.is_built() and not torch.backends.mps.is_available():
        return "this Mac or its macOS is too old for PyTorch's MPS"
    if torch.cuda.is_available() or not shutil.which("nvidia-smi"):
        return None
    if torch.version.cuda is None:
        return "this PyTorch was built without CUDA"
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return "CUDA_VISIBLE_DEVICES hides it"
    return f"this PyTorch needs a driver for CUDA {torch.version.cuda}; nvidia-smi shows yours"
