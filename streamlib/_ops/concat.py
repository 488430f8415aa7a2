"""repeat and concat: several streams, one after the other."""

from collections.abc import Callable, Iterator, Sequence
from math import inf
from typing import Any

import numpy as np

from streamlib._base.errors import PipelineError
from streamlib._data.block import Block, Cursor
from streamlib._data.columns import cells
from streamlib._graph.contract import Flow, FlowContext, Size


def _in_sequence(read: Callable[[int, Cursor], Iterator[Block]], count: int, cursor: Cursor) -> Iterator[Block]:
    """The seek is [part, rows in earlier parts, rows that this part is known to have, its seek]."""
    part, before, known, seek = cursor.seek or (0, 0, 0, None)
    rows = min(cursor.position - before, known)
    while part != count:
        for block in read(part, Cursor(rows, seek)):
            rows = block.stop
            yield block.at(before + block.start, [part, before, rows, block.seek])
        if not rows and count == -1:
            return
        part, before, rows, seek = part + 1, before + rows, 0, None


class Repeat(Flow):
    any_rows = True

    def __init__(self, count: int) -> None:
        self.count = count  # -1 for ever
        self.label = f"repeat({'' if count == -1 else count})"

    def size(self, *inputs: Size) -> Size:
        (rows,) = inputs
        return rows and rows * (inf if self.count == -1 else self.count)

    def blocks(self, context: FlowContext, cursor: Cursor) -> Iterator[Block]:
        def read(turn: int, cursor: Cursor) -> Iterator[Block]:
            return context.inputs[0].read(context.turn.inner(turn, self.count), cursor)

        return _in_sequence(read, self.count, cursor)


class Concat(Flow):
    label = "concat"

    def columns(self, *inputs: tuple[str, ...]) -> tuple[str, ...]:
        return common_columns("concat", inputs)

    def size(self, *inputs: Size) -> Size:
        return None if None in inputs else sum(rows or 0 for rows in inputs)

    def blocks(self, context: FlowContext, cursor: Cursor) -> Iterator[Block]:
        agreement = Agreement("concat", context.names)

        def read(part: int, cursor: Cursor) -> Iterator[Block]:
            for block in context.inputs[part].read(context.turn, cursor):
                agreement.check(part, block)
                yield block

        return _in_sequence(read, len(context.inputs), cursor)


def common_columns(step: str, inputs: Sequence[tuple[str, ...]]) -> tuple[str, ...]:
    for names in inputs:
        if names != inputs[0]:
            raise RuntimeError(
                f"{step} needs the same columns in the same order, got {list(inputs[0])} and {list(names)}. "
                "Use rename and project."
            )
    return inputs[0]


class Agreement:
    """Checks that the first rows of several streams have the same types and ranks."""

    def __init__(self, step: str, names: tuple[str, ...]) -> None:
        self._step = step
        self._names = names
        self._expected: list[str] = []

    def check(self, part: int, block: Block) -> None:
        if block.start:
            return
        kinds = [_kind(next(iter(cells(column[:1])))) for column in block.columns]
        self._expected = self._expected or kinds
        for name, wanted, found in zip(self._names, self._expected, kinds, strict=True):
            if found != wanted:
                raise PipelineError(
                    f"{self._step} failed at the first row of dataset {part}: column {name!r} is {found}, "
                    f"but was {wanted}. Convert one of them in a map."
                )


def _kind(cell: Any) -> str:
    if not isinstance(cell, np.ndarray):
        return "an object"
    return f"{'text' if cell.dtype.kind in 'SUO' else cell.dtype} of rank {cell.ndim}"
