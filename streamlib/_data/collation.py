"""The rows of any column as one batch: records are batched field by field, and their leaves stacked or padded."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np

from streamlib._base.errors import BadRow, BadValue

from .arrays import as_array, is_exact
from .columns import Cells, Column, Lists, Nested, Nullable, Pickled, RaggedColumn, Records, Scalars, cells
from .padding import Padding, was_empty_list
from .sparse import Ragged
from .stack import UNEVEN, stack
from .trees import Structure, fields_of, positional


class _BadField(BadRow):
    """Its message names the field already."""


class Collation(NamedTuple):
    """How one column is batched. Fields are named by their paths, such as "target.boxes"."""

    pads: Mapping[str, Padding] = {}  # that of a record holds for all its fields
    listed: Collection[str] = ()  # these always come as lists
    ragged: bool = False  # whether others do so where they cannot be stacked

    def leaves_dense(self, name: str) -> bool:
        """Whether the rows of a plain array are their batch already."""
        if not self.pads:
            return not self.listed
        return not self.listed and all(path == name and pad.is_free for path, pad in self.pads.items())

    def batch(self, column: Column, name: str, pad: Padding | None = None, inside: bool = False) -> Any:
        """Raises `BadRow` for the first row that does not fit. `inside` says that the column is a field."""
        pad = self.pads.get(name, pad)
        column = _as_leaf(column, inside, pad)
        values = column.items if isinstance(column, Cells) else []
        if name in self.listed or any(value is None for value in values):
            return _as_list(column)
        try:
            if found := _fields(column):
                return self._by_field(*found, name, pad)
            self._check_names(name, [])
            if pad is None and (lists := self._lists(values, name, inside)) is not None:
                return lists
            return pad.stack(column) if pad else stack(column)
        except BadRow as bad:
            if isinstance(bad, _BadField):
                raise
            if self.ragged and name not in self.pads:
                return _as_list(column)
            raise (_BadField(bad.index, f"field {name!r}: {bad}") if inside else bad) from None

    def _by_field(self, structure: Structure, fields: list[Column], name: str, pad: Padding | None) -> Any:
        names = [f"{name}.{key}" for key in structure.keys]
        self._check_names(name, names)
        batches = [
            self.batch(field, own, None if pad and _is_scalar(field) else pad, inside=True)
            for field, own in zip(fields, names, strict=True)
        ]
        return (
            dict(zip(structure.keys, batches, strict=True)) if structure.kind == "ordered" else structure.build(batches)
        )

    def _lists(self, rows: list[Any], name: str, inside: bool) -> Any:
        """Lists of arrays of several shapes, such as the crops of an image, are batched item by item."""
        if not rows or not all(type(row) is list for row in rows):
            return None
        if self.ragged:
            return rows
        if not any(isinstance(item, np.ndarray) for row in rows for item in row):
            return None
        try:
            return self._by_field(positional("list", len(rows[0])), _transposed(rows), name, None)
        except BadRow:
            if inside:
                return None
            raise

    def _check_names(self, name: str, fields: list[str]) -> None:
        for wanted in [*self.pads, *self.listed]:
            if wanted.startswith(f"{name}.") and not any(f"{wanted}.".startswith(f"{field}.") for field in fields):
                raise _BadField(0, f"there is no field {wanted!r}, as {name!r} has {fields or 'none'}.")


def _as_leaf(column: Column, inside: bool, pad: Padding | None) -> Column:
    """Records stay. A field's numbers, text and even lists become the arrays that they would be in a column."""
    if isinstance(column, Scalars) or (isinstance(column, Nullable) and len(column.parts[0]) == len(column)):
        return _as_leaf(column.parts[0], inside, pad)
    if isinstance(column, Records) and not (inside and column.tag.kind == "tuple"):
        return column
    if type(column) is Lists and isinstance(items := column.parts[0], Scalars) and len(items):
        if isinstance(numbers := items.parts[0], np.ndarray) and (inside or pad):
            return RaggedColumn(numbers, column.offsets)
    elif not isinstance(column, Nested | Cells | Pickled):
        return column
    values = list(cells(column))
    has_lists = any(type(value) is list for value in values)
    if inside:
        values = list(map(_as_value, values))
    if pad and has_lists:
        values = [_padded_list(value, pad, row) for row, value in enumerate(values)]
    return Cells(_alike(values, pad) if inside or (pad and has_lists) else values)


