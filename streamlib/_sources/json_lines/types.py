"""The types of columns that are read from JSON: as stated, or as a sample suggests; and values into such columns."""

import array
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from streamlib._base.dtypes import from_numpy, to_numpy
from streamlib._base.errors import BadRow
from streamlib._data import numerals
from streamlib._data.columns import (
    Cells,
    Column,
    Lists,
    Nullable,
    Pickled,
    RaggedColumn,
    Records,
    Text,
    cells,
    offsets_of,
)
from streamlib._data.freezing import column_of
from streamlib._data.stack import PADDED_TEXT_BYTES
from streamlib._data.trees import ATOMS, fields_of
from streamlib._io.records import Notice
from streamlib._sources.rounding import may_round, rounded
from streamlib.workers import dumps

from .records import shown

_DTYPES: dict[type, np.dtype] = {
    bool: np.dtype(bool),
    int: np.dtype(np.int64),
    float: np.dtype(np.float64),
    str: np.dtype(str),
}
_TREE_DEPTH = 4
_NOT_NULL = bool | int | float | str | list | dict
_ACCEPTED: dict[str, Any] = {"b": bool, "i": int, "u": int, "f": int | float, "U": str, "O": _NOT_NULL}


class Type(NamedTuple):
    dtype: np.dtype  # `object` leaves each value as Python has it
    listed: bool = False  # each value is a list of them

    def __str__(self) -> str:
        """As `column_types` takes it."""
        name = "object" if self == OBJECT else repr(from_numpy(self.dtype).name.lower())
        return f"[{name}]" if self.listed else name

    def accepted(self, gaps: bool = False) -> Any:
        """The Python type, for msgspec. To it a bool is no int, and neither is 1.0. `gaps` are nulls in a list."""
        accepted = _ACCEPTED[self.dtype.kind] | None if gaps else _ACCEPTED[self.dtype.kind]
        return list[accepted] if self.listed else accepted  # type: ignore[valid-type]


OBJECT, TEXT = Type(np.dtype(object)), Type(np.dtype(str))


def stated(name: str, entry: Any) -> Type:
    """An entry of `column_types`."""
    if entry is object:
        return OBJECT
    listed = isinstance(entry, list) and len(entry) == 1
    try:
        if (dtype := to_numpy(entry[0] if listed else entry)).kind != "c":
            return Type(dtype, listed)
    except TypeError:
        pass
    raise TypeError(
        f"column_types[{name!r}] must be a type such as streamlib.float32 or 'string', one of those in a list, "
        f"as in [streamlib.int32], or object; got {entry!r}."
    )


def suggested(values: Sequence[Any]) -> Type:
    """The type of most of these values, so that a stray one is a bad row. One float makes all numbers floats."""
    types: Counter[Type] = Counter()
    for (listed, kinds), count in Counter(map(_kinds, values)).items():
        if kinds := kinds - {type(None)}:  # or else it does not tell
            kind = float if kinds == {int, float} else next(iter(kinds)) if len(kinds) == 1 else object
            types[Type(_DTYPES[kind], listed) if kind in _DTYPES else OBJECT] += count
    for listed in (False, True):
        if (floats := Type(_DTYPES[float], listed)) in types:
            types[floats] += types.pop(Type(_DTYPES[int], listed), 0)
    return types.most_common(1)[0][0] if types else OBJECT


def _kinds(value: Any) -> tuple[bool, frozenset[type]]:
    """Whether it is a list, and its Python type or those of its items."""
    return (True, frozenset(map(type, value))) if type(value) is list else (False, frozenset([type(value)]))


def to_column(name: str, kind: Type, values: list[Any]) -> Column:
    """The values are of the accepted Python type. Raises `BadRow` for the first number that the dtype cannot hold."""
    if kind == OBJECT:
        return _objects(values)
    if kind.dtype.kind == "U":
        return Cells(list(map(_strings, values))) if kind.listed else Text.of_strings(values)
    numbers = _numbers(list(chain.from_iterable(values)) if kind.listed else values, kind.dtype)
    if numbers is None:
        raise _misfit(name, kind, values)
    return RaggedColumn(numbers, offsets_of(list(map(len, values)))) if kind.listed else numbers


