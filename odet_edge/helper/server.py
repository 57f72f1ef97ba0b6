"""The helper's loop: one thread listens, so that a request can be cancelled while another works."""

import json
import time
from dataclasses import dataclass, field
from queue import SimpleQueue
from threading import Event, Lock, Thread
from typing import Any, BinaryIO

from odet_edge.detector import Detector
from odet_edge.errors import OdetError, one_line
from odet_edge.helper.messages import (
    LARGEST_REQUEST,
    PROTOCOL_VERSION,
    options_of,
    result_members,
    scene_of,
)
from odet_edge.scenes import open_scene
from odet_edge.version import __version__

_MOST_WAITING_BYTES = 2 * LARGEST_REQUEST
_PROGRESS_SECONDS = 0.1
_TOO_LARGE = f"a request may have {LARGEST_REQUEST >> 20} MiB: send a path"

RequestId = str | int


class _Cancelled(Exception):
    pass


@dataclass
class _Job:
    request: dict[str, Any]
    raw: bytes
    size: int
    cancelled: Event = field(default_factory=Event)


class Server:
    def __init__(self, replies: BinaryIO) -> None:
        self._replies = replies
        self._queue: SimpleQueue[_Job | None] = SimpleQueue()
        self._jobs: dict[RequestId, _Job] = {}
        self._writing = Lock()
        self._bookkeeping = Lock()

    def serve(self, detector: Detector, requests: BinaryIO) -> None:
        """Answer requests in order, until their stream ends."""
        self.send(
            None,
            "ready",
            protocol=PROTOCOL_VERSION,
            version=__version__,
            provider=detector.provider,
            classes=detector.spec.classes,
            model=detector.network.model.identity,
        )
        Thread(target=self._listen, args=[requests], daemon=True).start()
        while job := self._queue.get():
            request_id = job.request["id"]
            event, members = self._answer(detector, job)
            with self._bookkeeping:  # before the reply, after which its id may be used again
                del self._jobs[request_id]
            self._write(request_id, event, members)
            del job, members  # or an idle helper would hold its last scene

    def send(self, request_id: RequestId | None, event: str, **members: Any) -> None:
        self._write(request_id, event, _members(**members))

    def _write(self, request_id: RequestId | None, event: str, members: str) -> None:
        parts = filter(None, [_members(id=request_id, event=event), members])
        with self._writing:
            self._replies.write(f"{{{','.join(parts)}}}\n".encode())
            self._replies.flush()

    def _answer(self, detector: Detector, job: _Job) -> tuple[str, str]:
        request = job.request
        reported = 0.0

        def progress(done: int, total: int) -> None:
            nonlocal reported
            if job.cancelled.is_set():
                raise _Cancelled
            if done == total or time.monotonic() - reported > _PROGRESS_SECONDS:
                reported = time.monotonic()
                self.send(request["id"], "progress", done=done, total=total)

        try:
            if job.cancelled.is_set():
                raise _Cancelled
            options = options_of(request)
            with scene_of(request, job.raw) as source, open_scene(source, options) as scene:
                found = detector.run(scene, options, progress)
            return "result", result_members(found, request.get("geojson") is True)
        except _Cancelled:
            return "cancelled", ""
        except BrokenPipeError:
            raise
        except OdetError as error:
            return "error", _members(message=str(error))
        except Exception as error:  # one scene must not end the helper for the whole app
            return "error", _members(message=f"{type(error).__name__}: {one_line(error)}")

    def _listen(self, requests: BinaryIO) -> None:
        try:
            while line := requests.readline(LARGEST_REQUEST + 1):
                if len(line) > LARGEST_REQUEST:
                    while line and not line.endswith(b"\n"):
                        line = requests.readline(1 << 20)
                    self.send(None, "error", message=_TOO_LARGE)
                elif not line.isspace():
                    self._accept(line, requests)
                del line
        finally:
            self._queue.put(None)

    def _accept(self, line: bytes, requests: BinaryIO) -> None:
        try:
            request = json.loads(line)
        except (ValueError, RecursionError) as error:
            return self.send(None, "error", message=f"the request is not JSON: {one_line(error)}")
        request = request if isinstance(request, dict) else {}
        # Read before any refusal, or the bytes would be taken for requests.
        raw, refusal = _read_raw(request.get("bytes", 0), requests)
        if type(request.get("id")) not in (str, int):
            return self.send(None, "error", message="a request needs an id: a string or an integer")
        with self._bookkeeping:
            refusal = refusal or self._dispatch(request, raw, len(line) + len(raw))
        return self.send(request["id"], "error", message=refusal) if refusal else None

    def _dispatch(self, request: dict[str, Any], raw: bytes, size: int) -> str | None:
        """Act on a request, or say why not."""
        job = self._jobs.get(request["id"])
        if request.get("method") == "cancel":
            if job:  # else it has just been answered
                job.cancelled.set()
        elif request.get("method") != "detect":
            return "method must be detect or cancel"
        elif job:
            return "a request with this id is still running"
        elif size + sum(other.size for other in self._jobs.values()) > _MOST_WAITING_BYTES:
            return f"{_MOST_WAITING_BYTES >> 20} MiB of requests are waiting: try again later"
        else:
            self._jobs[request["id"]] = job = _Job(request, raw, max(size, 1 << 16))
            self._queue.put(job)
        return None


def _read_raw(count: Any, requests: BinaryIO) -> tuple[bytes, str | None]:
    """The bytes that follow a request's line, or why they are refused."""
    if type(count) is not int or count < 0:
        return b"", "bytes must be the number of bytes that follow the line"
    if count > LARGEST_REQUEST:
        while count and (skipped := len(requests.read(min(count, 1 << 20)))):
            count -= skipped
        return b"", _TOO_LARGE
    raw = requests.read(count)
    return raw, None if len(raw) == count else f"the input ended within the {count:,} bytes"


def _members(**members: Any) -> str:
    return json.dumps(members, separators=(",", ":"))[1:-1]
