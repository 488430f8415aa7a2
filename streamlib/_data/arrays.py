"""Which of the user's values become arrays. None does if that would change a number or turn it into text."""

import sys
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from streamlib._base.errors import BadValue

from .trees import ATOMS, is_named_tuple

_EXACT = 2**53  # up to here, every whole number is a float64


def as_array(value: Any) -> np.ndarray | None:
    """The array that a number, list, tuple or tensor becomes as a column's value. None for what stays as it is."""
    if not isinstance(value, list | tuple):
        return to_array(value) if isinstance(value, range | int | float) or _is_array(value) else None
    if is_named_tuple(value):
        return None
    try:
        array = np.asarray(value := without_tensors(value))
    except (ValueError, TypeError):  # it is uneven
        return None
    kind = array.dtype.kind
    if kind in "SU":
        if not all(_is_text(leaf, kind) for leaf in _leaves(value)):
            return None
        return np.array(value, object) if kind == "S" else array
    if kind in "fc" and array.size and not np.abs(array).max() < _EXACT:  # or it has a NaN
        wholes = [leaf for leaf in map(np.asarray, _leaves(value)) if leaf.dtype.kind in "iu"]
        return array if all(is_exact(leaf, array.dtype) for leaf in wholes) else None
    return None if kind == "O" and isinstance(value, tuple) else array


def to_array(value: Any) -> np.ndarray:
    try:
        return np.asarray(without_tensors(value))
    except ValueError as error:
        raise BadValue(f"a {type(value).__name__} cannot be converted into an array: {error}") from error


def is_exact(array: np.ndarray, dtype: np.dtype) -> bool:
    """Whether it keeps its values in that type."""
    with np.errstate(over="ignore"):
        return array.dtype.kind not in "iu" or array.astype(dtype).tolist() == array.tolist()


def is_tensor(value: Any) -> bool:
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def without_tensors(value: Any) -> Any:
    """The value with arrays in place of its torch tensors, if it has any.

    NumPy refuses a tensor that requires grad or is of bfloat16, and the pickle of a row holds the whole of its table.
    """
    tensor = getattr(sys.modules.get("torch"), "Tensor", None)
    if tensor is None:
        return value
    if isinstance(value, tensor):
        try:
            return value.numpy(force=True)
        except TypeError:
            if not value.is_floating_point():
                raise
            # float32 holds every value of the types that NumPy lacks. The name is for `to_torch(keep_dtypes=True)`.
            named = np.dtype(np.float32, metadata={"torch": str(value.dtype).removeprefix("torch.")})
            return value.float().numpy(force=True).view(named)
    if isinstance(value, Mapping):
        items = {key: without_tensors(item) for key, item in value.items()}
        return value if all(items[key] is item for key, item in value.items()) else items
    if type(value) in (list, tuple) and not ATOMS.issuperset(map(type, value)):
        return type(value)(map(without_tensors, value))
    return value


def _is_array(value: Any) -> bool:
    return hasattr(type(value), "__array__") or hasattr(type(value), "__array_interface__")


def _is_text(leaf: Any, kind: str) -> bool:
    return isinstance(leaf, str if kind == "U" else bytes) or np.asarray(leaf).dtype.kind == kind


def _leaves(value: Any) -> Iterator[Any]:
    for item in value:
        if isinstance(item, list | tuple):
            yield from _leaves(item)
        else:
            yield item
