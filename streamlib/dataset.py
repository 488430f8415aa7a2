"""The fluent API. Each method checks its arguments and returns a new dataset; nothing runs until it is iterated."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from . import checks, getters, settings
from .explain import explain
from .graph import Node, Op
from .iterator import DictIterator, RowIterator, TupleIterator
from .ops import project
from .ops.batch import Batch
from .ops.filter import Filter
from .ops.map import Map
from .ops.repeat import Repeat
from .ops.shuffle import Shuffle
from .ops.slice import Skip, Take
from .ops.zip import Zip
from .plan import plan

Columns = str | Sequence[str]
AnyIterator = TypeVar("AnyIterator", bound=RowIterator[Any])


class Dataset:
    """A description of a pipeline. Sources are its subclasses."""

    def __init__(self, node: Node) -> None:
        self._node = node
        self._epoch = 0  # for the next `for` loop
        self._counted: int | None = None
        self._first_row: list[tuple[list[int], np.dtype]] | None = None
        self._listed_at: tuple[int, int] | None = None

    def _then(self, op: Op) -> Dataset:
        return Dataset(Node(op, (self._node,)))

    # Steps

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
        inputs = names[:1] if input_columns is None else checks.names("input_columns", input_columns)
        outputs = inputs if output_columns is None else checks.names("output_columns", output_columns)
        local = python_multiprocessing is not None and not checks.flag("python_multiprocessing", python_multiprocessing)
        mapped = self._then(Map(functions, names, inputs, outputs, checks.workers(num_parallel_workers), local))
        return mapped if column_order is None else mapped.project(checks.names("column_order", column_order))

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
        batch_size: int,
        drop_remainder: bool = False,
        num_parallel_workers: int | None = None,
        *,
        python_multiprocessing: bool | None = None,
        max_rowsize: Any = None,
    ) -> Dataset:
        """Stack each `batch_size` rows on a new first axis."""
        rows, drop = checks.integer("batch_size", batch_size, 1), checks.flag("drop_remainder", drop_remainder)
        return self._then(Batch(rows, drop, checks.workers(num_parallel_workers)))

    def shuffle(self, buffer_size: int) -> Dataset:
        """Shuffle through a buffer of that many rows, anew on each pass."""
        return self._then(Shuffle(checks.integer("buffer_size", buffer_size, 2, 2**62)))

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

    # Iteration

    def create_dict_iterator(
        self, num_epochs: int = -1, output_numpy: bool = False, do_copy: bool = False, *, epoch: int | None = None
    ) -> DictIterator:
        """Start the workers, and yield each row as a dict."""
        return self._iterator(DictIterator, self._node, num_epochs, output_numpy, epoch)

    def create_tuple_iterator(
        self,
        columns: Columns | None = None,
        num_epochs: int = -1,
        output_numpy: bool = False,
        do_copy: bool = False,
        *,
        epoch: int | None = None,
    ) -> TupleIterator:
        """Start the workers, and yield each row as a list."""
        node = (self if columns is None else self.project(columns))._node
        return self._iterator(TupleIterator, node, num_epochs, output_numpy, epoch)

    def __iter__(self) -> TupleIterator:
        """This dataset object's next epoch, so that the usual loop reshuffles."""
        iterator = TupleIterator(self._node, 1, False, self._epoch, self._finished)
        if not self._sharded():
            self._epoch += 1
        self._listed_at = _instruction()
        return iterator

    def _iterator(
        self, kind: type[AnyIterator], node: Node, num_epochs: int, output_numpy: bool, epoch: int | None
    ) -> AnyIterator:
        if num_epochs == 0:
            raise RuntimeError("num_epochs must be at least 1, or -1 for any number, got 0.")
        sharded = self._sharded()
        first = (self._epoch if sharded else 0) if epoch is None else checks.integer("epoch", epoch, 0)
        epochs, plain = checks.count("num_epochs", num_epochs), checks.flag("output_numpy", output_numpy)
        return kind(node, epochs, plain, first, self._finished if sharded else None)

    def _sharded(self) -> bool:
        """If so, only whole epochs count, so that one rank's peek cannot put it out of step with the others."""
        return any(op.shard and op.shard[0] > 1 for op in self._node.ops())

    def _finished(self, epoch: int) -> None:
        self._epoch = max(self._epoch, epoch + 1)

    # Getters

    def explain(self) -> str:
        """The plan as text: which steps share a process, how many workers each pool has, and where the rings are."""
        return explain(plan(self._node, settings.current, 0))

    def get_dataset_size(self) -> int:
        """The rows (after `batch`, the batches) of one epoch. An endless `repeat` counts as one pass."""
        if self._counted is None and (size := getters.known_size(self._node)) is not None:
            return size
        if self._counted is None:
            self._counted = getters.counted_size(self._node)
        return self._counted

    def __len__(self) -> int:
        # list(dataset) asks for an iterator and then, as a hint, for a length. That must not cost a second pass.
        listed_at, self._listed_at = self._listed_at, None
        if listed_at == _instruction():
            raise TypeError("The length of a dataset is not worked out as a hint.")
        return self.get_dataset_size()

    def __bool__(self) -> bool:
        return True

    def get_col_names(self) -> list[str]:
        return list(self._node.columns)

    def output_shapes(self) -> list[list[int]]:
        """Of the first row."""
        return [list(shape) for shape, _ in self._peek()]

    def output_types(self) -> list[np.dtype]:
        """Of the first row."""
        return [kind for _, kind in self._peek()]

    def get_batch_size(self) -> int:
        """That of the last `batch`, or 1."""
        return next((op.rows for op in self._trunk() if isinstance(op, Batch)), 1)

    def get_repeat_count(self) -> int:
        """That of the last `repeat`, -1 if it is endless, or 1."""
        return next((op.count for op in self._trunk() if isinstance(op, Repeat)), 1)

    def _trunk(self) -> list[Op]:
        """The operators from the last to the first source."""
        nodes = [self._node]
        while nodes[-1].inputs:
            nodes.append(nodes[-1].inputs[0])
        return [node.op for node in nodes]

    def _peek(self) -> list[tuple[list[int], np.dtype]]:
        if self._first_row is None:
            self._first_row = [
                (list(cell.shape), cell.dtype) if isinstance(cell, np.ndarray) else ([], np.dtype(object))
                for cell in getters.first_row(self._node)
            ]
        return self._first_row


def zip(datasets: tuple[Dataset, ...]) -> Dataset:
    """The columns of two or more datasets side by side, as far as the shortest goes."""
    if not isinstance(datasets, tuple) or not all(isinstance(each, Dataset) for each in datasets):
        raise TypeError(f"datasets must be a tuple of datasets, got {datasets!r}.")
    if len(datasets) < 2:
        raise ValueError(f"zip needs at least two datasets, got {len(datasets)}.")
    node = Node(Zip(), tuple(each._node for each in datasets))
    node.columns  # noqa: B018  (a clash of names fails here, at the call)
    return Dataset(node)


def _instruction() -> tuple[int, int]:
    """Where the caller of the calling method stands."""
    frame = sys._getframe(2)
    return id(frame.f_code), frame.f_lasti
