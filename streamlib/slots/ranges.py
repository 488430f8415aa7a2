"""The quick way to load plain slot files: each worker reads ranges of bytes itself, so no text crosses a ring.

A range knows no line numbers and no encodings. At anything that is not a good line it gives up with `Unusual`, and the
files are loaded the ordinary way, which explains the fault, skips it, or decompresses the file.
"""

import os
from collections.abc import Iterator
from typing import BinaryIO

import numpy as np

from streamlib._base.errors import BadRow
from streamlib._data.block import Block, Cursor
from streamlib._graph.context import FlowContext, StepContext
from streamlib._graph.contract import Code, Op, Rows, Source, Step, Where
from streamlib._graph.node import Node
from streamlib._graph.recipe import Recipe
from streamlib._io.lines import LF, MAX_RECORD_BYTES
from streamlib._io.records import Notice
from streamlib._io.watch import Watch, watches

from .text_format import SlotFormat, lines_of, without_blank_lines

RANGE_BYTES = 4 << 20


class Unusual(Exception):
    pass


def in_ranges(files: list[str], format: SlotFormat, workers: int | None) -> Node:
    """The graph that reads the files into one column of records."""
    return Node(ParseRanges(files, format, workers), (Node(Ranges(files)),))


class Ranges(Source):
    """A row is a file's number, and the byte at which a range begins."""

    label = "ranges of bytes"
    where, code = Where.ANYWHERE, Code.BUILT_IN

    def __init__(self, files: list[str]) -> None:
        self._files = files

    def recipe(self) -> Recipe:
        return Recipe("ranges", files=self._files)

    def blocks(self, context: FlowContext, cursor: Cursor) -> Iterator[Block]:
        position = 0
        for number, path in enumerate(self._files):
            if not os.path.isfile(path):
                raise Unusual
            starts = np.arange(0, os.path.getsize(path) + 1, RANGE_BYTES)
            yield Block([np.full(len(starts), number), starts], starts, position)
            position += len(starts)


class ParseRanges(Step):
    """A range owns the lines that begin in it."""

    label = "parse slots"
    rows, where, code = Rows.MORE, Where.ANYWHERE, Code.BUILT_IN
    reads = True
    _watches: list[Watch]  # for one run

    def __init__(self, files: list[str], format: SlotFormat, workers: int | None) -> None:
        self._files = files
        self._format = format
        self.workers = workers

    def recipe(self) -> Recipe:
        return Recipe("slots", self._format.settings())

    def prepared(self, paired: bool) -> Op:
        self._format.prepare()
        return self.replace(_watches=watches(self._files, counted=True))

    def apply(self, block: Block, context: StepContext) -> Iterator[Block]:
        files, starts = map(np.asarray, block.columns)
        try:
            for row, (file, start) in enumerate(zip(files.tolist(), starts.tolist(), strict=True)):
                text = _whole_lines(self._files[file], start)
                self._watches[file].check()
                for chunk in without_blank_lines([lines_of(text, 0, None)] if len(text) else []):
                    for columns in self._format.parse(chunk.records):
                        if isinstance(columns, Notice):
                            raise Unusual
                        keys = np.full(len(columns[0]), block.key(row))
                        yield Block(columns, keys, block.start, None, keys)
        except (BadRow, OSError):
            raise Unusual from None


def _whole_lines(path: str, start: int) -> np.ndarray:
    with open(path, "rb") as file:
        begin, end = _line_from(file, start), _line_from(file, start + RANGE_BYTES)
        file.seek(begin)
        text = np.empty(max(end - begin, 0) + 1, np.uint8)
        size = file.readinto(text[:-1].data)
    text[size] = LF
    return text[: size + bool(size and text[size - 1] != LF)]


def _line_from(file: BinaryIO, offset: int) -> int:
    """Where the first line begins that begins at or after `offset`."""
    if offset:
        file.seek(offset - 1)
        if len(file.readline(MAX_RECORD_BYTES // 2)) == MAX_RECORD_BYTES // 2:
            raise Unusual
    return file.tell()
