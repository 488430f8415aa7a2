"""Rows become one batch value: stacked as they are, or padded first."""

from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from streamlib._base import checks
from streamlib._base.errors import BadRow, BadValue
from streamlib.workers import empty

from .collect import freeze
from .columns import Bytes, Column, RaggedColumn, Text, cells

# Text of uneven length that would pass this size when padded to its longest becomes an object array of `str`.
PADDED_TEXT_BYTES = 16 << 20


def stack(column: Column) -> Any:
    """The rows of a column as one value. Raises `BadRow` for the first that does not fit."""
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
    if all(isinstance(value, dict) for value in values):
        for row, value in enumerate(values):
            if value.keys() != first.keys():
                raise BadRow(row, f"Cannot batch dicts with different keys: {list(first)} and {list(value)}.")
        return {key: stack_cells([_as_cell(value[key]) for value in values]) for key in first}
    if not any(isinstance(value, np.ndarray) for value in values):
        return np.fromiter(values, object, len(values))
    for row, value in enumerate(values):
        if _type(value) != _type(first):
            raise BadRow(row, f"Cannot batch tensors with different types: {_type(first)} and {_type(value)}.")
        if value.shape != first.shape:
            raise BadRow(
                row, f"Cannot batch tensors with different shapes: {first.shape} and {value.shape}. Pad or resize them."
            )
    dtype = max((value.dtype for value in values), key=lambda dtype: dtype.itemsize)
    if dtype.kind == "U" and _too_wide([value.itemsize // 4 for value in values], first.size):
        dtype = np.dtype(object)
    stacked = empty((len(values), *first.shape), dtype)
    for row, value in enumerate(values):
        stacked[row, ...] = value
    return stacked


def _type(value: Any) -> str:
    if not isinstance(value, np.ndarray):
        return type(value).__name__
    return {"U": "str", "S": "bytes"}.get(value.dtype.kind) or str(value.dtype)


def _was_empty_list(value: np.ndarray) -> bool:
    return value.dtype == np.float64 and not value.size


def _too_wide(widths: list[int], per_row: int) -> bool:
    return 4 * max(widths) * len(widths) * per_row > PADDED_TEXT_BYTES and min(widths) < max(widths)


def _as_cell(value: Any) -> Any:
    """A dict's value as it would be in a column of its own. What cannot be an array stays an object."""
    try:
        return next(iter(cells(freeze([value]))))
    except BadValue:
        return value


class Padding(NamedTuple):
    """How one column is padded. None, for the shape or a size in it, is the largest in the batch, or `boundary`."""

    shape: tuple[int | None, ...] | None = None
    value: Any = None
    boundary: int | None = None

    def stack(self, column: Column) -> Any:
        if type(column) is RaggedColumn and column.values.ndim == 1 and column.values.dtype.kind in "biuf":
            lengths = np.diff(column.offsets)
            (width,) = self._shape(lengths[:, None])
            padded = np.full((len(column), width), self._filler(column.values.dtype))
            padded[np.arange(width) < lengths[:, None]] = column.values
            return padded
        values = list(cells(column))
        if not all(isinstance(value, np.ndarray) for value in values) or (self.shape is None and not values[0].ndim):
            return stack(column)
        for row, value in enumerate(values):
            if value.ndim != values[0].ndim:
                raise BadRow(row, f"Cannot pad tensors with different ranks: {values[0].shape} and {value.shape}.")
            if value.dtype != values[0].dtype and (_was_empty_list(value) or _was_empty_list(values[0])):
                raise BadRow(
                    row,
                    f"Cannot batch tensors with different types: {_type(values[0])} and {_type(value)}. "
                    "An empty list becomes float64, so return np.array(values, dtype), or filter out empty rows.",
                )
        shape = self._shape(np.array([value.shape for value in values], int))
        return stack_cells([self._padded(value, shape) for value in values])

    def _shape(self, shapes: np.ndarray) -> tuple[int, ...]:
        asked = (None,) * shapes.shape[1] if self.shape is None else self.shape
        if len(asked) != shapes.shape[1]:
            raise BadRow(0, f"pad_info has the shape {list(asked)}, but the rows have rank {shapes.shape[1]}.")
        default = shapes.max(0).tolist() if self.boundary is None else [self.boundary] * len(asked)
        shape = tuple(other if size is None else size for size, other in zip(asked, default, strict=True))
        for row in np.flatnonzero((shapes > shape).any(1)).tolist():
            raise BadRow(
                row, f"padding to {list(shape)} would cut a row of shape {shapes[row].tolist()}. Truncate it in a map."
            )
        return shape

    def _padded(self, value: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        if value.shape == shape:
            return value
        filler = self._filler(value.dtype)
        padded = np.full(
            shape, filler, np.promote_types(value.dtype, filler.dtype) if value.dtype.kind in "SU" else None
        )
        padded[tuple(map(slice, value.shape))] = value
        return padded

    def _filler(self, dtype: np.dtype) -> np.ndarray:
        value = self.value
        if value is None:
            return np.array(b"", object) if dtype.kind == "O" else np.zeros((), dtype)
        if isinstance(value, str | bytes) == (dtype.kind in "SUO"):
            try:
                with np.errstate(all="raise", under="ignore"):
                    filler = np.array(value).astype(dtype.kind if dtype.kind in "SUO" else dtype)
                if filler.item() == value or (dtype.kind not in "biu" and not isinstance(value, int)):  # 0.1 may round
                    return filler
            except (ArithmeticError, ValueError):
                pass
        raise BadRow(0, f"the pad value {value!r} does not fit the column's type {dtype}.")


def pads(pad_info: Any, names: Sequence[str]) -> dict[str, Padding]:
    """The argument `pad_info`, checked. An empty one pads every column."""
    if not isinstance(pad_info, Mapping):
        raise TypeError(f"pad_info must be a dict such as {{'ids': ([128], 0)}}, got {pad_info!r}.")
    checks.column_indices("pad_info", list(pad_info), names)
    found = {}
    for name, entry in (pad_info or dict.fromkeys(names)).items():
        if entry is not None and not (isinstance(entry, tuple | list) and len(entry) == 2):
            raise ValueError(f"pad_info[{name!r}] must be None or (shape, value), got {entry!r}.")
        shape, value = entry or (None, None)
        if not isinstance(shape, list | tuple | None) or not isinstance(value, Real | str | bytes | np.bool_ | None):
            raise TypeError(f"pad_info[{name!r}] must hold a list or None, then a number or text, got {entry!r}.")
        if shape is not None:
            shape = tuple(size if size is None else checks.integer("A size in pad_info", size, 1) for size in shape)
        found[name] = Padding(shape, value.item() if isinstance(value, np.generic) else value)
    return found
