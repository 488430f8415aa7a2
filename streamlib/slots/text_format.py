"""Slot files as a file format: lines are parsed into records."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from streamlib._base.errors import BadRow, BadValue
from streamlib._data.columns import Bytes, Column
from streamlib._io.compression import load_codecs
from streamlib._io.lines import LF, EmptyRecords, split_lines
from streamlib._io.records import Chunk, Format

from .layout import KERNELS, Layout
from .parser import parse_line

_BLANK = EmptyRecords(rb"[ \t]*+", b" \t")


def lines_of(text: bytearray | np.ndarray, line: int, mark: Any) -> Chunk:
    """Text that ends in LF, as a record for each line. `line` is the number of the first."""
    data, edges = np.frombuffer(text, np.uint8), [np.zeros(1, np.int64)]
    if not (kernels := KERNELS.for_block(0)):
        edges.append(np.flatnonzero(data == LF) + 1)
    while edges[-1][-1] < len(data):
        ends = np.empty(1 << 14, np.int64)
        edges.append(ends[: kernels.find_lines(data, edges[-1][-1], ends)])
    records = Bytes(data, np.concatenate(edges))
    return Chunk(records, np.arange(line, line + len(records)), mark)


def without_blank_lines(chunks: Iterable[Chunk]) -> Iterator[Chunk]:
    return filter(None, map(_BLANK.drop, chunks))


class SlotFormat(Format):
    kind = "slots"
    may_be_empty = True

    def __init__(self, files: list[str], layout: Layout, encoding: str = "utf-8") -> None:
        self._files = files
        self._layout = layout
        self._encoding = encoding

    def columns(self) -> tuple[str, ...]:
        return ("instance",)

    def settings(self) -> dict[str, Any]:
        return {"layout": self._layout.settings(), "encoding": self._encoding}

    def prepare(self) -> None:
        load_codecs(self._files)
        KERNELS.for_files(self._files)

    def split(self, path: str, mark: Any = None) -> Iterator[Chunk]:
        return without_blank_lines(split_lines(path, self._encoding, mark))

    def parse(self, records: Bytes) -> Iterator[list[Column]]:
        layout, kernels = self._layout, KERNELS.for_block(len(records.values))
        text, lines = np.ascontiguousarray(records.values), np.ascontiguousarray(records.offsets)
        # No token makes more words than it has bytes, with its space. Most make far fewer, so this is not in the ring.
        words = np.empty(len(text) + 2, np.uint32)
        edges, row, fault = np.zeros(len(lines), np.int64), 0, None
        line = kernels and np.empty(np.diff(lines).max(initial=0) + 2 * kernels.PADDING, np.uint8)
        while True:
            if kernels:
                row = kernels.parse(
                    text, lines, row, layout.kinds, layout.widths, layout.drop_zeros, line, words, edges
                )
            if row == len(records):
                break
            try:
                record = np.frombuffer(parse_line(layout, text[lines[row] : lines[row + 1]].tobytes()), np.uint32)
            except BadValue as error:
                fault = BadRow(row, str(error))
                break
            edges[row + 1] = edges[row] + len(record)
            words[edges[row] : edges[row + 1]] = record
            row += 1
        if row:
            yield [Bytes(words[: edges[row]].view(np.uint8), edges[: row + 1] * 4)]
        if fault:
            raise fault
