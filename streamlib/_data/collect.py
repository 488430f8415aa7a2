"""Turns the values that user code returns, row by row, into columns.

Each value is copied as it arrives, because user code may refill the same array for the next row.
"""

import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np

from streamlib._base.errors import BadValue
from streamlib.workers import dumps, empty, loads

from . import sparse
from .block import BLOCK_BYTES
from .columns import Bytes, Cells, Column, Pickled, RaggedColumn, Sparse, Text
from .uniform_rows import MOST_COLUMNS, UniformRows

LARGE_BYTES = 8 << 10  # an array from this size is copied straight to its place in the column

_NUMBERS: dict[type, Any] = {bool: np.bool_, int: np.int64, float: np.float64, complex: np.complex128}
_NUMBERS |= {np.dtype(code).type: code for code in "?bBhHiIlLqQefdFD"}

_LIST_HINT = " A list holds one value for each column. To give it as one value, return numpy.array(row) or (row,)."


class RowForm(NamedTuple):
    """What user code must return for a row."""

    width: int
    several: tuple[type, ...]  # the types that hold one value for each column; anything else is one value
    mismatch: str  # the complaint about a wrong number of values
    keys: tuple[str, ...] = ()  # if given, a dict that has them may stand for several values

    def by_name(self, row: Mapping[Any, Any]) -> list[Any]:
        if missing := [key for key in self.keys if key not in row]:
            raise BadValue(f"the dict has no {missing[0]!r}. column_names must be among its keys, {list(row)}.")
        return [row[key] for key in self.keys]


class _Pickle(bytes):
    """An object that is not an array, frozen as it was when it was returned."""


class _SparseRow(bytes):
    """A `sparse.Ragged`, likewise."""


_FROZEN: dict[type | None, type[RaggedColumn]] = {bytes: Bytes, _Pickle: Pickled, _SparseRow: Sparse}


