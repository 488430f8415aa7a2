"""The values of `fill_nulls`, for the sources whose columns have a dtype and a shape."""

from collections.abc import Mapping
from copy import deepcopy
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from streamlib._data.columns import Cells, Column, Nullable, RaggedColumn, Text, cells, join


class WholeFill(NamedTuple):
    """A fill for a row's whole value, and not for the items of its list. None keeps every null."""

    value: Any


def by_column(value: Any, argument: str = "fill_nulls") -> dict[str, Any]:
    if not isinstance(value, Mapping | None):
        raise TypeError(f"{argument} must be a dict with column names as its keys, got {value!r}.")
    return dict(value or {})


def is_sequence(value: Any) -> bool:
    return isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim > 0)


def fitted(value: Any, dtype: np.dtype) -> np.ndarray | None:
    """A value, or even lists of them, as an array of this type. None if one does not fit. `object` is for bytes."""
    if is_sequence(value):
        items: list[Any] = [fitted(item, dtype) for item in value]
        if any(item is None or item.shape != items[0].shape for item in items):
            return None
        return np.stack(items) if items else np.empty(0, dtype)
    if dtype.kind in "UO":
        return np.array(value, dtype) if isinstance(value, str if dtype.kind == "U" else bytes) else None
    if isinstance(value, dtype.type if dtype.kind in "Mm" else Real | np.bool_):
        try:
            with np.errstate(all="raise", under="ignore"):
                cast = np.array(value).astype(dtype)
            if dtype.kind == "f" or cast == value or (dtype.kind in "Mm" and np.isnat(np.array(value))):
                return cast
        except (ArithmeticError, ValueError):
            pass
    return None


def dtype_for(value: Any) -> np.dtype | None:
    """The type of a column that has no values but this fill."""
    if is_sequence(value) and not isinstance(value, np.ndarray):
        kinds = {dtype for item in value if (dtype := dtype_for(item)) is not None}
        return max(kinds, key=lambda dtype: (dtype.kind == "f", dtype.itemsize, dtype.str), default=None)
    if isinstance(value, bytes):
        return np.dtype(object)
    dtype = np.asarray(value).dtype
    return np.dtype(str) if dtype.kind == "U" else dtype if dtype.kind in "biufMm" else None


def with_fill(present: Column, absent: np.ndarray, value: Any) -> Column:
    """The column of all rows, from that of the rows which are not `absent`."""
    if value is None:
        return Nullable.of(present, ~absent)
    if (both := _joined(present, value)) is not None:
        return both[np.where(absent, len(present), np.cumsum(~absent) - 1)]
    own = iter(cells(present))
    return Cells([deepcopy(value) if null else next(own) for null in absent.tolist()])


def _joined(column: Column, value: Any) -> Column | None:
    """With one more row, if that needs no `Cells`."""
    if not isinstance(value, np.ndarray) or value.dtype.hasobject:
        return None
    if isinstance(column, Text):
        return None if value.ndim else join([column, Text.of_strings([value.item()])])
    if isinstance(column, np.ndarray) and column.shape[1:] == value.shape:
        return join([column, value[None]])
    if isinstance(column, np.ndarray) and column.ndim > 1:
        rows, size, *inner = column.shape
        column = RaggedColumn(column.reshape(rows * size, *inner), np.arange(rows + 1) * size)
    if type(column) is RaggedColumn and value.ndim and column.values.shape[1:] == value.shape[1:]:
        return join([column, RaggedColumn(value, np.array([0, len(value)]))])
    return None


def stated(fill: Any) -> Any:
    """A checked fill, for a recipe."""
    if isinstance(fill, WholeFill):
        return [stated(fill.value)]
    return fill.tolist() if isinstance(fill, np.ndarray) else fill
