"""How both commands talk: results on standard output, messages and errors on standard error."""

import io
import logging
import signal
import sys
from collections import Counter
from typing import Any

import click
from tqdm import tqdm

from odet_edge.errors import OdetError

INTERRUPTED = 130

_SCENE_LOGGERS = ("odet_edge.scenes", "odet_edge.inference")
_MOST_LINES_OF_A_KIND = 5  # enough to show what a dataset's images have in common


def say(message: str) -> None:
    """One line on standard error, clear of any progress bar. File names cannot steer a terminal."""
    if not message.isprintable():
        message = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in message)
    tqdm.write(message, file=sys.stderr)


def _use_utf8() -> None:
    """On Windows, a redirected stream has a code page that cannot hold every name."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors=stream.errors)


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(record.getMessage())


def abridge_scene_messages() -> None:
    """For a command that reads a whole dataset, where they would bury everything else."""
    counts: Counter[object] = Counter()

    def is_shown(record: logging.LogRecord) -> bool:
        if not record.name.startswith(_SCENE_LOGGERS):
            return True
        kind = record.name, record.levelno, record.msg
        counts[kind] += 1
        if counts[kind] == _MOST_LINES_OF_A_KIND:
            record.msg += " (any more like this are left out)"
        return counts[kind] <= _MOST_LINES_OF_A_KIND

    for handler in logging.getLogger("odet_edge").handlers:
        handler.addFilter(is_shown)


class Commands(click.Group):
    """A group whose commands log their messages and end in one line on bad input."""

    def invoke(self, ctx: click.Context) -> Any:
        _use_utf8()
        handler = _Handler()
        for package in ("odet_edge", "odet_export"):
            logger = logging.getLogger(package)
            logger.handlers = [handler]
            logger.propagate = False
            logger.setLevel(logging.INFO)
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that drafts are removed
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # click ends quietly
        except (OdetError, OSError) as error:
            say(f"error: {error}")
        except MemoryError:
            say("error: out of memory")
        except (KeyboardInterrupt, RuntimeError) as error:
            # Interrupted at the wrong moment, a wait for another thread fails to release its lock.
            if KeyboardInterrupt not in (type(error), type(error.__context__)):
                raise
            say("interrupted")
            sys.exit(INTERRUPTED)
        sys.exit(1)
