"""What all file sources share: the list of files, their order, sharding, counting and seeking."""

from __future__ import annotations

import os
from bisect import bisect_right
from collections.abc import Iterator
from copy import copy
from enum import StrEnum
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from .. import checks
from ..block import Block, Cursor
from ..columns import Bytes
from ..dataset import Dataset
from ..errors import PipelineError
from ..graph import Flow, FlowContext, Node, Size, Step, digest
from ..ops import shuffle as buffered
from ..ops.slice import Take
from ..randomness import Draw, key_for, permutation
from . import locations
from .records import Chunk, Format

if TYPE_CHECKING:
    from ..work import StepContext

_PLACE_BITS = 63 - locations.FILE_BITS  # a row's origin is its file's number, then its line or offset


class Shuffle(StrEnum):
    FALSE = "false"
    FILES = "files"
    GLOBAL = "global"
    INFILE = "infile"


class FileDataset(Dataset):
    def __init__(
        self,
        files: list[str],
        format: Format,
        num_samples: int | None,
        num_parallel_workers: int | None,
        shuffle: bool | Shuffle | None,
        num_shards: int | None,
        shard_id: int | None,
        cache: None,
        *,
        by_file: bool = False,
    ) -> None:
        checks.no_cache(cache)
        mode, name = _shuffle_mode(shuffle), type(self).__name__
        node = Node(Scan(files, format, mode is not Shuffle.FALSE, checks.shard(num_shards, shard_id), by_file))
        if count := checks.sample_count(num_samples):
            node = Node(Take(count), (node,))
        node = Node(Parse(name, format, checks.workers(num_parallel_workers)), (node,))
        super().__init__(Node(buffered.Shuffle(buffered.GLOBAL_BUFFER), (node,)) if mode is Shuffle.GLOBAL else node)


def _shuffle_mode(shuffle: Any) -> Shuffle:
    if shuffle is Shuffle.INFILE:
        raise ValueError("Shuffle.INFILE is not supported. Pass Shuffle.GLOBAL, or Shuffle.FILES and call shuffle().")
    if isinstance(shuffle, Shuffle):
        return shuffle
    if shuffle is not None and not isinstance(shuffle, bool):
        raise TypeError(f"shuffle must be True, False, None or a Shuffle, got {shuffle!r}.")
    return Shuffle.FALSE if shuffle is False else Shuffle.GLOBAL


def origins(file: int, places: np.ndarray) -> np.ndarray:
    return places + (file << _PLACE_BITS)


def _place(files: list[str], unit: str, origin: int) -> str:
    return f"file {files[origin >> _PLACE_BITS]!r}, {unit} {origin & ((1 << _PLACE_BITS) - 1)}"


class _Index(NamedTuple):
    """What one scan of a file has found."""

    stamp: tuple[int, int]  # its size and time of change
    rows: int
    firsts: list[int]  # of each chunk: its first row...
    marks: list[Any]  # ...and its mark


class _Span(NamedTuple):
    file: int
    start: int = 0
    stop: int | None = None


