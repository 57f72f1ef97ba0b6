"""The project as users get it, and the examples that they copy."""

import json
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from dask.distributed import Client
from PIL import Image

from examples.dask_archive import detect_archive
from tests.support import BIN, HARBOUR, ROOT, assert_same, run


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_install_outside_the_checkout_detects_with_no_torch(tmp_path, detector, source):
    if source == "wheel":
        run(BIN / "uv", "build", "--wheel", "--out-dir", tmp_path, ROOT)
        (package,) = tmp_path.glob("*.whl")
    else:
        package = f"git+{ROOT.as_uri()}"
    run(sys.executable, "-m", "venv", "--without-pip", "env")
    run(BIN / "uv", "pip", "install", "--python", "env", package)
    assert not list(Path("env").glob("lib/*/site-packages/torch"))
    run("env/bin/odet-edge", "detect", HARBOUR, "-o", "report.html", env={})
    printed = run("env/bin/odet-edge", "detect", HARBOUR, "-o", "-", env={}).stdout
    assert len(json.loads(printed)["features"]) == len(detector.detect(HARBOUR)) > 0
    with pytest.raises(AssertionError, match=r'error: .*pip install "odet-edge\[export\]"'):
        run("env/bin/odet-export", "onnx", "starter", env={})


def test_a_dask_cluster_gives_one_machines_results(detector, harbour, capsys):
    Path("archive").mkdir()
    shutil.copy(HARBOUR, "archive/a.tif")
    Image.fromarray(np.tile(harbour, (3, 2))).save("archive/b.png")
    Path("archive/c.tif").write_text("junk")
    with Client(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    ) as client:
        results = detect_archive(client, "archive")
    for found, name in zip(results, ["a.tif", "b.png"], strict=True):
        assert_same(found, detector.detect(f"archive/{name}"))
    assert "c.tif is not an image" in capsys.readouterr().err


PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_docs_python_runs_and_their_links_resolve(page, tmp_path):
    text = page.read_text(encoding="utf-8")
    for name in ("examples", "odet_edge"):
        (tmp_path / name).symlink_to(ROOT / name)
    for code in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
        exec(code, {})
    for target in re.findall(r"\]\((?!https?:|#)([^)#]+)", text):
        assert (page.parent / target).exists(), target
