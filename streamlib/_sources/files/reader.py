"""Reads one file of a scan: its records, or references to them where their reader can fetch them itself."""

from bisect import bisect_right
from collections.abc import Callable, Generator, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from streamlib._base import row_order
from streamlib._base.errors import PipelineError
from streamlib._data.block import Block, join
from streamlib._data.columns import Bytes, Column
from streamlib._io import references
from streamlib._io.filesystem import HeldPath, open_file
from streamlib._io.records import Chunk, Format, Notice, mark_at, place_of
from streamlib._io.watch import Watch

from . import scanners
from .index import Index, is_plain, read_chunks
from .listing import origins

Warn = Callable[[Notice, int], None]
_Skimmed = tuple[np.ndarray, np.ndarray, np.ndarray, Any]  # records' starts, sizes and locations, and the next mark

_HOPPED_BYTES = 16 << 10  # records of this size are quicker to hop over than to read
_HOPPED_ROWS = 256  # in a block
_SMALL_ROWS = 8  # so many do not yet show that a file's records are small
_GATHERED_CHUNKS = 4  # in a block of references, as each block costs its readers about as much as a chunk's references


def _references(starts: np.ndarray, sizes: np.ndarray) -> list[Column]:
    return [
        Bytes(np.empty(0, np.uint8), np.zeros(len(starts) + 1, np.int64)),
        starts,
        sizes.astype(np.int32, copy=False),
    ]


def _between(edges: list[int]) -> _Skimmed:
    return np.array(edges[:-1]), np.diff(edges), np.array(edges[:-1]), edges[-1]


def _gathered(blocks: Iterator[Block]) -> Iterator[Block]:
    """The first one alone, as it may be all that is wanted. A fault comes after the rows before it."""
    yield from islice(blocks, 1)
    held: list[Block] = []
    try:
        for block in blocks:
            held.append(block)
            if len(held) == _GATHERED_CHUNKS:
                yield join(held)
                held = []
    except PipelineError:
        yield from held
        raise
    yield from [join(held)] if held else []


