"""One Parquet file: what its footer says, and its rows as a stream."""

from __future__ import annotations

import os
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import accumulate, chain
from math import log2
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from streamlib._base import row_order
from streamlib._base.errors import PipelineError
from streamlib._data import arrow
from streamlib._data.arrow_trees import inner_types
from streamlib._data.columns import Column
from streamlib._io.filesystem import open_file, seeks_quickly, stamp
from streamlib._io.urls import Url

from .leaves import UNSIZED, Faults, Leaf, leaves

MOST_WITHOUT_RANGES = 16 << 20  # bytes

_BUFFER_BYTES = 1 << 18  # for each column. Without a buffer, Arrow reads a row group's columns whole

# Of a remote file, so many bytes are fetched ahead. Parts are small where many files are read side by side.
_MOST_HELD, _SMALL_PART_BYTES, _SMALL_PARTS_HELD = 64 << 20, 2 << 20, 4

_UNREADABLE = (OSError, ValueError, pa.ArrowException)

Convert = Callable[[Any], tuple[list[Column], Faults]]  # takes a record batch


class PartSize(NamedTuple):
    """Arrow makes room for a power of two of values, and copies them all to give back the room that is left."""

    nbytes: int
    rounded: bool  # to such a number of rows, which spares that copy

    def rows(self, sample_rows: int, sample_bytes: int) -> int:
        rows = max(min(sample_rows * self.nbytes // sample_bytes, row_order.PART_ROWS), 1)
        return 1 << round(log2(rows)) if self.rounded else rows


class Footer(NamedTuple):
    path: str
    metadata: Any
    schema: Any
    leaves: list[Leaf]
    firsts: list[int]  # the first row of each row group, and last the number of rows

    @classmethod
    def of(cls, path: str) -> Footer:
        if not seeks_quickly(path) and stamp(path)[0] > MOST_WITHOUT_RANGES:
            raise PipelineError(
                f"The server of {path!r} ignores ranges, so each jump in this Parquet file would fetch it again. "
                f"The limit for that is {MOST_WITHOUT_RANGES >> 20} MiB: download the file first."
            )
        try:
            with _reader(path, None, _footer_of) as reader:
                metadata, schema = reader.metadata, reader.schema_arrow
                found = leaves(schema)
        except _UNREADABLE as error:
            raise PipelineError(f"Failed to read file {path!r} as Parquet: {error}") from error
        rows = [metadata.row_group(group).num_rows for group in range(metadata.num_row_groups)]
        if metadata.num_rows not in (sum(rows), 0) or min(rows, default=0) < 0:  # some writers leave the total 0
            raise PipelineError(f"Failed to read file {path!r} as Parquet: its counts of rows disagree. It is damaged.")
        return cls(path, metadata, schema, found, [0, *accumulate(rows)])

    @classmethod
    def of_outline(cls, path: str, schema: bytes, firsts: list[int]) -> Footer:
        """From what an index keeps. It cannot `read`."""
        restored = pa.ipc.read_schema(pa.py_buffer(schema))
        return cls(path, None, restored, leaves(restored), firsts)

    @property
    def nbytes(self) -> int:
        """About what it takes in memory: 1 KiB for each column of each row group. None counts as less than 256 KiB."""
        return max(len(self.leaves) * len(self.firsts), 256) << 10

    def units(self, chosen: list[Leaf]) -> Iterator[tuple[int, int, int, int]]:
        """For each run of row groups: its first row, its rows, their bytes, and the bytes of a page of each column."""
        first = 0
        while first < self.firsts[-1]:
            group = self.metadata.row_group(bisect_right(self.firsts, first) - 1)
            size = pages = 0
            for number, leaf in _by_number(chosen).items():
                chunk = group.column(number)
                stored = chunk.total_uncompressed_size if leaf.dtype in UNSIZED else 0
                decoded = max(stored, chunk.num_values * leaf.value_bytes, 1)
                size += decoded
                pages += min(
                    decoded, max(row_order.PAGE_BYTES, row_order.PAGE_VALUES * decoded // max(chunk.num_values, 1))
                )
            if not chosen:  # its columns are all made of folders and fills
                size = pages = 8 * group.num_rows
            # The next row groups are taken to be like this one, as a footer may list a million chunks.
            wanted = first + max(group.num_rows * row_order.UNIT_BYTES // size, 1)
            rows = self.firsts[bisect_left(self.firsts, min(wanted, self.firsts[-1]))] - first
            yield first, rows, size * rows // group.num_rows, pages
            first += rows

    def read(
        self, chosen: list[Leaf], convert: Convert, start: int, stop: int, size: PartSize
    ) -> Iterator[tuple[list[Column], Faults]]:
        """A range of rows, in parts. Damage is raised after all the rows before it."""
        most, damage = row_order.PART_ROWS, None
        while True:
            try:
                for columns, faults in self._parts(chosen, convert, start, stop, size, most):
                    start += len(columns[0])
                    yield columns, faults
            except _UNREADABLE as error:
                damage = error
                # Arrow drops the batch in which it meets damage, so come closer in smaller ones.
                if most > 1 and not (isinstance(self.path, Url) and getattr(error, "errno", None)):
                    stop, most = min(stop, start + most), max(most // 64, 1)
                    continue
            if damage is None:
                return
            raise PipelineError(f"Failed to read file {self.path!r}, row {start}: {damage}") from damage

    def _parts(
        self, chosen: list[Leaf], convert: Convert, start: int, stop: int, size: PartSize, most: int
    ) -> Iterator[tuple[list[Column], Faults]]:
        groups = range(bisect_right(self.firsts, start) - 1, bisect_left(self.firsts, stop))
        # The footer cannot tell how large a dictionary's strings become, so such parts grow by what they measure.
        widths = [leaf.row_bytes for leaf in chosen] or [0]
        row, rows = self.firsts[groups[0]], size.rows(1, sum(widths)) if all(widths) else row_order.FIRST_ROWS

        def wanted() -> int:
            return min(rows, start - row) if row < start else min(rows, most, stop - row)

        def chunks(url: Url) -> Any:
            from streamlib._io.remote_ranges import RangeFile

            found = [_range(self.metadata.row_group(at).column(each)) for at in groups for each in _by_number(chosen)]
            return RangeFile(
                url, found, _SMALL_PARTS_HELD * size.nbytes if size.nbytes < _SMALL_PART_BYTES else _MOST_HELD
            )

        with _reader(self.path, self.metadata, chunks) as reader:
            # Each row group has dictionaries of its own, which Arrow cannot join inside a list or a struct.
            apart = any(pa.types.is_dictionary(kind) for leaf in chosen for kind in inner_types(leaf.stored))
            batches = chain.from_iterable(
                reader.iter_batches(wanted(), run, list(_by_number(chosen)), use_threads=False)
                for run in ([[group] for group in groups] if apart else [list(groups)])
            )
            while row < stop:
                reader.set_batch_size(wanted())
                if (batch := next(batches, None)) is None:
                    raise ValueError("its pages hold fewer rows than its footer says. It is damaged.")
                columns, faults = convert(batch)
                rows = min(size.rows(len(batch), sum([column.nbytes for column in columns]) or 1), 64 * rows)
                if row >= start:
                    yield columns, faults
                row += len(batch)


def _by_number(chosen: list[Leaf]) -> dict[int, Leaf]:
    return {number: leaf for leaf in chosen for number in leaf.numbers}


def _native(path: str) -> Any:
    """Arrow reads its own kind of file with one copy less."""
    return pa.OSFile(os.fsencode(path), memory_pool=arrow.pool())


def _range(chunk: Any) -> tuple[int, int]:
    """The bytes of one column of a row group."""
    start = min(chunk.data_page_offset, chunk.dictionary_page_offset or chunk.data_page_offset)
    return start, start + chunk.total_compressed_size


def _footer_of(url: Url) -> Any:
    """As a file of its own. The URL keeps it if there is room, so that no worker has to fetch it again."""
    from streamlib._io.remote_ranges import fetch

    size = url.length or 0
    tail = url.tail or bytes(fetch(url, max(size - min(max(size >> 10, 8 << 10), 64 << 10), 0), size))
    if tail.endswith(b"PAR1") and (length := int.from_bytes(tail[-8:-4], "little") + 8) <= size:
        tail = tail[-length:] if length <= len(tail) else bytes(fetch(url, size - length, size - len(tail))) + tail
        url.tail = tail if length <= url.room else b""
    return pa.BufferReader(tail)


@contextmanager
def _reader(path: str, metadata: Any, ranges_of: Callable[[Url], Any]) -> Iterator[Any]:
    """`ranges_of` opens the part that is needed of a remote file."""
    with ExitStack() as stack:
        if isinstance(path, Url) and path.length and seeks_quickly(path):
            file = stack.enter_context(ranges_of(path))
        else:
            opened = stack.enter_context(open_file(path))
            file = opened if isinstance(path, Url) else stack.enter_context(_native(path))
        reader = pq.ParquetReader(arrow.pool())
        reader.open(
            file,
            metadata=metadata,
            buffer_size=0 if getattr(file, "holds_all", False) else _BUFFER_BYTES,
            pre_buffer=False,
            page_checksum_verification=True,
            coerce_int96_timestamp_unit="us",  # nanoseconds would overflow, in silence, after the year 2262
        )
        yield reader
