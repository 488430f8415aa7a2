"""NumPy's arrays as the tensors that a trainer expects."""

from collections.abc import Callable, Iterable, Mapping, MutableMapping
from copy import copy
from functools import partial
from itertools import repeat
from typing import Any

import numpy as np
import torch

from streamlib._data.columns import Column, lazy_cells
from streamlib._data.sparse import Ragged
from streamlib._data.trees import map_leaves
from streamlib._frameworks.arrays import is_numeric, widened

# The types that become tensors as they are, with or without `keep_dtypes`.
_READY = frozenset(map(np.dtype, ["?", "u1", "i1", "i2", "i8", "f2", "f4", "f8"]))
_INT32 = np.dtype(np.int32)


def tensors_of(column: Column, name: str, keep_dtypes: bool) -> Iterable[Any]:
    """Each row of a column, converted. What the rows of a plain array need is decided once for them all.

    Each tensor is made from its own array. Views of one tensor would count each other's changes in place, which
    autograd refuses, and `torch.save` would store all of them with any one.
    """
    if type(column) is np.ndarray and column.ndim > 1 and column.flags.carray and not column.dtype.metadata:
        if column.dtype == _INT32 and column.ndim <= 3 and not keep_dtypes:
            return map(torch.from_numpy, map(np.ndarray.astype, column, repeat(np.dtype(np.int64))))
        if column.dtype in _READY or column.dtype == _INT32:
            return map(torch.from_numpy, column)
    return map(partial(_converted, name, keep_dtypes), lazy_cells(column))


def _converted(column: str, keep_dtypes: bool, value: Any) -> Any:
    kind = type(value)
    if kind is np.ndarray and value.flags.carray and value.dtype in _READY and not value.dtype.metadata:
        return torch.from_numpy(value)
    if kind is dict:
        return {key: _converted(column, keep_dtypes, item) for key, item in value.items()}
    return map_leaves(partial(_leaf, column, keep_dtypes), value)


def _leaf(column: str, keep_dtypes: bool, value: Any) -> Any:
    if isinstance(value, np.ndarray):
        if value.dtype.kind in "SUO":
            return _converted(column, keep_dtypes, value.tolist()) if value.dtype.kind == "O" else value.tolist()
        if not is_numeric(value):
            return value
        return _as_it_was(value) if keep_dtypes else _tensor(_for_losses(value, column))
    if isinstance(value, Ragged):  # the arguments of an EmbeddingBag
        leaf = partial(_leaf, column, keep_dtypes)
        return {"input": leaf(value.values), "offsets": leaf(value.offsets[:-1])}
    return value


def _for_losses(array: np.ndarray, column: str) -> np.ndarray:
    if array.dtype.kind == "i" and array.itemsize == 4 and array.ndim <= 2:  # labels and token ids
        return array.astype(np.int64)
    return widened(array, "to_torch", column)


def _as_it_was(array: np.ndarray) -> torch.Tensor:
    """A type that NumPy lacks travels as float32, with its name in the dtype. Arithmetic may have outgrown it since."""
    tensor = _tensor(array)
    if name := array.dtype.metadata and array.dtype.metadata.get("torch"):
        narrow = tensor.to(getattr(torch, name))
        if torch.allclose(narrow.to(tensor.dtype), tensor, rtol=0, atol=0, equal_nan=True):
            return narrow
    return tensor


def _tensor(array: np.ndarray) -> torch.Tensor:
    if not array.flags.writeable or not array.dtype.isnative or min(array.strides, default=0) < 0:
        array = array.astype(array.dtype.newbyteorder("="), "C")
    return torch.from_numpy(array)


def each_tensor(
    function: Callable[[torch.Tensor], Any], value: Any, other: Callable[[Any], Any] = lambda item: item
) -> Any:
    """It also reaches into other mappings than dicts, such as the output of a tokenizer. `other` gets the rest."""

    def leaf(item: Any) -> Any:
        if isinstance(item, torch.Tensor):
            return function(item)
        if not isinstance(item, Mapping):
            return other(item)
        values = map_leaves(leaf, dict(item))
        if isinstance(item, MutableMapping):
            (item := copy(item)).update(values)
            return item
        try:
            return type(item)(values)  # type: ignore[call-arg]
        except TypeError:  # torch's pinning gives a dict then too
            return values

    return map_leaves(leaf, value)
