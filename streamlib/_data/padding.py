"""`pad_info`: the rows of a leaf column, filled up to one shape."""

from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from streamlib._base import checks
from streamlib._base.errors import BadRow

from .columns import Column, RaggedColumn, cells
from .stack import stack, stack_cells, type_name


class Padding(NamedTuple):
    """How one column is padded. None, for the shape or a size in it, is the largest in the batch, or `boundary`."""

    shape: tuple[int | None, ...] | None = None
    value: Any = None
    boundary: int | None = None

    @property
    def is_free(self) -> bool:
        """Whether the batch alone decides the shape."""
        return self.shape is None and self.boundary is None

    def stack(self, column: Column) -> Any:
        if type(column) is RaggedColumn and column.values.ndim == 1 and column.values.dtype.kind in "biuf":
            lengths = (column.offsets[1:] - column.offsets[:-1])[:, None]
            (width,) = (lengths.max(),) if self.is_free else self._shape(lengths)
            padded = np.full((len(column), width), self._filler(column.values.dtype))
            padded[np.arange(width) < lengths] = column.values
            return padded
        if isinstance(column, np.ndarray) and self.is_free:
            return column
        values = list(cells(column))
        if not all(isinstance(value, np.ndarray) for value in values) or (self.shape is None and not values[0].ndim):
            return stack(column)
        for row, value in enumerate(values):
            if value.ndim != values[0].ndim:
                raise BadRow(row, f"Cannot pad tensors with different ranks: {values[0].shape} and {value.shape}.")
            if value.dtype != values[0].dtype and (was_empty_list(value) or was_empty_list(values[0])):
                raise BadRow(
                    row,
                    f"Cannot batch tensors with different types: {type_name(values[0])} and {type_name(value)}. "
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
    for name in pad_info:
        checks.column_of_field("pad_info", name, names)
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


def was_empty_list(value: np.ndarray) -> bool:
    return value.dtype == np.float64 and not value.size
