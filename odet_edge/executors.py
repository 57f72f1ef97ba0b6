"""Running work on a pool of threads, or with no pool where one thread is enough."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


class _InThisThread(Executor):
    def submit(self, work: Callable[..., Result], /, *args: Any, **kwargs: Any) -> Future[Result]:
        future: Future[Result] = Future()
        future.set_result(work(*args, **kwargs))
        return future


@contextmanager
def executor_of(threads: int) -> Iterator[Executor]:
    """Leaving it drops the work that has not begun, and waits for the rest."""
    executor = ThreadPoolExecutor(threads) if threads > 1 else _InThisThread()
    try:
        yield executor
    finally:
        executor.shutdown(cancel_futures=True)


def ahead_by(count: int, items: Iterable[Item]) -> Iterator[Item]:
    """The same items, each held back until `count` later ones have been made."""
    waiting: deque[Item] = deque()
    for item in items:
        waiting.append(item)
        if len(waiting) > count:
            yield waiting.popleft()
    yield from waiting
