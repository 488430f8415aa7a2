"""batch: stacks consecutive rows on a new first axis."""

from collections.abc import Iterator
from math import inf
from typing import Any

import numpy as np

from ..block import Block, Cursor, join
from ..collect import freeze
from ..columns import Bytes, Cells, Column, Ragged, Text, cells
from ..errors import BadRow, BadValue, PipelineError
from ..graph import Flow, FlowContext, Size
from ..workers import empty

# Text of uneven length that would pass this size when padded to its longest becomes an object array of `str`.
PADDED_TEXT_BYTES = 16 << 20


class Batch(Flow):
    """After one-to-one steps the planner fuses it with them, and calls `batches` itself."""

    heavy = True

    def __init__(self, rows: int, drop_remainder: bool, workers: int | None) -> None:
        self.rows = rows
        self.workers = workers
        self._drop_remainder = drop_remainder
        self.label = f"batch({rows}{', drop_remainder=True' * drop_remainder})"

    def size(self, *inputs: Size) -> Size:
        (rows,) = inputs
        if rows is None or rows == inf:
            return rows
        return rows // self.rows if self._drop_remainder else -(-rows // self.rows)

    def blocks(self, context: FlowContext, cursor: Cursor) -> Iterator[Block]:
        return self.batches(context.read(Cursor(cursor.position * self.rows, cursor.seek)), context.names)

    def batches(self, blocks: Iterator[Block], names: tuple[str, ...]) -> Iterator[Block]:
        """Whole batches inside a block are views of it. Only those at its edges are copied."""
        held: list[Block] = []
        missing = self.rows
        for block in blocks:
            if held:
                held.append(block[:missing])
                block, missing = block[missing:], missing - len(held[-1])
                if missing:
                    continue
                yield from self._stacked(join(held), self.rows, names)
            whole = len(block) - len(block) % self.rows
            held, missing = [block[whole:]] if whole < len(block) else [], self.rows - len(block) % self.rows
            if whole:
                yield from self._stacked(block[:whole] if held else block, self.rows, names)
            del block
        if held and not self._drop_remainder:
            yield from self._stacked(join(held), self.rows - missing, names)

    def _stacked(self, block: Block, rows: int, names: tuple[str, ...]) -> Iterator[Block]:
        stacked: list[Column] = []
        for name, column in zip(names, block.columns, strict=True):
            try:
                stacked.append(self._column(name, column, rows))
            except BadRow as bad:
                if len(block) > rows:  # one at a time, to deliver the batches before the fault
                    for first in range(0, len(block), rows):
                        yield from self._stacked(block[first : first + rows], rows, names)
                    return
                row = block.start + bad.index
                raise PipelineError(f"{self.label} failed at row {row}, column {name!r}: {bad}") from None
        yield Block(stacked, block.origin[::rows], block.start // self.rows, block.seek)

    def _column(self, name: str, column: Column, rows: int) -> Column:
        count = len(column) // rows
        if isinstance(column, np.ndarray):
            return column.reshape(count, rows, *column.shape[1:])
        return Cells([stack(column[first : first + rows]) for first in range(0, len(column), rows)])


def stack(column: Column) -> Any:
    """The rows of a column as one value. Raises `BadRow` for the first that does not fit."""
    if isinstance(column, Text):
        strings = column.strings()
        return np.array(strings, object if _too_wide([len(string) or 1 for string in strings], 1) else str)
    if isinstance(column, Bytes):
        return np.array(column.pieces(), object)
    if type(column) is Ragged and np.ptp(np.diff(column.offsets)) == 0:
        return column.values.reshape(len(column), column.offsets[1], *column.values.shape[1:])
    return stack_cells(list(cells(column)))


def stack_cells(values: list[Any]) -> Any:
    first = values[0]
    if all(isinstance(value, dict) for value in values):
        for row, value in enumerate(values):
            if value.keys() != first.keys():
                raise BadRow(row, f"Cannot batch dicts with different keys: {list(first)} and {list(value)}.")
        return {key: stack_cells([_as_cell(value[key]) for value in values]) for key in first}
    if not any(isinstance(value, np.ndarray) for value in values):
        return np.fromiter(values, object, len(values))
    for row, value in enumerate(values):
        if _type(value) != _type(first):
            raise BadRow(row, f"Cannot batch tensors with different types: {_type(first)} and {_type(value)}.")
        if value.shape != first.shape:
            raise BadRow(
                row, f"Cannot batch tensors with different shapes: {first.shape} and {value.shape}. Pad or resize them."
            )
    dtype = max((value.dtype for value in values), key=lambda dtype: dtype.itemsize)
    if dtype.kind == "U" and _too_wide([value.itemsize // 4 for value in values], first.size):
        dtype = np.dtype(object)
    stacked = empty((len(values), *first.shape), dtype)
    for row, value in enumerate(values):
        stacked[row, ...] = value
    return stacked


def _type(value: Any) -> str:
    if not isinstance(value, np.ndarray):
        return type(value).__name__
    return {"U": "str", "S": "bytes"}.get(value.dtype.kind) or str(value.dtype)


def _too_wide(widths: list[int], per_row: int) -> bool:
    return 4 * max(widths) * len(widths) * per_row > PADDED_TEXT_BYTES and min(widths) < max(widths)


def _as_cell(value: Any) -> Any:
    """A dict's value as it would be in a column of its own. What cannot be an array stays an object."""
    try:
        return next(iter(cells(freeze([value]))))
    except BadValue:
        return value
