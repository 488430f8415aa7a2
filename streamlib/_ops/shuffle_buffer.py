"""The rows that a shuffle holds, column by column."""

from typing import Any, NamedTuple

import numpy as np

from streamlib._data.block import BLOCK_BYTES, Block
from streamlib._data.columns import Cells, Column, Lists, Nested, RaggedColumn, cells, form, tightened
from streamlib._data.trees import map_leaves

DENSE_ROW_BYTES = 4096  # larger rows are kept one by one, so that the buffer is never copied as a whole


class _Moves(NamedTuple):
    """What the rows of one block do to the buffer. It is worked out once, for all columns."""

    indices: np.ndarray
    late: np.ndarray  # these rows push out...
    early: np.ndarray  # ...these, of the same block
    first: np.ndarray  # the others, which push out rows of the buffer
    last: np.ndarray  # the rows that stay
    needed: int  # entries
    sources: np.ndarray | None  # where most rows are `late`: for each of those, its `early` one

    @classmethod
    def of(cls, indices: np.ndarray) -> "_Moves":
        most = int(indices.max())
        narrow = indices.astype(np.min_scalar_type(most))  # 16 bits are sorted by radix, ten times as fast
        order = np.argsort(narrow, kind="stable")
        ranked = narrow[order]
        again = ranked[1:] == ranked[:-1]
        late, early, sources = order[1:][again], order[:-1][again], None
        if 2 * len(late) > len(indices):
            sources = np.zeros(len(indices), np.int64)
            sources[late] = early
        return cls(
            indices, late, early, order[np.append(True, ~again)], order[np.append(~again, True)], most + 1, sources
        )


class ShuffleBuffer:
    def __init__(self, size: int) -> None:
        self._size = size
        self._positions = _Shelf(size)
        self._shelves: list[_Shelf] = []

    def exchange(self, indices: np.ndarray, block: Block, *, emit: bool) -> Any:
        """Put each row at its index, in turn. With `emit`, returns the rows that they push out."""
        self._shelves = self._shelves or [_Shelf(self._size) for _ in range(len(block.columns) + 1)]
        moves = _Moves.of(indices)
        self._positions.exchange(np.arange(block.start, block.stop), moves, emit=False)
        shelves = zip(self._shelves, [block.origin, *block.columns], strict=True)
        origin, *columns = (shelf.exchange(column, moves, emit=emit) for shelf, column in shelves)
        return Block(columns, origin) if emit else None

    def take(self, indices: np.ndarray) -> Block:
        origin, *columns = (shelf.take(indices) for shelf in self._shelves)
        return Block(columns, origin)

    def oldest(self) -> int:
        return int(self._positions.rows.min())

    def rows_per_block(self, held: int) -> int:
        """By the mean size of its rows, as one that is huge must not cut all the others into single ones."""
        return max(BLOCK_BYTES * held // max(sum(shelf.nbytes(held) for shelf in self._shelves), 1), 1)


class _Shelf:
    """One column of the buffer, as an array with a row at each index: small rows as they are, others as objects.

    Records have a shelf for each field. Their own array then only marks the indices that are filled.
    """

    def __init__(self, size: int) -> None:
        self._size = size
        self._form: tuple[Any, ...] | None = None
        self._fields: list[_Shelf] = []
        self.rows = np.empty(0)

    def exchange(self, column: Column, moves: _Moves, *, emit: bool) -> Any:
        indices, late, early, first, last, needed, sources = moves
        incoming, pushed_out = self._loose(column), None
        if needed > len(self.rows):
            rows = np.empty((min(2 * needed, self._size), *incoming.shape[1:]), incoming.dtype)
            if len(self.rows):
                rows[: len(self.rows)] = self.rows
            self.rows = rows
        if emit and sources is None:
            pushed_out = self.rows[indices]
            pushed_out[late] = incoming[early]
        elif emit and sources is not None:
            pushed_out = incoming.take(sources, 0)
            pushed_out[first] = self.rows[indices[first]]
        self.rows[indices[last]] = incoming[last]
        if isinstance(column, Nested) and self._fields:
            parts = [
                shelf.exchange(part, moves, emit=emit) for shelf, part in zip(self._fields, column.parts, strict=True)
            ]
            return type(column)(column.tag, parts) if emit else None
        return None if pushed_out is None else self._column(pushed_out)

    def take(self, indices: np.ndarray) -> Any:
        if self._form and self._fields:
            return self._form[0](self._form[1], [shelf.take(indices) for shelf in self._fields])
        return self._column(self.rows[indices])

    def nbytes(self, held: int) -> int:
        if self._fields:
            return sum(shelf.nbytes(held) for shelf in self._fields)
        rows = self.rows[:held]
        if self._form and self._form[0] is not np.ndarray:
            return Cells(rows.tolist()).nbytes if self._form == (Cells,) else sum(map(len, rows))
        return rows.nbytes

    def _column(self, rows: np.ndarray) -> Any:
        assert self._form is not None
        kind, *details = self._form
        if kind is np.ndarray:
            return rows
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
        return _objects(column.pieces(), len(column)) if isinstance(column, RaggedColumn) else np.asarray(column)


def _objects(values: Any, count: int) -> np.ndarray:
    return np.fromiter(values, object, count)


def _own(leaf: Any) -> Any:
    return leaf.copy() if isinstance(leaf, np.ndarray) else leaf
