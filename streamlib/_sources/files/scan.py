"""Scan: the raw records of files, counted and sought by the marks that their `Format` gives."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator
from copy import copy
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from streamlib._base import row_order
from streamlib._base.bars import bar
from streamlib._base.errors import PipelineError
from streamlib._data.block import Block, Cursor
from streamlib._data.columns import offsets_of
from streamlib._graph.context import FlowContext
from streamlib._graph.contract import Op, Size
from streamlib._io import filesystem
from streamlib._io.compression import is_compressed
from streamlib._io.records import Chunk, Format, Notice
from streamlib._io.watch import Watch, watches

from . import interleave, pieces
from .listing import Listing, Shuffle, origins, shuffle_mode
from .warner import Warner

_Warn = Callable[[Notice, int], None]


class _Index(NamedTuple):
    """What one scan of a file has found."""

    stamp: tuple[int, int]  # its size and time of change
    firsts: list[int]  # the first row of each chunk, and last the number of rows
    marks: list[Any]
    nbytes: list[int]
    seeks: bool  # whether starting at a mark is quick

    @property
    def rows(self) -> int:
        return self.firsts[-1]


class Scan(Listing):
    """The files' raw records, in one column.

    Its seek is [span, position, row in the file, mark] at a chunk. Under `Shuffle.BLOCKS` it has none, as a position
    tells its bundle.
    """

    heavy = True
    _kind = "scan"
    _watches: list[Watch] | None = None  # for one run

    def __init__(
        self, files: list[str], format: Format, shuffle: bool | Shuffle, shard: tuple[int, int] | None, by_file: bool
    ) -> None:
        super().__init__("scan", files, format.unit, shuffle_mode(shuffle), shard, by_file)
        self._format = format
        self._indexes: dict[int, _Index] = {}

    def columns(self, *inputs: tuple[str, ...]) -> tuple[str, ...]:
        return ("record",)

    @property
    def knows_size(self) -> bool:
        return len(self._indexes) == len(self._files)

    def size(self, *inputs: Size) -> Size:
        files = sorted(self._order((0,), 0).tolist())
        self._count(files)
        rows = sum(self._indexes[file].rows for file in files) or self._no_rows()
        return pieces.run_of(self._share, rows)[1] if self._by_row else rows

    def prepared(self, paired: bool) -> Op:
        self._format.prepare()
        counted = self._by_row or self._mode is Shuffle.BLOCKS
        watched = watches(self._files, counted=counted)
        if counted:
            self._count(list(range(len(self._files))))
        format = self._format
        if paired:
            format = copy(format)
            format.paired = True
        return self.replace(_format=format, _indexes=dict(self._indexes), _watches=watched)

    def blocks(self, context: FlowContext, cursor: Cursor) -> Iterator[Block]:
        order = self._order(context.turn.path, context.key).tolist()
        warn = partial(Warner(self._files, self._format).warn, context)
        if self._by_row or self._mode is Shuffle.BLOCKS:
            counted = pieces.whole(np.array([self._indexes[file].rows for file in range(len(self._files))]))[order]
            if not pieces.sizes(counted).any():
                self._no_rows()
            elif self._mode is Shuffle.BLOCKS:
                yield from self._in_bundles(sorted(order), context, cursor.position, warn)
            else:
                spans = pieces.share(counted, self._share)
                yield from self._in_turn(spans.tolist(), cursor.seek or self._seek_to(spans, cursor.position), warn)
        elif not (yield from self._in_turn([[file, 0, None] for file in order], cursor.seek, warn)):
            self._no_rows()

    def _seek_to(self, spans: np.ndarray, position: int) -> list[Any] | None:
        """For a position that comes without a seek, as from another rank's state."""
        edges = offsets_of(pieces.sizes(spans)).tolist()
        if not 0 < position <= edges[-1]:
            return None
        number = bisect_left(edges, position) - 1
        file, start, _ = spans[number].tolist()
        row, mark = self._chunk_before(file, start + position - edges[number] - 1)
        return [number, edges[number] + max(row - start, 0), row, mark]

    def _in_turn(self, spans: list[list[Any]], seek: Any, warn: _Warn) -> Any:
        """Reads [file, first row, row after the last or None] of each span. Returns the position after them."""
        first, position, row, mark = seek or (0, 0, None, None)
        for number, (file, start, stop) in enumerate(spans[first:], first):
            if row is None:
                row, mark = self._chunk_before(file, start)
            for chunk in self._records(file, row, mark, stop, warn):
                block = chunk[max(start - chunk.start, 0) : None if stop is None else stop - chunk.start]
                if len(block):
                    yield block.at(position, [number, position, chunk.start, chunk.seek])
                position += len(block)
            row = None
        return position

    def _in_bundles(self, files: list[int], context: FlowContext, wanted: int, warn: _Warn) -> Iterator[Block]:
        starts, units = self._units(files)
        position = 0
        for bundle, key in self._bundles(units, context.turn.path, context.key):
            rows = int(pieces.sizes(bundle).sum())
            if position + rows > wanted:
                streams = [self._stream(*starts[unit], own, warn) for unit, own in pieces.by_unit(bundle).items()]
                for block in interleave.interleaved(streams, key, wanted - position):
                    yield block.at(position + block.start, None)
            position += rows

    def _units(self, files: list[int]) -> tuple[list[tuple[int, int]], interleave.Units]:
        """Each chunk is a unit, or else the whole of a file that cannot seek. Also gives their (file, first row)."""
        starts, found = [], []
        for file in files:
            index = self._indexes[file]
            rows = np.diff(index.firsts).tolist()
            if index.seeks:
                starts += [(file, first) for first in index.firsts[:-1]]
                found += [(count, size, 0, 1) for count, size in zip(rows, index.nbytes, strict=True)]
            else:
                starts.append((file, 0))
                found.append((index.rows, sum(index.nbytes), index.nbytes[0] + row_order.ROW_BYTES * rows[0], 0))
        return starts, interleave.Units(*np.array(found, np.int64).T)

    def _stream(self, file: int, first: int, ranges: list[tuple[int, int]], warn: _Warn) -> tuple[Iterator[Block], int]:
        ranges = [(first + start, first + stop) for start, stop in ranges]
        records = self._records(file, *self._chunk_before(file, first), ranges[-1][1], warn)
        return pieces.within(records, ranges), sum(stop - start for start, stop in ranges)

    def _chunk_before(self, file: int, row: int) -> tuple[int, Any]:
        if not row:
            return 0, None
        index = self._indexes[file]
        chunk = bisect_right(index.firsts, row) - 1
        return index.firsts[chunk], index.marks[chunk]

    def _records(self, file: int, row: int, mark: Any, stop: int | None, warn: _Warn) -> Iterator[Block]:
        """From a mark until row `stop` is reached. Positions are rows in the file, and each seek is a mark."""
        for chunk in self._chunks(file, mark):
            for notice in chunk.notices:
                warn(notice, int(origins(file, np.array(notice.at))))
            if len(chunk.records):
                yield Block([chunk.records], origins(file, chunk.locations), row, chunk.mark)
            row += len(chunk.records)
            if stop is not None and row >= stop:
                return
        if stop is not None:
            raise PipelineError(f"File {self._files[file]!r} has lost rows since they were counted.")

    def _chunks(self, file: int, mark: Any) -> Iterator[Chunk]:
        try:
            yield from self._split(file, mark)
        except OSError as error:
            raise PipelineError(f"Failed to read file {self._files[file]!r}: {error}") from error

    def _split(self, file: int, mark: Any) -> Iterator[Chunk]:
        for number, chunk in enumerate(self._watch(file).checked(self._format.split(self._files[file], mark))):
            if chunk.mark is None or (not number and mark is not None and chunk.mark != mark):
                name = type(self._format).__name__
                raise TypeError(f"{name}.split must give each chunk a mark, and start at the mark that it is given.")
            yield chunk

    def _watch(self, file: int) -> Watch:
        return self._watches[file] if self._watches else Watch(self._files[file])

    def _count(self, files: list[int]) -> None:
        stamps = {file: filesystem.stamp(self._files[file]) for file in files}
        stale = [file for file in files if file not in self._indexes or self._indexes[file].stamp != stamps[file]]
        if stale:
            with bar("Counting rows", sum(stamps[file][0] for file in stale), "B") as progress:
                for file in stale:
                    self._indexes[file] = self._index(file, stamps[file], progress)

    def _index(self, file: int, stamp: tuple[int, int], progress: Any) -> _Index:
        firsts, marks, nbytes, content, size = [0], [], [], 0, stamp[0]
        for chunk in (chunk for chunk in self._chunks(file, None) if len(chunk.records)):
            firsts.append(firsts[-1] + len(chunk.records))
            marks.append(chunk.mark)
            nbytes.append(chunk.records.nbytes)
            progress.update(min(len(chunk.records.values), max(size - content, 0)))
            content += len(chunk.records.values)
        progress.update(max(size - content, 0))
        # Records that outgrow their file, by more than a last line end, were unpacked from it, whatever its name.
        path = self._files[file]
        plain = content <= size + 1 and not is_compressed(path) and filesystem.seeks_quickly(path)
        return _Index(stamp, firsts, marks, nbytes, len(marks) < 2 or (plain and self._format.seeks(path)))

    def _no_rows(self) -> int:
        if not self._format.may_be_empty:
            raise PipelineError(f"There are no rows in {self._files[:3]}: can't read the data file. Is it empty?")
        return 0
