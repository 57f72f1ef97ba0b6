"""Working through many scenes: small ones have a window each, too few to fill the cores alone."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import CancelledError, ThreadPoolExecutor
from functools import partial
from threading import Event
from typing import TypeVar

from odet_edge.detections import Detections
from odet_edge.inference.pipeline import Progress
from odet_edge.scenes import SceneSource

Source = TypeVar("Source", bound=SceneSource)
Pending = Callable[[Progress | None], Detections]

_SMALL_FILE_BYTES = 4 << 20
_WAITING_PER_THREAD = 4


def side_by_side(
    search: Callable[[Source, Progress | None, bool], Detections],
    scenes: Iterable[Source],
    threads: int,
) -> Generator[tuple[Source, Pending]]:
    """Each scene in order, with a call that gives its result or raises its error.

    `search(scene, progress, alone)` runs ahead on other threads for small files. For any other
    scene it runs in that call, with every core and the call's `progress`.
    """
    closed = Event()

    def stop_if_closed(done: int, total: int) -> None:
        if closed.is_set():
            raise CancelledError

    def start(scene: Source) -> Pending:
        future = pool.submit(search, scene, stop_if_closed, False)
        return lambda _: future.result()

    def alone(scene: Source, progress: Progress | None) -> Detections:
        return search(scene, progress, True)

    waiting: deque[tuple[Source, Pending]] = deque()
    pool = ThreadPoolExecutor(threads + 1)  # one is usually waiting for the interpreter
    try:
        for scene in scenes:
            is_shared = threads > 1 and _is_small_file(scene)
            waiting.append((scene, start(scene) if is_shared else partial(alone, scene)))
            while len(waiting) > _WAITING_PER_THREAD * threads * is_shared:
                yield waiting.popleft()
        yield from waiting
    finally:
        closed.set()
        pool.shutdown(cancel_futures=True)


def _is_small_file(scene: SceneSource) -> bool:
    is_file = isinstance(scene, str | os.PathLike) and os.path.isfile(scene)
    return is_file and os.path.getsize(scene) <= _SMALL_FILE_BYTES  # type: ignore[arg-type]
