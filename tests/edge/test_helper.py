"""`odet-edge serve`, over real pipes."""

import base64
import json
import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

from tests.support import BIN, HARBOUR, ROOT, run

# Windows starts no program without this variable.
BARE_ENVIRONMENT = {name: os.environ[name] for name in ["SYSTEMROOT"] if name in os.environ}
SLOW = {"path": str(HARBOUR), "options": {"scale": 16, "tile": 256}}


class Helper:
    def __init__(self, process):
        self.process = process
        self.ready = self.next()

    def send(self, request):
        line = request if isinstance(request, bytes) else json.dumps(request).encode()
        self.process.stdin.write(line + b"\n")
        self.process.stdin.flush()

    def next(self):
        return json.loads(self.process.stdout.readline())

    def outcome(self):
        while (reply := self.next())["event"] == "progress":
            pass
        return reply

    def detect(self, **members):
        self.send({"id": 1, "method": "detect", **members})
        return self.outcome()


@contextmanager
def started(executable=BIN / "odet-edge", **options):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([executable, "serve"], **pipes, **options) as process:
        yield Helper(process)
        process.stdin.close()
        assert (process.stdout.read(), process.wait(20)) == (b"", 0)


@pytest.fixture(scope="module")
def helper():
    with started() as running:
        yield running


def encoded(data):
    return base64.b64encode(data).decode()


def as_pixels(grey):
    return {
        "width": grey.shape[1],
        "height": grey.shape[0],
        "channels": 1,
        "data": encoded(grey.tobytes()),
    }


def test_every_way_to_send_a_scene_gives_pythons_boxes(helper, detector, harbour):
    assert (helper.ready["event"], helper.ready["protocol"]) == ("ready", 1)
    expected = detector.detect(HARBOUR)
    scenes = {
        "path": str(HARBOUR),
        "file": encoded(HARBOUR.read_bytes()),
        "pixels": as_pixels(harbour),
    }
    for key, value in scenes.items():
        reply = helper.detect(**{key: value}, geojson=True)
        np.testing.assert_allclose(
            [d["box"] for d in reply["detections"]], expected.boxes, atol=1e-4
        )
        np.testing.assert_allclose(
            [d["corners"] for d in reply["detections"]], expected.corners(), atol=0.01
        )
        assert ("geojson" in reply) == (key != "pixels")


def test_raw_bytes_may_follow_the_line(helper, harbour):
    expected = helper.detect(path=str(HARBOUR))
    shape = {"width": harbour.shape[1], "height": harbour.shape[0], "channels": 1}
    for scene, raw in (
        ({"file": True}, HARBOUR.read_bytes()),
        ({"pixels": shape}, harbour.tobytes()),
    ):
        for method in ("dance", "detect"):  # a refusal must take the bytes too
            request = {"id": 1, "method": method, "bytes": len(raw), **scene}
            helper.send(json.dumps(request).encode() + b"\n" + raw)
            assert (helper.outcome() == expected) == (method == "detect")


@pytest.mark.parametrize(
    ("request_", "cause"),
    [
        (b"{", "not JSON"),
        (b"\xff\xfe\xfd", "not JSON"),
        (b"[" * 100_000, "not JSON"),
        (b"[]", "needs an id"),
        ({"id": 1, "method": "dance"}, "detect or cancel"),
        ({"id": 1, "method": "detect"}, "exactly one"),
        ({"id": 1, "method": "detect", "path": "missing.tif"}, "does not exist"),
        ({"id": 1, "method": "detect", "path": 7}, "not a int"),
        ({"id": 1, "method": "detect", "file": "%%"}, "base64"),
        ({"id": 1, "method": "detect", "file": True, "bytes": -1}, "number of bytes"),
        ({"id": 1, "method": "detect", "path": "a", "options": {"scor": 1}}, "'scor'"),
        (
            {"id": 1, "method": "detect", "pixels": as_pixels(np.ones((2, 2), "u2"))},
            "8 bytes, not 4",
        ),
    ],
    ids=lambda value: str(value)[:60],
)
def test_errors_leave_it_running(helper, request_, cause):
    helper.send(request_)
    reply = helper.outcome()
    assert (reply["event"], cause in reply["message"]) == ("error", True)
    assert helper.detect(path=str(HARBOUR))["event"] == "result"


@pytest.mark.parametrize("line", [b"", b'{"id": 1, "bytes": %d}\n' % (257 << 20)])
def test_a_request_past_the_limit_is_refused(helper, line):
    helper.send(line + b"x" * (257 << 20))
    assert "256 MiB" in helper.outcome()["message"]
    assert helper.detect(path=str(HARBOUR))["event"] == "result"


