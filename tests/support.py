"""What several test modules use."""

import os
import subprocess
import sys
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread

import numpy as np
import rasterio
import shapely
from click.testing import CliRunner
from shapely import affinity

from odet_edge import cli, rotated_iou

ROOT = Path(__file__).parent.parent
DATA = (ROOT / os.environ.get("ODET_DATA", "../shared/data")).resolve()
HARBOUR = ROOT / "examples/harbour.tif"
BIN = Path(sys.executable).parent
UTM = {"crs": "EPSG:32631", "transform": rasterio.Affine(0.5, 0, 500_000, 0, -0.5, 6_000_000)}


def invoke(*arguments, command=cli.main):
    """Run a command in this process. An error that users would see as a traceback fails."""
    return CliRunner().invoke(command, list(map(str, arguments)), catch_exceptions=False)


def assert_refused(result, *words):
    """Exit 1, with the cause on one line."""
    errors = [line for line in result.stderr.splitlines() if line.startswith("error: ")]
    assert (result.exit_code, len(errors), result.stdout) == (1, 1, ""), result.output
    for word in words:
        assert word in errors[0]


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done


def write_raster(path, pixels, colours=None, **profile):
    bands = np.moveaxis(np.atleast_3d(pixels), 2, 0)
    count, height, width = bands.shape
    profile = {"driver": "GTiff", "dtype": bands.dtype} | UTM | profile
    with rasterio.open(path, "w", width=width, height=height, count=count, **profile) as file:
        if colours:
            file.colorinterp = [rasterio.enums.ColorInterp[name] for name in colours]
        file.write(bands)
    return Path(path)


def polygon(box):
    """Shapely's own rectangle for a box: the independent reference."""
    cx, cy, w, h, angle = map(float, box)
    upright = shapely.box(cx - w / 2, cy - h / 2, cx + w / 2, cy + h / 2)
    return affinity.rotate(upright, angle, origin=(cx, cy), use_radians=True)


def polygon_iou(a, b):
    shared = shapely.area(shapely.intersection(a, b))
    return shared / (shapely.area(a) + shapely.area(b) - shared)


def random_boxes(seed, count, field=100):
    rng = np.random.default_rng(seed)
    return rng.uniform([0, 0, 1, 1, -7], [field, field, 60, 60, 7], (count, 5))


def f1(a, b, iou=0.5):
    """How well two sets of detections agree, one to one and by class."""
    assert len(a) > 0
    if not len(b):
        return 0.0
    overlap = rotated_iou(a.boxes, b.boxes) * (a.labels[:, None] == b.labels)
    return 2 * len(set(overlap.argmax(axis=1)[overlap.max(axis=1) >= iou])) / (len(a) + len(b))


def assert_same(a, b):
    assert len(a) > 0
    np.testing.assert_array_equal(a.boxes, b.boxes)
    np.testing.assert_array_equal(a.scores, b.scores)
    np.testing.assert_array_equal(a.labels, b.labels)


@contextmanager
def local_server(body=b"", headers=None):
    """A loopback server that gives `body` for any path. Yields its URL and its log of requests."""
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            requests.append(self.path)
            self.send_response(200)
            for name, value in {"Content-Length": len(body), **(headers or {})}.items():
                self.send_header(name, value)
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", requests
        finally:
            server.shutdown()
