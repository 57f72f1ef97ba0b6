"""Reading the long array in a JSON document a batch at a time.

As Python objects, a million GeoJSON features take gigabytes, and most of the time goes to the
garbage collector.
"""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

Span = tuple[int, int]

_BATCH = 1 << 16  # characters, whose objects are freed before the collector walks them twice
_decode = json.JSONDecoder().raw_decode
_PUNCTUATION = re.compile(r"\s*([{}\[\],:]?)\s*")


def read_json_text(path: Path) -> str:
    """The file's text, decoded as `json.loads` would."""
    content = path.read_bytes()
    return content.decode(json.detect_encoding(content))


def stream_array(text: str, key: str, members: dict[str, Any]) -> Iterator[tuple[list[Any], Span]]:
    """Yield the items of the top-level array `key` in batches, each with its place in `text`.

    The document's other members are put in `members`, with an empty list for `key`.
    """
    mark, position = _expect(text, 0, "{")
    if text.startswith("}", position):
        mark, position = _expect(text, position, "}")
    while mark != "}":
        name, position = _decode(text, position)
        _, position = _expect(text, position, ":")
        if name == key:
            members[key] = []
            mark, position = _expect(text, position, "[")
            if text.startswith("]", position):
                mark, position = _expect(text, position, "]")
            while mark != "]":
                items, end = _next_batch(text, position)
                yield items, (position, end)
                mark, position = _expect(text, end, ",]")
        else:
            members[name], position = _decode(text, position)
        mark, position = _expect(text, position, ",}")
    if text[position:].strip():
        raise json.JSONDecodeError("Extra data", text, position)


def batch_at(text: str, span: Span) -> list[Any]:
    """A batch of `stream_array` again."""
    return json.loads(f"[{text[span[0] : span[1]]}]")


def _next_batch(text: str, start: int) -> tuple[list[Any], int]:
    # Most writers put an item on each line, and a run of lines parses fastest in one call.
    end = text.find(",\n", start + _BATCH, start + 2 * _BATCH)
    if end >= 0 and text[end - 1] == "}":
        with suppress(json.JSONDecodeError):
            return batch_at(text, (start, end)), end
    items = []
    position = start
    while True:
        item, end = _decode(text, position)
        items.append(item)
        mark, position = _expect(text, end, ",]")
        if mark == "]" or end > start + _BATCH:
            return items, end


def _expect(text: str, position: int, marks: str) -> tuple[str, int]:
    match = _PUNCTUATION.match(text, position)
    if not match or not match[1] or match[1] not in marks:
        raise json.JSONDecodeError(f"Expecting {' or '.join(map(repr, marks))}", text, position)
    return match[1], match.end()
