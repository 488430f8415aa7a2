"""MindSpore's iterators."""

from collections.abc import Iterable, Iterator
from itertools import repeat
from typing import Any, Self

import numpy as np

from streamlib._data.block import Block
from streamlib._data.columns import Column, cells
from streamlib._data.tensor import Tensor, as_tensor
from streamlib._graph.node import Node
from streamlib._runtime.front import Front
from streamlib._runtime.runner import Delivery, Row, by_block


class RowIterator(Front[Row]):
    """One `for` loop covers one epoch, and the next loop the next. After a `break`, it goes on where it was."""

    _closed_message = "This iterator is closed. Create another from the dataset."

    def __iter__(self) -> Self:
        self._note_iter()
        return self

    def __next__(self) -> Row:
        return self._runner.next()

    def __len__(self) -> int:
        """Return the number of rows left in this epoch, which gives `tqdm` its total.

        Raises:
            TypeError: The dataset is endless, or only your code could tell and `get_dataset_size()` was not called
                first.
        """
        self._refuse_hint()
        if (rows := self._runner.rows_left()) is None:
            raise TypeError(
                "This iterator has no length: its dataset is endless, or only running it can tell. "
                "If it ends, call its get_dataset_size() before you create the iterator."
            )
        return rows

    def get_col_names(self) -> list[str]:
        """Return the columns' names, in order."""
        return list(self._runner.node.columns)


class DictIterator(RowIterator[dict[str, Any]]):
    """What `Dataset.create_dict_iterator` returns. It gives each row as a dict.

    One `for` loop is one epoch, and after a `break` the next loop goes on where it was. The workers end after the last
    epoch, at an error, on `close()` or at the end of a `with` block, and when the iterator is dropped.
    """


class TupleIterator(RowIterator[list[Any]]):
    """What `Dataset.create_tuple_iterator` returns. It is like a `DictIterator`, but gives each row as a list."""


def as_dicts(node: Node, output_numpy: bool) -> Delivery[dict[str, Any]]:
    names, output_numpy = node.columns, output_numpy or node.bare
    return by_block(lambda block: map(dict, map(zip, repeat(names), _rows(block, output_numpy))))


def as_lists(node: Node, output_numpy: bool) -> Delivery[Any]:
    if node.bare:
        return by_block(lambda block: iter(cells(block.columns[0])))
    return by_block(lambda block: map(list, _rows(block, output_numpy)))


def _rows(block: Block, output_numpy: bool) -> Iterator[tuple[Any, ...]]:
    return zip(*map(cells if output_numpy else _tensors, block.columns), strict=True)


def _tensors(column: Column) -> Iterable[Any]:
    return cells(column.view(Tensor)) if isinstance(column, np.ndarray) else map(as_tensor, cells(column))
