"""Working through many scenes: small ones have a window each, too few to fill the cores."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import CancelledError
from functools import partial
from threading import Event
from typing import Protocol, TypeVar

from odet_edge.detections import Detections
from odet_edge.inference.passes import Progress
from odet_edge.inference.workers import executor_of
from odet_edge.scenes import SceneSource

Source = TypeVar("Source", bound=SceneSource)
Searched = TypeVar("Searched", bound=SceneSource, contravariant=True)
Pending = Callable[[Progress | None], Detections]  # gives a scene's result, or raises its error

_SMALL_FILE_BYTES = 4 << 20  # a few windows at most, even as a JPEG
_QUEUED_PER_THREAD = 4  # so that one slow scene does not leave the other threads idle


class Search(Protocol[Searched]):
    def __call__(
        self, scene: Searched, progress: Progress | None, /, *, shares_cores: bool
    ) -> Detections: ...


def side_by_side(
    search: Search[Source], scenes: Iterable[Source], threads: int
) -> Generator[tuple[Source, Pending]]:
    """Each scene in order, with a call for its result.

    Small files are searched ahead, on other threads. Any other scene is searched in that call,
    with every core and the call's `progress`.
    """
    closed = Event()

    def stop_if_closed(done: int, total: int) -> None:
        if closed.is_set():
            raise CancelledError

    def start(scene: Source) -> Pending:
        future = executor.submit(search, scene, stop_if_closed, shares_cores=True)
        return lambda progress: future.result()

    queued: deque[tuple[Source, Pending]] = deque()
    # One thread more than cores, as one is usually waiting for the interpreter.
    with executor_of(threads + 1) as executor:
        try:
            for scene in scenes:
                if threads > 1 and _is_small_file(scene):
                    queued.append((scene, start(scene)))
                    most_queued = _QUEUED_PER_THREAD * threads
                else:
                    queued.append((scene, partial(search, scene, shares_cores=False)))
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
