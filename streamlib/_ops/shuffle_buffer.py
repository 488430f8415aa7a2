"""The rows that a shuffle holds, column by column."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from streamlib._data.block import BLOCK_BYTES, Block
from streamlib._data.columns import Bytes, Cells, Column, Lists, Nested, RaggedColumn, cells, evened, form, tightened
from streamlib._data.trees import map_leaves
from streamlib._io.compiled import KERNELS
from streamlib.workers import empty

DENSE_ROW_BYTES = 4096  # larger rows are kept one by one, so that the buffer is never copied as a whole


class _Moves:
    """What the rows of one block do to the buffer."""

    def __init__(self, indices: np.ndarray) -> None:
        self.indices = indices
        self.needed = int(indices.max()) + 1  # entries

    @cached_property
    def at_once(self) -> "_MovesAtOnce":
        """Each row's number is sorted along in the low bits, which is several times as fast as a stable `argsort`."""
        bits = (len(self.indices) - 1).bit_length()
        ranked: np.ndarray = self.indices.astype(np.uint32 if self.needed << bits <= 1 << 32 else np.uint64)
        ranked <<= bits
        ranked |= np.arange(len(ranked), dtype=ranked.dtype)
        ranked.sort()
        order = (ranked & (1 << bits) - 1).astype(np.intp)
        ranked >>= bits
        apart = ranked[1:] != ranked[:-1]
        ends = np.append(apart.nonzero()[0], len(order) - 1)
        sources = np.zeros(len(order), np.intp)
        sources[order[1:]] = order[:-1]
        first, late = order.take(np.append(0, ends[:-1] + 1)), order[1:][~apart] if 2 * len(ends) > len(order) else None
        return _MovesAtOnce(sources, first, ranked.take(ends).astype(np.intp), order.take(ends), late)


class _MovesAtOnce(NamedTuple):
    """For NumPy, which cannot make them one after another. They are worked out once, for all columns."""

    sources: np.ndarray  # the row of the same block that each pushes out, but for...
    first: np.ndarray  # ...these, which push out the buffer's rows at...
    entries: np.ndarray  # ...these indices, where...
    last: np.ndarray  # ...these rows stay
    late: np.ndarray | None  # the rows that are not `first`, if they are the fewer