def _as_value(value: Any) -> Any:
    if isinstance(value, str):
        return np.array("".join(value))
    if isinstance(value, bytes | bytearray) and not isinstance(value, np.bytes_):
        return np.array(bytes(value), object)
    try:
        array = None if isinstance(value, Ragged) else as_array(value)
    except BadValue:
        return value
    return value if array is None else array


def _padded_list(value: Any, pad: Padding, row: int) -> Any:
    """A list as an array, with its inner lists padded to the longest. Any other list, such as one of dicts, stays."""
    if type(value) is not list:
        return value
    if (array := as_array(value)) is not None:
        return value if array.dtype.hasobject else array
    items = [_padded_list(item, pad, row) for item in value]
    if not all(isinstance(item, np.ndarray) for item in items):
        return value
    try:
        return Padding(None, pad.value).stack(Cells(_alike(items, None)))
    except BadRow as bad:
        raise BadRow(row, str(bad)) from None


def _alike(values: list[Any], pad: Padding | None) -> list[Any]:
    """An empty list takes the type of the others, and whole numbers beside fractions become floats if that is exact."""
    arrays = [value for value in values if isinstance(value, np.ndarray) and not was_empty_list(value)]
    dtypes = {array.dtype for array in arrays}
    floats = [dtype for dtype in dtypes if dtype.kind == "f"]
    widens = len(floats) == 1 and all(dtype.kind in "iuf" for dtype in dtypes) and len(dtypes) > 1
    widens = widens and all(is_exact(array, floats[0]) for array in arrays)
    if arrays:
        nothing = np.empty((0, *arrays[0].shape[1:]), floats[0] if widens else arrays[0].dtype)
    else:
        fill = pad and pad.value
        dtype = str if isinstance(fill, str) else object if isinstance(fill, bytes) else float
        nothing = np.empty((0,) * len((pad and pad.shape) or [0]), dtype)

    def alike(value: Any) -> Any:
        if not isinstance(value, np.ndarray):
            return value
        if was_empty_list(value):
            return nothing.copy() if value.ndim == 1 else np.empty(value.shape, nothing.dtype)
        return value.astype(floats[0], copy=False) if widens else value

    return list(map(alike, values))


def _as_list(column: Column) -> list[Any]:
    """A number or text comes as itself, and not as an array without axes."""
    return [_item(value) if isinstance(value, np.ndarray) and not value.ndim else value for value in cells(column)]


def _item(array: np.ndarray) -> Any:
    return array[()] if array.dtype.kind in "Mm" else array.item()


def _is_scalar(column: Column) -> bool:
    (first,) = cells(column[:1])
    return np.isscalar(first) or getattr(first, "ndim", 1) == 0


def _fields(column: Column) -> tuple[Structure, list[Column]] | None:
    """If its rows are records."""
    if isinstance(column, Records):
        return column.tag, column.parts
    if not isinstance(column, Cells):
        return None
    rows, first = column.items, column.items[0]
    if all(isinstance(row, Mapping) for row in rows):
        for number, row in enumerate(rows):
            if row.keys() != first.keys():
                raise BadRow(number, f"Cannot batch dicts with different keys: {list(first)} and {list(row)}. {UNEVEN}")
        return Structure("dict", tuple(first)), [Cells([row[key] for row in rows]) for key in first]
    if tuple in map(type, rows) and all(type(row) is tuple or getattr(row, "ndim", 0) for row in rows):
        return positional("tuple", len(first)), _transposed(rows)  # a tuple that was even by chance is an array
    records = [record for row in rows if (record := fields_of(row))]
    if len(records) < len(rows) or any(structure != records[0][0] for structure, _ in records):
        return None
    return records[0][0], _transposed([list(fields) for _, fields in records])


def _transposed(rows: list[Any]) -> list[Column]:
    for number, row in enumerate(rows):
        if len(row) != len(rows[0]):
            raise BadRow(number, f"Cannot batch lists or tuples of {len(rows[0])} and {len(row)} items. {UNEVEN}")
    return [Cells(list(field)) for field in zip(*rows, strict=True)]
