"""What the transforms of plain arrays share: their input, their constants, and one body for rows and columns."""

from abc import abstractmethod
from numbers import Real
from typing import Any

import numpy as np

from streamlib._base import dtypes
from streamlib._base.randomness import Draws
from streamlib._data.block import BLOCK_BYTES
from streamlib._data.columns import Column, RaggedColumn
from streamlib._graph.recipe import Recipe

from .base import Transform


class ArrayTransform(Transform):
    """A transform of one array that is written once, for a stack of rows. A single row is a stack of one."""

    _elementwise = False  # if so, it does not matter where one row ends and the next begins

    @abstractmethod
    def _stack(self, rows: np.ndarray) -> np.ndarray:
        """A new array with the result for each index of the first axis. A bad row raises `fault`."""

    def _row(self, draws: Draws, *values: Any) -> Any:
        return narrowed(self._stack(as_array(self, only(self, values))[None])[0, ...])

    def _column(self, draws: Draws, column: Column) -> Column | None:
        """Text is declined, since each row of it has a width of its own."""
        try:
            if isinstance(column, np.ndarray) and is_numeric(column):
                small = self._stack(column[:1]).nbytes * len(column) <= max(BLOCK_BYTES, 8 * column.nbytes)
                return self._stack(column) if small else None  # row by row, a large result is cut into blocks
            if self._elementwise and type(column) is RaggedColumn and is_numeric(column.values):
                return RaggedColumn(self._stack(column.values), column.offsets)
        except RuntimeError:
            pass
        return None


class Constant:
    """An argument that goes into the data, and so must take the data's type without loss."""

    def __init__(self, owner: Transform, name: str, value: Any) -> None:
        self._place = f"{type(owner).__name__}: {name}"  # starts its errors. Stored pickles hold it under this name
        self.value = np.array(value)
        if self.value.dtype.kind not in "biufSU":
            raise TypeError(f"{name} must hold text, or numbers of at most 64 bits, got {value!r}.")
        self._as_number: dict[np.dtype, np.ndarray] = {}

    @classmethod
    def scalar(cls, owner: Transform, name: str, value: Any) -> "Constant":
        if not isinstance(value, str | bytes | Real | np.bool_):
            raise TypeError(f"{name} must be a number, a bool, a str or bytes, got {value!r}.")
        return cls(owner, name, value)

    def _recipe(self) -> Recipe:
        return Recipe("constant", {"value": ascii(self.value.tolist())})

    def check_kind(self, data: np.ndarray) -> None:
        if is_numeric(data) != is_numeric(self.value):
            raise RuntimeError(
                f"{self._place} {self.value.tolist()!r} and the input, of type {type_name(data)}, must both be numbers "
                "or both be text."
            )

    def like(self, data: np.ndarray) -> np.ndarray:
        self.check_kind(data)
        if is_numeric(data):
            if data.dtype not in self._as_number:
                self._as_number[data.dtype] = self._converted(data.dtype)
            return self._as_number[data.dtype]
        if type_name(data) == type_name(self.value):
            return self.value
        return np.char.decode(self.value, "utf-8") if data.dtype.kind == "U" else np.char.encode(self.value, "utf-8")

    def _converted(self, target: np.dtype) -> np.ndarray:
        with np.errstate(all="ignore"):
            converted = self.value.astype(target)
        if target.kind in "fc":  # the nearest float will do
            fits = np.array_equal(np.isinf(converted), np.isinf(self.value))
        else:
            fits = converted.tolist() == self.value.tolist()
        if not fits:
            raise RuntimeError(
                f"{self._place} {self.value.tolist()!r} cannot be held by the input's type, {target}. "
                "Change the value, or TypeCast the input first."
            )
        return converted


def fault(owner: Transform, complaint: str) -> RuntimeError:
    return RuntimeError(f"{type(owner).__name__}: {complaint}")


def only(owner: Transform, values: tuple[Any, ...]) -> Any:
    if len(values) != 1:
        raise fault(owner, f"it takes one column, got {len(values)}. Check 'input_columns'.")
    return values[0]


def as_array(owner: Transform, value: Any) -> np.ndarray:
    """Numbers, `U` text, or bytes. Python's bytes are held as objects, because `S` drops trailing NULs."""
    array = np.asarray(value, object if type(value) is bytes else None)
    if array.dtype.kind in "biufcSU":
        return array
    if array.dtype == object and all(isinstance(item, str) for item in array.flat):
        return array.astype(str)
    if array.dtype == object and all(isinstance(item, bytes) for item in array.flat):
        return array
    raise fault(owner, f"the input must be numbers or text, got {value!r:.80}.")


def is_numeric(array: np.ndarray) -> bool:
    return array.dtype.kind in "biufc"


def type_name(array: np.ndarray) -> str:
    return {"U": "string", "S": "bytes", "O": "bytes"}.get(array.dtype.kind) or array.dtype.name


def narrowed(array: np.ndarray) -> np.ndarray:
    """Text, no wider than its longest item."""
    if array.dtype.kind not in "SU":
        return array
    return np.array(array.tolist(), array.dtype.kind).reshape(array.shape)


def fraction(name: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{name} must be a number, got {value!r}.")
    if not 0 <= float(value) <= 1:
        raise ValueError(f"{name} is not within the required interval of [0, 1]: got {value}.")
    return float(value)


def number_type(name: str, value: Any) -> np.dtype:
    if (found := dtypes.to_numpy(value)).kind == "U":
        raise TypeError(f"{name} must be a numeric type or bool, got {value!r}.")
    return found
