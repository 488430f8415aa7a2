"""The items along the first axis of a column's rows: the reverse of `collation`."""

from typing import Any

import numpy as np

from streamlib._base.errors import BadRow, BadValue

from .arrays import as_array
from .columns import Cells, Column, Lists, RaggedColumn, Records, Scalars, Text, cells, join, lengths
from .freezing import freeze
from .sparse import Ragged
from .trees import fields_of


def items_of(column: Column, name: str, inside: bool = False) -> Lists:
    """Each row as a list of its items. Those of a record are records of its fields' items.

    Raises `BadRow` for some row that has none. `inside` says that the column is a field, where text stays `str`.
    """
    if isinstance(column, Records):
        names = [f"{name}.{key}" for key in column.tag.keys]
        fields = side_by_side(column.parts, names, inside=True)
        return Lists(None, [Records(column.tag, [field.parts[0] for field in fields])], fields[0].offsets)
    if (sizes := lengths(column)) is not None:
        if isinstance(column, RaggedColumn):
            return Lists.of(_of_array(column.values, inside), sizes)
        assert isinstance(column, np.ndarray)
        return Lists.of(_of_array(column.reshape(sizes.sum(), *column.shape[2:]), inside), sizes)
    if type(column) is Lists and isinstance(items := column.parts[0], Scalars):
        return column if inside else Lists(None, items.parts, column.offsets)
    rows = []
    for row, value in enumerate(cells(column)):
        try:
            rows.append(_of_value(value, name, inside))
        except (BadRow, BadValue) as bad:
            raise BadRow(row, str(bad)) from None
    return Lists.of(join(list(filter(len, rows)) or rows[:1]), list(map(len, rows)))


def side_by_side(columns: list[Column], names: list[str] | tuple[str, ...], inside: bool = False) -> list[Lists]:
    """The items of several columns, which must have as many in each row."""
    found = [items_of(column, name, inside) for column, name in zip(columns, names, strict=True)]
    for name, other in zip(names, found, strict=True):
        for row in np.flatnonzero(other.offsets[1:] != found[0].offsets[1:])[:1].tolist():
            first, own = (np.diff(each.offsets)[row] for each in (found[0], other))
            raise BadRow(
                row, f"{names[0]!r} has {first} item(s), but {name!r} has {own}. Make them as long, or project first."
            )
    return found


def _of_value(value: Any, name: str, inside: bool) -> Column:
    if isinstance(value, list):
        return freeze(value, exact=inside)
    if isinstance(value, Ragged):
        return RaggedColumn(value.values, value.offsets)
    if record := fields_of(value):
        return items_of(Records(record[0], [Cells([field]) for field in record[1]]), name).parts[0]
    if (array := as_array(value)) is None or not array.ndim:
        shown = value.item() if isinstance(value, np.ndarray) else value
        raise BadValue(
            f"{name!r} holds {shown!r:.60}, which has no first axis. "
            "Repeat it for each item in a map, or leave it out with project."
        )
    return _of_array(array, inside)


def _of_array(array: np.ndarray, inside: bool) -> Column:
    if array.dtype.hasobject:
        return freeze(array, exact=inside)
    if array.ndim > 1:
        return array
    if array.dtype.kind == "U":  # each string gets its own width again
        text = Text.of_strings(array.tolist())
        return Scalars("python", [text]) if inside else text
    return Scalars("numpy", [array]) if inside else array
