"""GeneratorDataset: rows from the user's own Python."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from streamlib._api.dataset import Dataset
from streamlib._api.iterators import RowIterator
from streamlib._api.sampling import sampled
from streamlib._base import checks, dtypes, row_order
from streamlib._base.errors import BadValue
from streamlib._data.arrays import to_array
from streamlib._data.collect import RowForm
from streamlib._graph.contract import placing
from streamlib._graph.node import Node
from streamlib._graph.recipe import Recipe, name_of
from streamlib._ops.iterated import Iterated, is_framework_stream
from streamlib._ops.round_robin import RoundRobin
from streamlib._ops.shuffle import BufferShuffle
from streamlib._ops.take import Take
from streamlib._ops.user_sampler import UserBatchSampler
from streamlib._sources.files.listing import Shuffle

from .getitem import GetBatch, GetItem
from .indexed import choose_sampler, wants_shuffle
from .schema import as_schema, fields_of

_SEVERAL = (tuple, list)
_MISMATCH = "the source should return same number of NumPy arrays as specified in column_names"


class GeneratorDataset(Dataset):
    """Rows from your own Python: an indexable object such as a PyTorch dataset, a generator function, or an iterable.

    - An object with `__getitem__` and `__len__` is indexable, and is shuffled by default.
    - A function without arguments is called, and an iterable is iterated, once for each pass and in one process. Shards
      get its rows in rotation, without padding. A `__len__` is trusted. If it or its iterator has `state_dict` and
      `load_state_dict`, a resume calls those in place of a replay.
    - A generator object or another one-shot iterator is read once, on the calling thread. `repeat` and the getters keep
      its rows in an unlinked temporary file, and any other second pass is an error.

    A row is a tuple or list with one value for each column, a single value or, for several columns, a dict that has
    their names. So a list that is meant as the only value, such as token ids, must be an array or stand in a tuple:
    `(ids,)`.

    Args:
        source: One of the three kinds above.
        column_names: The columns' names.
        column_types: The columns' types, which are checked and not cast to.
        schema: A `Schema` or its file, in place of the names and types. Its shapes are not checked.
        num_samples: At most this many rows a pass, in each shard. None and 0 mean all.
        num_parallel_workers: With the default of 1, the source may keep state. None spreads an indexable source over
            the CPUs. Such a source must answer by the index alone to be exact after a resume, or a worker's death.
        shuffle: Whether each pass has a new order. For a source that cannot be indexed, True is `shuffle(10000)`.
        sampler: Chooses the rows, in place of `num_samples`, `shuffle`, `num_shards` and `shard_id`.
        num_shards: Split the rows into this many parts, and read one of them.
        shard_id: Which part to read, from 0.
        python_multiprocessing: False reads the source on the calling thread, where its side effects show.
        max_rowsize: Has no effect, as shared memory grows to fit a row.
        batch_sampler: An iterable of lists of indices, in place of `sampler`. Each list makes one batch.
        collate_fn: With `batch_sampler`, a function from the list of a batch's items to the row for them. That is
            read like any other row, so its tensors become arrays.

    Example:
        >>> def squares():
        ...     for n in range(3):
        ...         yield n, n * n
        >>> [int(square) for n, square in ds.GeneratorDataset(squares, ["n", "square"])]
        [0, 1, 4]
    """

    def __init__(
        self,
        source: Any,
        column_names: str | Sequence[str] | None = None,
        column_types: Sequence[Any] | None = None,
        schema: Any = None,
        num_samples: int | None = None,
        num_parallel_workers: int | None = 1,
        shuffle: bool | Shuffle | None = None,
        sampler: Any = None,
        num_shards: int | None = None,
        shard_id: int | None = None,
        python_multiprocessing: bool = True,
        max_rowsize: int | None = None,
        batch_sampler: Iterable[Sequence[int]] | None = None,
        collate_fn: Callable[[list[Any]], Any] | None = None,
    ) -> None:
        if collate_fn is not None and batch_sampler is None:
            raise ValueError(
                "collate_fn needs a batch_sampler. For batches of one size, call batch(n, collate_fn=...)."
            )
        names, types = _columns(column_names, column_types, schema)
        form = RowForm(len(names), _SEVERAL, _MISMATCH, names)
        check = _TypeCheck(form, types) if types else None
        workers = checks.workers(num_parallel_workers)
        local = not checks.flag("python_multiprocessing", python_multiprocessing)
        label = f"GeneratorDataset({name_of(source)})"
        self.source = source
        if isinstance(source, RowIterator):  # it is read once, and its length falls meanwhile
            source = (row for row in source)
        if _indexable(source) and batch_sampler is not None:
            checks.absent("sampler", sampler, "batch_sampler chooses the rows")
            choose_sampler(batch_sampler, num_samples, shuffle, num_shards, shard_id)
            batches = GetBatch(label, source, form, check, workers, local, collate=collate_fn)
            super().__init__(Node(batches, (Node(UserBatchSampler(batch_sampler, source)),)))
            return
        if _indexable(source):
            read = GetItem(label, source, form, check, workers, local)
            sampler = choose_sampler(sampler, num_samples, shuffle, num_shards, shard_id)
            super().__init__(Node(read, (sampled(sampler, read),)))
            return
        if not (callable(source) or hasattr(source, "__iter__") or hasattr(source, "__getitem__")):
            raise TypeError(f"source must be callable, iterable or random accessible, got {source!r}.")
        if sampler is not None or batch_sampler is not None:
            raise ValueError("sampler is not supported if source does not have attribute '__getitem__' and '__len__'.")
        node = Node(Iterated(label, source, form, check or _same, *placing(workers, local)))
        if shard := checks.shard(num_shards, shard_id):
            node = Node(RoundRobin(*shard, padded=False), (node,))
        if count := checks.sample_count(num_samples):
            node = Node(Take(count), (node,))
        super().__init__(
            Node(BufferShuffle(row_order.GLOBAL_BUFFER), (node,)) if wants_shuffle(shuffle, default=False) else node
        )


def _indexable(source: Any) -> bool:
    if is_framework_stream(source):
        return False
    return hasattr(source, "__getitem__") and hasattr(source, "__len__") and not isinstance(source, type)


def _columns(column_names: Any, column_types: Any, schema: Any) -> tuple[tuple[str, ...], list[np.dtype]]:
    if schema is not None:
        if column_names is not None or column_types is not None:
            raise ValueError(
                "schema gives the names and types of the columns. Leave out column_names and column_types."
            )
        fields = fields_of(as_schema(schema))
        return checks.names("schema", [field.name for field in fields]), [field.dtype for field in fields]
    if column_names is None:
        raise ValueError("Neither column_names nor schema is given. Pass column_names, such as ['image', 'label'].")
    names = checks.names("column_names", column_names)
    given = column_types if isinstance(column_types, list | tuple) else [] if column_types is None else [column_types]
    if given and len(given) != len(names):
        raise ValueError(f"column_types has {len(given)} entries for the {len(names)} column_names.")
    return names, list(map(dtypes.to_numpy, given))


def _same(row: Any) -> Any:
    return row


class _TypeCheck:
    def __init__(self, form: RowForm, types: Sequence[np.dtype]) -> None:
        self._form = form
        self._columns = list(zip(form.keys, types, strict=True))

    def _recipe(self) -> Recipe:
        return Recipe("column_types", {"types": self._columns})

    def __call__(self, row: Any) -> Any:
        for (name, wanted), value in zip(self._columns, self._form.values(row), strict=True):
            found = wanted if value is None else to_array(value).dtype
            if found != wanted and not (wanted.kind == "U" and found.kind in "SUO"):
                raise BadValue(
                    f"column {name!r} is {found}, but column_types says {dtypes.from_numpy(wanted)}. "
                    "column_types only checks: convert the value in the source."
                )
        return row
