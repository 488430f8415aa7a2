"""The collector's loop for the usual case: every row has arrays and numbers like the first's, in the same records.

A walk over each row would cost as much as the rest together. So the loop is written out for each pattern, as
`dataclasses` writes out an `__init__`. For `({"image": an array}, a number)` it is, with names for the constants:

    for (a0,) in arguments:
        row = function(a0)
        try:
            if type(row) is not tuple: break
            v0, v1, = row
            if type(v0) is not dict or tuple(v0) != ("image",): break
            v0_0, = v0.values()
            if type(v0_0) is not ndarray: break
            if v0_0.dtype != dtype or v0_0.shape != shape: break
            images[at] = v0_0
            if type(v1) is not int: break
            numbers[at] = v1
        except Exception: break
        at += 1

A row at which it breaks is not counted, whatever it has stored. The general loop takes that row, or refuses it.
"""

from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from .arrays import is_tensor, without_tensors
from .columns import Column, Records
from .freezing import NUMBERS, FrozenRecord, LargeArray, as_kind
from .slabs import slab_with, writer_of

MOST_LEAVES = 64
WINDOW_ROWS = 256  # a vector's slab is filled through a view of so many rows, whose slices then stay in the cache
_VIEWED_TYPES = "?bBhHiIlLqQfd"  # that a memoryview can copy

_LOOP = """
def loop(self, function, arguments, at, constants):
    {constants}, = constants
    try:
        for ({given}) in arguments:
            row = function({given})
            try:
                {body}
            except Exception: break
            at += 1
        else:
            return []
        return [row, ({given})]
    finally:
        self.count = at
"""


class NotUniform(Exception):
    """The first row has something that the loop does not take."""


class _Leaf(NamedTuple):
    first: Any  # frozen
    slab: np.ndarray


