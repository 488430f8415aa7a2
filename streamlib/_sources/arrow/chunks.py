"""Record batches as one table that can be read by row number.

Arrow's own `take` first joins all the chunks of a column, which would read the whole of a mapped file.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute
from pyarrow import types

from streamlib._base.errors import PipelineError
from streamlib._data import arrow, arrow_trees
from streamlib._data.columns import groups, offsets_of, ungrouped

_ROWS_FOR_TAKE = 24  # a call of `take` costs about as much as this many slices
_SAMPLED = 8  # chunks, for the size of a row


class Chunks:
    def __init__(self, schema: Any, batches: Sequence[Any], places: Sequence[str]) -> None:
        """`places` says in words where each batch is from."""
        self.schema = schema
        self._batches, self._places = batches, places
        self.starts = offsets_of(list(map(len, batches)))
        self._checked = np.zeros(len(batches), bool)
        self._has_nulls: dict[int, bool] = {}
        self._offsets: dict[tuple[int, int], np.ndarray] = {}
        self._can_take = not any(
            "view" in str(kind) for field in schema for kind in arrow_trees.inner_types(field.type)
        )

    def __len__(self) -> int:
        return int(self.starts[-1])

    def row_bytes(self) -> int:
        """An estimate."""
        sample = np.unique(self._homes(np.arange(_SAMPLED) * len(self) // _SAMPLED)) if len(self) else ()
        batches = [self._batches[number] for number in sample]
        size = sum(batch.nbytes if self._can_take else batch.get_total_buffer_size() for batch in batches)
        return int(size // max(sum(map(len, batches)), 1))

    def has_nulls(self, column: int) -> bool:
        if column not in self._has_nulls:
            self._has_nulls[column] = any(batch.column(column).null_count for batch in self._batches)
        return self._has_nulls[column]

    def lengths(self, column: int, rows: np.ndarray) -> np.ndarray:
        """Of a column of lists, from its offsets."""
        homes, found = self._homes(rows), np.empty(len(rows), np.int64)
        within = rows - self.starts[homes]
        for number, group in groups(homes):
            if (offsets := self._offsets.get((column, number))) is None:
                array = arrow_trees.unwrapped(self._batches[number].column(column))
                offsets = self._offsets[column, number] = arrow.stored_offsets(array)
            own = within[group]
            found[group] = offsets[own + 1] - offsets[own]
        return found

    def gather(self, rows: np.ndarray) -> Iterator[Any]:
        """These rows as record batches: one, unless its offsets would overflow. They may be views of the table."""
        homes = self._homes(rows)
        within = rows - self.starts[homes]
        edges = np.flatnonzero(np.r_[True, (np.diff(rows) != 1) | (np.diff(homes) != 0), True])
        if self._can_take and len(edges) > _ROWS_FOR_TAKE * len(np.unique(homes)):
            found = list(groups(homes))
            table = self._joined([_take(self._batches[number], within[group]) for number, group in found])
            if len(found) > 1:
                table = _take(table, ungrouped(found))
        else:
            stretches = zip(
                homes[edges[:-1]].tolist(), within[edges[:-1]].tolist(), np.diff(edges).tolist(), strict=True
            )
            table = self._joined([self._batches[number].slice(start, size) for number, start, size in stretches])
        return iter(table.to_batches())

    def _joined(self, batches: list[Any]) -> Any:
        return pa.Table.from_batches(batches).combine_chunks(arrow.pool())

    def _homes(self, rows: np.ndarray) -> np.ndarray:
        """The chunk of each row. Arrow trusts a chunk's offsets, so they are checked before their first use."""
        homes = self.starts.searchsorted(rows, "right") - 1
        for number in np.unique(homes[~self._checked[homes]]).tolist():
            try:
                self._batches[number].validate()
                for array in self._batches[number].columns:
                    _check_offsets(array)
            except pa.ArrowException as error:
                first, stop = self.starts[number : number + 2]
                raise PipelineError(
                    f"Failed to read {self._places[number]}: rows {first} to {stop - 1} are damaged. {error}"
                ) from None
            self._checked[number] = True
        return homes


def _take(rows: Any, indices: np.ndarray) -> Any:
    chosen = pa.Array.from_buffers(pa.int64(), len(indices), [None, pa.py_buffer(indices)])
    return pa.compute.call_function("take", [rows, chosen], memory_pool=arrow.pool())


def _check_offsets(array: Any) -> None:
    """What a full validation adds to a quick one, but for UTF-8, which would read every value."""
    array = getattr(array, "storage", array)
    kind = array.type
    if types.is_dictionary(kind) or str(kind).endswith("_view"):
        array.validate(full=True)
    elif types.is_struct(kind):
        for field in range(kind.num_fields):
            _check_offsets(array.field(field))
    elif len(array):
        if kind.num_buffers > (1 if kind.num_fields else 2):
            offsets = arrow.stored_offsets(array)
            if (offsets[1:] < offsets[:-1]).any():
                raise pa.ArrowInvalid(f"The offsets of a column of {kind} go backwards.")
        if kind.num_fields:
            _check_offsets(array.values)
