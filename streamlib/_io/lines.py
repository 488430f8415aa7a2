"""Splitting a text file into records at its line ends: LF, CRLF or a lone CR.

A record keeps its line end and the blank lines after it, so the records of a chunk are one piece of the file and need
no copying. Every record ends in CR or LF, and begins with neither. On request, each empty line is a record instead.
"""

import codecs
import re
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from streamlib._base import row_order
from streamlib._base.errors import PipelineError
from streamlib._data.columns import Bytes

from .compiled import find
from .compression import unreadable
from .filesystem import open_file
from .records import Chunk, Notice
from .text_stream import TextStream, fault

# A record and its line end must fit in this.
MAX_RECORD_BYTES = 32 << 20

CR, LF = b"\r\n"

_SHIFT = "so zip may pair the later rows wrongly"
_EMPTY_LINE = f"an empty line is skipped, {_SHIFT}. To make it a row, pass keep_empty_lines=True."
_STRAY_CR = (
    f"a lone CR ends a row in the middle of the line, {_SHIFT}. Remove it, or read the file with "
    "TextFileDataset(..., keep_empty_lines=True), which leaves it in the text."
)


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
    keep_empty: bool = False,
    lone_cr: bool = True,
    paired: bool = False,
) -> Iterator[Chunk]:
    """The records that follow the first `skip` lines. A mark is [offset, line].

    `quotes` finds where quoted text begins and ends, in bytes that begin with a record. Line ends there are data.
    Without `lone_cr`, so is a CR that no LF follows. With `paired`, chunks have notices of what shifts their rows.
    A chunk depends only on where it begins, so a start from a mark gives the same chunks again.
    """
    offset, line = mark or (0, 1)
    shifts = _Shifts(keep_empty) if paired else None
    with open_file(path) as file:
        stream = TextStream(file, encoding, offset)
        if offset == 0 and stream.peek(3) == codecs.BOM_UTF8:
            stream.advance(3)
        size = row_order.CHUNK_BYTES
        while window := stream.peek(size):
            at_end, read = len(window) < size, len(window)
            if at_end and not stream.failure and window[-1] != LF:
                window.append(LF)
            elif not at_end and window[-1] == CR:
                window.pop()  # it may be half of a CRLF
            breaks, lines = _breaks(window, line, keep_empty, lone_cr)
            if line <= skip:
                count = lines.searchsorted(skip + 1) + 1
                breaks, lines = breaks[:count], lines[:count]
            elif quotes and len(breaks) and len(found := quotes(window)):
                outside = found.searchsorted(breaks) % 2 == 0
                breaks, lines = breaks[outside], lines[outside]

            if len(breaks):
                if line > skip:
                    chunk = _chunk(window, breaks, lines, [stream.offset, line], keep_empty)
                    if shifts:
                        chunk = shifts.noted(chunk, np.frombuffer(window, np.uint8)[:read], breaks, lines)
                    if chunk:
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


def _breaks(window: bytearray, line: int, whole: bool, lone_cr: bool) -> tuple[np.ndarray, np.ndarray]:
    """Where each CR and LF is, and the number of the line on which the next byte lies. With `whole`, CRLF is one."""
    values = np.frombuffer(window, np.uint8)
    if not lone_cr or b"\r" not in window:
        breaks = find(values, LF)
        return breaks, np.arange(line + 1, line + 1 + len(breaks))
    breaks = find(values, LF, CR)
    half = (values[breaks] == CR) & (values.take(breaks + 1, mode="clip") == LF)
    lines = line + np.cumsum(~half)
    return (breaks[~half], lines[~half]) if whole else (breaks, lines)


def _chunk(window: bytearray, breaks: np.ndarray, lines: np.ndarray, mark: list[int], keep_empty: bool) -> Chunk | None:
    starts = np.concatenate(([0], breaks[:-1] + 1))
    locations = np.concatenate(([mark[1]], lines[:-1]))
    filled = slice(None) if keep_empty or (has_text := starts < breaks).all() else has_text
    starts, end = starts[filled], int(breaks[-1]) + 1
    if not len(starts):
        return None
    return Chunk(_cut(np.frombuffer(window, np.uint8), starts, end), locations[filled], mark, (), mark[0] + end)


