"""The fluent API. Each method checks its arguments and returns a new dataset; nothing runs until it is iterated."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from functools import reduce
from itertools import compress
from typing import TYPE_CHECKING, Any

from streamlib._base import checks, compat, settings
from streamlib._base.ranks import Shard, asked_shard
from streamlib._data.stack import pads
from streamlib._graph.contract import Op
from streamlib._graph.node import Node
from streamlib._ops import project, shard, split
from streamlib._ops.batch import Batch, BatchInfo
from streamlib._ops.batch_map import BatchMap
from streamlib._ops.bucket import Bucket
from streamlib._ops.cache.shuffle import CachedShuffle
from streamlib._ops.cache.step import Cache
from streamlib._ops.concat import Concat
from streamlib._ops.filter import Filter
from streamlib._ops.frozen import Frozen
from streamlib._ops.joining import common_columns
from streamlib._ops.length import Length
from streamlib._ops.map import Map
from streamlib._ops.mix import Mix, checked_weights
from streamlib._ops.repeat import Repeat
from streamlib._ops.shuffle import BufferShuffle
from streamlib._ops.skip import Skip
from streamlib._ops.take import Take
from streamlib._ops.token_batch import TokenBatch
from streamlib._ops.varying_batch import VaryingBatch
from streamlib._ops.zip import Zip
from streamlib._runtime import counting

from . import sampling
from .readable import Columns, Readable, node_of

BatchSize = int | Callable[[BatchInfo], int]


class Dataset(Readable):
    """A description of a pipeline. Sources are its subclasses."""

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
        cache: None = None,
        callbacks: None = None,
        *,
        max_rowsize: Any = None,
        offload: bool | None = None,
    ) -> Dataset:
        """Apply operations, in turn, to `input_columns` (by default the first column) of each row."""
        if isinstance(column_order, int) and num_parallel_workers is None:  # MindSpore 2 has it in fourth place
            column_order, num_parallel_workers = None, column_order
        checks.no_cache(cache)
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
        return _ordered(self._then(Map(functions, names, inputs, outputs, workers, local)), column_order)

    def filter(
        self,
        predicate: Callable[..., Any],
        input_columns: Columns | None = None,
        num_parallel_workers: int | None = None,
    ) -> Dataset:
        """Keep the rows for which the predicate, given `input_columns` (by default all), is true."""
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
    ) -> Dataset:
        """Stack each `batch_size` rows on a new first axis, after padding them or passing them to `per_batch_map`."""
        drop, workers = checks.flag("drop_remainder", drop_remainder), checks.workers(num_parallel_workers)
        local, mapped = _local(python_multiprocessing), per_batch_map is not None
        if mapped and pad_info is not None:
            raise ValueError("pad_info and per_batch_map cannot both be set. Pad inside per_batch_map.")
        if not mapped and (input_columns is not None or output_columns is not None):
            raise ValueError("input_columns and output_columns are for per_batch_map, which is not given.")
        padding = {} if pad_info is None else pads(pad_info, self._node.columns)
        if callable(batch_size):
            checks.function("batch_size", batch_size, "a BatchInfo")
            batched = Node(VaryingBatch(batch_size, drop, padding, mapped, local), (self._node,))
        else:
            size = checks.integer("batch_size", batch_size, 1)
            batched = Node(Batch(size, drop, workers, padding, mapped), (self._node,))
        if per_batch_map is not None:
            names = self._node.columns
            inputs, outputs = _in_and_out(input_columns, output_columns, names)
            batched = Node(BatchMap(per_batch_map, names, inputs, outputs, workers, local), (batched,))
        return _ordered(Dataset(batched), column_order)

    def padded_batch(
        self,
        batch_size: BatchSize,
        drop_remainder: bool = False,
        num_parallel_workers: int | None = None,
        pad_info: dict[str, Any] | None = None,
    ) -> Dataset:
        """`pad_info` is {column: (shape, value)}, with None for the batch's largest size; {} pads every column."""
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
        """Padded batches of rows whose lengths lie between the same two boundaries."""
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
        """Padded batches whose rows times longest length is at most `max_tokens`.

        With `sort_window`, that many rows at a time are sorted by length, and their batches come in a random order.
        """
        names, tokens = self._node.columns, checks.integer("max_tokens", max_tokens, 1, 2**31)
        rows = None if max_rows is None else checks.integer("max_rows", max_rows, 1)
        window = None if sort_window is None else checks.integer("sort_window", sort_window, 2, 2**62)
        length = Length("batch_by_tokens", element_length_function, names, column_names, tokens)
        return self._then(length, TokenBatch(tokens, rows, window, pads({} if pad_info is None else pad_info, names)))

    def shuffle(self, buffer_size: int) -> Dataset:
        """Shuffle through a buffer of that many rows, anew on each pass."""
        size, last = checks.integer("buffer_size", buffer_size, 2, 2**62), self._node.op
        return self._then(CachedShuffle(size, last) if isinstance(last, Cache) else BufferShuffle(size))

    def cache(self, path: str | os.PathLike[str] | None = None) -> Dataset:
        """Keep the first whole pass in the folder `path`, or in a temporary file, and give the same rows ever after."""
        path = os.path.expanduser(path) if isinstance(path, str | os.PathLike) else path  # or it would make a "~"
        folder = None if path is None else checks.folder("path", path, may_be_new=True)
        if self._node.endless:
            raise ValueError("An endless dataset cannot be cached. Put cache() before repeat().")
        node = sampling.settled(self._node)
        return Dataset(Node(Cache(node, folder, settings.current.seed or 0), (node,)))

    def repeat(self, count: int | None = None) -> Dataset:
        """Go through the rows `count` times; with None or -1, for ever."""
        return self._then(Repeat(-1 if count is None else checks.count("count", count)))

    def skip(self, count: int) -> Dataset:
        return self._then(Skip(checks.integer("count", count, 0)))

    def take(self, count: int = -1) -> Dataset:
        """The first `count` rows; with -1, all."""
        count = checks.count("count", count)
        return Dataset(self._node) if count == -1 else self._then(Take(count))

    def zip(self, datasets: Dataset | tuple[Dataset, ...]) -> Dataset:
        """This dataset's columns, then those of the others, as far as the shortest goes."""
        if not isinstance(datasets, Dataset | tuple):
            raise TypeError(f"datasets must be a dataset or a tuple of them, got {type(datasets).__name__}.")
        return zip((self, *datasets) if isinstance(datasets, tuple) else (self, datasets))

    def project(self, columns: Columns) -> Dataset:
        """Keep these columns, in this order."""
        return self._then(project.project(self._node.columns, checks.names("columns", columns)))

    def rename(self, input_columns: Columns, output_columns: Columns) -> Dataset:
        old, new = checks.names("input_columns", input_columns), checks.names("output_columns", output_columns)
        return self._then(project.rename(self._node.columns, old, new))

    def concat(self, datasets: Dataset | Sequence[Dataset]) -> Dataset:
        """This dataset's rows, then those of the others."""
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
        """Join the datasets that `func` returns, given each row's columns. This dataset is read at once."""
        checks.function("func", func)
        if not (rows := counting.first_rows(self._node)):
            raise RuntimeError("flat_map needs at least one row, to learn its columns.")
        parts = [func(*row) for row in rows]
        for part in parts:
            if not isinstance(part, Dataset):
                raise TypeError(f"flat_map must return a Dataset object, got {type(part).__name__}.")
        return parts[0].concat(parts[1:])

    def apply(self, apply_func: Callable[[Dataset], Dataset]) -> Dataset:
        checks.function("apply_func", apply_func)
        if not isinstance(dataset := apply_func(self), Dataset):
            raise TypeError(f"apply_func must return a dataset, got {type(dataset).__name__}.")
        return dataset

    def split(self, sizes: Sequence[float], randomize: bool = True) -> tuple[Dataset, ...]:
        """Parts of these sizes or fractions. Each has the same rows in the same order in every epoch."""
        split.check_sizes(sizes)
        checks.flag("randomize", randomize)
        if self._node.sharded:
            raise RuntimeError("Dataset should not be sharded before split. Shard the parts, with shard().")
        seed = settings.current.seed or 0
        node = sampling.settled(self._node)
        rows = counting.counted_size(Node(Frozen(seed), (node,)))
        return tuple(map(Dataset, split.parts(node, split.counts(list(sizes), rows), randomize, seed)))

    def shard(self, num_shards: int | None = None, shard_id: int | None = None, tail: str = "pad") -> Dataset:
        """One rank's part of the rows. Both numbers default to torchrun's; `tail` is "pad", "drop" or "keep"."""
        part = asked_shard(num_shards, shard_id, tail)
        return Dataset(self._own_shard(part) or shard.sharded(self._node, part))

    def _own_shard(self, part: Shard) -> Node | None:
        """For a source that can read one part by itself."""
        return None

    def add_sampler(self, new_sampler: Any) -> None:
        """In place: let the sampler choose among the rows that the present one gives."""
        self._become(sampling.resampled(self._node, new_sampler, replace=False))

    def use_sampler(self, new_sampler: Any) -> None:
        """In place: put the sampler in place of the outermost one."""
        self._become(sampling.resampled(self._node, new_sampler, replace=True))


def zip(datasets: tuple[Dataset, ...]) -> Dataset:
    """The columns of two or more datasets side by side, as far as the shortest goes."""
    if not isinstance(datasets, tuple) or not all(isinstance(each, Dataset) for each in datasets):
        raise TypeError(f"datasets must be a tuple of datasets, got {datasets!r}.")
    if len(datasets) < 2:
        raise ValueError(f"zip needs at least two datasets, got {len(datasets)}.")
    return _joined(Zip(), [node_of(each) for each in datasets])


def mix(datasets: Sequence[Dataset], weights: Sequence[float] | None = None, *, on_exhausted: str = "stop") -> Dataset:
    """The rows of several datasets, merged at random in proportion to `weights`, which by default are equal.

    When one runs out: "stop", "continue" with the others, or "restart" it until the last has run out.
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


def _local(python_multiprocessing: Any) -> bool:
    return python_multiprocessing is not None and not checks.flag("python_multiprocessing", python_multiprocessing)
