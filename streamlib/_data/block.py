"""A block: consecutive rows of a stream, held column by column."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from . import columns
from .columns import Column

# Steps that make rows one by one hand on what they have at about this size.
BLOCK_BYTES = 8 << 20


class Cursor(NamedTuple):
    """A point in one pass of a stream: before the row at `position`.

    `seek` is whatever lets the stream get there without starting over. It is made of lists and ints, is taken from
    a block at or before `position`, and is None when there is no such block yet. `reread` is a hint that a source may
    use to read less: the rows before it have been read in an earlier run, and most of them will now be dropped.
    """

    position: int = 0
    seek: Any = None
    reread: int = 0


@dataclass(slots=True)
class Block:
    columns: list[Column]
    origin: np.ndarray  # int64: where in its source each row came from, for the source to read or to name
    start: int = 0  # the first row's position in this pass of the stream
    seek: Any = None
    keys: np.ndarray | None = None  # after a filter, the positions that its rows had before it
    fault: str | None = None  # makes this a hole: one bad row without columns, for `ReplaceBadRows` to drop or replace

    def __len__(self) -> int:
        return len(self.origin)

    def __getitem__(self, rows: slice | np.ndarray) -> Block:
        """The rows of a slice, which keep their positions, or the chosen rows, which keep theirs as `keys`."""
        if isinstance(rows, slice):
            start, keys = self.start + (rows.start or 0), None if self.keys is None else self.keys[rows]
        else:
            start, keys = self.start, self.all_keys()[rows]
        return Block([column[rows] for column in self.columns], self.origin[rows], start, self.seek, keys, self.fault)

    @property
    def stop(self) -> int:
        return self.start + len(self.origin)

    @property
    def nbytes(self) -> int:
        return self.origin.nbytes + sum([column.nbytes for column in self.columns])

    def key(self, row: int) -> int:
        """The position that decides a row's task and its random draws."""
        return self.start + row if self.keys is None else int(self.keys[row])

    def all_keys(self) -> np.ndarray:
        return np.arange(self.start, self.stop) if self.keys is None else self.keys

    def rows_before(self, key: int) -> int:
        if self.keys is None:
            return min(max(key - self.start, 0), len(self))
        return int(np.searchsorted(self.keys, key))

    def holding(self, values: list[Column], first: int = 0) -> Block:
        """The rows from `first` on, as many as `values` has, with those columns."""
        rows = slice(first, first + len(values[0]))
        return Block(
            values, self.origin[rows], self.start + first, self.seek, None if self.keys is None else self.keys[rows]
        )

    def at(self, start: int, seek: Any) -> Block:
        """The same rows in their place in another stream."""
        return Block(self.columns, self.origin, start, seek, None, self.fault)

    def pack(self) -> list[Any]:
        """For a ring. The seek is left out, as a pool's workers have no use for it."""
        return [list(map(columns.pack, self.columns)), self.origin, self.start, self.keys, self.fault]

    @classmethod
    def unpack(cls, packed: list[Any], seek: Any = None) -> Block:
        values, origin, start, keys, fault = packed
        return cls(list(map(columns.unpack, values)), origin, start, seek, keys, fault)


def join(blocks: Sequence[Block]) -> Block:
    """Consecutive blocks as one."""
    first = blocks[0]
    if len(blocks) == 1:
        return first
    joined = [columns.join(parts) for parts in zip(*(block.columns for block in blocks), strict=True)]
    return Block(joined, np.concatenate([block.origin for block in blocks]), first.start, first.seek)


def after(blocks: Iterator[Block], position: int) -> Iterator[Block]:
    """The rows from `position` on."""
    for block in blocks if position else ():
        if block.stop > position:
            yield block[max(position - block.start, 0) :]
            del block
            break
    yield from blocks