def _cut(values: np.ndarray, starts: np.ndarray, end: int) -> Bytes:
    return Bytes(values[starts[0] : end], np.append(starts, end) - starts[0])


class _Shifts:
    """Finds where a file's rows stop being its lines. An empty line shifts nothing until a row follows it."""

    def __init__(self, keep_empty: bool) -> None:
        self._keep_empty = keep_empty
        self._empty: list[int] = []  # the first empty line since the last row, if there is one

    def noted(self, chunk: Chunk | None, text: np.ndarray, breaks: np.ndarray, lines: np.ndarray) -> Chunk | None:
        """The chunk of this text, with the first and the last of each, as one may lie above a header."""
        breaks = breaks[breaks < len(text)]
        has_lf = (feeds := text[breaks] == LF).any()
        if chunk and not self._empty and len(chunk.records) == len(breaks) and feeds.all():
            return chunk  # as is usual, each line is a row
        if not self._keep_empty:  # such a line has no byte but its breaks
            ends = np.flatnonzero(feeds if has_lf else ~feeds)
            empty = ends[np.diff(breaks[ends], prepend=-1) == np.diff(ends, prepend=-1)]
            self._empty += (lines[empty] - 1).tolist()
        last = int(chunk.locations[-1]) if chunk else 0
        skipped = [line for line in self._empty if line < last]
        self._empty = self._empty[len(skipped) :][:1]
        after = text.take(breaks + 1, mode="clip")
        strays = (lines[: len(breaks)][~feeds & (after != LF) & (after != CR) & has_lf] - 1).tolist()
        notices = [empty_line(line) for line in skipped[:1] + skipped[-1:]]
        notices += [Notice("stray CR", _STRAY_CR, line) for line in strays[:1] + strays[-1:]]
        return chunk and chunk._replace(notices=notices)


def empty_line(line: int) -> Notice:
    return Notice("empty line", _EMPTY_LINE, line)


def ends_lines_with_cr(path: str, encoding: str) -> bool:
    """Whether a file begins with CRs and no LF, as those of old Macs do."""
    with open_file(path) as file:
        head = TextStream(file, encoding, 0).peek(row_order.CHUNK_BYTES)
    return b"\n" not in head and b"\r" in head[:-1]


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

    def find(self, chunk: Chunk) -> list[int]:
        values, offsets = chunk.records.values, chunk.records.offsets
        rows = np.flatnonzero(self.allowed[values[offsets[:-1]]])
        for step in (1, 2, 4, 8, 16, 32):  # a look at a few bytes clears nearly every record
            if not len(rows):
                return []
            rows = rows[self.allowed[values[np.minimum(offsets[rows] + step, offsets[rows + 1] - 1)]]]
        spans = zip(rows.tolist(), offsets[rows].tolist(), offsets[rows + 1].tolist(), strict=True)
        return [row for row, start, end in spans if self.pattern.fullmatch(values.data, start, end)]

    def drop(self, chunk: Chunk) -> Chunk | None:
        return without(chunk, self.find(chunk))


def without(chunk: Chunk, rows: list[int]) -> Chunk | None:
    """The chunk without these records, if anything is left. They are overwritten, and become blank lines."""
    if not rows:
        return chunk
    values, offsets = chunk.records.values, chunk.records.offsets
    kept = np.ones(len(chunk.records), bool)
    kept[rows] = False
    for row in rows:
        values[offsets[row] : offsets[row + 1]] = LF
    if not kept.any():
        return None
    records = _cut(values, offsets[:-1][kept], len(values))
    return Chunk(records, chunk.locations[kept], chunk.mark, (), chunk.end, chunk.extents()[1][kept])
