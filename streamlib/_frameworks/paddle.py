"""What `dataset.to_paddle()` returns."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import paddle

from streamlib._data.block import Block
from streamlib._data.columns import cells
from streamlib._data.sparse import Ragged
from streamlib._data.trees import map_leaves
from streamlib._graph.node import Node
from streamlib._runtime.runner import Delivery, by_block

from .arrays import is_numeric, shareable, widened
from .loader import Loader


class PaddleLoader(Loader[Any]):
    """What `Dataset.to_paddle` returns. Each loop over it is one epoch, and each batch a list of tensors.

    Only one loop can run at a time. The workers stay from one epoch to the next. They end on `close()` or at the end of
    a `with` block, and when the loader is dropped.
    """

    _closed_message = "This loader is closed. Call to_paddle() for another."

    def __call__(self) -> Iterator[Any]:
        """Begin a loop, for programs that write `for batch in loader()`."""
        return iter(self)


def as_paddle_batches(node: Node, as_dict: bool) -> Delivery[Any]:
    names, bare = node.columns, node.bare

    def batch(*values: Any) -> Any:
        tensors = list(map(_converted, names, values))
        return tensors[0] if bare else dict(zip(names, tensors, strict=True)) if as_dict else tensors

    def batches(block: Block) -> Iterator[Any]:
        return map(batch, *map(cells, block.columns))

    return by_block(batches)


def _converted(column: str, value: Any) -> Any:
    return map_leaves(partial(_leaf, column), value)


def _leaf(column: str, value: Any) -> Any:
    if isinstance(value, Ragged):
        return _with_lod(column, value)
    if not isinstance(value, np.ndarray):
        return value
    if value.dtype.kind in "SUO":
        return _converted(column, value.tolist())
    return _tensor(column, value) if is_numeric(value) else value


def _tensor(column: str, array: np.ndarray) -> Any:
    """A `Tensor` or, in static mode, a `DenseTensor`."""
    return paddle.from_dlpack(shareable(widened(array, "to_paddle", column)))


def _with_lod(column: str, lists: Ragged) -> Any:
    tensor = _tensor(column, lists.values[:, None] if lists.values.ndim == 1 else lists.values)
    (tensor.get_tensor() if paddle.in_dynamic_mode() else tensor).set_lod([lists.offsets.tolist()])
    return tensor