class ShuffleBuffer:
    def __init__(self, size: int) -> None:
        self._size = size
        self._positions = _Shelf(size)
        self._shelves: list[_Shelf] = []
        self._oldest = 0  # as of the last look

    def exchange(self, indices: np.ndarray, block: Block, *, emit: bool) -> Any:
        """Put each row at its index, in turn. With `emit`, returns the rows that they push out."""
        columns = [block.origin, *block.columns]
        self._shelves = self._shelves or [(_BlankShelf if _is_blank(each) else _Shelf)(self._size) for each in columns]
        for at, (shelf, column) in enumerate(zip(self._shelves, columns, strict=True)):
            if not _is_blank(column):
                if isinstance(shelf, _BlankShelf):
                    shelf = self._shelves[at] = shelf.written_out()
                shelf.blank_from = block.stop
            elif self._oldest >= shelf.blank_from and not isinstance(shelf, _BlankShelf):
                self._shelves[at] = shelf = _BlankShelf(self._size, self._size)
        moves = _Moves(indices)
        self._positions.exchange(np.arange(block.start, block.stop), moves, emit=False)
        shelves = zip(self._shelves, columns, strict=True)
        origin, *columns = (shelf.exchange(column, moves, emit=emit) for shelf, column in shelves)
        return Block(columns, origin) if emit else None

    def take(self, indices: np.ndarray) -> Block:
        origin, *columns = (shelf.take(indices) for shelf in self._shelves)
        return Block(columns, origin)

    def oldest(self) -> int:
        """Of a buffer that is full."""
        self._oldest = int(self._positions.rows.min())
        return self._oldest

    def rows_per_block(self, held: int) -> int:
        """By the mean size of its rows, as one that is huge must not cut all the others into single ones."""
        return max(BLOCK_BYTES * held // max(sum(shelf.nbytes(held) for shelf in self._shelves), 1), 1)


class _Shelf:
    """One column of the buffer, as an array with a row at each index: small rows as they are, others as objects.

    Records have a shelf for each field. Their own array then only marks the indices that are filled.
    """

    blank_from = 0  # the position from which all its rows are empty bytes

    def __init__(self, size: int) -> None:
        self._size = size
        self._form: tuple[Any, ...] | None = None
        self._fields: list[_Shelf] = []
        self.rows = np.empty(0)

    def exchange(self, column: Column, moves: _Moves, *, emit: bool) -> Any:
        incoming, needed = self._loose(column), moves.needed
        if needed > len(self.rows):
            rows = np.empty((min(2 * needed, self._size), *incoming.shape[1:]), incoming.dtype)
            if len(self.rows):
                rows[: len(self.rows)] = self.rows
            self.rows = rows
        pushed_out = _exchanged(self.rows, incoming, moves, emit)
        if isinstance(column, Nested) and self._fields:
            parts = [
                shelf.exchange(part, moves, emit=emit) for shelf, part in zip(self._fields, column.parts, strict=True)
            ]
            return type(column)(column.tag, parts) if emit else None
        return self._column(pushed_out) if emit else None

    def take(self, indices: np.ndarray) -> Any:
        if self._form and self._fields:
            return self._form[0](self._form[1], [shelf.take(indices) for shelf in self._fields])
        return self._column(self.rows[indices])

    def nbytes(self, held: int) -> int:
        if self._fields:
            return sum(shelf.nbytes(held) for shelf in self._fields)
        rows = self.rows[:held]
        if self._form and self._form[0] is not np.ndarray and rows.dtype == object:
            return Cells(rows.tolist()).nbytes if self._form == (Cells,) else sum(map(len, rows))
        return rows.nbytes

    def _column(self, rows: np.ndarray) -> Any:
        assert self._form is not None
        kind, *details = self._form
        if kind is np.ndarray:
            return rows
        if rows.dtype != object:
            values = rows.view(details[0]).reshape(-1, *details[1])
            return RaggedColumn(values, np.arange(len(rows) + 1) * (len(values) // max(len(rows), 1)))
        return tightened(rows.tolist(), DENSE_ROW_BYTES) if kind is Cells else kind.of(rows.tolist(), *details)

    def _loose(self, column: Column) -> np.ndarray:
        large = isinstance(column, np.ndarray) and column.nbytes > DENSE_ROW_BYTES * len(column)
        has_lists = isinstance(column, Lists)
        incoming = (Cells,) if large or has_lists else form(column)
        if self._form not in (None, incoming, (Cells,)):  # the rows differ in kind, so from now on all are cells
            filled = np.flatnonzero([row is not None for row in self.rows])
            rows = np.empty(len(self.rows), object)
            rows[filled] = _objects(cells(self.take(filled)), len(filled))
            self.rows, self._form, self._fields = rows, (Cells,), []
        self._form = self._form or incoming
        if self._form == (Cells,):  # copies, as a view would keep the whole of its block
            return _objects((map_leaves(_own, cell) for cell in cells(column)), len(column))
        if isinstance(column, Nested):
            self._fields = self._fields or [_Shelf(self._size) for _ in column.parts]
            return np.full(len(column), True, object)
        return self._pieces(column) if isinstance(column, RaggedColumn) else np.asarray(column)

    def _pieces(self, column: RaggedColumn) -> np.ndarray:
        """While all arrays have one size, as packed tokens do, they need no object each."""
        size = column.values.nbytes // len(column)
        fits = 0 < size <= DENSE_ROW_BYTES and (self.rows.dtype == f"V{size}" or not len(self.rows))
        if fits and isinstance(even := evened(column), np.ndarray):
            return np.ascontiguousarray(even).reshape(-1).view(np.uint8).view(f"V{size}")
        if self.rows.dtype != object:
            self.rows = _objects(self.rows.tolist(), len(self.rows))
        return _objects(column.pieces(), len(column))


class _BlankShelf(_Shelf):
    """Stands for a shelf of only empty bytes, such as the records of rows that are references. Nothing has to move."""

    def __init__(self, size: int, held: int = 0) -> None:
        super().__init__(size)
        self._held = held

    def exchange(self, column: Column, moves: _Moves, *, emit: bool) -> Any:
        self._held = max(self._held, moves.needed)
        return column

    def take(self, indices: np.ndarray) -> Any:
        return Bytes(np.empty(0, np.uint8), np.zeros(len(indices) + 1, np.int64))

    def nbytes(self, held: int) -> int:
        return 0

    def written_out(self) -> _Shelf:
        shelf, indices = _Shelf(self._size), np.arange(self._held)
        shelf.exchange(self.take(indices), _Moves(indices), emit=False)
        return shelf


def _exchanged(rows: np.ndarray, incoming: np.ndarray, moves: _Moves, emit: bool) -> Any:
    """Put the incoming rows in their places. With `emit`, returns those that they push out."""
    if incoming.ndim == 1 and incoming.dtype in (np.int64, np.int32) and (loaded := KERNELS.for_size(0)):
        pushed_out = (empty if emit else np.empty)(incoming.shape, incoming.dtype)
        loaded.exchange(rows, moves.indices, np.ascontiguousarray(incoming), pushed_out)
        return pushed_out
    (sources, first, entries, last, late), found = moves.at_once, None
    if emit and late is not None:
        found = rows.take(moves.indices, 0)
        found[late] = incoming[sources[late]]
    elif emit:
        found = incoming.take(sources, 0)
        found[first] = rows.take(entries, 0)
    rows[entries] = incoming[last]
    return found


def _is_blank(column: Column) -> bool:
    return type(column) is Bytes and not len(column.values)


def _objects(values: Any, count: int) -> np.ndarray:
    return np.fromiter(values, object, count)


def _own(leaf: Any) -> Any:
    return leaf.copy() if isinstance(leaf, np.ndarray) else leaf
