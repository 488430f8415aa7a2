"""Record batches as one table that can be read by row number.

Arrow's own `take` first joins all the chunks of a column, which would read the whole of a mapped file.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute
from pyarrow import types

from streamlib._base.errors import PipelineError
from streamlib._data import arrow, arrow_trees
from streamlib._data.columns import RaggedColumn, groups, offsets_of, ungrouped
from streamlib.workers import empty

_ROWS_FOR_TAKE = 24  # a call of `take` costs about as much as this many slices
_SAMPLED = 8  # chunks, for the size of a row


class _Lazy(dict[int, Any]):
    """Something of each chunk, made at its first use."""

    def __init__(self, make: Callable[[int], Any]) -> None:
        self._make = make

    def __missing__(self, number: int) -> Any:
        return self.setdefault(number, self._make(number))


class Chunks:
    def __init__(self, schema: Any, batches: Sequence[Any], places: Sequence[str]) -> None:
        """`places` says in words where each batch is from."""
        self.schema = schema
        self._batches, self._places = batches, places
        self.starts = offsets_of(list(map(len, batches)))
        self._checked = np.zeros(len(batches), bool)
        self._has_nulls: dict[int, bool] = {}
        self._offsets = [_Lazy(partial(_offsets_of, batches, column)) for column in range(len(schema))]
        self._values = [_Lazy(partial(_values_of, batches, column)) for column in range(len(schema))]
        self._selected: dict[tuple[int, ...], _Lazy] = {}
        self._can_take = not any(
            "view" in str(kind) for field in schema for kind in arrow_trees.inner_types(field.type)
        )

    def __len__(self) -> int:
        return int(self.starts[-1])

    def row_bytes(self) -> int:
        """An estimate."""
        sample = set(self._homes(np.arange(_SAMPLED) * len(self) // _SAMPLED).tolist()) if len(self) else ()
        batches = [self._batches[number] for number in sample]
        size = sum(batch.nbytes if self._can_take else batch.get_total_buffer_size() for batch in batches)
        return int(size // max(sum(map(len, batches)), 1))

    def has_nulls(self, column: int) -> bool:
        if column not in self._has_nulls:
            self._has_nulls[column] = any(batch.column(column).null_count for batch in self._batches)
        return self._has_nulls[column]

    def has_plain_lists(self, column: int) -> bool:
        """Whether a column holds lists of numbers without any null, such as tokens."""
        kind = self.schema.field(column).type
        if not arrow_trees.is_list(kind) or not (
            types.is_integer(kind.value_type) or types.is_floating(kind.value_type)
        ):
            return False
        return not self.has_nulls(column) and not any(batch.column(column).values.null_count for batch in self._batches)

    def lengths(self, column: int, rows: np.ndarray) -> np.ndarray:
        """Of a column of lists, from its offsets."""
        homes = self._homes(rows)
        places = zip(map(self._offsets[column].__getitem__, homes.tolist()), self._within(rows, homes), strict=True)
        return np.array([offsets[row + 1] - offsets[row] for offsets, row in places], np.int64)

    def plain_lists(self, column: int, rows: np.ndarray) -> RaggedColumn:
        """Copies these rows straight into the ring, where `gather` would copy them three times more."""
        homes, offsets, values = self._homes(rows), self._offsets[column], self._values[column]
        pieces = [
            values[home][(edges := offsets[home])[row] : edges[row + 1]]
            for home, row in zip(homes.tolist(), self._within(rows, homes), strict=True)
        ]
        edges = offsets_of(np.fromiter(map(len, pieces), np.int64, len(pieces)))
        return RaggedColumn(np.concatenate(pieces, out=empty((int(edges[-1]),), pieces[0].dtype)), edges)

    def _within(self, rows: np.ndarray, homes: np.ndarray) -> list[int]:
        return (rows - self.starts[homes]).tolist()

    def gather(self, columns: tuple[int, ...], rows: np.ndarray) -> Iterator[Any]:
        """These rows as record batches: one, unless its offsets would overflow. They may be views of the table."""
        batches = self._selected.setdefault(columns, _Lazy(partial(_select, self._batches, columns)))
        homes = self._homes(rows)
        within = rows - self.starts[homes]
        edges = np.flatnonzero(np.r_[True, (np.diff(rows) != 1) | (np.diff(homes) != 0), True])
        if self._can_take and len(edges) > _ROWS_FOR_TAKE * len(set(homes.tolist())):
            found = list(groups(homes))
            table = self._joined([_take(batches[number], within[group]) for number, group in found])
            if len(found) > 1:
                table = _take(table, ungrouped(found))
        else:
            stretches = zip(
                homes[edges[:-1]].tolist(), within[edges[:-1]].tolist(), np.diff(edges).tolist(), strict=True
            )
            table = self._joined([batches[number].slice(start, size) for number, start, size in stretches])
        return iter(table.to_batches())

    def _joined(self, batches: list[Any]) -> Any:
        return pa.Table.from_batches(batches).combine_chunks(arrow.pool())

    def _homes(self, rows: np.ndarray) -> np.ndarray:
        """The chunk of each row. Arrow trusts a chunk's offsets, so they are checked before their first use."""
        homes = self.starts.searchsorted(rows, "right") - 1
        for number in sorted(set(homes[~self._checked[homes]].tolist())):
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


def _select(batches: Sequence[Any], columns: tuple[int, ...], number: int) -> Any:
    return batches[number].select(list(columns))


def _offsets_of(batches: Sequence[Any], column: int, number: int) -> Sequence[int]:
    """In a form that gives single numbers sooner than an array does."""
    lists = arrow_trees.unwrapped(batches[number].column(column))
    if types.is_fixed_size_list(lists.type):
        size = lists.type.list_size
        return (
            range(lists.offset * size, (lists.offset + len(lists) + 1) * size, size) if size else bytes(len(lists) + 1)
        )
    return np.require(arrow.stored_offsets(lists), requirements="A").data


def _values_of(batches: Sequence[Any], column: int, number: int) -> np.ndarray:
    values = batches[number].column(column).values
    dtype = np.dtype(arrow_trees.dtype_of(values.type))
    return np.frombuffer(values.buffers()[1] or b"", dtype, values.offset + len(values))[values.offset :]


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