class UniformRows:
    def __init__(self, row: Any, values: Any, frozen: list[Any], keys: tuple[str, ...], room: int, arity: int) -> None:
        """From the first of up to `room` rows: as it was returned, as a value for each column, and frozen."""
        self.count, self._room, self._leaves = 1, room, 0
        self._stop = 0  # of the window
        self._vectors: dict[int, np.ndarray] = {}  # their slabs, by the constant that holds the window
        self._constants: list[Any] = []
        self._body: list[str] = []
        names = [f"v{index}" for index in range(len(values))]
        if row is values:
            self._unpack("row", row, names)
        elif len(values) == 1:
            self._body.append("v0 = row")
        else:
            self._refuse("type(row) is not dict")
            self._body += [f"{name} = row[{self._constant(key)}]" for name, key in zip(names, keys, strict=True)]
        if tuple in map(type, values):  # whether it becomes an array depends on its values
            raise NotUniform
        self._trees = list(map(self._tree, names, values, frozen))
        self._loop = _loop(arity, len(self._constants), tuple(self._body))

    def fill(self, function: Callable[..., Any], arguments: Iterator[tuple[Any, ...]]) -> list[Any]:
        """Add results until there is no room, or one is unlike the others. Returns that one and its arguments."""
        while self.count < self._room:
            if self.count >= self._stop:
                self._move_window()
            rows = islice(arguments, self._stop - self.count)
            unlike = self._loop(self, function, rows, self.count, self._constants)
            if unlike or self.count < self._stop:
                return unlike
        return []

    def _move_window(self) -> None:
        first = self._stop
        self._stop = min(first + WINDOW_ROWS, self._room) if self._vectors else self._room
        for index, slab in self._vectors.items():
            self._constants[index] = slab[first:].reshape(-1).data

    def columns(self) -> list[Column]:
        return [_column(tree, self.count, False) for tree in self._trees]

    def values(self) -> list[Any]:
        """Row after row, frozen as the collector's general loop freezes them."""
        columns = [_frozen(tree, self.count) for tree in self._trees]
        return [value for row in zip(*columns, strict=True) for value in row]

    def _tree(self, name: str, value: Any, frozen: Any) -> Any:
        """The frozen value with a `_Leaf` for each of its leaves."""
        if (
            isinstance(frozen, FrozenRecord)
            and isinstance(value, dict | tuple)
            and not getattr(value, "__dict__", None)
        ):
            names = [f"{name}_{index}" for index in range(len(value))]
            self._unpack(name, value, names)
            fields = value.values() if isinstance(value, dict) else value
            return FrozenRecord(frozen.structure, list(map(self._tree, names, fields, frozen.fields)))
        self._leaves += 1
        if self._leaves > MOST_LEAVES:
            raise NotUniform
        self._refuse(f"type({name}) is not {self._constant(type(value))}")
        if type(value) in NUMBERS:
            return _Leaf(frozen, self._numbers(name, value))
        if isinstance(frozen, tuple | LargeArray) and (isinstance(value, np.ndarray) or is_tensor(value)):
            return _Leaf(frozen, self._arrays(name, value, frozen))
        raise NotUniform

    def _numbers(self, name: str, value: Any) -> np.ndarray:
        try:
            slab = slab_with(np.array(value, NUMBERS[type(value)]), self._room)
        except OverflowError:
            raise NotUniform from None
        self._body.append(f"{self._constant(slab.data if type(value) in (bool, int, float) else slab)}[at] = {name}")
        return slab

    def _arrays(self, name: str, value: Any, frozen: Any) -> np.ndarray:
        if type(value) is not np.ndarray:  # such as a slice of a `np.memmap`
            convert: Any = without_tensors if is_tensor(value) else np.asarray
            self._body.append(f"{name} = {self._constant(convert)}({name})")
            value = convert(value)
        slab = frozen.rows if isinstance(frozen, LargeArray) else slab_with(value, self._room)
        if type(frozen) is tuple and _suits_memoryview(value):  # which checks and copies in a third of the time
            places = self._constant(_slices(len(value), -(-self._room // WINDOW_ROWS)))
            self._vectors[len(self._constants)] = slab
            self._body.append(f"{self._constant(None)}[{places}[at]] = {name}")
        else:
            dtype, shape = self._constant(value.dtype), self._constant(value.shape)
            self._refuse(f"({name}.dtype is not {dtype} and {name}.dtype != {dtype}) or {name}.shape != {shape}")
            self._body.append(f"{self._constant(writer_of(slab))}[at] = {name}")
        return slab

    def _unpack(self, name: str, value: Any, names: list[str]) -> None:
        mapping = isinstance(value, dict)
        keys = f" or tuple({name}) != {self._constant(tuple(value))}" if mapping else ""
        self._refuse(f"type({name}) is not {self._constant(type(value))}{keys}")
        self._body.append(f"{', '.join(names)}, = {name}{'.values()' * mapping}")

    def _refuse(self, condition: str) -> None:
        self._body.append(f"if {condition}: break")

    def _constant(self, value: Any) -> str:
        self._constants.append(value)
        return f"c{len(self._constants) - 1}"


def _suits_memoryview(array: np.ndarray) -> bool:
    plain = array.dtype.char in _VIEWED_TYPES and array.dtype.isnative
    return plain and array.ndim == 1 and array.size > 0 and array.flags.c_contiguous and array.flags.aligned


@lru_cache(32)
def _slices(size: int, windows: int) -> list[slice]:
    """Each row's place in its window."""
    edges = list(range(0, size * (WINDOW_ROWS + 1), size))
    return list(map(slice, edges, edges[1:])) * windows


def _column(tree: Any, count: int, exact: bool) -> Column:
    if isinstance(tree, FrozenRecord):
        return Records(tree.structure, [_column(field, count, True) for field in tree.fields])
    rows = tree.slab[:count]
    if 2 * count < len(tree.slab) and not isinstance(tree.first, LargeArray):  # whoever keeps it would keep the rest
        rows = rows.copy()
    return as_kind(type(tree.first), rows, exact)


def _frozen(tree: Any, count: int) -> list[Any]:
    if isinstance(tree, FrozenRecord):
        fields = [_frozen(field, count) for field in tree.fields]
        return [FrozenRecord(tree.structure, list(row)) for row in zip(*fields, strict=True)]
    first, slab = tree
    if isinstance(first, LargeArray):
        return [LargeArray(slab, row) for row in range(count)]
    if type(first) is tuple:
        return [(slab[row, ...].tobytes(), *first[1:]) for row in range(count)]
    return list(slab[:count]) if isinstance(first, np.generic) else slab[:count].tolist()


@lru_cache(64)
def _loop(arity: int, constants: int, body: tuple[str, ...]) -> Callable[..., list[Any]]:
    source = _LOOP.format(
        constants=", ".join(f"c{index}" for index in range(constants)),
        given="".join(f"a{index}," for index in range(arity)),
        body=("\n" + " " * 16).join(body),
    )
    scope: dict[str, Any] = {"__name__": __name__}
    exec(source, scope)
    return scope["loop"]
