"""How the fields of a Parquet schema become columns. Each is a leaf, reached through structs and lists."""

from collections.abc import Iterator
from functools import cache
from itertools import count
from math import prod
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import types

from streamlib._data import arrow
from streamlib._data.columns import Bytes, Cells, Column, RaggedColumn, Text

TEXT, BYTES = np.dtype(str), np.dtype(object)

Faults = dict[int, str]  # why each bad row is bad


class Leaf(NamedTuple):
    name: str  # its path, with dots
    path: tuple[str, ...]
    number: int  # among the file's columns
    dtype: np.dtype | None  # None if it cannot be delivered
    shape: tuple[int | None, ...]  # of a row: a size for each list on the way, or None where it varies
    stored: Any  # its Arrow type

    @property
    def value_bytes(self) -> int:
        """For text and bytes, those of an offset."""
        return (self.dtype is not None and self.dtype.itemsize) or 8

    @property
    def row_bytes(self) -> int:
        """0 if they vary."""
        return 0 if self.dtype in (TEXT, BYTES) else self.value_bytes * prod(size or 0 for size in self.shape)

    @property
    def kind(self) -> str:
        """What all files must agree on. It is part of saved states."""
        return _type_name(self.dtype) + "".join(f"[{'' if size is None else size}]" for size in self.shape)


@cache  # NumPy is slow to name a type, and this is asked for each column of each file
def _type_name(dtype: np.dtype | None) -> str:
    return "string" if dtype == TEXT else "bytes" if dtype == BYTES else str(dtype)


def leaves(schema: Any) -> list[Leaf]:
    numbers = count()

    def visit(kind: Any, path: tuple[str, ...], shape: tuple[int | None, ...]) -> Iterator[Leaf]:
        if isinstance(kind, pa.FixedShapeTensorType):
            if kind.permutation in (None, list(range(len(kind.shape)))):
                yield from visit(kind.value_type, path, (*shape, *kind.shape))
                return
        elif isinstance(kind, pa.BaseExtensionType):
            yield from visit(kind.storage_type, path, shape)
            return
        elif types.is_struct(kind):
            for field in kind:
                yield from visit(field.type, (*path, field.name), shape)
            return
        elif _is_list(kind):
            yield from visit(kind.value_type, path, (*shape, getattr(kind, "list_size", None)))
            return
        held = [next(numbers) for _ in range(_width(kind))]
        yield Leaf(".".join(path), path, held[0], _dtype(kind), shape, kind)

    return [leaf for field in schema for leaf in visit(field.type, (field.name,), ())]


def _is_list(kind: Any) -> bool:
    return bool(types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind))


def _width(kind: Any) -> int:
    """How many of the file's columns hold a type."""
    kind = getattr(kind, "storage_type", kind)
    return sum(_width(kind.field(number).type) for number in range(kind.num_fields)) or 1


def _dtype(kind: Any) -> np.dtype | None:
    if types.is_dictionary(kind):
        return _dtype(kind.value_type)
    if types.is_integer(kind) or types.is_floating(kind):
        letter = "f" if types.is_floating(kind) else "i" if types.is_signed_integer(kind) else "u"
        return np.dtype(f"{letter}{kind.bit_width // 8}")
    if types.is_decimal(kind):
        return np.dtype(np.float64 if kind.scale else np.int64)
    if types.is_timestamp(kind):
        return np.dtype(f"M8[{kind.unit}]")
    if types.is_date(kind):
        return np.dtype("M8[D]" if types.is_date32(kind) else "M8[ms]")
    if types.is_duration(kind) or types.is_time(kind):
        return np.dtype(f"m8[{kind.unit}]")
    if types.is_boolean(kind):
        return np.dtype(bool)
    if str(kind) in ("string", "large_string", "string_view"):
        return TEXT
    return BYTES if str(kind) in ("binary", "large_binary", "binary_view") or types.is_fixed_size_binary(kind) else None


def filler(leaf: Leaf, value: Any) -> Any:
    """A value of `fill_nulls`, checked: bytes for text, or else an array of the column's type."""
    assert leaf.dtype is not None
    if leaf.dtype in (TEXT, BYTES):
        if isinstance(value, str if leaf.dtype == TEXT else bytes):
            return value.encode() if isinstance(value, str) else value
    elif isinstance(value, leaf.dtype.type if leaf.dtype.kind in "Mm" else Real | np.bool_):
        try:
            with np.errstate(all="raise", under="ignore"):
                cast = np.array(value).astype(leaf.dtype)
            if leaf.dtype.kind == "f" or cast == value or (leaf.dtype.kind in "Mm" and np.isnat(np.array(value))):
                return cast
        except (ArithmeticError, ValueError):
            pass
    hint = " Give one value, for null items. A null list then needs none of its own." * bool(leaf.shape)
    raise ValueError(f"fill_nulls: {value!r} does not fit column {leaf.name!r}, whose type is {leaf.kind}.{hint}")