@dataclass(frozen=True)
class Reader:
    """Its methods take a file by its number."""

    files: list[str]
    format: Format
    index: Index
    watches: list[Watch] | None
    referred: references.ReferredFiles | None
    buffered: bool  # whether a shuffle's buffer holds the rows

    def records(
        self, file: int, row: int, mark: Any, stop: int | None, warn: Warn, reread: int = 0, ranges: Any = None
    ) -> Iterator[Block]:
        """From a mark until row `stop` is reached. Positions are rows in the file, and each seek is a mark."""
        path, watch = self.files[file], self.watch(file)
        plain = bool(self.referred) and is_plain(path, self.format)
        large = plain and self.is_large(file)
        if large or (plain and row < reread):
            watch.check()
            path = HeldPath(path, held.open) if (held := self.refer(file)) else path  # it is opened more than once
        if plain and row < reread:
            last, count = reread if stop is None else min(reread, stop), self.index.counts.get(file)
            hopped = self._hopped(path, mark, last - row, references.LARGE_RECORD_BYTES, read_ahead=False)
            skimmed = self._from_index(file, row, last) if count and count.plain else hopped
            row, mark = yield from self._skimmed(file, row, mark, skimmed)
        if large and not ranges:
            hopped = self._hopped(path, mark, None if stop is None else stop - row, _HOPPED_BYTES, read_ahead=True)
            row, mark = yield from self._skimmed(file, row, mark, hopped)
        if large and ranges:
            parts = self._in_ranges(file, path, mark, warn, ranges, reread - row)
        else:
            parts = self._parts(file, read_chunks(path, self.format, watch, mark), warn, plain, large)
            parts = _gathered(parts) if large else parts
        for block in parts:
            yield block.at(row, block.seek)
            row += len(block)
            if stop is not None and row >= stop:
                return
        if stop is not None:
            raise PipelineError(f"File {self.files[file]!r} has lost rows since they were counted.")

    def _parts(self, file: int, chunks: Iterator[Chunk], warn: Warn, plain: bool, large: bool) -> Iterator[Block]:
        for chunk in chunks:
            for notice in chunk.notices:
                warn(notice, int(origins(file, np.array(notice.at))))
            if len(chunk.records):
                yield Block(self._columns(file, chunk, plain, large), origins(file, chunk.locations), 0, chunk.mark)

    def _in_ranges(self, file: int, path: str, mark: Any, warn: Warn, ranges: Any, reread: int) -> Iterator[Block]:
        """The scanners start after the first rows, which may be all that is wanted, and after those of a resume."""
        rows = 0
        while True:
            edge, found = ranges(mark, rows > max(reread, 0)) if self.refer(file) else (None, None)
            following: list[Any] = []
            if found:
                mark = found.mark if mark is None else mark
                shift = place_of(mark)[1] - place_of(found.mark)[1]
                if found.following is not None:
                    offset, location = place_of(found.following)
                    following.append(mark_at(mark, offset, location + shift))
                places = found.locations + (shift + int(origins(file, np.array(0))))
                blocks = iter([Block(_references(found.starts, found.sizes), places, 0, mark)])
            else:
                chunks = scanners.until(read_chunks(path, self.format, self.watch(file), mark), edge, following)
                blocks = self._parts(file, chunks, warn, plain=True, large=True)
            for block in blocks:
                rows += len(block)
                yield block
            if not following:
                return
            (mark,) = following

    def is_large(self, file: int) -> bool:
        """Whether a plain file's records travel as references, whatever their size."""
        large = self.watch(file).first_size >= references.LARGE_FILE_BYTES
        return large and references.is_cheap_to_reread(self.files[file])

    def _columns(self, file: int, chunk: Chunk, plain: bool, large: bool) -> list[Column]:
        if not self.referred:
            return [chunk.records]
        rows = len(chunk.records)
        bulky = plain and self.buffered and len(chunk.records.values) >= references.LARGE_RECORD_BYTES * rows
        if (large or bulky) and self.refer(file):
            return _references(*chunk.extents())
        return [chunk.records, np.zeros(rows, np.int64), np.zeros(rows, np.int32)]

    def refer(self, file: int) -> references.Held | None:
        return self.referred.refer(file, self.watch(file)) if self.referred else None

    def _skimmed(
        self, file: int, row: int, mark: Any, parts: Iterator[_Skimmed]
    ) -> Generator[Block, None, tuple[int, Any]]:
        """References that can be had without reading their records. Returns where to go on."""
        for starts, sizes, locations, following in self.watch(file).checked(parts):
            if not self.refer(file):
                break
            yield Block(_references(starts.astype(np.int64), sizes), origins(file, locations), row, mark)
            row, mark = row + len(starts), following
        return row, mark

    def _from_index(self, file: int, row: int, stop: int) -> Iterator[_Skimmed]:
        """The last chunk is always read, as the file may have grown."""
        table = self.index.chunks(file)
        for chunk in range(bisect_right(table.firsts, row), len(table.marks)):
            if table.firsts[chunk] >= stop:
                return
            rows, row = np.arange(row, table.firsts[chunk]), table.firsts[chunk]
            found = self.index.references(np.full(len(rows), file), rows)
            yield found["start"], found["size"], found["location"], table.marks[chunk]

    def _hopped(self, path: str, mark: Any, count: int | None, least: int, *, read_ahead: bool) -> Iterator[_Skimmed]:
        """Fewer than `count` records, while their mean size is at least `least`. Smaller ones are quicker to read."""
        with suppress(OSError), open_file(path) as opened:  # reading meets the fault again
            edges: list[int] = []
            for start in islice(self.format.hop(references.FileBytes(opened.fileno(), read_ahead), mark), count):
                edges.append(start)
                rows, nbytes = len(edges) - 1, start - edges[0]
                if nbytes < least * rows:
                    if rows >= _SMALL_ROWS:
                        return
                elif rows >= _HOPPED_ROWS or nbytes >= _GATHERED_CHUNKS * row_order.CHUNK_BYTES:
                    yield _between(edges)
                    edges = edges[-1:]
            if len(edges) > 1 and nbytes >= least * rows:
                yield _between(edges)

    def watch(self, file: int) -> Watch:
        return self.watches[file] if self.watches else Watch(self.files[file])
