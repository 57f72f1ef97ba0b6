"""Writing files so that they appear whole or not at all."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from odet_edge.errors import OdetError, OutputError

StrPath = str | os.PathLike[str]


@contextmanager
def replacing(path: StrPath) -> Iterator[Path]:
    """Yield a scratch path that becomes `path` if the block ends without an error."""
    target = Path(path).resolve()
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=target.parent, prefix=".odet-") as folder:
            draft = Path(folder, target.name)
            yield draft
            draft.replace(target)
    except OdetError:
        raise
    except OSError as error:
        raise OutputError(f"cannot write {path}: {error.strerror or error}") from error


def refuse_to_replace(inputs: Iterable[StrPath], outputs: Iterable[StrPath]) -> None:
    """Raise if an output is an input, under any name."""
    protected = {_identity(path) for path in inputs if os.path.exists(path)}
    for output in outputs:
        if os.path.exists(output) and _identity(output) in protected:
            raise OutputError(f"cannot write {output}: it is one of the inputs")


def require_writable(path: Path, *, is_folder: bool = False) -> None:
    """Fail before the work, not after it."""
    above = [*([path] if is_folder else []), *path.absolute().parents]
    nearest = next(folder for folder in above if os.path.lexists(folder))
    if not nearest.is_dir():
        raise OutputError(f"cannot write {path}: {nearest} is not a folder")
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise OutputError(f"cannot write {path}: {nearest} is read-only")


def _identity(path: StrPath) -> tuple[int, int]:
    status = os.stat(path)
    return status.st_dev, status.st_ino
