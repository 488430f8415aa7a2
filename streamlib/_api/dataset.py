"""The fluent API. Each method checks its arguments and returns a new dataset; nothing runs until it is iterated."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from functools import reduce
from itertools import compress
from typing import TYPE_CHECKING, Any

from streamlib._base import checks, compat, settings
from streamlib._base.ranks import Shard, asked_shard
from streamlib._data.padding import pads
from streamlib._graph.contract import Op
from streamlib._graph.node import Node
from streamlib._ops import project, shard, split
from streamlib._ops.batch import Batch, BatchInfo
from streamlib._ops.batch_map import BatchMap
from streamlib._ops.bucket import Bucket
from streamlib._ops.cache.shuffle import CachedShuffle
from streamlib._ops.cache.step import Cache
from streamlib._ops.collate import Collate
from streamlib._ops.concat import Concat
from streamlib._ops.filter import Filter
from streamlib._ops.frozen import Frozen
from streamlib._ops.joining import common_columns
from streamlib._ops.length import Length
from streamlib._ops.map import Map
from streamlib._ops.mix import Mix, checked_weights
from streamlib._ops.pack.step import packed
from streamlib._ops.repeat import Repeat
from streamlib._ops.shuffle import BufferShuffle
from streamlib._ops.skip import Skip
from streamlib._ops.stacker import Stacker
from streamlib._ops.take import Take
from streamlib._ops.token_batch import TokenBatch
from streamlib._ops.unbatch import Itemize, Unbatch
from streamlib._ops.varying_batch import VaryingBatch
from streamlib._ops.zip import Zip
from streamlib._runtime import counting

from . import sampling, saving
from .dataset_cache import DatasetCache, with_cache
from .readable import Columns, Readable, node_of
from .samplers import RandomSampler

BatchSize = int | Callable[[BatchInfo], int]

_EXCLUSIVE = [
    ("pad_info", "per_batch_map"),
    *((each, "collate_fn") for each in ("pad_info", "ragged", "per_batch_map")),
]


class Dataset(Readable):
    """A pipeline: a source and the steps after it. Sources are its subclasses, so you do not call it yourself.

    Each step returns a new dataset, and nothing runs until you loop over one. `for row in dataset` starts workers for
    that dataset object's next epoch, and gives each row as a list of `Tensor`s. A pipeline may be 150 steps deep.

    A bad argument raises at the call: `TypeError` or `ValueError` or, where MindSpore has one, as for an unknown
    column, `RuntimeError`.

    Example:
        >>> dataset = ds.NumpySlicesDataset({"x": [1, 2, 3]}, shuffle=False).map(lambda x: x * 10).batch(2)
        >>> [x.tolist() for (x,) in dataset]
        [[10, 20], [30]]
    """

    if not TYPE_CHECKING:  # a type checker should still know which names exist

        def __getattr__(self, name: str) -> Any:
            raise compat.missing_method(name)

    def _then(self, *ops: Op) -> Dataset:
        return Dataset(reduce(lambda node, op: Node(op, (node,)), ops, self._node))

    def map(
        self,
        operations: Callable[..., Any] | Sequence[Callable[..., Any]],
        input_columns: Columns | None = None,
        output_columns: Columns | None = None,
        column_order: Columns | int | None = None,
        num_parallel_workers: int | None = None,
        python_multiprocessing: bool | None = None,
        cache: DatasetCache | None = None,
        callbacks: None = None,
        *,
        max_rowsize: Any = None,
        offload: bool | None = None,
    ) -> Dataset:
        """Apply a function or a transform to each row.

        The function gets one array for each input column, and a tuple that it returns is several columns. As many
        outputs as inputs take the inputs' places, and another number of them go first. An output may not overwrite a
        column that is not an input.

        Args:
            operations: A function or a transform, or a list of them to apply in turn.
            input_columns: The columns to pass. The default is the first.
            output_columns: The names of the results. The default is those of the inputs.
            column_order: The columns to keep afterwards, in order. An int here is taken as `num_parallel_workers`,
                which MindSpore 2 has in this place.
            num_parallel_workers: The number of worker processes. None chooses it from the CPUs. With 1, the function
                sees every row in order and may keep state.
            python_multiprocessing: False runs the function on the calling thread, where its side effects show.
            cache: A `DatasetCache`, to make the rows up to here only once.
            callbacks: Must be None.
            max_rowsize: Has no effect, as shared memory grows to fit a row.
            offload: Must be None or False, as transforms run on the CPU.

        Example:
            >>> dataset = ds.NumpySlicesDataset({"a": [1, 2], "b": [10, 20]}, shuffle=False)
            >>> [int(total) for (total,) in dataset.map(lambda a, b: a + b, ["a", "b"], "total")]
            [11, 22]
        """
        if isinstance(column_order, int) and num_parallel_workers is None:  # MindSpore 2 has it in fourth place
            column_order, num_parallel_workers = None, column_order
        checks.absent("callbacks", callbacks, "streamlib has no map callbacks")
        checks.absent("offload", offload or None, "transforms run on the CPU")
        functions: list[Any] = list(operations) if isinstance(operations, list | tuple) else [operations]
        if not functions:
            raise ValueError("operations is empty: pass at least one function or transform.")
        for function in functions:
            checks.function("operations", function)
        names = self._node.columns
        inputs, outputs = _in_and_out(input_columns, output_columns, names[:1])
        workers, local = checks.workers(num_parallel_workers), _local(python_multiprocessing)
        mapped = Node(Map(functions, names, inputs, outputs, workers, local), (self._node,))
        return _ordered(Dataset(with_cache(mapped, cache)), column_order)

    def filter(
        self,
        predicate: Callable[..., Any],
        input_columns: Columns | None = None,
        num_parallel_workers: int | None = None,
    ) -> Dataset:
        """Keep the rows for which a function returns true.

        Args:
            predicate: Gets a copy of each input column. To return None is an error.
            input_columns: The columns to pass. The default is all.
            num_parallel_workers: The number of worker processes. None chooses it from the CPUs.

        Example:
            >>> [int(x) for (x,) in ds.NumpySlicesDataset([1, 2, 3], shuffle=False).filter(lambda x: x % 2 == 1)]
            [1, 3]
        """
        checks.function("predicate", predicate)
        names = self._node.columns
        inputs = names if input_columns is None else checks.names("input_columns", input_columns)
        return self._then(Filter(predicate, names, inputs, checks.workers(num_parallel_workers)))

    def batch(
        self,
        batch_size: BatchSize,
        drop_remainder: bool = False,
        num_parallel_workers: int | None = None,
        per_batch_map: Callable[..., Any] | None = None,
        input_columns: Columns | None = None,
        output_columns: Columns | None = None,
        column_order: Columns | None = None,
        pad_info: dict[str, Any] | None = None,
        python_multiprocessing: bool | None = None,
        max_rowsize: Any = None,
        *,
        ragged: bool | Columns = False,
        collate_fn: Callable[[list[Any]], Any] | None = None,
    ) -> Dataset:
        """Stack consecutive rows on a new first axis.

        Dicts, tuples, named tuples and dataclasses are stacked field by field. A column or field that has a None in the
        batch comes as a list. Whole numbers beside fractions in a field become floats, if that is exact.

        Args:
            batch_size: The rows of a batch, or a function that gets a `BatchInfo` and returns that number. The function
                must depend on nothing else.
            drop_remainder: Leave out a last batch that is not full.
            num_parallel_workers: The number of worker processes. None chooses it from the CPUs.
            per_batch_map: A function that gets a list of rows for each input column and then a `BatchInfo`. It returns
                a tuple of lists, which are stacked. A dict in place of a list is the batch's value, as it is.
            input_columns: The columns to pass to `per_batch_map` or `collate_fn`. The default is all.
            output_columns: The names of its results. For `per_batch_map`, the default is those of the inputs.
            column_order: The columns to keep afterwards, in order.
            pad_info: As in `padded_batch`. It cannot go with either function.
            python_multiprocessing: False runs your functions on the calling thread.
            max_rowsize: Has no effect, as shared memory grows to fit a row.
            ragged: True gives a list of the rows' values wherever they cannot be stacked. Names of columns or fields,
                such as `["target.boxes"]`, give a list for just those, even in a batch in which they happen to be even.
            collate_fn: A function that gets the list of a batch's rows, in a worker, in place of the stacking. A row is
                its one value or, of several columns, a tuple that `row["name"]` and `dict(row)` also work on. A `for`
                loop and `to_torch` give what it returns, unchanged. A dict iterator and later steps see that as the
                column `batch`. With `output_columns`, a returned tuple or dict is divided among those instead.

        Example:
            >>> [x.tolist() for (x,) in ds.NumpySlicesDataset([1, 2, 3], shuffle=False).batch(2)]
            [[1, 2], [3]]
        """
        drop, workers = checks.flag("drop_remainder", drop_remainder), checks.workers(num_parallel_workers)
        local, names = _local(python_multiprocessing), self._node.columns
        listed = _ragged(ragged, names)
        given = {
            "per_batch_map": per_batch_map,
            "collate_fn": collate_fn,
            "pad_info": pad_info,
            "ragged": listed or None,
        }
        for one, other in _EXCLUSIVE:
            if given[one] is not None and given[other] is not None:
                raise ValueError(f"{one} and {other} cannot both be set. Do the work of {one} inside {other}.")
        after: list[Op] = []
        if per_batch_map is not None:
            inputs, outputs = _in_and_out(input_columns, output_columns, names)
            after = [BatchMap(per_batch_map, names, inputs, outputs, workers, local, Stacker(ragged=listed))]
        elif collate_fn is not None:
            inputs, outputs = _in_and_out(input_columns, output_columns, names)
            after = [Collate(collate_fn, names, inputs, None if output_columns is None else outputs, workers, local)]
        elif input_columns is not None or output_columns is not None:
            raise ValueError("input_columns and output_columns are for per_batch_map or collate_fn. Neither is given.")
        stacker = Stacker(loose=True) if after else Stacker({} if pad_info is None else pads(pad_info, names), listed)
        if callable(batch_size):
            checks.function("batch_size", batch_size, "a BatchInfo")
            group: Op = VaryingBatch(batch_size, drop, stacker, local)
        else:
            group = Batch(checks.integer("batch_size", batch_size, 1), drop, workers, stacker)
        return BatchDataset(node_of(_ordered(self._then(group, *after), column_order)))

    def padded_batch(
        self,
        batch_size: BatchSize,
        drop_remainder: bool = False,
        num_parallel_workers: int | None = None,
        pad_info: dict[str, Any] | None = None,
    ) -> Dataset:
        """Pad rows to one shape, and stack them. A row that is larger than its padded shape is an error.

        Args:
            batch_size: As in `batch`.
            drop_remainder: Leave out a last batch that is not full.
            num_parallel_workers: The number of worker processes. None chooses it from the CPUs.
            pad_info: `{name: (shape, value)}`, where None as the shape, or as a size in it, is the largest in the
                batch. A name is a column's or, with dots, a field's: `"target.boxes"`. That of a dict covers all its
                fields. `{}` pads everything with 0 or `""`. None pads nothing.

        Example:
            >>> dataset = ds.GeneratorDataset([np.array([7]), np.array([8, 9])], "ids", shuffle=False)
            >>> [ids.tolist() for (ids,) in dataset.padded_batch(2, pad_info={"ids": (None, -1)})]
            [[[7, -1], [8, 9]]]
        """
        return self.batch(batch_size, drop_remainder, num_parallel_workers, pad_info=pad_info)

    def bucket_batch_by_length(
        self,
        column_names: Columns,
        bucket_boundaries: Sequence[int],
        bucket_batch_sizes: Sequence[int],
        element_length_function: Callable[..., Any] | None = None,
        pad_info: dict[str, Any] | None = None,
        pad_to_bucket_boundary: bool = False,
        drop_remainder: bool = False,
    ) -> Dataset:
        """Make padded batches of rows that have a similar length.

        Args:
            column_names: The column whose first axis is a row's length, or the columns to pass to
                `element_length_function`.
            bucket_boundaries: Rising lengths. `[3, 5]` makes buckets for 0 to 2, for 3 and 4, and for the rest.
            bucket_batch_sizes: The batch size of each bucket, so one more than there are boundaries.
            element_length_function: Returns a row's length.
            pad_info: As in `padded_batch`. By default every column is padded with 0 or `""`.
            pad_to_bucket_boundary: Pad the columns of `pad_info`, or else the measured ones, to the bucket's boundary
                minus 1. A row in the last bucket is then an error.
            drop_remainder: Leave out each bucket's last batch if it is not full.

        Example:
            >>> dataset = ds.GeneratorDataset([np.ones(n) for n in (1, 5, 2, 6)], "ids", shuffle=False)
            >>> [ids.shape for (ids,) in dataset.bucket_batch_by_length(["ids"], [3], [2, 2])]
            [(2, 2), (2, 6)]
        """
        names = self._node.columns
        length = Length("bucket_batch_by_length", element_length_function, names, column_names)
        widest = checks.flag("pad_to_bucket_boundary", pad_to_bucket_boundary)
        to_boundary = list(pad_info or length.measured) if widest else []
        padding, drop = pads({} if pad_info is None else pad_info, names), checks.flag("drop_remainder", drop_remainder)
        return self._then(length, Bucket(bucket_boundaries, bucket_batch_sizes, padding, to_boundary, drop))

    def batch_by_tokens(
        self,
        max_tokens: int,
        column_names: Columns,
        *,
        element_length_function: Callable[..., Any] | None = None,
        pad_info: dict[str, Any] | None = None,
        max_rows: int | None = None,
        sort_window: int | None = None,
    ) -> Dataset:
        """Make padded batches in which the number of rows times the longest length is within a budget.

        A batch ends where the next row would not fit, and nothing is dropped. The number of batches depends on the
        order of the rows, so call `shard` after this step, or ranks make different numbers of steps.

        Args:
            max_tokens: The budget. A longer row is a bad sample, so truncate such rows in a map. An empty row counts as
                1.
            column_names: The column whose first axis is a row's length, or the columns to pass to
                `element_length_function`.
            element_length_function: Returns a row's length.
            pad_info: As in `padded_batch`. Without it every column is padded with 0 or `""`, and with it only those
                that it names. A fixed shape here is not counted against the budget.
            max_rows: At most this many rows a batch.
            sort_window: Sort this many rows at a time by length, to cut padding, and give their batches in a random
                order. Shuffle first, so that the windows differ between epochs. None keeps the rows' order.

        Example:
            >>> dataset = ds.GeneratorDataset([np.ones(n) for n in (2, 3, 8)], "ids", shuffle=False)
            >>> [ids.shape for (ids,) in dataset.batch_by_tokens(8, "ids")]
            [(2, 3), (1, 8)]
        """
        names, tokens = self._node.columns, checks.integer("max_tokens", max_tokens, 1, 2**31)
        rows = None if max_rows is None else checks.integer("max_rows", max_rows, 1)
        window = None if sort_window is None else checks.integer("sort_window", sort_window, 2, 2**62)
        length = Length("batch_by_tokens", element_length_function, names, column_names, tokens)
        return self._then(length, TokenBatch(tokens, rows, window, pads({} if pad_info is None else pad_info, names)))

    def pack(
        self,
        length: int,
        column_names: Columns,
        *,
        method: str = "concat",
        window: int | None = None,
        pad_info: dict[str, Any] | None = None,
        drop_remainder: bool = False,
    ) -> Dataset:
        """Pack documents of any length into rows of exactly `length` tokens. No token is lost.

        Two int32 columns are added. `position_ids` counts from 0 in each piece of a document, and `segment_ids` numbers
        a row's pieces from 1. Both are 0 in the padding. Call `shard` after this step, so that all ranks make the same
        number of steps.

        Args:
            length: The tokens of a row.
            column_names: The columns to pack, which must be all that there are. In each document they are arrays of
                numbers whose first axes are equally long.
            method: `"concat"` joins the documents in order, and cuts wherever a row ends. `"best_fit"` cuts only those
                that are longer than a row, and chooses which go together so that little is padded.
            window: How many documents `"best_fit"` chooses among. The default is as many as fill 1,024 rows or, if
                that is over 2**24 tokens, down to 128 rows.
            pad_info: `{name: (None, value)}`, as in `padded_batch`. Other columns are padded with 0.
            drop_remainder: Leave out the last row if it is not full.

        Example:
            >>> dataset = ds.NumpySlicesDataset({"ids": [[1, 2, 3], [4, 5], [6]]}, shuffle=False)
            >>> [[column.tolist() for column in row] for row in dataset.pack(4, "ids")]
            [[[1, 2, 3, 4], [0, 1, 2, 0], [1, 1, 1, 2]], [[5, 6, 0, 0], [0, 0, 0, 0], [1, 2, 0, 0]]]
            >>> [ids.tolist() for ids, _, _ in dataset.pack(4, "ids", method="best_fit")]
            [[1, 2, 3, 6], [4, 5, 0, 0]]
        """
        return Dataset(packed(self._node, length, column_names, method, window, pad_info, drop_remainder))

    def unbatch(self) -> Dataset:
        """Make a row of each item along the first axis, so that a map can make any number of rows from one.

        Every column must have as many items: an array's slices, or a list's members. A dict, a named tuple or a
        dataclass is divided field by field. A row with a value that has no items, such as a number, is a bad sample.

        Example:
            >>> lines = ds.NumpySlicesDataset(["a b", "", "c"], shuffle=False)
            >>> [str(word) for (word,) in lines.map(lambda line: str(line).split()).unbatch()]
            ['a', 'b', 'c']
        """
        return self._then(Itemize(self._node.columns), Unbatch())

    def shuffle(self, buffer_size: int | str) -> Dataset:
        """Shuffle through a buffer, anew on each pass.

        The buffer fills, gives out a uniformly chosen row, and refills. Put this step before your maps, where it holds
        only indices or raw records.

        Args:
            buffer_size: The rows that the buffer holds, at least 2. Right after `cache`, `Shuffle.ROWS` permutes all
                the rows without a buffer, and fills the cache before it gives the first.
        """
        if isinstance(buffer_size, str) and buffer_size == "rows":
            if not self._node.op.caches:
                raise ValueError("shuffle(Shuffle.ROWS) goes right after cache(). Give a source shuffle=Shuffle.ROWS.")
            return Dataset(sampling.resampled(self._node, RandomSampler(shuffle=buffer_size), replace=False))
        size, last = checks.integer("buffer_size", buffer_size, 2, 2**62), self._node.op
        return self._then(CachedShuffle(size, last) if isinstance(last, Cache) else BufferShuffle(size))

    def cache(self, path: str | os.PathLike[str] | None = None) -> Dataset:
        """Keep the first whole pass on disk, and give the same rows in the same order ever after.

        The rows are those of epoch 0 under the seed that is set at this call, or 0, so put shuffles and random
        augmentations after it. An endless dataset is refused.

        Args:
            path: A local folder, made if need be, in which the cache lasts until you delete it. Use only a folder that
                you trust, as a cache can hold pickles. With None the cache is a file without a name in `TMPDIR`, and
                lasts as long as the dataset.

        Example:
            >>> dataset = ds.NumpySlicesDataset([1, 2, 3]).map(lambda x: x + np.random.random()).cache()
            >>> [float(x) for (x,) in dataset] == [float(x) for (x,) in dataset]
            True
        """
        path = os.path.expanduser(path) if isinstance(path, str | os.PathLike) else path  # or it would make a "~"
        folder = None if path is None else checks.folder("path", path, may_be_new=True)
        if self._node.endless:
            raise ValueError("An endless dataset cannot be cached. Put cache() before repeat().")
        node = sampling.settled(self._node)
        return Dataset(Node(Cache(node, folder, settings.current.seed or 0), (node,)))

    def save(
        self,
        file_name: str | os.PathLike[str],
        num_files: int = 1,
        file_type: str = "mindrecord",
        *,
        overwrite: bool = False,
    ) -> None:
        """Write one epoch as MindRecord files, which appear only once they are whole.

        The first row gives the schema, in which an array's first axis may vary. Types are widened to `int32`, `int64`
        or `float32` where the format lacks them, and a `/` in a column's name becomes `_`.

        Args:
            file_name: The path of the file. Several files get their numbers after it.
            num_files: The number of files, up to 1000. Only one file keeps the order of the rows.
            file_type: Must be `"mindrecord"`.
            overwrite: Replace files of those names. Otherwise they are an error.

        Example:
            >>> ds.NumpySlicesDataset({"x": [1, 2, 3]}).save("a.mindrecord")
            >>> len(ds.MindDataset("a.mindrecord"))
            3
        """
        saving.save(self, file_name, num_files, file_type, overwrite)

    def repeat(self, count: int | None = None) -> Dataset:
        """Make several passes over the rows count as one.

        Args:
            count: The number of passes, at least 1. None and -1 repeat for ever.
        """
        return RepeatDataset(Node(Repeat(-1 if count is None else checks.count("count", count)), (self._node,)))

    def skip(self, count: int) -> Dataset:
        """Leave out the first rows.

        Args:
            count: How many to leave out.
        """
        return self._then(Skip(checks.integer("count", count, 0)))

    def take(self, count: int = -1) -> Dataset:
        """Keep only the first rows.

        Args:
            count: How many to keep, or -1 for all. 0 is refused.
        """
        count = checks.count("count", count)
        return Dataset(self._node) if count == -1 else self._then(Take(count))

    def zip(self, datasets: Dataset | tuple[Dataset, ...]) -> Dataset:
        """Put the columns of other datasets beside this one's, as far as the shortest goes.

        Args:
            datasets: A dataset, or a tuple of them. A list is refused.
        """
        if not isinstance(datasets, Dataset | tuple):
            raise TypeError(f"datasets must be a dataset or a tuple of them, got {type(datasets).__name__}.")
        return zip((self, *datasets) if isinstance(datasets, tuple) else (self, datasets))

    def project(self, columns: Columns) -> Dataset:
        """Keep only some columns.

        Args:
            columns: Their names, in the order that they are to have.
        """
        return self._then(project.project(self._node.columns, checks.names("columns", columns)))

    def rename(self, input_columns: Columns, output_columns: Columns) -> Dataset:
        """Give columns new names.

        Args:
            input_columns: The present names.
            output_columns: The new name of each.
        """
        old, new = checks.names("input_columns", input_columns), checks.names("output_columns", output_columns)
        return self._then(project.rename(self._node.columns, old, new))

    def concat(self, datasets: Dataset | Sequence[Dataset]) -> Dataset:
        """Give this dataset's rows, and then those of others. `a + b` does the same.

        The columns' names, types and ranks must agree.

        Args:
            datasets: A dataset, or a list of them.
        """
        parts = [self, *datasets] if isinstance(datasets, list | tuple) else [self, datasets]
        nodes: list[Node] = []
        for part in parts:
            if not isinstance(part, Dataset):
                raise TypeError(f"datasets must be a dataset or a list of them, got {type(part).__name__}.")
            nodes += node.inputs if isinstance((node := node_of(part)).op, Concat) else [node]
        return _joined(Concat(), nodes)

    def __add__(self, other: Dataset) -> Dataset:
        return self.concat(other)

    def flat_map(self, func: Callable[..., Dataset]) -> Dataset:
        """Turn each row into a dataset, and concatenate those. This dataset is read at the call.

        Args:
            func: Gets a row's columns, and returns a dataset.
        """
        checks.function("func", func)
        if not (rows := counting.first_rows(self._node)):
            raise RuntimeError("flat_map needs at least one row, to learn its columns.")
        parts = [func(*row) for row in rows]
        for part in parts:
            if not isinstance(part, Dataset):
                raise TypeError(f"flat_map must return a Dataset object, got {type(part).__name__}.")
        return parts[0].concat(parts[1:])

    def apply(self, apply_func: Callable[[Dataset], Dataset]) -> Dataset:
        """Return `apply_func(dataset)`, so that your own group of steps fits into a chain.

        Args:
            apply_func: Gets this dataset, and returns a dataset.
        """
        checks.function("apply_func", apply_func)
        if not isinstance(dataset := apply_func(self), Dataset):
            raise TypeError(f"apply_func must return a dataset, got {type(dataset).__name__}.")
        return dataset

    def split(self, sizes: Sequence[float], randomize: bool = True) -> tuple[Dataset, ...]:
        """Split the rows into parts that never meet, such as a training set and a validation set.

        Each part has the same rows in the same order in every epoch and on every rank, from the seed that is set at
        this call, or 0. Shuffle, augment and shard the parts afterwards.

        Args:
            sizes: Numbers of rows or fractions, which must add up to the whole.
            randomize: Choose each part's rows at random. False gives consecutive runs.

        Example:
            >>> train, test = ds.NumpySlicesDataset(np.arange(10)).split([0.8, 0.2])
            >>> len(train), len(test)
            (8, 2)
        """
        split.check_sizes(sizes)
        checks.flag("randomize", randomize)
        if self._node.sharded:
            raise RuntimeError("Dataset should not be sharded before split. Shard the parts, with shard().")
        seed = settings.current.seed or 0
        node = sampling.settled(self._node)
        rows = counting.counted_size(Node(Frozen(seed), (node,)))
        return tuple(map(Dataset, split.parts(node, split.counts(list(sizes), rows), randomize, seed)))

    def shard(self, num_shards: int | None = None, shard_id: int | None = None, tail: str = "pad") -> Dataset:
        """Keep one rank's part of the rows.

        Give both numbers or neither. They default to those of torch's process group, even if that is made later, and
        else to the variables of torchrun, Lightning, msrun, Paddle's launcher, mpirun or srun, and else to a single
        rank. Rows are dealt in rotation, except by a file source without `Shuffle.ROWS`, which reads one run of them.
        Call it right after the source, so that no rank reads another's rows.

        Args:
            num_shards: The number of ranks.
            shard_id: This rank, from 0.
            tail: What becomes of the rows that do not divide evenly. `"pad"` fills up with the epoch's first rows and
                `"drop"` leaves them out, so that every rank has as many. `"keep"` gives each row exactly once, which
                suits evaluation, but ranks may then differ by a row, or have none.

        Example:
            >>> dataset = ds.NumpySlicesDataset(np.arange(5), shuffle=False)
            >>> [[int(x) for (x,) in dataset.shard(2, 1, tail)] for tail in ("pad", "drop", "keep")]
            [[1, 3, 0], [1, 3], [1, 3]]
        """
        part, rank = asked_shard(num_shards, shard_id, tail)
        return Dataset(shard.following_group(self._own_shard(part) or shard.sharded(self._node, part), part, rank))

    def _own_shard(self, part: Shard) -> Node | None:
        """For a source that can read one part by itself."""
        return None

    def add_sampler(self, new_sampler: Any) -> None:
        """Have a sampler choose among the rows that the present one gives. This changes the dataset itself.

        Args:
            new_sampler: A dataset that cannot be indexed, such as a `concat`, takes only `DistributedSampler(n, i,
                shuffle=False)`, and then reads all its rows to deal them.
        """
        self._become(sampling.resampled(self._node, new_sampler, replace=False))

    def use_sampler(self, new_sampler: Any) -> None:
        """Replace the outermost sampler. This changes the dataset itself.

        Args:
            new_sampler: As in `add_sampler`.
        """
        self._become(sampling.resampled(self._node, new_sampler, replace=True))


class BatchDataset(Dataset):
    """What `batch` and `padded_batch` return. It is a plain `Dataset`, named for `isinstance` and annotations."""


class RepeatDataset(Dataset):
    """What `repeat` returns. It is a plain `Dataset`, named for `isinstance` and annotations."""


def zip(datasets: tuple[Dataset, ...]) -> Dataset:
    """Put the columns of several datasets side by side, as far as the shortest goes.

    Args:
        datasets: A tuple of two or more datasets, whose columns have different names.

    Example:
        >>> ds.zip((ds.NumpySlicesDataset({"a": [1]}), ds.NumpySlicesDataset({"b": [2]}))).get_col_names()
        ['a', 'b']
    """
    if not isinstance(datasets, tuple) or not all(isinstance(each, Dataset) for each in datasets):
        raise TypeError(f"datasets must be a tuple of datasets, got {datasets!r}.")
    if len(datasets) < 2:
        raise ValueError(f"zip needs at least two datasets, got {len(datasets)}.")
    return _joined(Zip(), [node_of(each) for each in datasets])


def mix(datasets: Sequence[Dataset], weights: Sequence[float] | None = None, *, on_exhausted: str = "stop") -> Dataset:
    """Merge the rows of several datasets at random, in proportion to weights. Each keeps its own order.

    Args:
        datasets: A list of datasets whose columns' names, types and ranks agree.
        weights: One for each dataset. They are equal by default, and may differ by a factor of up to 10**12. A dataset
            of weight 0 is never read.
        on_exhausted: What happens when a dataset runs out. `"stop"` ends the pass. `"continue"` goes on with the
            others, so that every row comes once. `"restart"` starts it again, reshuffled if it shuffles, until the last
            has run out.

    Example:
        >>> parts = [ds.NumpySlicesDataset(np.arange(size)) for size in (900, 100)]
        >>> [len(ds.mix(parts, [3, 1], on_exhausted=rule)) for rule in ("stop", "continue", "restart")]
        [400, 1000, 1200]
    """
    if not isinstance(datasets, list | tuple) or not all(isinstance(each, Dataset) for each in datasets):
        raise TypeError(f"datasets must be a list of datasets, got {datasets!r}.")
    if not datasets:
        raise ValueError("datasets is empty: pass at least one dataset.")
    shares = checked_weights(weights, len(datasets))
    common_columns("mix", [node_of(each).columns for each in datasets])
    return _joined(Mix(shares, on_exhausted), [node_of(each) for each in compress(datasets, shares)])


def _ordered(dataset: Dataset, column_order: Any) -> Dataset:
    return dataset if column_order is None else dataset.project(checks.names("column_order", column_order))


def _joined(op: Op, inputs: list[Node]) -> Dataset:
    dataset = Dataset(Node(op, tuple(inputs)))
    dataset.get_col_names()  # columns that do not go together fail here, at the call
    return dataset


def _in_and_out(inputs: Any, outputs: Any, default: tuple[str, ...]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    named = default if inputs is None else checks.names("input_columns", inputs)
    return named, named if outputs is None else checks.names("output_columns", outputs)


def _ragged(ragged: Any, columns: tuple[str, ...]) -> bool | tuple[str, ...]:
    if not isinstance(ragged, str | list | tuple):
        return checks.flag("ragged", ragged)
    for name in (names := checks.names("ragged", ragged)):
        checks.column_of_field("ragged", name, columns)
    return names


def _local(python_multiprocessing: Any) -> bool:
    return python_multiprocessing is not None and not checks.flag("python_multiprocessing", python_multiprocessing)
