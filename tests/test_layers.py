"""The import rules in pyproject.toml hold, and the checks of them can fail."""

import shutil
import subprocess
import sys
import tomllib
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import grimp
import pytest

from tests.support import ROOT

RULES = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["tool"]["importlinter"]
LINT_IMPORTS = "from importlinter.cli import lint_imports_command; lint_imports_command()"


def lint_imports(folder):
    command = [sys.executable, "-c", LINT_IMPORTS, "--no-cache"]
    return subprocess.run(command, cwd=folder, capture_output=True, encoding="utf-8")


def sort_modules(graph):
    """The contracts compare siblings, so they miss a module that imports its own package."""
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    return list(TopologicalSorter(imports).static_order())


def test_the_layers_hold():
    done = lint_imports(ROOT)
    assert done.returncode == 0, done.stdout + done.stderr


def test_each_rule_sees_an_import_that_is_hidden_in_a_function_or_for_types():
    for package in RULES["root_packages"]:
        not_source = shutil.ignore_patterns("*.onnx", "*.pt", "__pycache__")
        shutil.copytree(ROOT / package, package, ignore=not_source)
    shutil.copy(ROOT / "pyproject.toml", ".")
    additions = {
        "odet_edge/spec.py": "def late():\n    import torch\n",
        "odet_edge/errors.py": "if TYPE_CHECKING:\n    import odet_edge.spec\n",
        "odet_export/checkpoint.py": "def late():\n    import odet_export.training.run\n",
        "odet_export/models/base.py": "if TYPE_CHECKING:\n    import odet_export.models.dense\n",
    }
    for name, code in additions.items():
        with Path(name).open("a", encoding="utf-8") as file:
            file.write(code)
    done = lint_imports(".")
    assert done.returncode == 1
    for rule in RULES["contracts"]:
        assert f"{rule['name']} BROKEN" in done.stdout


def test_no_module_is_in_an_import_cycle():
    graph = grimp.build_graph(*RULES["root_packages"], cache_dir=None)
    order = sort_modules(graph)
    assert order.index("odet_edge.errors") < order.index("odet_export.cli")

    graph.add_import(importer="odet_edge.formats.record", imported="odet_edge")
    with pytest.raises(CycleError):
        sort_modules(graph)
