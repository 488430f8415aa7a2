"""Transforms that cut, extend or copy arrays."""

from collections.abc import Sequence
from copy import deepcopy
from numbers import Integral
from typing import Any

import numpy as np

from streamlib._base import checks
from streamlib._base.randomness import Draws
from streamlib._data.block import BLOCK_BYTES
from streamlib._data.columns import Column, RaggedColumn
from streamlib._graph.recipe import Recipe

from .arrays import ArrayTransform, Constant, as_array, fault, is_numeric, narrowed, only, type_name
from .base import Transform, recipe_of


class PadEnd(ArrayTransform):
    """Pad each axis at its end, or cut it, to a given size.

    A scalar input is an error, where MindSpore leaves it unpadded. An integer above 2**24 is padded exactly, where
    MindSpore rounds it.

    Args:
        pad_shape: A list with the size of each axis. None leaves that axis alone.
        pad_value: The value to pad with. The default is 0, or "" for text. One that the input's type cannot hold, such
            as 1.5 for integers, is an error; MindSpore cuts or wraps it.

    Example:
        >>> ds.transforms.PadEnd([4], -1)([7, 8]).tolist()
        [7, 8, -1, -1]
        >>> ds.transforms.PadEnd([1])([7, 8]).tolist()
        [7]
    """

    def __init__(self, pad_shape: Sequence[int | None], pad_value: str | bytes | float | None = None) -> None:
        if not isinstance(pad_shape, list | tuple):
            raise TypeError(f"pad_shape must be a list with a size, or None, for each axis, got {pad_shape!r}.")
        self.pad_shape = [None if size is None else checks.integer("pad_shape", size, 1) for size in pad_shape]
        self._value = None if pad_value is None else Constant.scalar(self, "pad_value", pad_value)

    def _recipe(self) -> Recipe:
        return recipe_of(self, pad_value=self._value)

    def _stack(self, rows: np.ndarray) -> np.ndarray:
        if rows.ndim - 1 != len(self.pad_shape):
            raise fault(self, f"pad_shape {self.pad_shape} needs one entry for each axis of shape {rows.shape[1:]}.")
        shape = [wanted or size for wanted, size in zip([None, *self.pad_shape], rows.shape, strict=True)]
        padded = self._blank(shape, rows)
        common = tuple(map(slice, map(min, shape, rows.shape)))
        padded[common] = rows[common]
        return padded

    def _blank(self, shape: Sequence[int], data: np.ndarray) -> np.ndarray:
        if self._value is None:
            return np.full(shape, b"", object) if data.dtype == object else np.zeros(shape, data.dtype)
        value = self._value.like(data)
        return np.full(shape, value, np.promote_types(value.dtype, data.dtype))

    def _column(self, draws: Draws, column: Column) -> Column | None:
        if type(column) is not RaggedColumn:
            return super()._column(draws, column)
        values, width = column.values, self.pad_shape[0] if len(self.pad_shape) == 1 else None
        if not width or values.ndim > 1 or not is_numeric(values):
            return None
        if len(column) * width * values.itemsize > BLOCK_BYTES:
            return None
        try:
            padded = self._blank((len(column), width), values)
        except RuntimeError:
            return None
        indices = column.offsets[:-1, None] + np.arange(width)
        present = indices < column.offsets[1:, None]
        padded[present] = values[indices[present]]
        return padded


class Slice(ArrayTransform):
    """Select a part of an array. No axis is dropped.

    Args:
        *slices: What to take of each axis in turn: an index, a list of indices, or a slice. None, `...` and True each
            take one whole axis.

    Example:
        >>> ds.transforms.Slice([1], slice(None, None, -1))([[1, 2], [3, 4]]).tolist()
        [[4, 3]]
    """

    def __init__(self, *slices: Any) -> None:
        self._selections = list(map(_selection, slices))

    def _recipe(self) -> Recipe:
        return recipe_of(self, slices=self._selections)

    def _stack(self, rows: np.ndarray) -> np.ndarray:
        shape = rows.shape[1:]
        if len(self._selections) > len(shape):
            raise fault(self, f"{len(self._selections)} axes are selected from, but the input has shape {shape}.")
        for axis, selection in enumerate(self._selections):
            for index in selection if isinstance(selection, list) else ():
                if not -shape[axis] <= index < shape[axis]:
                    raise fault(self, f"Index {index} is out of bounds for axis {axis} of shape {shape}.")
            rows = rows[(*[slice(None)] * (axis + 1), selection)]
        return rows.copy()


def _selection(given: Any) -> slice | list[int]:
    if given is None or given is ... or given is True:
        return slice(None)
    if isinstance(given, slice):
        if all(part is None or _is_index(part) for part in (given.start, given.stop, given.step)):
            if given.step == 0:
                raise ValueError(f"The step of a slice must not be 0, got {given!r}.")
            return given
    elif (indices := given if isinstance(given, list) else [given]) and all(map(_is_index, indices)):
        return list(map(int, indices))
    raise TypeError(f"Slice takes an int, a list of ints, a slice of ints, None or ... for each axis, got {given!r}.")


def _is_index(value: Any) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)


class Concatenate(ArrayTransform):
    """Join `prepend`, the input columns and `append` into one column.

    All of them must have one axis, and the input columns must have one type.

    Args:
        axis: 0 or -1, which both mean the only axis.
        prepend: An array to put first. It may have another type, if its values fit the input's.
        append: An array to put last, likewise.

    Example:
        >>> ds.transforms.Concatenate(prepend=np.array([0]))([1, 2], [3]).tolist()
        [0, 1, 2, 3]
    """

    def __init__(self, axis: int = 0, prepend: np.ndarray | None = None, append: np.ndarray | None = None) -> None:
        checks.integer("axis (only 1D concatenation is supported)", axis, -1, 0)
        self._before, self._after = self._end("prepend", prepend), self._end("append", append)

    def _recipe(self) -> Recipe:
        return recipe_of(self, axis=0, prepend=self._before or None, append=self._after or None)

    def _end(self, name: str, value: Any) -> list[Constant]:
        if value is not None and np.ndim(value) != 1:
            raise ValueError(f"{name} must be a 1D array, got {value!r}.")
        return [] if value is None else [Constant(self, name, value)]

    def _row(self, draws: Draws, *values: Any) -> Any:
        return narrowed(self._stack(*(as_array(self, value)[None] for value in values))[0])

    def _stack(self, rows: np.ndarray, *others: np.ndarray) -> np.ndarray:
        for each in rows, *others:
            if each.ndim != 2:
                raise fault(self, f"only 1D input is supported, got shape {each.shape[1:]}.")
            if each is not rows and type_name(each) != type_name(rows):
                raise fault(self, f"the columns differ in type: {type_name(rows)} and {type_name(each)}. TypeCast one.")
        before = [end.like(rows)[None].repeat(len(rows), 0) for end in self._before]
        after = [end.like(rows)[None].repeat(len(rows), 0) for end in self._after]
        return np.concatenate([*before, rows, *others, *after], 1)


class Duplicate(Transform):
    """Make two columns of one. `map` then needs two `output_columns`.

    Example:
        >>> data = ds.NumpySlicesDataset({"a": [1]})
        >>> data.map(ds.transforms.Duplicate(), "a", ["a", "b"]).get_col_names()
        ['a', 'b']
    """

    def _row(self, draws: Draws, *values: Any) -> tuple[Any, Any]:
        value = only(self, values)
        if isinstance(value, list | tuple | int | float | str):
            value = np.asarray(value)
        return value, value.copy() if isinstance(value, np.ndarray) else deepcopy(value)
