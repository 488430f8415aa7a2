"""What the operators that group rows share: turning the rows of whole groups into one row each."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamlib._base.errors import BadRow, PipelineError
from streamlib._data.block import Block
from streamlib._data.columns import Cells, Column
from streamlib._data.stack import Padding, stack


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


def batch_label(size: Any, drop_remainder: bool, pads: Mapping[str, Padding]) -> str:
    return f"{'padded_' * bool(pads)}batch({size}{', drop_remainder=True' * drop_remainder})"


def pad_settings(pads: Mapping[str, Padding]) -> list[Any] | None:
    """For a recipe."""
    return [[name, pad.shape, pad.value] for name, pad in pads.items()] or None
