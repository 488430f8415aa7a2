"""Turns the values that user code returns, row by row, into columns."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from streamlib._base.errors import BadValue

from .block import BLOCK_BYTES
from .columns import Column
from .freezing import LARGE_BYTES, NUMBERS, Freezer, column_of
from .trees import is_named_tuple
from .uniform_rows import NotUniform, UniformRows

_LIST_HINT = " A list holds one value for each column. To give it as one value, return numpy.array(row) or (row,)."


class RowForm(NamedTuple):
    """What user code must return for a row."""

    width: int
    several: tuple[
        type[Sequence[Any]], ...
    ]  # the types that hold one value for each column; anything else is one value
    mismatch: str  # the complaint about a wrong number of values
    keys: tuple[str, ...] = ()  # if given, a dict that has them may stand for several values
    passes_none: bool = False  # whether a function that was given a None may return a bare one

    def values(self, row: Any, given: tuple[Any, ...] = ()) -> Any:
        """One for each column, of what a function has returned for these arguments."""
        if isinstance(row, self.several):
            if len(row) == self.width:
                return row
            if self.width > 1 or not is_named_tuple(row):
                hint = _LIST_HINT if self.width == 1 and isinstance(row, list) else ""
                raise BadValue(f"{self.mismatch}: expected {self.width}, got {len(row)}.{hint}")
        if row is None and not (self.passes_none and any(value is None for value in given)):
            raise BadValue("a value is None. Is a `return` missing? To give a null, return it in a tuple: (None,).")
        if self.width == 1:
            return (row,)
        if not (self.keys and isinstance(row, Mapping)):
            raise BadValue(f"{self.mismatch}: expected {self.width}, got 1.")
        if missing := [key for key in self.keys if key not in row]:
            raise BadValue(f"the dict has no {missing[0]!r}. The columns' names must be among its keys, {list(row)}.")
        return [row[key] for key in self.keys]


class Collector:
    """Gathers one block of at most `capacity` rows. It is full at `BLOCK_BYTES`, but only at a multiple of `grain`."""

    def __init__(self, form: RowForm, capacity: int, grain: int = 1) -> None:
        self._form = form
        self._capacity = capacity
        self._grain = grain
        self._values: list[Any] = []  # row after row
        self._freezer = Freezer()
        self._size = 0
        self._row_bytes = self._room = 1  # the first row's size, and how many such rows make a block
        self._uniform: UniformRows | None = None  # in place of `_values`, while the rows are alike
        self.full = False

    def __len__(self) -> int:
        return len(self._values) // self._form.width if self._uniform is None else self._uniform.count

    def fill(self, function: Callable[..., Any], arguments: Iterable[tuple[Any, ...]]) -> None:
        """Add the result for each of the arguments, until full. After an exception it holds the rows before."""
        arguments = iter(arguments)
        if self._uniform is None and not self._values and (given := next(arguments, None)) is not None:
            self._begin(function(*given), given)
        if self._uniform is not None:
            unlike = self._uniform.fill(function, arguments)
            self.full = self._uniform.count == self._room < self._capacity
            if unlike:
                self._size = self._row_bytes * len(self) - self._freezer.size
                self._values, self._uniform = self._uniform.values(), None
                self._fill(lambda *_: unlike[0], unlike[1:])
        if self._uniform is None and not self.full:
            self._fill(function, arguments)

    def _begin(self, row: Any, given: tuple[Any, ...]) -> None:
        self._fill(lambda *_: row, [given])
        self._row_bytes = max(self._size + self._freezer.size, 1)
        self._room = min(-(-BLOCK_BYTES // (self._row_bytes * self._grain)) * self._grain, self._capacity)
        self._freezer.make_slabs(self._room)
        if self._room >= 8:
            with suppress(NotUniform):
                values = self._form.values(row, given)
                self._uniform = UniformRows(row, values, self._values, self._form.keys, self._room, len(given))

    def _fill(self, function: Callable[..., Any], arguments: Iterable[tuple[Any, ...]]) -> None:
        width, several, *_ = form = self._form
        values, size, ndarray, numbers, freezer = self._values, self._size, np.ndarray, NUMBERS, self._freezer
        append = values.append
        for given in arguments:
            row = function(*given)
            if width == 1 and type(row) is ndarray:
                row = (row,)
            elif not isinstance(row, several) or len(row) != width:
                row = form.values(row, given)
            begun = False
            for value in row:
                kind = type(value)
                if kind is ndarray and (nbytes := value.nbytes) < LARGE_BYTES and not value.dtype.hasobject:
                    append((value.tobytes(), value.dtype, value.shape))
                    size += nbytes
                elif kind in numbers:
                    append(value)
                elif kind is str:
                    append(value)
                    size += len(value)
                else:
                    if not begun:
                        begun = True
                        freezer.begin_row(len(values) // width)
                    append(freezer.value(value))
            if size + freezer.size >= BLOCK_BYTES and len(self) % self._grain == 0:
                self.full = True
                break
        self._size = size

    def columns(self) -> list[Column]:
        if self._uniform is not None:
            return self._uniform.columns()
        rows, width = len(self), self._form.width
        return [column_of(self._values[index : rows * width : width]) for index in range(width)]
