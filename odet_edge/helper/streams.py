"""The helper's standard streams: two for the protocol alone, and one that can never stall it."""

import atexit
import os
import stat
import sys
from contextlib import suppress
from queue import Full, Queue
from threading import Thread
from typing import BinaryIO

_PIPE_BYTES = 1 << 20  # a megapixel would take fifty turns through Linux's default pipe
_CHUNK_BYTES = 4096
_MOST_WAITING_CHUNKS = 1024  # so a reader that has only fallen behind misses nothing
_FLUSH_SECONDS = 1  # how long an exit waits for somebody to read the last messages


def claim_streams() -> tuple[BinaryIO, BinaryIO]:
    """Standard input and output, in binary, where no library can reach them.

    Whatever else prints to standard output then reaches standard error.
    """
    sys.stdout.flush()
    # Not sys.stdin: Python aborts at exit if a thread is still reading that.
    requests = os.fdopen(os.dup(0), "rb", buffering=_PIPE_BYTES)
    replies = os.fdopen(os.dup(1), "wb")
    if sys.platform == "linux":
        import fcntl

        with suppress(OSError):
            fcntl.fcntl(requests, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)

    # On Windows, loading a library can wait for a read of standard input to end.
    _point_at_nothing(0)
    mode = os.fstat(2).st_mode
    if stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode):
        _relay_stderr()
    os.dup2(2, 1)
    return requests, replies


def _relay_stderr() -> None:
    """Pass standard error through a queue, which drops messages once nobody is reading them.

    This works on the descriptor, because native libraries print too. It leaves the app's pipe
    blocking, because the app may write to that pipe itself.
    """
    outlet = os.dup(2)
    inlet, write_end = os.pipe()
    os.dup2(write_end, 2)
    os.close(write_end)
    waiting: Queue[bytes] = Queue(_MOST_WAITING_CHUNKS)

    def collect() -> None:
        while chunk := os.read(inlet, _CHUNK_BYTES):
            with suppress(Full):
                waiting.put_nowait(chunk)
        waiting.put(b"")

    def deliver() -> None:
        with suppress(OSError):  # the app has closed its end
            while chunk := waiting.get():
                while chunk:
                    chunk = chunk[os.write(outlet, chunk) :]

    def flush() -> None:
        sys.stderr.flush()
        for descriptor in (1, 2):  # the inlet's only writers, so `collect` comes to its end
            _point_at_nothing(descriptor)
        delivery.join(_FLUSH_SECONDS)

    delivery = Thread(target=deliver, daemon=True)
    delivery.start()
    Thread(target=collect, daemon=True).start()
    atexit.register(flush)


def _point_at_nothing(descriptor: int) -> None:
    nothing = os.open(os.devnull, os.O_RDWR)
    os.dup2(nothing, descriptor)
    os.close(nothing)
