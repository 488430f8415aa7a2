"""`ArrowDataset`: an indexable source whose rows are gathered from Arrow's memory, many at a time."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from streamlib._base import checks
from streamlib._base.errors import BadRow
from streamlib._data.block import Block
from streamlib._data.columns import Column, evened
from streamlib._graph.context import StepContext
from streamlib._graph.contract import Code, Op, Where
from streamlib._graph.recipe import Recipe
from streamlib._ops.read import Read
from streamlib._sources import fills
from streamlib._sources.files.listing import Shuffle
from streamlib._sources.indexed import IndexedDataset

if TYPE_CHECKING:
    from .stores import Store


class ArrowDataset(IndexedDataset):
    """The rows of an Arrow table, of Arrow files or of a Hugging Face dataset. Files are mapped, and not loaded.

    Numbers, text and lists of them come as from `ParquetDataset`. A struct is a dict, and a list of structs, such as
    the messages of a chat, is a list of dicts. Hugging Face's image, audio, video and PDF features give their encoded
    bytes, and its `Json` feature gives the parsed value.

    Args:
        source: A `pyarrow.Table`, a `datasets.Dataset`, a folder that `save_to_disk` wrote, or local Arrow IPC files as
            a path, a glob pattern or a list of those. A `datasets.Dataset` keeps the rows and the order that its
            `select`, `filter` and `shuffle` gave it. Compressed files cannot be mapped, so they are loaded.
        columns_list: The columns to read, in this order. The default is all, or those that `with_format` has chosen.
        num_samples: At most this many rows a pass, in each shard. None and 0 mean all.
        num_parallel_workers: The number of worker processes. None chooses it from the CPUs.
        shuffle: Whether each pass has a new order. By default it has, unless there is a sampler. `Shuffle.ROWS`
            shuffles any number of rows in constant memory.
        sampler: Chooses the rows, in place of `num_samples`, `shuffle`, `num_shards` and `shard_id`.
        num_shards: Split the rows into this many parts, and read one of them.
        shard_id: Which part to read, from 0.
        fill_nulls: `{column: value}`, for nulls, which are otherwise bad rows. It is as in `ParquetDataset`, and None
            keeps the null. A null inside a dict or a list of dicts is always None.

    Example:
        >>> import pyarrow
        >>> table = pyarrow.table({"ids": [[1, 2], [3]], "chat": [[{"role": "user"}], []]})
        >>> [(ids.tolist(), chat) for ids, chat in ds.ArrowDataset(table, shuffle=False)]
        [([1, 2], [{'role': 'user'}]), ([3], [])]
    """

    def __init__(
        self,
        source: Any,
        columns_list: list[str] | None = None,
        num_samples: int | None = None,
        num_parallel_workers: int | None = None,
        shuffle: bool | Shuffle | None = None,
        sampler: Any = None,
        num_shards: int | None = None,
        shard_id: int | None = None,
        *,
        fill_nulls: Mapping[str, Any] | None = None,
    ) -> None:
        from .stores import store_of  # which imports pyarrow

        wanted = None if columns_list is None else checks.names("columns_list", columns_list)
        given, workers = fills.by_column(fill_nulls), checks.workers(num_parallel_workers)
        read = ReadArrow(store_of(source, wanted), given, workers)
        super().__init__(read, sampler, num_samples, shuffle, num_shards, shard_id)


class ReadArrow(Read):
    label = "ArrowDataset"
    where, code = Where.ANYWHERE, Code.BUILT_IN

    def __init__(self, store: Store, fill_nulls: dict[str, Any], workers: int | None) -> None:
        from .converters import converters

        self.workers = workers
        self.names = store.names
        self._store = store
        checks.column_indices("fill_nulls", list(fill_nulls), self.names)
        self._converters = converters(store.chunks.schema, store.features, fill_nulls)
        self._count, self._row_bytes = len(store), store.chunks.row_bytes()
        self._gathered = tuple(at for at in range(len(self.names)) if not store.chunks.has_plain_lists(at))

    def __len__(self) -> int:
        return self._count

    def recipe(self) -> Recipe:
        kinds, filled = zip(*[each.stated() for each in self._converters], strict=True)
        settings = {"columns": self.names, "types": kinds, "fills": filled}
        return Recipe("arrow", settings, [self._store], f"{len(self)} rows", self._store.files)

    def prepared(self, paired: bool) -> Op:
        self._store.check_unchanged()
        return self

    def lengths(self, name: str, indices: np.ndarray) -> np.ndarray | None:
        column, chunks = self.names.index(name), self._store.chunks
        converter = self._converters[column]
        if not converter.gives_arrays or chunks.has_nulls(column):
            return None
        if converter.fixed_length is not None:
            return np.full(len(indices), converter.fixed_length, np.int64)
        return chunks.lengths(column, self._store.located(indices))

    def apply(self, block: Block, context: StepContext) -> Iterator[Block]:
        for first, indices in context.parts(block.origin, self._row_bytes):
            for columns, faults in self._parts(self._store.located(indices)):
                if good := min(faults, default=len(columns[0])):
                    yield block.holding([column[:good] for column in columns] if faults else columns, first)
                if faults:
                    raise BadRow(first + good, faults[good])
                first += good
                del columns

    def _parts(self, rows: np.ndarray) -> Iterator[tuple[list[Column], dict[int, str]]]:
        """The columns of these rows, and why any row is bad."""
        chunks = self._store.chunks
        for batch in chunks.gather(self._gathered, rows) if self._gathered else [None]:
            own, rows = np.split(rows, [len(rows if batch is None else batch)])
            arrays = dict(zip(self._gathered, () if batch is None else batch.columns, strict=True))
            faults: dict[int, str] = {}
            yield (
                [
                    convert(arrays[at], faults) if at in arrays else evened(chunks.plain_lists(at, own))
                    for at, convert in enumerate(self._converters)
                ],
                faults,
            )
