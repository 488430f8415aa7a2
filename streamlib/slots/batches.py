"""The last step of a slot dataset: batches of records become a column for each slot."""

from collections.abc import Iterator
from itertools import groupby
from typing import Any

import numpy as np

from streamlib._data import columns
from streamlib._data.block import BLOCK_BYTES, Block
from streamlib._data.columns import Cells, Column, Sparse, Text, offsets_of
from streamlib._data.stack import stack
from streamlib._graph.context import StepContext
from streamlib._graph.contract import Code, Rows, Step, Where
from streamlib._graph.recipe import Recipe
from streamlib.workers import empty

from . import transpose
from .layout import DTYPES, KERNELS, TEXT, Layout, strings

_HEAD = len(Sparse.head(0, DTYPES[TEXT]))


def to_columns(layout: Layout, words: np.ndarray, starts: np.ndarray, size: int) -> list[Column]:
    """`starts` has a row for each batch: where in `words` its records begin. They hold about `size` bytes."""
    loops, (batches, rows), sparse = KERNELS.for_block(size) or transpose, starts.shape, layout.sparse
    totals = np.zeros((batches, len(sparse)), np.int64)
    loops.measure(words, starts, totals)

    # One buffer holds the fields one after another, and each of them batch after batch. These sizes are in words.
    sizes = np.repeat((layout.widths * layout.units * rows)[:, None], batches, 1)
    sizes[sparse] = 2 * (_HEAD + rows + 1 + (totals.T * layout.units[sparse, None] + 1) // 2)
    begins = offsets_of((sizes.sum(1) + 15) // 16 * 16)  # on 64-byte edges
    edges = np.zeros((len(sizes), batches + 1), np.int64)
    np.cumsum(sizes, 1, out=edges[:, 1:])
    values_at = np.ascontiguousarray((begins[:-1, None] + edges[:, :-1]).T)
    values_end = np.ascontiguousarray((begins[:-1, None] + edges[:, 1:]).T)
    heads = np.ascontiguousarray(values_at[:, sparse] // 2)
    values_at[:, sparse] += 2 * (_HEAD + rows + 1)

    wide = empty((int(begins[-1]) // 2,), np.int64)
    narrow = wide.view(np.uint32)
    by_kind = np.array([Sparse.head(rows, DTYPES[kind]) for kind in sorted(DTYPES)])
    wide[heads[:, :, None] + np.arange(_HEAD)] = by_kind[layout.kinds[sparse]]
    targets = starts + len(sparse), values_at, values_end, heads + _HEAD
    loops.scatter(words, starts, layout.widths, layout.units, *targets, narrow, wide)

    found: list[Column] = []
    for field, begin, length, own in zip(
        layout.fields, begins.tolist(), edges[:, -1].tolist(), edges * 4, strict=False
    ):
        part = narrow[begin : begin + length]
        if field.shape is not None:
            found.append(part.view(DTYPES[field.kind]).reshape(batches, rows, *field.shape))
        else:
            column = Sparse(part.view(np.uint8), own)
            found.append(_text(column) if field.kind == TEXT else column)
    return found


def _text(column: Sparse) -> Cells:
    return Cells([stack(Text.of_strings(strings(cell.values, cell.offsets))) for cell in column.cells()])


class Unpack(Step):
    """Follows a loose `Batch` of records."""

    label = "split into slots"
    rows, where, code = Rows.ONE, Where.ANYWHERE, Code.BUILT_IN

    def __init__(self, layout: Layout, workers: int | None) -> None:
        self._layout = layout
        self.workers = workers

    def columns(self, *inputs: tuple[str, ...]) -> tuple[str, ...]:
        return self._layout.names

    def recipe(self) -> Recipe:
        return Recipe("unpack_slots", {"layout": self._layout.settings()})

    def apply(self, block: Block, context: StepContext) -> Iterator[Block]:
        first = 0
        for _, alike in groupby(columns.cells(block.columns[0]), len):  # the last batch may be short
            batches = list(alike)
            step = max(BLOCK_BYTES // self._bytes(batches[0]), 1)
            for start in range(0, len(batches), step):
                yield block.holding(self._columns(batches[start : start + step]), first + start)
            first += len(batches)

    def _bytes(self, batch: Any) -> int:
        return batch.nbytes

    def _columns(self, batches: list[Any]) -> list[Column]:
        words = np.concatenate([batch.values for batch in batches]).view(np.uint32)
        starts = np.stack([batch.offsets[:-1] for batch in batches])
        starts += offsets_of([len(batch.values) for batch in batches[:-1]])[:, None]
        return to_columns(self._layout, words, starts // 4, words.nbytes)
