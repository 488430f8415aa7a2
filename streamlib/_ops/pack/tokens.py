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


def token_kind(column: RaggedColumn) -> str:
    """What all the documents of a column must have in common."""
    return f"{column.values.dtype} of shape {('n', *column.values.shape[1:])}".replace("'n'", "n")


def type_change(name: str, wanted: str, found: str) -> str:
    return f"column {name!r} is {found}, but was {wanted}. Convert it in a map."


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
        pieces, edges = layout.values, layout.offsets
        starts, sizes = documents[0].offsets[pieces[:, DOCUMENT]] + pieces[:, FIRST], pieces[:, SIZE]
        segments = np.arange(1, len(pieces) + 1) - np.repeat(edges[:-1], np.diff(edges))
        # Padding is one more piece, of segment 0, at the end of each row that is not full.
        free = self.length - np.add.reduceat(sizes, edges[:-1])
        ends, free = edges[1:][free > 0], free[free > 0]
        starts, sizes, segments = np.insert(starts, ends, 0), np.insert(sizes, ends, free), np.insert(segments, ends, 0)
        columns = [(each.values, starts, pad) for each, pad in zip(documents, self.pad_values, strict=True)]
        columns.append((np.arange(self.length, dtype=np.int32), np.zeros_like(starts), 0))
        flat = [_spans(values, at, sizes, segments == 0, self._blank(values, pad)) for values, at, pad in columns]
        flat.append(np.repeat(segments.astype(np.int32), sizes))
        return [values.reshape(len(layout), self.length, *values.shape[1:]) for values in flat]

    def _blank(self, values: np.ndarray, pad: Any) -> np.ndarray:
        """A row of padding. It is made even if none is needed, so that a wrong value fails at once."""
        try:
            filler = Padding((1,), pad).stack(RaggedColumn(np.empty(0, values.dtype), offsets_of([0])))[0, 0]
        except BadRow as bad:
            raise PipelineError(f"{self.label} failed: {bad}") from None
        return np.full((self.length, *values.shape[1:]), filler, values.dtype)


def _spans(
    values: np.ndarray, starts: np.ndarray, sizes: np.ndarray, pads: np.ndarray, blank: np.ndarray
) -> np.ndarray:
    """Parts of `values`, or of `blank` where `pads` says so, end to end."""
    edges = offsets_of(sizes)
    found = empty((int(edges[-1]), *values.shape[1:]), values.dtype)
    if len(found) < _LONG_PIECE * len(sizes) and len(values):
        values.take(np.repeat(starts - edges[:-1], sizes) + np.arange(len(found)), 0, found, "clip")
        found[np.repeat(pads, sizes)] = blank[0]
        return found
    spans = zip(starts.tolist(), (starts + sizes).tolist(), pads.tolist(), strict=True)
    return np.concatenate([(blank if pad else values)[start:stop] for start, stop, pad in spans], out=found)
