"""batch and padded_batch: consecutive rows become one."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from math import inf
from numbers import Integral
from typing import Any

import numpy as np

from streamlib._base.errors import USER_FAULTS, BadRow, BadValue, PipelineError, explain
from streamlib._base.randomness import Draw, UserDraws
from streamlib._data.block import Block, Cursor, join
from streamlib._data.columns import Cells, Column
from streamlib._data.stack import Padding, stack
from streamlib._graph.contract import Flow, FlowContext, Size, name_of


@dataclass(frozen=True)
class BatchInfo:
    """What a `per_batch_map` and a callable batch size are told. Both numbers count from 0."""

    _epoch: int
    _batch: int

    def get_epoch_num(self) -> int:
        return self._epoch

    def get_batch_num(self) -> int:
        """It starts again on each pass."""
        return self._batch


@dataclass(frozen=True)
class Stacker:
    """Turns the rows of whole batches into a block with one row for each batch."""

    label: str
    pads: Mapping[str, Padding]
    loose: bool = False  # leave each batch's rows as they are, as a column, for a `per_batch_map`

    def batches(self, block: Block, rows: int, names: tuple[str, ...], number: int) -> Iterator[Block]:
        stacked: list[Column] = []
        for name, column in zip(names, block.columns, strict=True):
            try:
                stacked.append(self._column(column, rows, self.pads.get(name)))
            except BadRow as bad:
                if len(block) == rows:
                    row = block.key(bad.index)
                    raise PipelineError(f"{self.label} failed at row {row}, column {name!r}: {bad}") from None
                for first in range(0, len(block), rows):  # one at a time, to deliver the batches before the fault
                    yield from self.batches(block[first : first + rows], rows, names, number + first // rows)
                return
        yield Block(stacked, block.origin[::rows], number, block.seek)

    def _column(self, column: Column, rows: int, pad: Padding | None) -> Column:
        if isinstance(column, np.ndarray) and (pad is None or (pad.shape is None and pad.boundary is None)):
            return column.reshape(len(column) // rows, rows, *column.shape[1:])
        parts = [column[first : first + rows] for first in range(0, len(column), rows)]
        return Cells(parts if self.loose else list(map(pad.stack if pad else stack, parts)))

    def identity(self) -> str:
        return self.label + "".join(f", {name} to {pad.shape} with {pad.value!r}" for name, pad in self.pads.items())


def _label(size: Any, drop_remainder: bool, pads: Mapping[str, Padding]) -> str:
    return f"{'padded_' * bool(pads)}batch({size}{', drop_remainder=True' * drop_remainder})"


class Batch(Flow):
    """After one-to-one steps the planner fuses it with them, and calls `batches` itself."""

    heavy = True

    def __init__(
        self, rows: int, drop_remainder: bool, workers: int | None, pads: Mapping[str, Padding], loose: bool
    ) -> None:
        self.rows = self.batch_size = rows
        self.workers = workers
        self.label = _label(rows, drop_remainder, pads)
        self._drop_remainder = drop_remainder
        self._stacker = Stacker(self.label, pads, loose)

    def identity(self) -> str:
        return self._stacker.identity()

    def size(self, *inputs: Size) -> Size:
        (rows,) = inputs
        if rows is None or rows == inf:
            return rows
        return rows // self.rows if self._drop_remainder else -(-rows // self.rows)

    def mostly_views(self, block_rows: int) -> bool:
        """Of blocks of plain arrays with that many rows."""
        return not self._stacker.pads and 4 * self.rows <= block_rows

    def blocks(self, context: FlowContext, cursor: Cursor) -> Iterator[Block]:
        return self.batches(context.read(Cursor(cursor.position * self.rows, cursor.seek)), context.names)

    def batches(self, blocks: Iterator[Block], names: tuple[str, ...]) -> Iterator[Block]:
        """Whole batches inside a block are views of it. Only those at its edges are copied."""

        def stacked(block: Block) -> Iterator[Block]:
            return self._stacker.batches(block, min(self.rows, len(block)), names, block.start // self.rows)

        held: list[Block] = []
        missing = self.rows
        for block in blocks:
            if held:
                held.append(block[:missing])
                block, missing = block[missing:], missing - len(held[-1])
                if missing:
                    continue
                yield from stacked(join(held))
            whole = len(block) - len(block) % self.rows
            held, missing = [block[whole:]] if whole < len(block) else [], self.rows - len(block) % self.rows
            if whole:
                yield from stacked(block[:whole] if held else block)
            del block
        if held and not self._drop_remainder:
            yield from stacked(join(held))


class VaryingBatch(Flow):
    """Batches whose sizes a function gives. Its seek is [batch number, input position, input's seek]."""

    heavy = True
    user_code = True
    draws = Draw.TRANSFORM
    batch_size = -1

    def __init__(
        self,
        size: Callable[[BatchInfo], Any],
        drop_remainder: bool,
        pads: Mapping[str, Padding],
        loose: bool,
        local: bool,
    ) -> None:
        self.local = local
        self.label = _label(name_of(size), drop_remainder, pads)
        self._size = size
        self._drop_remainder = drop_remainder
        self._stacker = Stacker(self.label, pads, loose)

    def identity(self) -> str:
        return self._stacker.identity()

    def size(self, *inputs: Size) -> Size:
        return None

    def blocks(self, context: FlowContext, cursor: Cursor) -> Iterator[Block]:
        number, position, seek = cursor.seek or (0, 0, None)
        held: list[Block] = []
        missing = 0

        def stacked() -> Iterator[Block]:
            block = join(held)
            block.seek = [number, block.start, block.seek]
            return self._stacker.batches(block, len(block), context.names, number)

        for block in context.read(Cursor(position, seek)):
            while len(block):
                missing = missing or self._rows(context, number)
                held.append(block[:missing])
                block, missing = block[missing:], missing - len(held[-1])
                if not missing:
                    yield from stacked()
                    held, number = [], number + 1
        if held and not self._drop_remainder:
            yield from stacked()

    def _rows(self, context: FlowContext, number: int) -> int:
        draws = UserDraws(context.key)
        try:
            with draws:
                draws.begin(number)
                rows = self._size(BatchInfo(context.turn.path[0], number))
            if not isinstance(rows, Integral) or int(rows) < 1:
                raise BadValue(f"the batch size must be an int of at least 1, got {rows!r}.")
        except USER_FAULTS as error:
            raise PipelineError(f"{self.label} failed at batch {number}: {explain(error)}") from error
        return int(rows)
