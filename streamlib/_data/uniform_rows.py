"""The collector's loop for the usual case: every row has arrays and numbers like the first's, in the same records.

A walk over each row would cost as much as the rest together. So the loop is written out for each pattern, as
`dataclasses` writes out an `__init__`. For `({"image": a large array}, a number)` it is, with names for the constants:

    for at, given in zip(rows, arguments):
        row = function(*given)
        if type(row) is not tuple or len(row) != 2: return [row, given]
        v0, v1, = row
        if type(v0) is not dict or tuple(v0) != ("image",): return [row, given]
        v0_0, = v0.values()
        if type(v0_0) is not ndarray or v0_0.dtype is not dtype or v0_0.shape != shape: return [row, given]
        if type(v1) is not int: return [row, given]
        slab[at] = v0_0; add_0(at); add_1(v1)
"""

from collections.abc import Callable, Iterable
from functools import lru_cache
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from streamlib.workers import empty

from .columns import Column, Records
from .freezing import NUMBERS, FrozenRecord, LargeArray, column_of

MOST_LEAVES = 64
SLAB_ROW_BYTES = 512  # from this size, it is cheaper to write a small array to a slab than to join its bytes


class NotUniform(Exception):
    """The first row has something that the loop does not take."""


class _Leaf(NamedTuple):
    first: Any  # frozen
    kept: list[Any]  # for each row: the number, the array's bytes, or its row in the slab
    slab: np.ndarray | None


class UniformRows:
    def __init__(self, row: Any, values: Any, frozen: list[Any], keys: tuple[str, ...], room: int) -> None:
        """From the first of up to `room` rows: as it was returned, as a value for each column, and frozen."""
        self._room = room
        self._constants: list[Any] = []
        self._checks: list[str] = []
        self._stores: list[str] = []
        self._leaves: list[_Leaf] = []
        names = [f"v{index}" for index in range(len(values))]
        if row is values:
            self._unpack("row", row, names)
        elif len(values) == 1:
            self._checks.append("v0 = row")
        else:
            self._refuse(f"type(row) is not dict or not row.keys() >= {self._constant(set(keys))}")
            self._checks.append(f"{', '.join(names)} = {self._constant(itemgetter(*keys))}(row)")
        if tuple in map(type, values):  # whether it becomes an array depends on its values
            raise NotUniform
        self._trees = list(map(self._tree, names, values, frozen))
        self._loop = _loop(len(self._constants), (*self._checks, *self._stores))

    def __len__(self) -> int:
        return len(self._leaves[0].kept)

    def fill(self, function: Callable[..., Any], arguments: Iterable[tuple[Any, ...]]) -> list[Any]:
        """Add results until there is no room, or one is unlike the others. Returns that one and its arguments."""
        return self._loop(function, arguments, range(len(self), self._room), *self._constants)

    def columns(self) -> list[Column]:
        return [_column(tree, False) for tree in self._trees]

    def values(self) -> list[Any]:
        """Row after row, frozen as the collector's general loop freezes them."""
        return [value for row in zip(*map(_frozen, self._trees), strict=True) for value in row]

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
        unlike = f"type({name}) is not {self._constant(type(value))}"
        if type(value) is np.ndarray and isinstance(frozen, tuple | LargeArray):
            unlike += f" or {name}.dtype is not {self._constant(value.dtype)}"
            unlike += f" or {name}.shape != {self._constant(value.shape)}"
        elif type(value) not in NUMBERS:
            raise NotUniform
        slab = frozen.rows if isinstance(frozen, LargeArray) else None
        if type(frozen) is tuple and value.nbytes >= SLAB_ROW_BYTES:
            slab = empty((self._room, *value.shape), value.dtype)
            slab[0] = value
        if slab is not None:
            self._stores.append(f"{self._constant(slab)}[at] = {name}")
            kept, first = "at", 0
        else:
            kept, first = (f"{name}.tobytes()", frozen[0]) if type(frozen) is tuple else (name, frozen)
        self._leaves.append(leaf := _Leaf(frozen, [first], slab))
        if len(self._leaves) > MOST_LEAVES:
            raise NotUniform
        self._refuse(unlike)
        self._stores.append(f"{self._constant(leaf.kept.append)}({kept})")
        return leaf

    def _unpack(self, name: str, value: Any, names: list[str]) -> None:
        mapping = isinstance(value, dict)
        alike = f"tuple({name}) != {self._constant(tuple(value))}" if mapping else f"len({name}) != {len(value)}"
        self._refuse(f"type({name}) is not {self._constant(type(value))} or {alike}")
        self._checks.append(f"{', '.join(names)}, = {name}{'.values()' * mapping}")

    def _refuse(self, condition: str) -> None:
        self._checks.append(f"if {condition}: return [row, given]")

    def _constant(self, value: Any) -> str:
        self._constants.append(value)
        return f"c{len(self._constants) - 1}"


def _column(tree: Any, exact: bool) -> Column:
    if isinstance(tree, FrozenRecord):
        return Records(tree.structure, [_column(field, True) for field in tree.fields])
    first, kept, slab = tree
    if slab is not None:
        return slab[: len(kept)]
    if type(first) is tuple:
        return np.ndarray((len(kept), *first[2]), first[1], bytearray().join(kept))
    return column_of(kept, exact)


def _frozen(tree: Any) -> list[Any]:
    if isinstance(tree, FrozenRecord):
        return [FrozenRecord(tree.structure, list(row)) for row in zip(*map(_frozen, tree.fields), strict=True)]
    first, kept, slab = tree
    if isinstance(first, LargeArray):
        return [LargeArray(slab, row) for row in kept]
    if slab is not None:
        kept = [slab[row, ...].tobytes() for row in kept]
    return [(data, *first[1:]) for data in kept] if type(first) is tuple else kept


@lru_cache(64)
def _loop(constants: int, body: tuple[str, ...]) -> Callable[..., list[Any]]:
    lines = [
        f"def loop(function, arguments, rows, {', '.join(f'c{index}' for index in range(constants))}):",
        "    for at, given in zip(rows, arguments):",
        *(f"        {line}" for line in ("row = function(*given)", *body)),
        "    return []",
    ]
    scope: dict[str, Any] = {"__name__": __name__}
    exec("\n".join(lines), scope)
    return scope["loop"]
