"""Working through many scenes: small ones have a window each, too few to fill the cores."""

import os
from collections import deque
from collections.abc import Callable, Collection, Generator
from concurrent.futures import CancelledError
from threading import Event
from typing import TypeVar

from odet_edge.detections import Detections
from odet_edge.executors import executor_of
from odet_edge.inference.passes import Progress
from odet_edge.scenes import SceneSource

Source = TypeVar("Source", bound=SceneSource)
Pending = Callable[[Progress | None], Detections]  # gives a scene's result, or raises its error

_SMALL_FILE_BYTES = 4 << 20  # a few windows at most, even as a JPEG
_QUEUED_PER_THREAD = 4  # so that one slow scene does not leave the other threads idle


def side_by_side(
    search: Callable[[Source, Progress | None, int], Detections],
    scenes: Collection[Source],
    cores: int,
) -> Generator[tuple[Source, Pending]]:
    """Each scene in order, with a call for its result.

    `search(scene, progress, scenes_at_once)` runs ahead on other threads for small files. For any
    other scene it runs in that call, with every core and the call's `progress`.
    """
    threads = max(1, min(cores, len(scenes)))
    closed = Event()

    def stop_if_closed(done: int, total: int) -> None:
        if closed.is_set():
            raise CancelledError

    def start(scene: Source) -> Pending:
        future = executor.submit(search, scene, stop_if_closed, threads)
        return lambda progress: future.result()

    def defer(scene: Source) -> Pending:
        return lambda progress: search(scene, progress, 1)

    queued: deque[tuple[Source, Pending]] = deque()
    # One thread more than cores, as one is usually waiting for the interpreter.
    with executor_of(threads + 1) as executor:
        try:
            for scene in scenes:
                if threads > 1 and _is_small_file(scene):
                    queued.append((scene, start(scene)))
                    most_queued = _QUEUED_PER_THREAD * threads
                else:
                    queued.append((scene, defer(scene)))
                    most_queued = 0
                while len(queued) > most_queued:
                    yield queued.popleft()
            yield from queued
        finally:
            closed.set()


def _is_small_file(scene: SceneSource) -> bool:
    if not isinstance(scene, str | os.PathLike):
        return False
    return os.path.isfile(scene) and os.path.getsize(scene) <= _SMALL_FILE_BYTES