class Collector:
    """Gathers one block of at most `capacity` rows. It is full at `BLOCK_BYTES`, but only at a multiple of `grain`."""

    def __init__(self, form: RowForm, capacity: int, grain: int = 1) -> None:
        self._form = form
        self._capacity = capacity
        self._grain = grain
        self._values: list[Any] = []  # row after row
        self._slabs: dict[int, np.ndarray] = {}  # by column: room for large arrays like its first
        self._size = 0
        self._uniform: UniformRows | None = None  # in place of `_values`, while the rows are alike
        self.full = False

    def __len__(self) -> int:
        return len(self._values) // self._form.width if self._uniform is None else len(self._uniform)

    def fill(self, function: Callable[..., Any], arguments: Iterable[tuple[Any, ...]]) -> None:
        """Add the result for each of the arguments, until full. After an exception it holds the rows before."""
        arguments = iter(arguments)
        if self._uniform is None and not self._values and (given := next(arguments, None)) is not None:
            self._begin(function(*given))
        if self._uniform is not None and (unlike := self._uniform.fill(function, arguments)):
            self._values, self._size, self._uniform = self._uniform.values(), self._size * len(self._uniform), None
            self._fill(unlike.pop, [()])
        if self._uniform is None and not self.full:
            self._fill(function, arguments)

    def _begin(self, row: Any) -> None:
        values: Any = row if isinstance(row, self._form.several) else (row,)
        arrays = [value for value in values if type(value) not in _NUMBERS]
        if (
            self._capacity >= 8
            and len(values) == self._form.width <= MOST_COLUMNS
            and all(
                type(each) is np.ndarray and each.nbytes < LARGE_BYTES and not each.dtype.hasobject for each in arrays
            )
            and (size := sum(each.nbytes for each in arrays)) * self._capacity <= BLOCK_BYTES
        ):
            self._uniform, self._size = UniformRows(row, values), size
        else:
            self._fill(lambda: row, [()])

    def _fill(self, function: Callable[..., Any], arguments: Iterable[tuple[Any, ...]]) -> None:
        width, several, mismatch, keys = self._form
        values, size, ndarray, numbers = self._values, self._size, np.ndarray, _NUMBERS
        append = values.append
        for given in arguments:
            row = function(*given)
            if not isinstance(row, several):
                row = self._form.by_name(row) if width > 1 and keys and isinstance(row, Mapping) else (row,)
            if len(row) != width:
                hint = _LIST_HINT if width == 1 and isinstance(row, list) else ""
                raise BadValue(f"{mismatch}: expected {width}, got {len(row)}.{hint}")
            for value in row:
                kind = type(value)
                if kind is ndarray and (nbytes := value.nbytes) < LARGE_BYTES and not value.dtype.hasobject:
                    append((value.tobytes(), value.dtype, value.shape))
                    size += nbytes
                elif kind in numbers:
                    append(value)
                else:
                    kept = value if kind is str else self._keep(value)
                    append(kept)
                    size += kept.nbytes if type(kept) is ndarray else len(kept[0] if type(kept) is tuple else kept)
            if len(values) == width:
                self._make_slabs()
            if size >= BLOCK_BYTES and len(self) % self._grain == 0:
                self.full = True
                break
        self._size = size

    def columns(self) -> list[Column]:
        if self._uniform is not None:
            return self._uniform.columns(column_of)
        rows, width = len(self), self._form.width
        found = []
        for index in range(width):
            values = self._values[index : rows * width : width]
            slab = self._slabs.get(index)
            whole = slab is not None and all(type(value) is np.ndarray and value.base is not None for value in values)
            found.append(slab[:rows] if whole and slab is not None else column_of(values))
        return found

    def _make_slabs(self) -> None:
        """Move the first row's large arrays into room for one block of such rows. That memory is taken at once."""
        large = {index: value for index, value in enumerate(self._values) if type(value) is np.ndarray}
        row_bytes = sum([value.nbytes for value in large.values()]) or 1
        rows = min(-(-BLOCK_BYTES // (row_bytes * self._grain)) * self._grain, self._capacity)
        for index, value in large.items():
            slab = self._slabs[index] = empty((rows, *value.shape), value.dtype)
            slab[0] = value
            self._values[index] = slab[0, ...]

    def _keep(self, value: Any) -> Any:
        value = _frozen(value)
        if type(value) is not np.ndarray:
            return value
        row, index = divmod(len(self._values), self._form.width)
        if row == 0:
            return value  # until `_make_slabs`
        slab = self._slabs.get(index)
        if slab is None or row >= len(slab) or value.shape != slab.shape[1:] or value.dtype != slab.dtype:
            return value.copy()
        slab[row] = value
        return slab[row, ...]  # the only values that are views


def _frozen(value: Any) -> Any:
    """A value as `str`, `bytes`, a pickle, a small array's (bytes, dtype, shape), or a large array yet to be copied."""
    if type(value) is not np.ndarray:
        if isinstance(value, str):
            return "".join(value)  # a plain str, whatever its subclass would print
        if isinstance(value, bytes | bytearray) and not isinstance(value, np.bytes_):
            return bytes(value)
        if value is None:
            raise BadValue("a value is None. Is a `return` missing?")
        if isinstance(value, sparse.Ragged):
            if np.asarray(value.values).dtype.kind in "biufc":
                return _SparseRow(Sparse.row(value))
        elif isinstance(value, list | tuple | range | int | float) or _is_array(value):
            value = to_array(value)
        elif isinstance(value, Mapping):
            value = _without_tensors(value)
    if type(value) is np.ndarray:
        if not value.dtype.hasobject:
            return value if value.nbytes >= LARGE_BYTES else (value.tobytes(), value.dtype, value.shape)
        if value.ndim == 0 and type(value.item()) is bytes:
            return value.item()
    try:
        loads(frozen := dumps(value))
    except Exception as error:
        raise BadValue(
            f"a value of type {type(value).__name__} cannot be sent between processes ({error}). "
            "Return arrays, numbers, text or objects that can be pickled."
        ) from error
    return _Pickle(frozen)


def _is_array(value: Any) -> bool:
    return hasattr(type(value), "__array__") or hasattr(type(value), "__array_interface__")


def _without_tensors(value: Any) -> Any:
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
            return value.float().numpy(force=True)  # float32 holds every value of the types that NumPy lacks
    if isinstance(value, Mapping):
        items = {key: _without_tensors(item) for key, item in value.items()}
        return value if all(items[key] is item for key, item in value.items()) else items
    if type(value) in (list, tuple) and not _NUMBERS.keys() >= set(map(type, value)):
        return type(value)(map(_without_tensors, value))
    return value


def to_array(value: Any) -> np.ndarray:
    try:
        array = np.asarray(_without_tensors(value))
    except ValueError as error:
        raise BadValue(f"a {type(value).__name__} cannot be converted into an array: {error}") from error
    return np.array(value, object) if array.dtype.kind == "S" and isinstance(value, list | tuple) else array


def freeze(values: Iterable[Any]) -> Column:
    """The column of values that are all there already."""
    return column_of([value if type(value) is str or type(value) in _NUMBERS else _frozen(value) for value in values])


def column_of(values: list[Any]) -> Column:
    """The tightest form in which each of these frozen values stays what it would be alone."""
    kinds = set(map(type, values))
    kind = kinds.pop() if len(kinds) == 1 else None
    if kind is str:
        return Text.of_strings(values)
    if kind in _FROZEN:
        return _FROZEN[kind].of(values)
    if kind in _NUMBERS:
        try:
            return np.array(values, _NUMBERS[kind])
        except OverflowError:
            pass
    if kind is tuple and (column := _of_small_arrays(*zip(*values, strict=True))) is not None:
        return column
    return Cells(list(map(_cell, values)))


def _of_small_arrays(data: Sequence[bytes], dtypes: Sequence[np.dtype], shapes: Sequence[Any]) -> Column | None:
    count, dtype, shape = len(data), dtypes[0], shapes[0]
    one_dtype, one_shape = dtypes.count(dtype) == count, shapes.count(shape) == count
    if one_dtype and one_shape:
        return np.ndarray((count, *shape), dtype, bytearray().join(data))
    if one_dtype and all(each and each[1:] == shape[1:] for each in set(shapes)) and prod(shape[1:]):
        return RaggedColumn.of(data, dtype, shape[1:])
    if one_shape and shape == () and all(each.str.startswith("<U") for each in set(dtypes)):
        strings = [piece.decode("utf-32-le", "surrogatepass") for piece in data]
        if not any(string.endswith("\0") and len(string) > 1 for string in strings):  # none is wider than its text
            return Text.of_strings(string.rstrip("\0") for string in strings)
    return None


def _cell(value: Any) -> Any:
    if type(value) in _FROZEN:
        return _FROZEN[type(value)].of([value]).cells()[0]
    if type(value) is tuple:
        return np.ndarray(value[2], value[1], bytearray(value[0]))
    return np.asarray(value)
