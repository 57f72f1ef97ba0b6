"""The project as users get it, and the examples that they copy."""

import json
import re
import shlex
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from dask.distributed import Client
from PIL import Image

from examples.dask_archive import detect_archive
from tests.manual import GUIDES, PAGES, code_blocks, command_named
from tests.support import BIN, HARBOUR, ROOT, assert_same, invoke, run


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


def page_name(page):
    return page.name


@pytest.mark.parametrize("page", PAGES, ids=page_name)
def test_a_pages_python_runs(page, tmp_path):
    for name in ("examples", "odet_edge"):
        (tmp_path / name).symlink_to(ROOT / name)
    for _, code in code_blocks(page.read_text(encoding="utf-8"), "python"):
        exec(code, {})


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES + GUIDES, ids=page_name)
def test_a_pages_links_resolve(page):
    for link in re.findall(r"\]\((?!https?:)([^)]+)", page.read_text(encoding="utf-8")):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def parse_commands(text):
    """Parse each of our command lines, which raises on a wrong option. Gives their number."""
    lines = re.findall(r"(?:^ *|\| )(odet-(?:edge|export) [^>\n]*)", text, re.MULTILINE)
    for line in lines:
        program, name, *arguments = shlex.split(line, comments=True)
        command_named(program).commands[name].make_context(name, arguments)
    return len(lines)


def test_the_pages_command_lines_parse():
    text = "\n".join(page.read_text(encoding="utf-8") for page in PAGES + GUIDES)
    assert sum(parse_commands(code) for _, code in code_blocks(text, "sh")) > 0


@pytest.mark.parametrize("program", ["odet-edge", "odet-export"])
def test_each_commands_help_has_an_example_that_parses(program):
    main = command_named(program)
    subcommands = [[name] for name in main.commands]
    for arguments in [[], *subcommands]:
        printed = invoke(*arguments, "--help", command=main).stdout
        examples = printed.partition("  Example")[2].partition("\n\n")[0]
        assert parse_commands(examples) > 0, arguments
