"""A checksum inside each file that we write, which tells our unedited output from anything else.

The seal travels with the file, so it survives a copy and needs no file beside it. It is all
digits, so that it also fits formats with no room for a comment: CSV and DOTA text carry it as the
last decimals of one number, too far out to change the number that a program reads.
"""

import hashlib
import mmap
import os
import zlib
from pathlib import Path
from typing import BinaryIO

# The zeros put the rest beyond a float's precision. The digits after them are arbitrary.
_MARK = b"0" * 16 + b"63383343"
_BLANK_CHECKSUM = b"0" * 10
BLANK_SEAL = (_MARK + _BLANK_CHECKSUM).decode()

_BLOCK = 1 << 20
_ONNX_METADATA_FIELD = 14


def seal(path: Path, origin: str | None = None) -> None:
    """Seal a finished draft.

    JSON, GeoJSON, HTML, PNG, JPEG and ONNX files gain the seal at their end. The writer of any
    other format puts `BLANK_SEAL` in its text. `origin` says what the file was made from, for
    `is_sealed` to ask about. Only its hash is stored.
    """
    note = BLANK_SEAL if origin is None else f"{BLANK_SEAL} {_hashed(origin)}"
    with path.open("r+b") as file:
        _append_note(file, path.suffix.lower(), note.encode())
        file.flush()
        position = _find_last(file, _MARK)
        if position is not None:
            checksum = _checksum(file, position)
            file.seek(position)
            file.write(checksum)


def is_sealed(path: Path, origin: str | None = None) -> bool:
    """Whether the file is as `seal` left it, and was made from `origin` if that is given."""
    try:
        with path.open("rb") as file:
            position = _find_last(file, _MARK)
            if position is None:
                return False
            expected = _checksum(file, position)
            if origin is not None:
                expected += f" {_hashed(origin)}".encode()
            file.seek(position)
            return file.read(len(expected)) == expected
    except OSError:
        return False


def _append_note(file: BinaryIO, suffix: str, note: bytes) -> None:
    size = file.seek(0, os.SEEK_END)
    if suffix in (".json", ".geojson"):
        start = file.seek(max(0, size - 64))
        file.seek(start + file.read().rindex(b"}"))
        file.write(b',\n"checksum":"%s"}\n' % note)
    elif suffix == ".html":
        file.write(b"<!-- checksum %s -->\n" % note)
    elif suffix in (".png", ".jpg", ".jpeg"):
        file.write(b"checksum " + note)  # decoders stop at the picture's end marker
    elif suffix == ".onnx":
        # Protobuf reads a field at the end as part of the message: one more metadata entry.
        entry = _protobuf_field(1, b"odet_checksum") + _protobuf_field(2, note)
        file.write(_protobuf_field(_ONNX_METADATA_FIELD, entry))


def _protobuf_field(number: int, content: bytes) -> bytes:
    """A length-delimited field of under 128 bytes."""
    return bytes([number << 3 | 2, len(content)]) + content


def _find_last(file: BinaryIO, mark: bytes) -> int | None:
    """The position just after the last `mark`."""
    if not file.seek(0, os.SEEK_END):
        return None
    with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        position = content.rfind(mark)
    return None if position < 0 else position + len(mark)


def _checksum(file: BinaryIO, position: int) -> bytes:
    """The CRC-32 of all but the checksum's own digits, which are at `position`."""
    crc = 0
    file.seek(0)
    while block := file.read(min(_BLOCK, position - file.tell())):
        crc = zlib.crc32(block, crc)
    file.seek(position + len(_BLANK_CHECKSUM))
    while block := file.read(_BLOCK):
        crc = zlib.crc32(block, crc)
    return b"%010d" % crc


def _hashed(origin: str) -> str:
    return hashlib.sha256(os.fsencode(origin)).hexdigest()[:16]
