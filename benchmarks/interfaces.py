"""The command and the helper, as calls that can be timed."""

import json
import subprocess
import sys
from contextlib import contextmanager
from functools import partial
from pathlib import Path

COMMAND = Path(sys.executable).with_name("odet-edge")


def command(*arguments):
    subprocess.run([COMMAND, *arguments], check=True, capture_output=True)


@contextmanager
def helper(executable=COMMAND):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([executable, "serve"], env={}, **pipes) as process:
        yield process


def ask(process, data=b"", **members):
    request = {"id": 1, "method": "detect", **members} | ({"bytes": len(data)} if data else {})
    process.stdin.writelines([json.dumps(request).encode() + b"\n", data])
    process.stdin.flush()
    while b'"event":"result"' not in (reply := process.stdout.readline())[:40]:
        assert reply
        assert b'"event":"error"' not in reply[:40], reply


def each_interface(detector, process, path):
    """A call that searches one file, for each way that users have. `process` is a `helper`."""
    return {
        "Python": partial(detector.detect, path),
        "helper": partial(ask, process, path=str(path)),
        "command": partial(command, "detect", path),
    }
