"""Freezing the command, with one model, into a folder that needs no Python."""

import os
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

from odet_edge.errors import OptionError, OutputError
from odet_edge.files import replacing, require_writable
from odet_edge.inference.model_file import ENDINGS, ModelFile, locate
from odet_edge.inference.providers import PROVIDERS

_PACKAGE = Path(__file__).parent.parent
# Our dependencies mention these, and PyInstaller would take whichever are installed.
_UNUSED = (
    "IPython boto3 cupy dask fsspec geopandas jax matplotlib mypy ndonnx onnx pandas pydantic "
    "pyogrio pyproj pytest scipy setuptools sparse sympy tkinter torch "
    "PIL.AvifImagePlugin PIL._avif"
).split()


def freeze(model: str | None, folder: Path, *, with_gdal: bool) -> None:
    if find_spec("PyInstaller") is None:
        raise OptionError('freezing needs its extra: pip install "odet-edge[freeze]"')
    if folder.is_file() or (folder.is_dir() and any(folder.iterdir())):
        raise OutputError(f"cannot write {folder}: it exists and is not an empty folder")
    require_writable(folder)
    with TemporaryDirectory() as scratch, replacing(folder) as draft:
        models = Path(scratch, "models")
        models.mkdir()
        # A bundled model has a file for the CPU and another for accelerators.
        for path in {locate(model, provider) for provider in PROVIDERS}:
            ending = ENDINGS[ModelFile.read(path).spec.precision]
            shutil.copyfile(path, models / f"frozen{ending}.onnx")
        _run_pyinstaller(Path(scratch), with_gdal)
        _slim(Path(scratch, "dist", "odet-edge", "_internal"))
        shutil.move(Path(scratch, "dist", "odet-edge"), draft)
        if folder.is_dir():
            folder.resolve().rmdir()  # Windows renames nothing over a folder, even an empty one


def _run_pyinstaller(scratch: Path, with_gdal: bool) -> None:
    shutil.copyfile(_PACKAGE / "__main__.py", scratch / "launch.py")
    data = {scratch / "models": "models", _PACKAGE / "formats/report_page": "formats/report_page"}
    gdal = ["--collect-submodules=rasterio", "--collect-data=rasterio", "--collect-submodules=attr"]
    command = [
        *(sys.executable, "-m", "PyInstaller", "launch.py", "--name=odet-edge"),
        "--onedir",  # a single file would be unpacked, and on macOS scanned, at every launch
        f"--paths={_PACKAGE.parent}",
        *(f"--add-data={source}{os.pathsep}odet_edge/{place}" for source, place in data.items()),
        *(f"--exclude-module={name}" for name in _UNUSED),
        *(gdal if with_gdal else ["--exclude-module=rasterio"]),
    ]
    done = subprocess.run(command, cwd=scratch, capture_output=True, errors="replace", check=False)
    if done.returncode:
        raise OutputError(f"PyInstaller failed: {' '.join(done.stderr.splitlines()[-3:])}")


def _slim(libraries: Path) -> None:
    # The wheel's C library is for other languages: its Python module does not link to it.
    for library in libraries.rglob("libonnxruntime.*"):
        library.unlink()
    # A Python that was built from source carries its debugging symbols. Wheels' libraries are
    # left alone: stripping breaks those that were patched to be portable.
    pythons = [*libraries.glob("libpython*.so*"), *libraries.glob("python*/lib-dynload/*.so")]
    if pythons and sys.platform == "linux" and shutil.which("strip"):
        subprocess.run(["strip", "--strip-debug", *pythons], check=False)