def convert(leaf: Leaf, array: Any, fill: Any, faults: Faults) -> Column:
    """A leaf's column, from the array of its top field. Bad rows are added to `faults`, and hold nothing of use."""
    levels: list[int | np.ndarray] = []  # for each list on the way, its fixed size or its offsets
    rows, names, null = len(array), iter(leaf.path[1:]), None

    def blame(indices: Any, reason: str) -> None:
        for level in reversed(levels):
            indices = indices // level if isinstance(level, int) else level.searchsorted(indices, "right") - 1
        for row in np.unique(indices).tolist():
            faults.setdefault(row, f"column {leaf.name!r} {reason}")

    def blame_nulls(null: np.ndarray | None) -> None:
        if null is not None and fill is None:
            way_out = f"Give it a value with fill_nulls={{{leaf.name!r}: ...}}, or leave it out of columns_list."
            blame(np.flatnonzero(null), f"holds a null. {way_out}")

    while True:
        if isinstance(array, pa.ExtensionArray):
            array = array.storage
        elif types.is_dictionary(array.type):
            array = array.dictionary_decode()
        if array.null_count:
            null = arrow.nulls(array) if null is None else null | arrow.nulls(array)
        if types.is_struct(array.type):
            array = array.field(next(names))
        elif types.is_fixed_size_list(array.type):
            levels.append(size := array.type.list_size)
            array = array.values.slice(array.offset * size, len(array) * size)
            null = None if null is None else np.repeat(null, size)
        elif _is_list(array.type):
            blame_nulls(null)  # a null list is stored as an empty one
            start, offsets = arrow.offsets(array)
            levels.append(offsets)
            array, null = array.values.slice(start, offsets[-1]), None
        else:
            break
    blame_nulls(null)
    values = _values(array, leaf.dtype, null, fill, blame)
    if not leaf.shape:
        return values
    ragged = [level for level in levels if isinstance(level, np.ndarray)]
    if isinstance(values, np.ndarray) and None not in leaf.shape[1:]:
        inner: Any = leaf.shape[1:] if ragged else leaf.shape
        values = values.reshape(ragged[0][-1] if ragged else rows, *inner)
        return RaggedColumn(values, ragged[0]) if ragged else values
    return _row_by_row(leaf, rows, values, ragged, faults)


def _values(array: Any, dtype: Any, null: np.ndarray | None, fill: Any, blame: Any) -> np.ndarray | RaggedColumn:
    if dtype in (TEXT, BYTES):
        if dtype == TEXT and len(invalid := _invalid_text(array)):
            blame(invalid, "is not valid UTF-8. Store it as binary.")
            null, fill = np.isin(np.arange(len(array)), invalid) | (False if null is None else null), fill or b""
        text = arrow.to_ragged(array, Text if dtype == TEXT else Bytes)
        if null is None or fill is None:
            return text
        starts, sizes = np.where(null, len(text.values), text.offsets[:-1]), np.diff(text.offsets)
        values = np.append(text.values, np.frombuffer(fill, np.uint8))
        return text.of_spans(values, starts, np.where(null, len(fill), sizes))
    if types.is_decimal(array.type):
        array = _from_decimal(array, blame)
    numbers = arrow.to_array(array, dtype)
    return numbers if null is None or fill is None else np.where(null, fill, numbers)


def _invalid_text(array: Any) -> np.ndarray:
    """Arrow's Parquet reader does not look."""
    try:
        array.validate(full=True)
    except pa.ArrowInvalid:
        pieces = arrow.to_ragged(array, Bytes).pieces()
        return np.flatnonzero([piece.decode(errors="replace").encode() != piece for piece in pieces])
    return np.empty(0, np.int64)


def _from_decimal(array: Any, blame: Any) -> Any:
    if array.type.scale:
        return array.cast(pa.string()).cast(pa.float64())  # the direct cast may miss the nearest float
    wide = array.cast(pa.decimal256(76, 0))
    words = np.frombuffer(wide.buffers()[1], np.int64, 4 * len(wide), 32 * wide.offset).reshape(-1, 4)
    large = (words[:, 1:] != words[:, :1] >> 63).any(1) & ~arrow.nulls(wide)
    blame(np.flatnonzero(large), "holds a whole number too large for int64. Store it as a string.")
    return wide.cast(pa.int64(), safe=False)


def _row_by_row(
    leaf: Leaf, rows: int, values: np.ndarray | RaggedColumn, ragged: list[np.ndarray], faults: Faults
) -> Cells:
    """Lists of lists, and lists of text: an array for each row."""
    items = values.strings() if isinstance(values, Text) else values.pieces() if isinstance(values, Bytes) else values
    found = []
    for row in range(rows):
        start, stop, shape, offsets = row, row + 1, [], iter(ragged)
        for size in leaf.shape:
            if size is not None:
                start, stop = start * size, stop * size
            else:
                edges = next(offsets)[start : stop + 1].tolist()
                size, start, stop = (edges[1] - edges[0] if len(edges) > 1 else 0), edges[0], edges[-1]
                if edges != [start + size * number for number in range(len(edges))]:
                    reason = "holds lists of different lengths, which make no array. Leave it out of columns_list."
                    faults.setdefault(row, f"column {leaf.name!r} {reason}")
                    start, stop, shape = 0, 0, [0]
                    break
            shape.append(size)
        found.append(np.array(items[start:stop], leaf.dtype).reshape(shape))
    return Cells(found)
