"""Where a run computes: on one device, or on one for each process that `torchrun` started."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta

import torch
from torch import distributed

from odet_edge.errors import OptionError

_PATIENCE = timedelta(hours=3)  # the others wait while the first process validates


@dataclass(frozen=True)
class Process:
    device: torch.device
    rank: int = 0
    count: int = 1

    @property
    def leads(self) -> bool:
        """The first process alone validates and writes."""
        return self.rank == 0

    def leaders(self, value: float) -> float:
        """The first process's `value`. Every process must ask."""
        shared = [value]
        if self.count > 1:
            distributed.broadcast_object_list(shared)
        return shared[0]


@contextmanager
def this_process(kind: str = "auto") -> Iterator[Process]:
    """`kind` is "cuda", "mps", "cpu", or "auto" for the first of those that there is."""
    is_one_of_many = int(os.environ.get("WORLD_SIZE", "1")) > 1
    present = {
        "cuda": torch.cuda.is_available(),
        "mps": torch.backends.mps.is_available() and not is_one_of_many,
        "cpu": True,
    }
    kind = next(name for name in present if present[name]) if kind == "auto" else kind
    if not present[kind]:
        raise OptionError(f"PyTorch finds no {kind} device to train on")
    device = torch.device(kind)
    if kind == "cuda":
        device = torch.device(kind, int(os.environ.get("LOCAL_RANK", "0")))
        if device.index >= torch.cuda.device_count():
            raise OptionError(f"there are more processes than GPUs ({torch.cuda.device_count()})")
        torch.cuda.set_device(device)
        torch.backends.cudnn.benchmark = True
    if not is_one_of_many:
        yield Process(device)
        return
    distributed.init_process_group("nccl" if kind == "cuda" else "gloo", timeout=_PATIENCE)
    try:
        yield Process(device, distributed.get_rank(), distributed.get_world_size())
    finally:
        distributed.destroy_process_group()
