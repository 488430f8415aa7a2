"""Text to numbers."""

import math
from typing import Any

import numpy as np

from streamlib._base import dtypes
from streamlib._base.randomness import Draws
from streamlib._data import arrow, numerals
from streamlib._data.columns import Bytes, Column, RaggedColumn, Text
from streamlib._graph.recipe import Recipe
from streamlib.transforms.base import Transform, recipe_of

# For fewer values than this, a call into Arrow costs more than it saves.
_MANY = 32


class ToNumber(Transform):
    """Convert `str` or `bytes`, alone or in nested lists or arrays, to an array of numbers with the same shape.

    The whole text must be the number, in ASCII digits, with no thousands separator or unit. Spaces around it are fine.
    An integer is an optional sign and digits, so `1.0`, `1e2` and `0x10` are not integers. A float may also have an
    exponent, or be hexadecimal or `nan`. It is read as float64 and then rounded to its type.

    A number too large for its type, or `inf`, is a `RuntimeError`. One too small becomes zero.

    Args:
        data_type: An integer or a float type.

    Example:
        >>> ds.text.ToNumber(ds.int8)(["1", " -2 ", b"+3"]).tolist()
        [1, -2, 3]
    """

    def __init__(self, data_type: Any) -> None:
        self.dtype = dtypes.to_numpy(data_type)
        if self.dtype.kind not in "iuf":
            name = dtypes.from_numpy(self.dtype)
            raise TypeError(f"data_type: {name} is not numeric data type. Pass an integer or a float type.")
        arrow.load()

    def _recipe(self) -> Recipe:
        return recipe_of(self, data_type=self.dtype)

    def __repr__(self) -> str:
        return f"ToNumber({self.dtype})"

    def _row(self, draws: Draws, *values: Any) -> np.ndarray:
        if len(values) != 1:
            raise RuntimeError(f"ToNumber: The op is OneToOne, can only accept one tensor as input. Got {len(values)}.")
        items = _as_objects(values[0])
        strings = [_as_string(item) for item in items.ravel().tolist()]
        numbers = self._all_at_once(Text.of_strings(strings)) if len(strings) >= _MANY else None
        if numbers is None:
            numbers = numerals.to_array([self._one(string) for string in strings], self.dtype)
        return numbers.reshape(items.shape)

    def _column(self, draws: Draws, column: Column) -> Column | None:
        if isinstance(column, Text | Bytes):
            return self._all_at_once(column)
        if not isinstance(column, np.ndarray) or column.dtype.kind not in "SU" or not column.size:
            return None
        items = column.ravel().tolist()
        numbers = self._all_at_once(Text.of_strings(items) if column.dtype.kind == "U" else Bytes.of(items))
        return None if numbers is None else numbers.reshape(column.shape)

    def _all_at_once(self, text: RaggedColumn) -> np.ndarray | None:
        if (found := numerals.read_column(text, self.dtype)) is None:
            return None
        numbers, blank = found
        return None if blank.any() or np.isinf(numbers).any() else numbers

    def _one(self, text: str) -> float:
        try:
            number = numerals.read_number(text, self.dtype)
            if not math.isinf(number):
                return number
        except numerals.NotANumber:
            raise RuntimeError(self._invalid(numerals.shorten(text))) from None
        except numerals.OutOfRange:
            pass
        raise RuntimeError(self._out_of_bounds(numerals.shorten(text)))

    def _invalid(self, text: str) -> str:
        if self.dtype.kind == "u":
            return f'ToNumber: It is invalid to convert "{text}" to an unsigned integer.'
        return f'ToNumber: it is invalid to convert "{text}" to a number of type {self.dtype}.'

    def _out_of_bounds(self, text: str) -> str:
        why = ": it is outside of valid float16 range" if self.dtype == np.float16 else ""
        return (
            f"ToNumber: string input {text} will be out of bounds if cast to {self.dtype}{why}. "
            f"The valid range is: {numerals.valid_range(self.dtype)}."
        )


def _as_objects(value: Any) -> np.ndarray:
    """An object array, because a text array would pass off the numbers in a mixed list as text."""
    items = np.asarray(value, object)
    if any(isinstance(item, list | tuple) or getattr(item, "ndim", 0) for item in items.flat):
        shown = numerals.shorten(str(value))
        raise TypeError(
            f"Invalid user input. Got {type(value)}: {shown}, cannot be converted into tensor. "
            "Nested lists must have equal lengths."
        )
    return items


def _as_string(item: Any) -> str:
    if isinstance(item, np.ndarray) and item.ndim == 0:
        item = item.item()
    if isinstance(item, bytes):
        return item.decode("utf-8", "backslashreplace")
    if not isinstance(item, str):
        raise RuntimeError(f"ToNumber: input should be string datatype, got {numerals.shorten(repr(item))}.")
    return item
