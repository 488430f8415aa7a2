"""NumPy's arrays as the tensors that a trainer expects."""

from collections.abc import Callable, MutableMapping
from copy import copy
from functools import partial
from typing import Any

import numpy as np
import torch

from streamlib._base.errors import PipelineError
from streamlib._data.sparse import Ragged
from streamlib._data.trees import map_leaves


def converted(value: Any, column: str) -> Any:
    return _leaf(column, value) if isinstance(value, np.ndarray) else map_leaves(partial(_leaf, column), value)


def _leaf(column: str, value: Any) -> Any:
    if isinstance(value, np.ndarray):
        if value.dtype.kind in "SUO":
            return converted(value.tolist(), column) if value.dtype.kind == "O" else value.tolist()
        return _tensor(value, column) if value.dtype.kind in "biufc" and value.dtype.char not in "gG" else value
    if isinstance(value, Ragged):  # the arguments of an EmbeddingBag
        return {"input": _leaf(column, value.values), "offsets": _tensor(value.offsets[:-1], column)}
    return value


def _tensor(array: np.ndarray, column: str) -> torch.Tensor:
    if array.dtype.kind == "u" and array.itemsize > 1:  # torch can do little with these
        array = array.view(np.int64) if array.dtype == np.uint64 else array.astype(np.int64)
        if array.min(initial=0) < 0:
            raise PipelineError(
                f"to_torch failed at column {column!r}: the uint64 {int(array.min()) + 2**64} does not fit int64. "
                "In a map, reduce the values, as with `% buckets`, or keep their bits with `.view(np.int64)`."
            )
    elif array.dtype.kind == "i" and array.itemsize == 4 and array.ndim <= 2:  # labels and token ids, for a loss
        array = array.astype(np.int64)
    if not array.flags.writeable or not array.dtype.isnative or min(array.strides, default=0) < 0:
        array = array.astype(array.dtype.newbyteorder("="), "C")
    return torch.from_numpy(array)


def each_tensor(function: Callable[[torch.Tensor], Any], value: Any) -> Any:
    """It also reaches into other mappings than dicts, such as the output of a tokenizer."""

    def leaf(item: Any) -> Any:
        if isinstance(item, MutableMapping):
            (item := copy(item)).update(map_leaves(leaf, dict(item)))
        return function(item) if isinstance(item, torch.Tensor) else item

    return map_leaves(leaf, value)