def _objects(values: list[Any], depth: int = 0) -> Column:
    """Objects with the same keys get a column for each, which batches many times faster. Other lists pickle faster."""
    kinds = set(map(type, values))
    if (
        kinds == {dict}
        and depth < _TREE_DEPTH
        and len(set(map(tuple, values))) == 1
        and (first := fields_of(values[0]))
    ):
        fields = zip(*map(dict.values, values), strict=True)
        return Records(first[0], [_objects(list(field), depth + 1) for field in fields])
    if depth and kinds <= ATOMS:
        return column_of(values, exact=True)
    if depth and kinds == {list} and set(map(type, items := list(chain.from_iterable(values)))) in ({int}, {float}):
        return Lists.of(column_of(items, exact=True), list(map(len, values)))
    return Pickled.of(list(map(dumps, values)))


def with_nulls(name: str, kind: Type, values: list[Any]) -> Column:
    """As `to_column`, for values that may be None. A list that holds a None stays a Python list."""
    rows = [row for row, value in enumerate(values) if value is not None]
    present = [values[row] for row in rows]
    gaps = kind.listed and any(None in value for value in present)
    try:
        column = to_column(name, kind, [[x for x in value if x is not None] for value in present] if gaps else present)
    except BadRow as bad:
        raise BadRow(rows[bad.index], str(bad)) from None
    if gaps:
        column = Cells(list(map(_with_gaps, present, cells(column))))
    return column if len(rows) == len(values) else Nullable.of(column, np.array([x is not None for x in values]))


def _with_gaps(value: list[Any], others: np.ndarray) -> Any:
    if len(others) == len(value):
        return others
    items = iter(others.tolist())
    return [None if item is None else next(items) for item in value]


def may_have_rounded(kind: Type, column: Column) -> bool:
    if kind.dtype.kind != "f" or kind.dtype.itemsize == 8:
        return False
    held = column.parts[0] if isinstance(column, Nullable) else column
    held = held.values if isinstance(held, RaggedColumn) else held
    return not isinstance(held, np.ndarray) or bool(may_round(held, kind.dtype).any())


def rounded_in(name: str, kind: Type, values: list[Any]) -> Iterator[Notice]:
    lists = [[x for x in (value or [] if kind.listed else [value]) if x is not None] for value in values]
    exact, ends = np.array(list(chain.from_iterable(lists)), float), np.cumsum(list(map(len, lists)))
    way_out = f"Pass column_types={{{name!r}: {kind._replace(dtype=_DTYPES[float])}}}."
    for notice in rounded(name, exact, numerals.to_array(exact, kind.dtype), way_out):
        yield notice._replace(at=int(ends.searchsorted(notice.at, "right")))


def _strings(strings: list[str]) -> np.ndarray:
    padded = 4 * len(strings) * max(map(len, strings), default=0)
    return np.array(strings, object if len(strings) > 1 and padded > PADDED_TEXT_BYTES else str)


def _numbers(values: list[Any], dtype: np.dtype) -> np.ndarray | None:
    """None if one of them does not fit."""
    if dtype.kind == "b":
        return np.array(values, bool)
    try:
        wide = np.asarray(array.array({"i": "q", "u": "Q", "f": "d"}[dtype.kind], values))
    except OverflowError:
        return None
    least, most = (-(2**53) + 1, 2**53 - 1) if dtype == np.float64 else numerals.limits(dtype)
    doubtful = np.flatnonzero((wide < least) | (wide > most)).tolist()
    return numerals.to_array(wide, dtype) if all(_fits(values[at], dtype) for at in doubtful) else None


def _fits(number: float, dtype: np.dtype) -> bool:
    """The narrow floats are asked for in order to round. float64 is also inferred, so it rounds no integer."""
    least, most = numerals.limits(dtype)
    if number < least or number > most:
        return abs(number) == np.inf
    return dtype != np.float64 or type(number) is float or float(number) == number


def _misfit(name: str, kind: Type, values: list[Any]) -> BadRow:
    row, number = next(
        (row, number)
        for row, value in enumerate(values)
        for number in (value if kind.listed else [value])
        if not _fits(number, kind.dtype)
    )
    wider = map(np.dtype, ["float64"] if type(number) is float else ["int64", "uint64"])
    better = next((Type(dtype, kind.listed) for dtype in wider if _fits(number, dtype)), OBJECT)
    reason = f"key {name!r} holds {shown(number)}, which does not fit {kind.dtype}."
    return BadRow(row, f"{reason} Pass column_types={{{name!r}: {better}}}.")