class Scan(Flow):
    """The files' raw records, in one column. Its seek is [span, position, row in the file, mark] at a chunk."""

    heavy = True
    draws = Draw.SOURCE_ORDER

    def __init__(
        self, files: list[str], format: Format, shuffled: bool, shard: tuple[int, int] | None, by_file: bool
    ) -> None:
        self._files = files
        self._format = format
        self._shuffled = shuffled
        self.shard = shard
        self._shards, self._shard = shard or (1, 0)
        self._by_row = self._shards > 1 and not (by_file and len(files) >= self._shards)
        self._indexes: dict[int, _Index] = {}
        self.places = partial(_place, files, format.unit)
        part = f", shard {self._shard} of {self._shards} by {'row' if self._by_row else 'file'}" * (self._shards > 1)
        self.label = f"scan({len(files)} file{'s' * (len(files) > 1)}{', shuffled' * shuffled}{part})"

    def columns(self, *inputs: tuple[str, ...]) -> tuple[str, ...]:
        return ("record",)

    def size(self, *inputs: Size) -> Size:
        self._scan(range(len(self._files)) if self._by_row else [span.file for span in self._spans((0,), 0)])
        rows = sum(
            (self._indexes[file].rows if stop is None else stop) - start for file, start, stop in self._spans((0,), 0)
        )
        return rows or self._no_rows()

    def prepared(self) -> Scan:
        self._format.prepare()
        if self._by_row:
            self._scan(range(len(self._files)))
        prepared = copy(self)
        prepared._indexes = dict(self._indexes)
        return prepared

    def data(self) -> str:
        sizes = [(os.path.basename(path), locations.stamp(path)[0]) for path in self._files]
        return f"{len(sizes)} file(s) of {sum(size for _, size in sizes)} bytes ({digest(sizes)})"

    def blocks(self, context: FlowContext, cursor: Cursor) -> Iterator[Block]:
        spans = self._spans(context.turn.path, context.key)
        first, position, row, mark = cursor.seek or (0, 0, None, None)
        for number, (file, start, stop) in enumerate(spans[first:], first):
            if row is None:
                row, mark = self._chunk_before(file, start)
            for chunk in self._chunks(file, mark):
                block = Block([chunk.records], origins(file, chunk.places))
                block = block[max(start - row, 0) : None if stop is None else stop - row]
                if len(block):
                    yield block.at(position, [number, position, row, chunk.mark])
                position, row = position + len(block), row + len(chunk.records)
                if stop is not None and row >= stop:
                    break
            else:
                if stop is not None:
                    raise PipelineError(f"File {self._files[file]!r} has lost rows since they were counted.")
            row = None
        if not position:
            self._no_rows()

    def _spans(self, path: tuple[int, ...], key: int) -> list[_Span]:
        order = list(range(len(self._files)))
        if self._shuffled:  # shards agree on the order whatever their seeds
            order = permutation(key_for((0,), path) if self._shards > 1 else key, len(order)).tolist()
        if not self._by_row:
            return [_Span(file) for file in order[self._shard :: self._shards]]
        total = sum(self._indexes[file].rows for file in order)
        wanted = -(-total // self._shards)
        skipped, spans = self._shard * wanted % max(total, 1), []
        for file in order * 2:  # the last shards are filled up from the start
            rows = self._indexes[file].rows
            if taken := min(max(rows - skipped, 0), wanted):
                spans.append(_Span(file, skipped, skipped + taken))
            skipped, wanted = max(skipped - rows, 0), wanted - taken
        return spans

    def _chunk_before(self, file: int, row: int) -> tuple[int, Any]:
        if not row:
            return 0, None
        index = self._indexes[file]
        chunk = bisect_right(index.firsts, row) - 1
        return index.firsts[chunk], index.marks[chunk]

    def _chunks(self, file: int, mark: Any) -> Iterator[Chunk]:
        try:
            yield from self._format.split(self._files[file], mark)
        except OSError as error:
            raise PipelineError(f"Failed to read file {self._files[file]!r}: {error}") from error

    def _scan(self, files: Any) -> None:
        for file in files:
            stamp = locations.stamp(self._files[file])
            if file not in self._indexes or self._indexes[file].stamp != stamp:
                rows, firsts, marks = 0, [], []
                for chunk in self._chunks(file, None):
                    firsts.append(rows)
                    marks.append(chunk.mark)
                    rows += len(chunk.records)
                self._indexes[file] = _Index(stamp, rows, firsts, marks)

    def _no_rows(self) -> int:
        if not self._format.may_be_empty:
            raise PipelineError(f"There are no rows in {self._files[:3]}: can't read the data file. Is it empty?")
        return 0


class Parse(Step):
    reads = True

    def __init__(self, name: str, format: Format, workers: int | None) -> None:
        self.label = name
        self._format = format
        self.workers = workers

    def columns(self, *inputs: tuple[str, ...]) -> tuple[str, ...]:
        return self._format.columns()

    def identity(self) -> str:
        return f"{self.label} with settings {digest([self._format.columns(), self._format.settings()])}"

    def apply(self, block: Block, context: StepContext) -> Iterator[Block]:
        (records,), first = block.columns, 0
        assert isinstance(records, Bytes)
        for columns in self._format.parse(records):
            if rows := len(columns[0]):
                yield block.holding(columns, first)
            first += rows

    def failure(self, row: int, place: str, reason: str) -> str:
        return f"Failed to parse {place}: {reason}"
