"""NumpySlicesDataset: rows sliced from data in memory."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from streamlib._base import checks
from streamlib._base.errors import BadValue
from streamlib._data.arrays import is_exact
from streamlib._data.block import Block
from streamlib._data.columns import Cells, Column, cells, lengths, take, unshared
from streamlib._data.freezing import freeze
from streamlib._graph.context import StepContext
from streamlib._graph.contract import Code, Where
from streamlib._graph.recipe import Recipe
from streamlib._ops.read import Read
from streamlib._sources.files.listing import Shuffle

from .indexed import IndexedDataset


class NumpySlicesDataset(IndexedDataset):
    """Data in memory, sliced along its first axis. Arrays are not copied.

    Args:
        data: A list or an array, which is one column, or a tuple or dict of them, with a column for each.
        column_names: The columns' names. The default is a dict's keys, or else `column_0`, `column_1` and so on.
        num_samples: At most this many rows a pass, in each shard. None and 0 mean all.
        num_parallel_workers: The number of worker processes. None chooses it from the CPUs.
        shuffle: Whether each pass has a new order. By default it has, unless there is a sampler. `Shuffle.ROWS`
            gives one that takes no memory.
        sampler: Chooses the rows, in place of `num_samples`, `shuffle`, `num_shards` and `shard_id`.
        num_shards: Split the rows into this many parts, and read one of them.
        shard_id: Which part to read, from 0.

    Example:
        >>> dataset = ds.NumpySlicesDataset({"x": [[1, 2], [3, 4]], "label": [0, 1]}, shuffle=False)
        >>> [(x.tolist(), int(label)) for x, label in dataset]
        [([1, 2], 0), ([3, 4], 1)]
    """

    def __init__(
        self,
        data: Any,
        column_names: str | Sequence[str] | None = None,
        num_samples: int | None = None,
        num_parallel_workers: int | None = 1,
        shuffle: bool | Shuffle | None = None,
        sampler: Any = None,
        num_shards: int | None = None,
        shard_id: int | None = None,
    ) -> None:
        if isinstance(data, Mapping):
            names, members = list(data), list(data.values())
        else:
            members = list(data) if isinstance(data, tuple) else [data]
            names = [f"column_{index}" for index in range(len(members))]
        for member in members:
            if not isinstance(member, list | tuple | range) and not (hasattr(member, "__array__") and np.ndim(member)):
                raise TypeError(f"data must be a list or array, or a tuple or dict of them; it holds {member!r:.80}.")
        lengths = list(map(len, members))
        if len(set(lengths)) > 1:
            raise ValueError(f"Data length in each column is not equal: {dict(zip(names, lengths, strict=True))}.")
        if not any(lengths):
            raise ValueError("Argument data cannot be empty.")
        named = checks.names("column_names", names if column_names is None else column_names)
        if len(named) != len(members):
            raise ValueError(f"column_names has {len(named)} names, but data has {len(members)} columns.")
        read = Slices(
            "NumpySlicesDataset", named, list(map(_column, named, members)), checks.workers(num_parallel_workers)
        )
        super().__init__(read, sampler, num_samples, shuffle, num_shards, shard_id)


class PaddedDataset(IndexedDataset):
    """Rows given as dicts, in order. Concatenated to a dataset, they fill it up to a size that shards evenly.

    Args:
        padded_samples: A list of dicts, whose keys are the columns.
    """

    def __init__(self, padded_samples: Sequence[Mapping[str, Any]]) -> None:
        if not isinstance(padded_samples, list | tuple) or not all(isinstance(row, Mapping) for row in padded_samples):
            raise TypeError(f"padded_samples must be a list of dicts, got {padded_samples!r:.80}.")
        if not padded_samples:
            raise ValueError("padded_samples cannot be empty.")
        names = checks.names("The keys of padded_samples", list(padded_samples[0]))
        for number, row in enumerate(padded_samples):
            if set(row) != set(names):
                raise ValueError(f"padded_samples[{number}] has the keys {list(row)}, but the first has {list(names)}.")
        columns = [_column(name, [row[name] for row in padded_samples]) for name in names]
        super().__init__(Slices("PaddedDataset", names, columns, 1), None, None, False, None, None)


def _column(name: str, member: Any) -> Column:
    """Never Python objects where there is another way: workers would copy their pages just by counting references."""
    if hasattr(member, "__array__"):
        if not (array := np.asarray(member)).dtype.hasobject:
            return array
        member = array
    try:
        column = freeze(member)
    except BadValue as error:
        raise ValueError(f"data, column {name!r}: {error}") from None
    if isinstance(column, Cells) and all(
        getattr(cell, "dtype", np.dtype(object)).kind in "biuf" for cell in column.items
    ):
        common = np.result_type(*{cell.dtype for cell in column.items})  # [1, 2.5] is floats, as in NumPy
        if (common.kind != "f" or any(cell.dtype.kind == "f" for cell in column.items)) and all(
            is_exact(cell, common) for cell in column.items
        ):
            return freeze(cell.astype(common, copy=False) for cell in column.items)
    return column


class Slices(Read):
    where, code = Where.ANYWHERE, Code.BUILT_IN

    def __init__(self, label: str, names: tuple[str, ...], columns: list[Column], workers: int | None) -> None:
        self.label = label
        self.names = names
        self._columns = columns
        self._row_bytes = sum(column.nbytes for column in columns) // len(columns[0])
        self._known_sizes: dict[str, np.ndarray | None] = {}
        self.workers = workers

    def recipe(self) -> Recipe:
        return Recipe("slices", {"columns": self.names}, self._columns, f"{len(self)} rows")

    def __len__(self) -> int:
        return len(self._columns[0])

    def image_shape(self, name: str) -> tuple[int, ...] | None:
        column = self._columns[self.names.index(name)]
        return column.shape[1:] if isinstance(column, np.ndarray) and column.dtype == np.uint8 else None

    def lengths(self, name: str, indices: np.ndarray) -> np.ndarray | None:
        column = self._columns[self.names.index(name)]
        if isinstance(column, Cells):  # as long arrays are kept
            return None if (sizes := self._sizes(name)) is None else sizes[indices]
        return lengths(column, indices)

    def _sizes(self, name: str) -> np.ndarray | None:
        if name not in self._known_sizes:
            rows = list(cells(self._columns[self.names.index(name)]))
            arrays = all(isinstance(row, np.ndarray) and row.ndim for row in rows)
            alike = arrays and len({(row.dtype, row.shape[1:]) for row in rows if len(row)}) < 2
            self._known_sizes[name] = np.fromiter(map(len, rows), np.int64) if alike else None
        return self._known_sizes[name]

    def apply(self, block: Block, context: StepContext) -> Iterator[Block]:
        for first, indices in context.parts(block.origin, self._row_bytes):
            # A row may be drawn twice, and whoever gets it may write to it.
            yield block.holding([unshared(take(column, indices)) for column in self._columns], first)
