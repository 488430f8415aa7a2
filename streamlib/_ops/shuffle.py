"""shuffle: fills a buffer, emits a uniformly chosen member, refills its entry, and drains it at the end."""

from collections import deque
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from streamlib._base.randomness import Draw, below, permutation
from streamlib._data.block import BLOCK_BYTES, Block, Cursor
from streamlib._data.columns import Cells, Column, RaggedColumn, cells, form
from streamlib._graph.context import FlowContext
from streamlib._graph.contract import Code, Flow, Rows, Where
from streamlib._graph.recipe import Recipe

DENSE_ROW_BYTES = 4096  # larger rows are kept one by one, so that the buffer is never copied as a whole


class BufferShuffle(Flow):
    """Input row p goes to index p while the buffer fills, and after that to an index drawn from p alone.

    So what the buffer holds follows from positions, and reading again from its oldest row rebuilds it. The seek is
    [that row's position, input's seek].
    """

    rows, where, code = Rows.ONE, Where.ANYWHERE, Code.BUILT_IN
    heavy = any_rows = True
    draws = Draw.SHUFFLE

    def __init__(self, size: int) -> None:
        self._size = size
        self.label = f"shuffle({size})"

    def recipe(self) -> Recipe:
        return Recipe("shuffle", {"buffer_size": self._size})

    def blocks(self, context: FlowContext, cursor: Cursor) -> Iterator[Block]:
        size, key = self._size, context.key
        seek = cursor.seek or [0, None]
        marks: deque[tuple[int, Any]] = deque()  # (position, input's seek), as far back as the oldest row
        buffer, stop, looked = _Buffer(size), seek[0], seek[0]
        for block in context.read(Cursor(*seek)):
            marks.append((block.start, block.seek))
            stop = block.stop
            if filling := max(min(size - block.start, len(block)), 0):
                buffer.exchange(np.arange(block.start, block.start + filling), block[:filling], emit=False)
                block = block[filling:]
            if len(block):
                indices = below(key, np.arange(block.start, stop), size)
                # Up to the cursor, rows only rebuild the buffer.
                rebuilding = max(min(cursor.position + size - block.start, len(block)), 0)
                if rebuilding:
                    buffer.exchange(indices[:rebuilding], block[:rebuilding], emit=False)
                if rebuilding < len(block):
                    emitted = buffer.exchange(indices[rebuilding:], block[rebuilding:], emit=True)
                    yield from _in_parts(emitted, block.start + rebuilding - size, seek)
                    if stop - looked >= size // 16:
                        looked, oldest = stop, buffer.oldest()
                        while len(marks) > 1 and marks[1][0] <= oldest:
                            marks.popleft()
                        seek = [oldest, marks[0][1]]
            del block
        held = min(stop, size)
        order, step = permutation(key, held), buffer.rows_per_block()
        for first in range(0, held, step):
            yield from _in_parts(buffer.take(order[first : first + step]), stop - held + first, seek)


def _in_parts(block: Block, start: int, seek: Any) -> Iterator[Block]:
    block = block.at(start, seek)
    step = max(len(block) * BLOCK_BYTES // block.nbytes, 1)
    yield from (block[first : first + step] for first in range(0, len(block), step))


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


class _Buffer:
    def __init__(self, size: int) -> None:
        self._size = size
        self._positions = _Shelf(size)
        self._shelves: list[_Shelf] = []
        self._row_bytes = 1

    def exchange(self, indices: np.ndarray, block: Block, *, emit: bool) -> Any:
        """Put each row at its index, in turn. With `emit`, returns the rows that they push out."""
        self._shelves = self._shelves or [_Shelf(self._size) for _ in range(len(block.columns) + 1)]
        self._row_bytes = max(self._row_bytes, block.nbytes // len(block))
        moves = _Moves.of(indices)
        self._positions.exchange(np.arange(block.start, block.stop), moves, emit=False)
        shelves = zip(self._shelves, [block.origin, *block.columns], strict=True)
        origin, *columns = (shelf.exchange(column, moves, emit=emit) for shelf, column in shelves)
        return Block(columns, origin) if emit else None

    def take(self, indices: np.ndarray) -> Block:
        origin, *columns = (shelf.column(shelf.rows[indices]) for shelf in self._shelves)
        return Block(columns, origin)

    def oldest(self) -> int:
        return int(self._positions.rows.min())

    def rows_per_block(self) -> int:
        return max(BLOCK_BYTES // self._row_bytes, 1)


class _Shelf:
    """One column of the buffer, as an array with a row at each index: small rows as they are, others as objects."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._form: tuple[Any, ...] | None = None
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
        return None if pushed_out is None else self.column(pushed_out)

    def column(self, rows: np.ndarray) -> Any:
        assert self._form is not None
        kind, *details = self._form
        if kind is np.ndarray:
            return rows
        return Cells(rows.tolist()) if kind is Cells else kind.of(rows.tolist(), *details)

    def _loose(self, column: Column) -> np.ndarray:
        large = isinstance(column, np.ndarray) and column.nbytes > DENSE_ROW_BYTES * len(column)
        incoming = (Cells,) if large else form(column)
        if self._form not in (None, incoming, (Cells,)):  # the rows differ in kind, so from now on all are cells
            filled = np.flatnonzero([row is not None for row in self.rows])
            rows = np.empty(len(self.rows), object)
            rows[filled] = _objects(cells(self.column(self.rows[filled])), len(filled))
            self.rows, self._form = rows, (Cells,)
        self._form = self._form or incoming
        if self._form == (Cells,):  # copies, as a view would keep the whole of its block
            return _objects(
                (cell.copy() if isinstance(cell, np.ndarray) else cell for cell in cells(column)), len(column)
            )
        return _objects(column.pieces(), len(column)) if isinstance(column, RaggedColumn) else np.asarray(column)


def _objects(values: Any, count: int) -> np.ndarray:
    return np.fromiter(values, object, count)
