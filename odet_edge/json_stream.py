"""Reading the long array in a JSON document an item at a time.

As Python objects, a million GeoJSON features take gigabytes, and most of the time goes to the
garbage collector.
"""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

_decode = json.JSONDecoder().raw_decode
_PUNCTUATION = re.compile(r"\s*([{}\[\],:]?)\s*")


def read_json_text(path: Path) -> str:
    """The file's text, decoded as `json.loads` would."""
    content = path.read_bytes()
    return content.decode(json.detect_encoding(content))


def stream_array(text: str, key: str, members: dict[str, Any]) -> Iterator[tuple[Any, int]]:
    """Yield each item of the top-level array `key`, with its position in `text`.

    The document's other members are put in `members`, with an empty list for `key`.
    """
    mark, position = _expect(text, 0, "{")
    while mark != "}" and not text.startswith("}", position):
        name, position = _decode(text, position)
        _, position = _expect(text, position, ":")
        if name == key:
            members[key] = []
            mark, position = _expect(text, position, "[")
            if text.startswith("]", position):
                mark, position = _expect(text, position, "]")
            while mark != "]":
                item, end = _decode(text, position)
                yield item, position
                mark, position = _expect(text, end, ",]")
        else:
            members[name], position = _decode(text, position)
        mark, position = _expect(text, position, ",}")
    if text[position:].strip() not in ("", "}"):
        raise json.JSONDecodeError("Extra data", text, position)


def item_at(text: str, position: int) -> Any:
    """The item that `stream_array` found at `position`."""
    return _decode(text, position)[0]


def _expect(text: str, position: int, marks: str) -> tuple[str, int]:
    match = _PUNCTUATION.match(text, position)
    if not match or not match[1] or match[1] not in marks:
        raise json.JSONDecodeError(f"Expecting {' or '.join(map(repr, marks))}", text, position)
    return match[1], match.end()