def test_progress_and_cancelling_running_and_waiting_requests(helper):
    for name in ("running", "waiting"):
        helper.send({"id": name, "method": "detect", **SLOW})
    progress = helper.next()
    assert 0 < progress["done"] < progress["total"]
    for name in ("waiting", "running"):
        helper.send({"id": name, "method": "cancel"})
    assert [helper.outcome(), helper.outcome()] == [
        {"id": name, "event": "cancelled"} for name in ("running", "waiting")
    ]


def test_requests_sent_before_the_input_ends_are_answered(detector):
    request = json.dumps({"id": "only", "method": "detect", "path": str(HARBOUR)})
    last = run(BIN / "odet-edge", "serve", input=request).stdout.splitlines()[-1]
    assert len(json.loads(last)["detections"]) == len(detector.detect(HARBOUR)) > 0


def test_it_exits_with_its_parent_even_if_its_input_stays_open():
    script = (
        "import subprocess as s;"
        f"s.Popen([{str(BIN / 'odet-edge')!r}, 'serve'], stdout=s.PIPE).stdout.readline()"
    )
    reader, writer = os.pipe()
    # The helper inherits standard error, so this returns only once the helper has gone too.
    run(sys.executable, "-c", script, stdin=reader, timeout=30)
    os.close(reader)
    os.close(writer)


def test_on_windows_it_watches_the_app_behind_its_launchers():
    """Each process starts the next with the same arguments, as `odet-edge.exe` does."""
    Path("odet-edge.py").write_text("""if True:
        import os, subprocess, sys
        from odet_edge.helper.parent import watch_ancestors

        if launchers := int(os.environ["LAUNCHERS"]):
            os.environ["LAUNCHERS"] = str(launchers - 1)
            sys.exit(subprocess.call([sys.executable, *sys.argv]))
        is_alive = watch_ancestors()
        print(is_alive(), flush=True)
        input()
        print(is_alive())
    """)
    app = """if True:
        import subprocess, sys, time
        subprocess.Popen([sys.executable, "odet-edge.py", "serve"], stdin=0, stdout=1)
        time.sleep(60)
    """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    environment = os.environ | {"LAUNCHERS": "2", "PYTHONPATH": str(ROOT)}
    with subprocess.Popen([sys.executable, "-c", app], env=environment, **pipes) as process:
        assert process.stdout.readline() == "True\n"
        process.kill()
        process.wait()
        assert process.communicate("\n")[0] == "False\n"


NOISY_HELPER = """if True:
    import os
    from odet_edge import Detector, cli

    def run(*arguments, real=Detector.run):
        for descriptor in (1, 2):  # as a native library would print
            os.write(descriptor, b"noise" * 1_000_000)
        return real(*arguments)

    Detector.run = run
    cli.main(["serve"])
"""


def test_it_works_on_when_nobody_reads_its_standard_error():
    request = json.dumps({"id": 1, "method": "detect", "path": str(HARBOUR)})
    unread, stderr = os.pipe()
    command = [sys.executable, "-c", NOISY_HELPER]
    done = subprocess.run(
        command, input=request.encode(), stdout=subprocess.PIPE, stderr=stderr, timeout=60
    )
    assert (done.returncode, json.loads(done.stdout.splitlines()[-1])["event"]) == (0, "result")
    assert os.read(unread, 5) == b"noise"
    os.close(unread)
    os.close(stderr)


def test_its_last_message_reaches_standard_error():
    command = [BIN / "odet-edge", "serve", "-m", "missing.onnx"]
    done = subprocess.run(command, input="", capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (1, f"error: {json.loads(done.stdout)['message']}\n")


@pytest.mark.parametrize(("flag", "megabytes"), [("--gdal", 300), ("--no-gdal", 150)])
def test_the_frozen_helper_needs_no_python(detector, harbour, flag, megabytes):
    model = ["-m", "starter-int8"] if flag == "--no-gdal" else []
    run(BIN / "odet-edge", "freeze", "-o", "frozen", flag, *model)
    assert sum(path.lstat().st_size for path in Path("frozen").rglob("*")) < megabytes * 1e6
    with started(Path("frozen/odet-edge").absolute(), env=BARE_ENVIRONMENT) as frozen:
        boxes = [found["box"] for found in frozen.detect(pixels=as_pixels(harbour))["detections"]]
        np.testing.assert_allclose(boxes, detector.detect(harbour).boxes, atol=1e-4)
        reply = frozen.detect(path=str(HARBOUR), geojson=True)
    if flag == "--gdal":
        assert len(json.loads(reply["geojson"])["features"]) == len(detector.detect(HARBOUR))
    else:
        assert "needs GDAL" in reply["message"]
