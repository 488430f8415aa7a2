"""Scan: the raw records of files, counted and sought by the marks that their `Format` gives."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from contextlib import closing, suppress
from copy import copy
from functools import cached_property, partial
from typing import Any

import numpy as np

from streamlib._base import row_order
from streamlib._base.errors import PipelineError
from streamlib._data.block import Block, Cursor
from streamlib._data.columns import offsets_of
from streamlib._graph.context import FlowContext
from streamlib._graph.contract import Op, Size
from streamlib._io import compiled, references
from streamlib._io.compression import is_compressed
from streamlib._io.filesystem import stamp
from streamlib._io.records import Format, place_of
from streamlib._io.urls import Url
from streamlib._io.watch import Watch, watches

from . import interleave, pieces, scanners
from .index import Index, is_plain
from .listing import Listing, Shuffle, shuffle_mode
from .reader import Reader, Warn
from .warner import Warner


class Scan(Listing):
    """The files' raw records, in one column.

    Its seek is [span, position, row in the file, mark] at a chunk. Under `Shuffle.BLOCKS` it has none, as a position
    tells its bundle.

    Once `referring`, it also has the columns of a reference. A row has a record or a size, and the other is empty.
    """

    heavy = True
    _kind = "scan"
    _watches: list[Watch] | None = None  # for one run
    _referred: references.ReferredFiles | None = None  # once it is `referring`
    _cpus = 0
    _buffered = False  # whether a shuffle's buffer then holds its rows

    def __init__(
        self,
        files: list[str],
        format: Format,
        shuffle: bool | Shuffle,
        shard: tuple[int, int] | None,
        by_file: bool,
        index: str | None = None,
    ) -> None:
        super().__init__("scan", files, format.unit, shuffle_mode(shuffle), shard, by_file)
        self._format = format
        self._index = Index(files, format, index)

    def columns(self, *inputs: tuple[str, ...]) -> tuple[str, ...]:
        return ("record", "start", "size") if self._referred else ("record",)

    @property
    def may_refer(self) -> bool:
        """`Shuffle.BLOCKS` weighs the records, and so needs them."""
        local = not all(isinstance(path, Url) or is_compressed(path) for path in self._files)
        return local and self._format.by_reference and self._mode is not Shuffle.BLOCKS

    @property
    def refers(self) -> bool:
        return self._referred is not None

    def referring(self, referred: references.ReferredFiles, buffered: bool) -> Op:
        """The scan for a reader that reads the records of plain files itself."""
        return self.replace(_referred=referred, _buffered=buffered)

    def with_cpus(self, cpus: int) -> Op:
        return self.replace(_cpus=cpus) if self._referred else self

    @cached_property
    def _nbytes(self) -> int:
        """Of the files, but no more are looked at once they are worth the kernels."""
        total = 0
        for path in self._files:
            with suppress(PipelineError):
                if (total := total + stamp(path)[0]) >= compiled.KERNEL_BYTES:
                    break
        return total

    @property
    def knows_size(self) -> bool:
        return len(self._index.counts) == len(self._files)

    def size(self, *inputs: Size) -> Size:
        files = sorted(self._order((0,), 0).tolist())
        self._index.count(files)
        rows = sum(self._index.counts[file].rows for file in files) or self._no_rows()
        return pieces.run_of(self._share, rows)[1] if self._by_row else rows

    def prepared(self, paired: bool) -> Op:
        self._format.prepare()
        compiled.KERNELS.for_size(self._nbytes)
        seen = []
        if self._by_row or self._mode is Shuffle.BLOCKS or self._index.folder:
            self._index.count()
            seen = [self._index.counts[file].seen for file in range(len(self._files))]
        format = self._format
        if paired:
            format = copy(format)
            format.paired = True
        return self.replace(_format=format, _index=self._index.snapshot(), _watches=watches(self._files, seen=seen))

    def blocks(self, context: FlowContext, cursor: Cursor) -> Iterator[Block]:
        compiled.KERNELS.for_size(self._nbytes)
        order = self._order(context.turn.path, context.key).tolist()
        if self._by_row or self._mode is Shuffle.BLOCKS:
            counted = pieces.whole(np.array([self._index.counts[file].rows for file in range(len(self._files))]))[order]
            if not pieces.sizes(counted).any():
                self._no_rows()
            elif self._mode is Shuffle.BLOCKS:
                yield from self._in_bundles(sorted(order), context, cursor.position)
            else:
                spans = pieces.share(counted, self._share)
                seek = cursor.seek or self._seek_to(spans, cursor.position)
                yield from self._in_turn(spans.tolist(), seek, cursor.reread, context)
        elif not (yield from self._in_turn([[file, 0, None] for file in order], cursor.seek, cursor.reread, context)):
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

    def _in_turn(self, spans: list[list[Any]], seek: Any, reread: int, context: FlowContext) -> Any:
        """Reads [file, first row, row after the last or None] of each span. Returns the position after them."""
        first, position, row, mark = seek or (0, 0, None, None)
        warner = Warner(self._files, self._format)
        warn, count = partial(warner.warn, context), 0 if context.peeking else self._scanner_count(spans[first:])
        with closing(scanners.Scanners(self._format, count, context.notify)) as pool:
            for number, (file, start, stop) in enumerate(spans[first:], first):
                if row is None:
                    row, mark = self._chunk_before(file, start)
                ranges = partial(self._next_range, pool, warner, spans, number) if count else None
                again = reread and max(row, start) + reread - position
                for chunk in self._reader.records(file, row, mark, stop, warn, again, ranges):
                    rows = slice(max(start - chunk.start, 0), None if stop is None else stop - chunk.start)
                    block = chunk if start <= chunk.start and chunk.stop <= (stop or chunk.stop) else chunk[rows]
                    if len(block):
                        yield block.at(position, [number, position, chunk.start, chunk.seek])
                    position += len(block)
                row = None
        return position

    def _scanner_count(self, spans: list[list[Any]]) -> int:
        """None beside remote files, whose client has a thread that a fork would break."""
        if not self._cpus or any(isinstance(path, Url) for path in self._files):
            return 0
        nbytes, reader = 0, self._reader
        for file, start, stop in spans:
            size = 0 if is_compressed(self._files[file]) else reader.watch(file).first_size
            if size >= references.LARGE_FILE_BYTES:
                nbytes += size if stop is None else size * (stop - start) // max(self._index.counts[file].rows, 1)
        return scanners.how_many(self._cpus, nbytes)

    def _next_range(
        self, pool: scanners.Scanners, warner: Warner, spans: list[list[Any]], number: int, mark: Any, start: bool
    ) -> tuple[int | None, scanners.FoundRange | None]:
        """Where the range from a mark ends, and its records if the scanners have found them beyond doubt."""
        offset, watch = place_of(mark)[0], self._reader.watch(spans[number][0])
        if not pool.started and not start:
            return offset + row_order.CHUNK_BYTES * 7 // 8, None
        if not pool.started:
            pool.start(self._stretches(spans, number, mark))
        edge, found = pool.next_range(number, offset)
        watch.check()
        if not found or (mark is not None and place_of(found.mark)[0] != offset):
            return edge, None
        has_grown = found.following is None and (seen := watch.seen()) and seen.size != found.file_size
        return edge, None if has_grown or not all(map(warner.has_sent, found.causes)) else found

    def _stretches(self, spans: list[list[Any]], first: int, mark: Any) -> Iterator[scanners.Stretch]:
        """From a mark in the first span. A file that is at fault is left out, and is reported in its turn."""
        reader = self._reader
        for number, (file, start, stop) in enumerate(spans[first:], first):
            with suppress(PipelineError):
                path, watch = self._files[file], reader.watch(file)
                if not reader.is_large(file) or not is_plain(path, self._format):
                    continue
                watch.check()
                if (held := reader.refer(file)) and (seen := watch.seen()):
                    own = mark if number == first else self._chunk_before(file, start)[1]
                    end = None if stop is None else self._offset_after(file, stop)
                    yield scanners.Stretch(number, path, held, own, end or seen.size, not end)

    def _offset_after(self, file: int, rows: int) -> int | None:
        """Where the first chunk begins that has none of the first rows, if there is one."""
        table = self._index.chunks(file)
        chunk = bisect_left(table.firsts, rows)
        return place_of(table.marks[chunk])[0] if chunk < len(table.marks) else None

    def _in_bundles(self, files: list[int], context: FlowContext, wanted: int) -> Iterator[Block]:
        warn = partial(Warner(self._files, self._format).warn, context)
        starts, units = self._units(files)
        position = 0
        for bundle, key in self._bundles(units, context.turn.path, context.key):
            rows = int(pieces.sizes(bundle).sum())
            if position + rows > wanted:
                streams = [self._stream(*starts[unit], own, warn) for unit, own in pieces.by_unit(bundle).items()]
                for block in interleave.interleaved(streams, key, wanted - position):
                    yield block.at(position + block.start, None)
            position += rows

    def _units(self, files: list[int]) -> tuple[list[tuple[int, int, Any]], interleave.Units]:
        """Each chunk is a unit, or else the whole of a file that cannot seek. Also gives (file, first row, mark)."""
        starts, found = [], []
        for file in files:
            firsts, marks, nbytes = self._index.chunks(file)
            rows = np.diff(firsts).tolist()
            if self._index.counts[file].seeks:
                starts += [(file, first, mark if first else None) for first, mark in zip(firsts, marks, strict=False)]
                found += [(count, size, 0, 1) for count, size in zip(rows, nbytes, strict=True)]
            else:
                starts.append((file, 0, None))
                found.append((firsts[-1], sum(nbytes), nbytes[0] + row_order.ROW_BYTES * rows[0], 0))
        return starts, interleave.Units(*np.array(found, np.int64).T)

    def _stream(
        self, file: int, first: int, mark: Any, ranges: list[tuple[int, int]], warn: Warn
    ) -> tuple[Iterator[Block], int]:
        ranges = [(first + start, first + stop) for start, stop in ranges]
        records = self._reader.records(file, first, mark, ranges[-1][1], warn)
        return pieces.within(records, ranges), sum(stop - start for start, stop in ranges)

    def _chunk_before(self, file: int, row: int) -> tuple[int, Any]:
        if not row:
            return 0, None
        table = self._index.chunks(file)
        chunk = bisect_right(table.firsts, row) - 1
        return table.firsts[chunk], table.marks[chunk]

    @property
    def _reader(self) -> Reader:
        return Reader(self._files, self._format, self._index, self._watches, self._referred, self._buffered)

    def _no_rows(self) -> int:
        self._format.check_may_be_empty(self._files)
        return 0
