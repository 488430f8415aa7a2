"""The collector's loop for the usual case: every row has small arrays and numbers of the same kinds as the first.

A loop over the columns of each row would cost as much as the rest together. So the loop is written out for each pattern
of columns, as `dataclasses` writes out an `__init__`. For an array and a number it is:

    def loop(function, arguments, form, pick, kind0, dtype0, shape0, add0, kind1, dtype1, shape1, add1):
        for given in arguments:
            row = function(*given)
            if type(row) is not form or len(row) != 2:
                return [row, given]
            value0, value1, = row
            if type(value0) is not kind0 or value0.dtype is not dtype0 or value0.shape != shape0 or ...:
                return [row, given]
            add0(value0.tobytes()); add1(value1)
        return []
"""

from collections.abc import Callable, Iterable
from functools import lru_cache
from operator import itemgetter
from typing import Any

import numpy as np

from .columns import Column

MOST_COLUMNS = 64


class UniformRows:
    """Rows like the one that it is made from, column by column. That row is its first."""

    def __init__(self, row: Any, values: Any, keys: tuple[str, ...]) -> None:
        self._lists: list[list[Any]] = [[] for _ in values]
        self._kinds: list[tuple[Any, ...]] = [
            (type(value), getattr(value, "dtype", None), getattr(value, "shape", ())) for value in values
        ]
        layout = "sequence" if row is values else "single" if len(values) == 1 else "mapping"
        self._loop = _loop(tuple(type(value) is np.ndarray for value in values), layout)
        adders = [each.append for each in self._lists]
        self._expected = [
            type(row),
            itemgetter(*keys) if layout == "mapping" else None,
            *(part for kind, add in zip(self._kinds, adders, strict=True) for part in (*kind, add)),
        ]
        for add, value in zip(adders, values, strict=True):
            add(value.tobytes() if type(value) is np.ndarray else value)

    def __len__(self) -> int:
        return len(self._lists[0])

    def fill(self, function: Callable[..., Any], arguments: Iterable[tuple[Any, ...]]) -> list[Any]:
        """Add results until one is unlike the others. Returns that one and its arguments, if any."""
        return self._loop(function, arguments, *self._expected)

    def columns(self, of_numbers: Callable[[list[Any]], Column]) -> list[Column]:
        return [
            np.ndarray((len(values), *shape), dtype, bytearray().join(values))
            if kind is np.ndarray
            else of_numbers(values)
            for (kind, dtype, shape), values in zip(self._kinds, self._lists, strict=True)
        ]

    def values(self) -> list[Any]:
        """Row after row, frozen as the collector's general loop freezes them."""
        frozen = [
            [(data, dtype, shape) for data in values] if kind is np.ndarray else values
            for (kind, dtype, shape), values in zip(self._kinds, self._lists, strict=True)
        ]
        return [value for row in zip(*frozen, strict=True) for value in row]


@lru_cache(64)
def _loop(arrays: tuple[bool, ...], layout: str) -> Callable[..., list[Any]]:
    indices = range(len(arrays))
    unlike = [
        f"type(value{n}) is not kind{n}"
        + f" or value{n}.dtype is not dtype{n} or value{n}.shape != shape{n}" * arrays[n]
        for n in indices
    ]
    names = "".join(f"value{n}, " for n in indices)
    unpack = {
        "single": "value0 = row",
        "sequence": f"""if type(row) is not form or len(row) != {len(arrays)}:
            return [row, given]
        {names} = row""",
        "mapping": f"""if type(row) is not dict:
            return [row, given]
        try:
            {names} = pick(row)
        except KeyError:
            return [row, given]""",
    }
    source = f"""
def loop(function, arguments, form, pick, {", ".join(f"kind{n}, dtype{n}, shape{n}, add{n}" for n in indices)}):
    for given in arguments:
        row = function(*given)
        {unpack[layout]}
        if {" or ".join(unlike)}:
            return [row, given]
        {"; ".join(f"add{n}(value{n}{'.tobytes()' * arrays[n]})" for n in indices)}
    return []
"""
    scope: dict[str, Any] = {"__name__": __name__}
    exec(source, scope)
    return scope["loop"]
