"""What the readers of JSON lines share: finding the lines, and decoding each alone."""

import json
import re
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

import numpy as np

from streamlib._base.errors import BadRow
from streamlib._data import numerals
from streamlib._data.columns import Bytes
from streamlib._io.lines import EmptyRecords, split_lines
from streamlib._io.records import Chunk
from streamlib._io.text_stream import fault, valid_part

# Well below Python's recursion limit, so that the depth of the caller's stack never decides what is read.
MAX_DEPTH = 200
TOO_DEEP = f"the JSON is nested deeper than the limit of {MAX_DEPTH} levels."

_SPACES = EmptyRecords(rb"[ \t]++", b" \t")
_OPENING = re.compile(rb'\{\s*(?:"[^"]*"\s*:\s*[\[{])?')
_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"?')

Decode = Callable[[bytes], Any]


def split_json(path: str, encoding: str, mark: Any) -> Iterator[Chunk]:
    chunks = filter(None, map(_SPACES.drop, split_lines(path, encoding, mark)))
    for chunk in chunks if mark is None or not mark[0] else ():
        _check_layout(path, int(chunk.locations[0]), chunk.records[:1].values.tobytes().strip())
        yield chunk
        del chunk
        break
    yield from chunks


def _check_layout(path: str, line: int, first: bytes) -> None:
    """A fault of the whole file. Were it one of each row, skipping bad rows would leave a few that look right."""
    if first.startswith(b"["):
        layout, mend = "begins with a JSON array", "jq -c '.[]'"
    elif _OPENING.fullmatch(first):
        layout, mend = "is pretty-printed JSON, with an object spread over several lines", "jq -c ."
    else:
        return
    raise fault(
        path,
        line,
        f"failed to parse JSON: the file {layout}. Each line must hold one whole object: convert it, as with {mend}",
    )


def decode_rows(
    records: Bytes,
    encoding: str,
    decode: Decode,
    explain: Callable[[str, bytes], str | None],
    retry: Callable[[int, bytes], Decode | None] = lambda row, record: None,
) -> tuple[list[Any], BadRow | None]:
    """The decoded records before the first bad one, and its fault.

    `explain` is given msgspec's complaint about a record that has the wrong keys or types, and may word it better.
    Before that, `retry` may give another decoder to go on with, from that record.
    """
    import msgspec

    records, bad = valid_part(records, encoding)
    if (deep := first_too_deep(records)) is not None:
        records, bad = records[:deep], BadRow(deep, TOO_DEEP)
    pieces = records.pieces()
    rows: list[Any] = []
    while len(rows) < len(pieces):
        try:
            rows.extend(map(decode, islice(pieces, len(rows), None)))
        except msgspec.DecodeError as error:
            record, misfit = pieces[len(rows)], isinstance(error, msgspec.ValidationError)
            if misfit and (other := retry(len(rows), record)):
                decode = other
                continue
            reason = (explain(str(error), record) if misfit else None) or _lone_surrogate(record)
            whole = f"Each line must hold one whole object, and this one is {shown(record.decode().strip())}."
            return rows, BadRow(len(rows), reason or f"failed to parse JSON: {error}. {whole}")
    return rows, bad


def _lone_surrogate(record: bytes) -> str | None:
    """Python writes one where a string was cut inside an emoji, and msgspec's complaint does not say so."""
    try:
        json.dumps(json.loads(record), ensure_ascii=False).encode()
    except UnicodeEncodeError as error:
        escape = json.dumps(error.object[error.start])
        return f"failed to parse JSON: {escape} is half of a surrogate pair, and so no character. Remove it."
    except ValueError:
        pass
    return None


def first_too_deep(records: Bytes) -> int | None:
    """Only a record with that many opening brackets needs a closer look."""
    brackets = np.flatnonzero(records.values | 0x20 == ord("{"))  # or "["
    rich = np.flatnonzero(np.diff(brackets.searchsorted(records.offsets)) > MAX_DEPTH).tolist()
    return next((row for row in rich if _depth(records[row : row + 1].values.tobytes()) > MAX_DEPTH), None)


def _depth(record: bytes) -> int:
    syntax = np.frombuffer(_STRING.sub(b"", record), np.uint8)
    steps = np.zeros(256, np.int8)
    steps[list(b"[{")], steps[list(b"]}")] = 1, -1
    return int(np.cumsum(steps[syntax], dtype=np.int32).max(initial=0))


def shown(value: Any) -> str:
    return numerals.shorten(repr(value))
