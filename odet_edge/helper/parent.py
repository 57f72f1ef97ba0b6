"""Ending the helper when its app dies while another process still holds its input open."""

import os
import sys
import time
from collections.abc import Callable
from threading import Thread

_POLL_SECONDS = 1


def exit_with_parent() -> None:
    is_alive = watch_ancestors() if sys.platform == "win32" else _watch_parent_id()

    def wait() -> None:
        while is_alive():
            time.sleep(_POLL_SECONDS)
        os._exit(0)

    Thread(target=wait, daemon=True).start()


def _watch_parent_id() -> Callable[[], bool]:
    parent = os.getppid()
    return lambda: os.getppid() == parent


def watch_ancestors() -> Callable[[], bool]:
    """For Windows, where an orphan keeps its parent's id, and the parent may not be the app.

    `odet-edge.exe` and a virtual environment's `python.exe` are launchers: each starts the next
    process with the same arguments, and waits for it.
    """
    import psutil

    arguments = sys.argv[1:]

    def is_launcher(process: psutil.Process) -> bool:
        try:
            program, *its_arguments = process.cmdline()[-len(arguments) - 1 :]
        except (psutil.Error, ValueError):  # it is not ours to inspect, or has no command line
            return False
        return its_arguments == arguments and os.path.basename(program).startswith("odet")

    watched = []
    for ancestor in psutil.Process().parents():
        watched.append(ancestor)
        if not is_launcher(ancestor):
            break
    return lambda: all(process.is_running() for process in watched)
