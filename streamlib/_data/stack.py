"""The rows of a leaf column as one array."""

from typing import Any

import numpy as np

from streamlib._base.errors import BadRow
from streamlib.workers import empty

from .columns import Bytes, Column, RaggedColumn, Text, cells

# Text of uneven length that would pass this size when padded to its longest becomes an object array of `str`.
PADDED_TEXT_BYTES = 16 << 20

UNEVEN = "Pad or resize them, or pass ragged=True to batch for a list of them."


def stack(column: Column) -> Any:
    """Raises `BadRow` for the first row that does not fit. Objects that are not arrays make an object array."""
    if isinstance(column, np.ndarray):
        return column
    if isinstance(column, Text):
        strings = column.strings()
        return np.array(strings, object if _too_wide([len(string) or 1 for string in strings], 1) else str)
    if isinstance(column, Bytes):
        return np.array(column.pieces(), object)
    if type(column) is RaggedColumn and np.ptp(np.diff(column.offsets)) == 0:
        return column.values.reshape(len(column), column.offsets[1], *column.values.shape[1:])
    return stack_cells(list(cells(column)))


def stack_cells(values: list[Any]) -> Any:
    first = values[0]
    if not any(isinstance(value, np.ndarray) for value in values):
        return np.fromiter(values, object, len(values))
    for row, value in enumerate(values):
        if type_name(value) != type_name(first):
            hint = f" {UNEVEN}" if isinstance(value, list) or isinstance(first, list) else ""
            kinds = f"{type_name(first)} and {type_name(value)}"
            raise BadRow(row, f"Cannot batch tensors with different types: {kinds}.{hint}")
        if isinstance(value, np.ndarray) and value.shape != first.shape:
            raise BadRow(row, f"Cannot batch tensors with different shapes: {first.shape} and {value.shape}. {UNEVEN}")
    dtype = max((value.dtype for value in values), key=lambda dtype: dtype.itemsize)
    if dtype.kind == "U" and _too_wide([value.itemsize // 4 for value in values], first.size):
        dtype = np.dtype(object)
    stacked = empty((len(values), *first.shape), dtype)
    for row, value in enumerate(values):
        stacked[row, ...] = value
    return stacked


def type_name(value: Any) -> str:
    if not isinstance(value, np.ndarray):
        return type(value).__name__
    return {"U": "str", "S": "bytes"}.get(value.dtype.kind) or str(value.dtype)


def _too_wide(widths: list[int], per_row: int) -> bool:
    return 4 * max(widths) * len(widths) * per_row > PADDED_TEXT_BYTES and min(widths) < max(widths)
