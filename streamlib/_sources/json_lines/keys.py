"""The keys that become columns: their fills, the decoder that they make, and their values in decoded rows."""

import json
from contextlib import suppress
from enum import Enum, auto
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np

from streamlib._base.errors import BadRow

from .records import Decode
from .types import Type, to_column


class Fill(Enum):
    NONE = auto()  # the null is kept


class Key(NamedTuple):
    name: str
    path: tuple[str, ...]  # the keys that lead to it
    type: Type
    fill: Any  # None for no fill, and `Fill.NONE` for the user's None
    or_flat: bool = False  # the sample cannot tell whether the dots are part of the key, so both are looked for

    @property
    def fills_gaps(self) -> bool:
        """Whether the fill stands for a null inside a list. A null in place of the list is then an empty one."""
        return self.type.listed and self.fill is not None and type(self.fill) is not list

    def accepted(self) -> Any:
        return self.type.accepted(self.fills_gaps)


def plain_fill(name: str, fill: Any) -> Any:
    """An entry of `fill_nulls`, as if it had been read from a file."""
    if fill is None:
        return Fill.NONE
    with suppress(TypeError, ValueError):
        return json.loads(json.dumps(fill.tolist() if isinstance(fill, np.ndarray | np.generic) else fill))
    raise TypeError(f"fill_nulls[{name!r}] must be a number, a bool, a str, a list, a dict or None, got {fill!r}.")


def checked(key: Key) -> Key:
    if key.fill is Fill.NONE:
        return key
    value = [key.fill] if key.fills_gaps else key.fill
    with suppress(BadRow):
        if value is None or (is_of(key, value) and len(to_column(key.name, key.type, [value]))):
            return key
    raise ValueError(f"fill_nulls[{key.name!r}] is {key.fill!r}, which does not fit the column's type, {key.type}.")


def is_of(key: Key, value: Any) -> bool:
    import msgspec

    try:
        msgspec.convert(value, key.accepted())
    except msgspec.ValidationError:
        return False
    return True


def value_at(value: Any, path: tuple[str, ...]) -> Any:
    for name in path:
        value = value.get(name) if type(value) is dict else None
    return value


def _attribute(name: str) -> str:
    """A JSON key need not be an identifier."""
    return "_" + name.encode(errors="surrogatepass").hex()


def is_odd(name: str) -> bool:
    """msgspec has no field for such a key."""
    return any(char in '"\\' or char < " " for char in name)


def row_type(keys: list[Key], depth: int, others: tuple[str, ...] | None = None) -> Any:
    """The type of an object that holds these keys. Other keys' values are checked for syntax, and never built.

    With `others`, it refuses any other keys than those.
    """
    import msgspec

    groups: dict[str, list[Key]] = {}
    for key in keys:
        groups.setdefault(key.path[depth], []).append(key)
    fields: list[Any] = []
    for name, group in groups.items():
        whole = [key for key in group if len(key.path) == depth + 1]
        if whole and len(group) > 1:
            raise ValueError(f"columns_list names both {whole[0].name!r} and a key inside it. Keep one of the two.")
        kind = whole[0].accepted() if whole else row_type(group, depth + 1)
        optional = all(key.fill is not None for key in group)
        fields.append((_attribute(name), kind | None, None) if optional else (_attribute(name), kind))
    if odd := list(filter(is_odd, groups)):
        raise ValueError(
            f"The key {odd[0]!r} holds a quote, backslash or control character: leave it out of columns_list."
        )
    fields += [(_attribute(name), Any, None) for name in others or ()]
    rename = {_attribute(name): name for name in (*groups, *(others or ()))}
    closed = others is not None
    return msgspec.defstruct("Row", fields, kw_only=True, gc=False, rename=rename, forbid_unknown_fields=closed)


def decoder(kind: Any) -> Decode:
    import msgspec

    strict = msgspec.json.Decoder(kind).decode

    def decode(record: bytes) -> Any:
        """NaN and Infinity are not JSON, but Python writes them."""
        try:
            return strict(record)
        except msgspec.DecodeError as error:
            if b"NaN" not in record and b"Infinity" not in record:
                raise
            try:
                value = json.loads(record, parse_float=msgspec.json.decode)  # which refuses 1e999
            except ValueError:
                raise error from None
            return msgspec.convert(value, kind)

    return decode


def _attributes(rows: list[Any], path: tuple[str, ...]) -> list[Any]:
    for name in path:
        rows = list(map(getattr, rows, repeat(_attribute(name)), repeat(None)))
    return rows


def values_of(records: list[Any], key: Key) -> list[Any]:
    rows = _attributes(records, key.path)
    if key.or_flat:
        rows = [flat if row is None else row for row, flat in zip(rows, _attributes(records, (key.name,)), strict=True)]
    return filled(key, rows)


def filled(key: Key, rows: list[Any]) -> list[Any]:
    if key.fill is Fill.NONE:
        return rows
    if key.fills_gaps:
        return [
            [key.fill if each is None else each for each in row] if row and None in row else row or [] for row in rows
        ]
    return rows if key.fill is None else [key.fill if value is None else value for value in rows]
