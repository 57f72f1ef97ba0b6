"""Writing files so that they appear whole or not at all, and replace nothing of the user's.

require_replaceable(path, overwrite=overwrite)  # before the work
with replacing(path, sealed=True) as draft:     # after it
    draft.write_bytes(content)
"""

import os
import shutil
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from odet_edge.errors import OdetError, OutputError
from odet_edge.seals import is_sealed, seal

StrPath = str | os.PathLike[str]

OVERWRITE_HINT = "Choose another name, or replace it with --overwrite (overwrite=True in Python)"


@contextmanager
def replacing(path: StrPath, *, sealed: bool = False, origin: str | None = None) -> Iterator[Path]:
    """Yield a scratch path that becomes `path` if the block ends without an error.

    `require_replaceable` will know a file that is `sealed`, and its `origin`.
    """
    with drafting(path) as draft:
        yield draft
        if sealed:
            seal(draft, origin)
        move_into_place(draft, Path(path))


@contextmanager
def drafting(path: StrPath) -> Iterator[Path]:
    """Yield a scratch path beside `path`. What is still there when the block ends is removed."""
    draft = Path(path).resolve().with_name(f".odet-{os.urandom(8).hex()}{Path(path).suffix}")
    try:
        draft.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield draft
        finally:
            if draft.is_dir():
                shutil.rmtree(draft)
            else:
                draft.unlink(missing_ok=True)
    except OdetError:
        raise
    except OSError as error:
        raise OutputError(f"cannot write {path}: {error.strerror or error}") from error


def move_into_place(draft: Path, path: Path) -> None:
    """Rename a draft over `path`, whose permissions it takes: a private file stays private."""
    target = path.resolve()
    if target.is_file():
        target_mode = stat.S_IMODE(target.stat().st_mode)
        if target_mode != stat.S_IMODE(draft.stat().st_mode):
            draft.chmod(target_mode)
    try:
        draft.replace(target)
    except PermissionError as error:
        cause = "it is read-only, or open in another program"  # Windows refuses both
        raise OutputError(f"cannot write {path}: {cause}") from error


def require_replaceable(
    path: StrPath, *, overwrite: bool = False, origin: str | None = None, is_ours: bool = False
) -> None:
    """Raise unless `path` is new, empty, or our own sealed output that nobody has edited.

    `overwrite` allows any file. Give `origin` where the user did not choose the name: a file that
    we made from something else is then kept too. `is_ours` vouches for a file that has no seal.
    """
    path = Path(path)
    require_writable(path)
    if not path.exists():
        return
    if not path.is_file():
        raise OutputError(f"cannot write {path}: it is not a file")
    if overwrite:
        return
    if is_read_only(path):
        cause = "it is read-only"
    elif is_ours or not path.stat().st_size or is_sealed(path, origin):
        return
    elif origin is not None and is_sealed(path):
        cause = "it was made from another source"
    else:
        cause = "it has been edited, or was written by another program or by odet-edge 0.1.0"
    raise OutputError(f"cannot write {path}: {cause}. {OVERWRITE_HINT}")


def is_read_only(path: Path) -> bool:
    """By its permissions too, which do not bind the superuser."""
    write_bits = stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH
    return not (path.stat().st_mode & write_bits and os.access(path, os.W_OK))


def refuse_to_replace(inputs: Iterable[StrPath], outputs: Iterable[StrPath]) -> None:
    """Raise if an output is an input, under any name."""
    existing = {_identity(path): path for path in outputs if os.path.exists(path)}
    if not existing:
        return
    for path in inputs:
        if os.path.exists(path) and (output := existing.get(_identity(path))):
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
