"""Splitting a text file into records at its line ends: LF, CRLF or a lone CR.

A record keeps its line end and the blank lines after it, so the records of a chunk are one piece of the file and need
no copying. Every record ends in CR or LF, and begins with neither.
"""

import codecs
import re
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from streamlib._base import row_order
from streamlib._base.errors import PipelineError
from streamlib._data.columns import Bytes

from .compression import unreadable
from .filesystem import open_file
from .records import Chunk
from .text_stream import TextStream, fault

# A record and its line end must fit in this.
MAX_RECORD_BYTES = 32 << 20

CR, LF = b"\r\n"


class OpenQuote(Exception):
    """The file ends inside quotes, in the record that begins at `line`."""

    def __init__(self, line: int, record: bytes) -> None:
        super().__init__(line)
        self.line = line
        self.record = record


def split_lines(
    path: str,
    encoding: str,
    mark: Sequence[int] | None = None,
    *,
    skip: int = 0,
    quotes: Callable[[bytearray], np.ndarray] | None = None,
) -> Iterator[Chunk]:
    """The records that follow the first `skip` lines. A mark is [offset, line].

    `quotes` finds where quoted text begins and ends, in bytes that begin with a record. Line ends there are data.
    A chunk depends only on where it begins, so a start from a mark gives the same chunks again.
    """
    offset, line = mark or (0, 1)
    with open_file(path) as file:
        stream = TextStream(file, encoding, offset)
        if offset == 0 and stream.peek(3) == codecs.BOM_UTF8:
            stream.advance(3)
        size = row_order.CHUNK_BYTES
        while window := stream.peek(size):
            at_end = len(window) < size
            if at_end and not stream.failure and window[-1] != LF:
                window.append(LF)
            elif not at_end and window[-1] == CR:
                window.pop()  # it may be half of a CRLF
            breaks, lines = _breaks(window, line)
            if line <= skip:
                count = lines.searchsorted(skip + 1) + 1
                breaks, lines = breaks[:count], lines[:count]
            elif quotes and len(breaks) and len(found := quotes(window)):
                outside = found.searchsorted(breaks) % 2 == 0
                breaks, lines = breaks[outside], lines[outside]

            if len(breaks):
                if line > skip and (chunk := _chunk(window, breaks, lines, [stream.offset, line])):
                    yield chunk
                stream.advance(min(int(breaks[-1]) + 1, size))
                line, size = int(lines[-1]), row_order.CHUNK_BYTES
            elif at_end and stream.failure:
                break
            elif at_end:
                raise OpenQuote(line, bytes(window))
            elif size < MAX_RECORD_BYTES:
                size *= 2
            else:
                raise _too_long(path, line, window)
        if stream.failure:
            raise fault(path, line, _unreadable(stream.failure)) from stream.failure


def _breaks(window: bytearray, line: int) -> tuple[np.ndarray, np.ndarray]:
    """Where each CR and LF is, and the number of the line on which the next byte lies."""
    values = np.frombuffer(window, np.uint8)
    if b"\r" not in window:
        breaks = np.flatnonzero(values == LF)
        return breaks, np.arange(line + 1, line + 1 + len(breaks))
    breaks = np.flatnonzero(values <= CR)
    found = values[breaks]
    breaks = breaks[(found == LF) | (found == CR)]
    half = (values[breaks] == CR) & (values.take(breaks + 1, mode="clip") == LF)
    return breaks, line + np.cumsum(~half)


def _chunk(window: bytearray, breaks: np.ndarray, lines: np.ndarray, mark: list[int]) -> Chunk | None:
    starts = np.concatenate(([0], breaks[:-1] + 1))
    locations = np.concatenate(([mark[1]], lines[:-1]))
    filled = starts < breaks
    return _cut(np.frombuffer(window, np.uint8), starts[filled], int(breaks[-1]) + 1, locations[filled], mark)


def _cut(values: np.ndarray, starts: np.ndarray, end: int, locations: np.ndarray, mark: list[int]) -> Chunk | None:
    if not len(starts):
        return None
    return Chunk(Bytes(values[starts[0] : end], np.append(starts, end) - starts[0]), locations, mark)


def _too_long(path: str, line: int, record: bytearray) -> PipelineError:
    reason = f"the record is longer than the limit of {MAX_RECORD_BYTES >> 20} MiB."
    if b"\n" in record or b"\r" in record:
        return fault(path, line, f"{reason} A quote in it is not closed: mend it, or pass quote_char=None.")
    if re.match(rb"\s*\[\s*\{", record):
        return fault(path, line, f"{reason} It looks like one JSON array: write one object to a line instead.")
    return fault(path, line, f"{reason} Check that this is a text file with one record to a line.")


def _unreadable(error: Exception) -> str:
    if isinstance(error, UnicodeError):
        return f"{error}. Name the byte order too, as in encoding='utf-16-le'."
    return unreadable(error)


class EmptyRecords:
    """Records that stand for no row: those that match `pattern`, which uses only the bytes of `alphabet`."""

    def __init__(self, pattern: bytes, alphabet: bytes) -> None:
        self.pattern = re.compile(rb"(?:%b)[\r\n]*+" % pattern)
        self.allowed = np.zeros(256, bool)
        self.allowed[list(alphabet + b"\r\n")] = True

    def drop(self, chunk: Chunk) -> Chunk | None:
        """The chunk without them, if anything is left. They are overwritten, and become blank lines."""
        values, offsets = chunk.records.values, chunk.records.offsets
        rows = np.flatnonzero(self.allowed[values[offsets[:-1]]])
        for step in (1, 2, 4, 8, 16, 32):  # a look at a few bytes clears nearly every record
            if not len(rows):
                return chunk
            rows = rows[self.allowed[values[np.minimum(offsets[rows] + step, offsets[rows + 1] - 1)]]]
        kept = np.ones(len(chunk.records), bool)
        for row, start, end in zip(rows.tolist(), offsets[rows].tolist(), offsets[rows + 1].tolist(), strict=True):
            if self.pattern.fullmatch(values.data, start, end):
                kept[row] = False
                values[start:end] = LF
        return _cut(values, offsets[:-1][kept], len(values), chunk.locations[kept], chunk.mark)
