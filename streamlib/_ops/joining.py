"""What the flows that join several streams share."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from streamlib._base.errors import PipelineError
from streamlib._data.block import Block, Cursor
from streamlib._data.columns import cells


def in_sequence(read: Callable[[int, Cursor], Iterator[Block]], count: int, cursor: Cursor) -> Iterator[Block]:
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
        kinds = kinds_of(block)
        self._expected = self._expected or kinds
        if fault := disagreement(self._names, self._expected, kinds):
            raise PipelineError(f"{self._step} failed at the first row of dataset {part}: {fault}")


def kinds_of(block: Block) -> list[str]:
    """The types and ranks of its first row."""
    return [_kind(next(iter(cells(column[:1])))) for column in block.columns]


def disagreement(names: Sequence[str], expected: list[str], kinds: list[str]) -> str:
    for name, wanted, found in zip(names, expected, kinds, strict=True):
        if found and wanted and found != wanted:
            return f"column {name!r} is {found}, but was {wanted}. Convert one of them in a map."
    return ""


def _kind(cell: Any) -> str:
    """Empty for a null or an uneven list, which can stand beside anything."""
    if cell is None or isinstance(cell, list | tuple):
        return ""
    if not isinstance(cell, np.ndarray):
        return "an object"
    return f"{'text' if cell.dtype.kind in 'SUO' else cell.dtype} of rank {cell.ndim}"
