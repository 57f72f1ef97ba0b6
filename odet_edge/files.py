"""Writing files so that they appear whole or not at all."""

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from odet_edge.errors import OdetError, OutputError

StrPath = str | os.PathLike[str]


@contextmanager
def replacing(path: StrPath) -> Iterator[Path]:
    """Yield a scratch path that becomes `path` if the block ends without an error."""
    target = Path(path).resolve()
    draft = target.with_name(f".odet-{os.urandom(8).hex()}{target.suffix}")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield draft
            draft.replace(target)
        except BaseException:
            if draft.is_dir():
                shutil.rmtree(draft)
            else:
                draft.unlink(missing_ok=True)
            raise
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
