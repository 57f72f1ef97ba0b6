"""The full pass and the coarse pass over a scene, from one reading of it.

A thread takes a window from the file to its boxes, so every step runs on all cores. On the way it
makes a reduced copy, which shows what is worth searching and goes into the coarse windows.
"""

from collections.abc import Callable, Iterable
from concurrent.futures import Executor, Future
from dataclasses import replace
from typing import NamedTuple

from odet_edge.executors import ahead_by, executor_of
from odet_edge.inference.coarse_windows import CoarseWindows, reduced_patch
from odet_edge.inference.network import Candidates, Network
from odet_edge.inference.plan import Plan
from odet_edge.inference.skipping import UNSCREENED
from odet_edge.inference.tiling import Tile
from odet_edge.inference.window_search import WindowSearch
from odet_edge.inference.workers import Workers
from odet_edge.scenes import Patch, Scene, Window

Progress = Callable[[int, int], object]  # windows done, windows in all
View = tuple[Tile, Candidates]

_QUEUED_PER_THREAD = 4  # so that one slow window does not leave the other threads idle


class Views(NamedTuple):
    """The windows that have boxes, in file order."""

    full: list[View]
    coarse: list[View]


def run_passes(
    scene: Scene, plan: Plan, search: WindowSearch, workers: Workers, progress: Progress | None
) -> Views:
    threads = min(workers.threads, len(plan.read)) or 1
    search = replace(search, network=workers.network_for(threads))
    with executor_of(threads) as executor:
        passes = _Passes(scene, plan, search, executor, workers.on_all_cores or search.network)
        started = ((tile, passes.start(tile)) for tile in plan.read)
        full = []
        done = 0
        for tile, future in ahead_by(_QUEUED_PER_THREAD * (threads - 1), started):
            full.append((tile, future.result()))
            if progress and tile.window in plan.searched:
                done += 1
                progress(done, len(plan.searched))
        coarse = [(tile, future.result()) for tile, future in passes.coarse_results]
    coarse.sort(key=lambda view: (view[0].window.top, view[0].window.left))
    return Views(_with_boxes(full), _with_boxes(coarse))


class _Passes:
    def __init__(
        self,
        scene: Scene,
        plan: Plan,
        search: WindowSearch,
        executor: Executor,
        last_network: Network,
    ) -> None:
        self.coarse_results: list[tuple[Tile, Future[Candidates | None]]] = []
        self._scene = scene
        self._searched = plan.searched
        self._search = search
        self._executor = executor
        self._coarse_pass = search.spec.coarse_pass
        if self._coarse_pass:
            whole = Window(0, 0, scene.width, scene.height)
            factor = self._coarse_pass.factor
            self._coarse_windows = CoarseWindows(search.tiling, whole, factor, plan.read)
            self._coarse_search = search.for_coarse_pass(self._coarse_pass)
            self._last_search = replace(self._coarse_search, network=last_network)

    def start(self, tile: Tile) -> Future[Candidates | None]:
        return self._executor.submit(self._work_on, tile, self._scene.prepare(tile.window))

    def _work_on(self, tile: Tile, may_have_data: bool) -> Candidates | None:
        patch = None
        if may_have_data and not self._scene.is_unwritten(tile.window):
            patch = self._scene.read(tile.window)
        screening = UNSCREENED
        if self._coarse_pass:
            coarse = None
            if patch is not None:
                coarse = reduced_patch(patch, tile.window, self._coarse_pass.factor)
                screening = self._search.screen(tile, coarse)
            ready = self._coarse_windows.add(tile, coarse, is_wanted=screening.may_hold_large)
            self._start_coarse(ready)
        if patch is None or tile.window not in self._searched:
            return None
        return self._search(tile, patch, screening.regions)

    def _start_coarse(self, ready: list[tuple[Tile, Patch]]) -> None:
        for tile, patch in ready:
            is_last = tile is ready[-1][0] and self._coarse_windows.is_complete
            search = self._last_search if is_last else self._coarse_search
            self.coarse_results.append((tile, self._executor.submit(search, tile, patch)))


def _with_boxes(results: Iterable[tuple[Tile, Candidates | None]]) -> list[View]:
    return [(tile, found) for tile, found in results if found is not None]
