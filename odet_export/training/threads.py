"""Training on fewer threads while other programs keep cores busy.

Every operator waits for its slowest thread. One that shares a core is stopped for milliseconds at
a time, so two threads beside a busy program are three times slower than one.
"""

from collections.abc import Generator, Iterable, Iterator
from time import monotonic, process_time
from typing import TypeVar

import torch

Step = TypeVar("Step")

_ROUND_SECONDS = 1  # long enough to average over the scheduler's turns
_STARVED = 0.75  # of a core for each thread: on idle cores they get over 0.9
_ROUNDS_PER_CHOICE = 40  # so that trying a worse count costs a few percent


def on_fastest_threads(steps: Iterable[Step]) -> Iterator[Step]:
    """The same steps. Between them, PyTorch's thread count is set to the one that goes faster."""
    most = torch.get_num_threads()
    choices = _choices(most)
    next(choices)
    started, cpu_started, count = monotonic(), process_time(), 0
    try:
        for step in steps:
            yield step
            count += 1
            if (seconds := monotonic() - started) >= _ROUND_SECONDS:
                cores = (process_time() - cpu_started) / seconds
                torch.set_num_threads(choices.send((count / seconds, cores)))
                started, cpu_started, count = monotonic(), process_time(), 0
    finally:
        torch.set_num_threads(most)


def _choices(most: int) -> Generator[int, tuple[float, float], None]:
    """Each round's thread count. It is sent that round's steps a second, and the cores it got."""
    while True:
        speed, cores = yield most
        fewer = max(1, round(cores))
        if cores >= _STARVED * most or fewer == most:
            continue
        speed_with_fewer, _ = yield fewer
        best = fewer if speed_with_fewer > speed else most
        for _ in range(_ROUNDS_PER_CHOICE):
            yield best
