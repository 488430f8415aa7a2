"""The tokens of documents, and their way into packed rows."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from streamlib._base.errors import BadRow, PipelineError
from streamlib._data.columns import Column, RaggedColumn, cells, offsets_of
from streamlib._data.padding import Padding
from streamlib.workers import empty

from .layout import DOCUMENT, FIRST, SIZE

PART_TOKENS = 1 << 18  # of the rows that are filled at once, so that they stay in the CPU's cache
_LONG_PIECE = 48  # pieces of this many tokens are quicker to copy one by one than to index token by token


def token_runs(column: Column) -> Iterator[RaggedColumn]:
    """A column as values and offsets, cut wherever their type changes. A row that has no tokens to give is bad."""
    if type(column) is RaggedColumn and _is_numbers(column.values):
        yield column
    elif isinstance(column, np.ndarray) and column.ndim > 1 and _is_numbers(column):
        values = column.reshape(len(column) * column.shape[1], *column.shape[2:])
        yield RaggedColumn(values, np.arange(len(column) + 1) * column.shape[1])
    else:
        row = 0
        for form, run in groupby(map(_as_array, cells(column)), _form):
            documents = list(run)
            if form is None:
                raise BadRow(row, f"must be an array of numbers with a first axis, got {documents[0]!r:.80}.")
            yield RaggedColumn(np.concatenate(documents), offsets_of(list(map(len, documents))))
            row += len(documents)


def _as_array(cell: Any) -> Any:
    return np.array(cell) if isinstance(cell, list) and all(isinstance(item, int | float) for item in cell) else cell


def _is_numbers(values: np.ndarray) -> bool:
    return values.dtype.kind in "biuf"


def _form(cell: Any) -> tuple[Any, ...] | None:
    return (cell.dtype, cell.shape[1:]) if isinstance(cell, np.ndarray) and cell.ndim and _is_numbers(cell) else None


class Filler(NamedTuple):
    """Makes the rows that a layout describes."""

    label: str
    length: int
    pad_values: Sequence[Any]  # of each packed column

    @property
    def part_rows(self) -> int:
        return max(PART_TOKENS // self.length, 1)

    def rows(self, documents: Sequence[RaggedColumn], layout: RaggedColumn) -> list[Column]:
        """Each column of the documents, then the positions and the segments."""
        pieces, counts = layout.values, np.diff(layout.offsets)
        sizes = pieces[:, SIZE]
        starts = documents[0].offsets[pieces[:, DOCUMENT]] + pieces[:, FIRST]
        segments = np.arange(1, len(pieces) + 1) - np.repeat(layout.offsets[:-1], counts)
        numbers = np.arange(self.length, dtype=np.int32)
        filled = np.add.reduceat(sizes, layout.offsets[:-1]).astype(np.int32)
        used = None if filled.min() == self.length else numbers < filled[:, None]
        flat = [
            *(_spans(column.values, starts, sizes) for column in documents),
            _spans(numbers, np.zeros_like(sizes), sizes),
            np.repeat(segments.astype(np.int32), sizes),
        ]
        return [self._padded(values, pad, used) for values, pad in zip(flat, [*self.pad_values, 0, 0], strict=True)]

    def _padded(self, values: np.ndarray, pad: Any, used: np.ndarray | None) -> np.ndarray:
        try:  # even if no row needs it, so that a wrong value fails at once and not at the end of the epoch
            filler = Padding((1,), pad).stack(RaggedColumn(np.empty(0, values.dtype), offsets_of([0])))[0, 0]
        except BadRow as bad:
            raise PipelineError(f"{self.label} failed: {bad}") from None
        if used is None:
            return values.reshape(-1, self.length, *values.shape[1:])
        rows = empty((*used.shape, *values.shape[1:]), values.dtype)
        rows[...] = filler
        rows[used] = values
        return rows


def _spans(values: np.ndarray, starts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    if (total := int(sizes.sum())) < _LONG_PIECE * len(sizes):
        return RaggedColumn.of_spans(values, starts, sizes).values
    spans = [values[start:stop] for start, stop in zip(starts.tolist(), (starts + sizes).tolist(), strict=True)]
    return np.concatenate(spans, out=empty((total, *values.shape[1:]), values.dtype))
