"""The forms that one column of a block takes.

A column is a tree, as in Arrow. Its leaves are plain arrays (one row per index of the first axis), `RaggedColumn`s and
`Cells`. Its branches are `Records`, `Lists` and `Nullable`. All have `len`, `nbytes`, and indexing by a slice or an
array of row numbers. The form is only storage: the value of a row, its *cell*, is the same in whichever form it
travels, which is why blocks can be cut and joined anywhere.
"""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator, Sequence
from copy import copy, deepcopy
from itertools import pairwise, starmap
from typing import Any, Self, TypeAlias, cast

import numpy as np

from streamlib.workers import empty

from . import objects, sparse
from .trees import Structure, fields_of

_INT64 = ord(np.dtype(np.int64).char)
_LONG_ROW = 128  # rows of this many values are quicker to copy one by one than to index value by value
_LONG_TEXT = 4096  # bytes in a list of strings


class RaggedColumn:
    """Arrays that differ in their first axis: row i is `values[offsets[i]:offsets[i + 1]]`.

    `offsets` is int64 and runs from 0 to `len(values)`.
    """

    __slots__ = ("offsets", "values")

    def __init__(self, values: np.ndarray, offsets: np.ndarray) -> None:
        self.values = values
        self.offsets = offsets

    @classmethod
    def of(cls, pieces: Sequence[bytes], dtype: Any = np.uint8, inner: tuple[int, ...] = ()) -> Self:
        """The column whose rows are these bytes, read as arrays of shape (-1, *inner)."""
        values = np.frombuffer(bytearray().join(pieces), dtype).reshape(-1, *inner)
        sizes = np.fromiter(map(len, pieces), np.int64, len(pieces))
        return cls(values, offsets_of(sizes // _width(values)))

    @classmethod
    def of_spans(cls, values: np.ndarray, starts: np.ndarray, sizes: np.ndarray) -> Self:
        """The column whose rows are copies of these parts of an array."""
        offsets = offsets_of(sizes)
        return cls(values[np.repeat(starts - offsets[:-1], sizes) + np.arange(offsets[-1])], offsets)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, rows: slice | np.ndarray) -> Self:
        if isinstance(rows, slice):
            start, stop, _ = rows.indices(len(self))
            offsets = self.offsets[start : max(start, stop) + 1]
            return type(self)(self.values[offsets[0] : offsets[-1]], offsets - offsets[0])
        starts = self.offsets[:-1][rows]
        sizes = self.offsets[1:][rows] - starts
        if sizes.sum() > _LONG_ROW * len(sizes):
            return self.of(self.pieces(rows), self.values.dtype, self.values.shape[1:])
        return self.of_spans(self.values, starts, sizes)

    @property
    def nbytes(self) -> int:
        return self.values.nbytes + self.offsets.nbytes

    def pieces(self, rows: slice | np.ndarray = slice(None)) -> list[bytes]:
        """Each row's bytes."""
        width = _width(self.values)
        edges = zip((self.offsets[:-1][rows] * width).tolist(), (self.offsets[1:][rows] * width).tolist(), strict=True)
        if isinstance(rows, slice):
            data = self.values.tobytes()
            return [data[a:b] for a, b in edges]
        view = np.ascontiguousarray(self.values).reshape(-1).view(np.uint8).data  # a few rows of many
        return [view[a:b].tobytes() for a, b in edges]

    def cells(self) -> list[Any]:
        values = self.values
        return [values[a:b] for a, b in pairwise(self.offsets.tolist())]


class Text(RaggedColumn):
    """One string a row, as UTF-8. Its cell is a 0-d `U` array."""

    __slots__ = ()

    @classmethod
    def of_strings(cls, strings: Iterable[str]) -> Self:
        return cls.of([string.encode("utf-8", "surrogatepass") for string in strings])

    def strings(self, first: int = 0, stop: int | None = None) -> list[str]:
        offsets = self.offsets[first : None if stop is None else stop + 1]
        values, edges = np.ascontiguousarray(self.values[offsets[0] : offsets[-1]]), (offsets - offsets[0]).tolist()
        try:
            text = str(values.data, "ascii")  # then byte offsets are character offsets
        except UnicodeDecodeError as error:
            data = error.object
            return [data[a:b].decode("utf-8", "surrogatepass") for a, b in pairwise(edges)]
        return [text[a:b] for a, b in zip(edges, edges[1:], strict=False)]  # noqa: RUF007  (zip reuses its tuple)

    def cells(self) -> list[Any]:
        return list(map(np.array, self.strings()))


class Bytes(RaggedColumn):
    """One byte string a row. Its cell is a 0-d object array, because an `S` array drops trailing NULs."""

    __slots__ = ()

    def cells(self) -> list[Any]:
        return [np.array(piece, object) for piece in self.pieces()]


class Pickled(RaggedColumn):
    """Objects of any other kind, as `objects.to_bytes` gives them. Its cell is the object."""

    __slots__ = ()

    def cells(self) -> list[Any]:
        return list(map(objects.from_bytes, super().cells()))


class Sparse(RaggedColumn):
    """One `sparse.Ragged` of numbers a row. Its cell is that, made of views.

    A row is int64 words: | lists | dtype's character | rank of a value | shape of a value | offsets | values, padded |
    """

    __slots__ = ()

    @staticmethod
    def head(lists: int, dtype: np.dtype, inner: tuple[int, ...] = ()) -> list[int]:
        return [lists, ord(dtype.char), len(inner), *inner]

    @classmethod
    def row(cls, cell: sparse.Ragged) -> bytes:
        cell = sparse.Ragged(cell.values, cell.offsets)  # either may have been replaced since it was checked
        values = np.ascontiguousarray(cell.values, cell.values.dtype.char)
        head = np.array(cls.head(len(cell), values.dtype, values.shape[1:]), np.int64)
        return b"".join([head.tobytes(), cell.offsets.tobytes(), values.tobytes(), bytes(-values.nbytes % 8)])

    def cells(self) -> list[Any]:
        words, found = self.values.view(np.int64), []
        read = self.values.data.cast("q")  # gives single numbers sooner than an array does
        for at in self.offsets[:-1].tolist():
            at //= 8
            first = at + 3 + read[at + 2]
            stop = first + read[at] + 1
            if first == at + 3 and read[at + 1] == _INT64:
                values = words[stop : stop + read[stop - 1]]
            else:
                values = np.ndarray((read[stop - 1], *read[at + 3 : first]), chr(read[at + 1]), words, 8 * stop)
            found.append(sparse.unchecked(values, words[first:stop]))
        return found


class Cells:
    """Rows that have no form in common, as a list of their cells."""

    __slots__ = ("items",)

    def __init__(self, items: list[Any]) -> None:
        self.items = items

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, rows: slice | np.ndarray) -> Cells:
        return Cells(self.items[rows] if isinstance(rows, slice) else [self.items[row] for row in rows.tolist()])

    @property
    def nbytes(self) -> int:
        return sum(map(_size, self.items))

    def cells(self) -> list[Any]:
        return self.items


class Nested:
    """A column that is made of others. Columns of one class and `tag` can be joined part by part."""

    __slots__ = ("offsets", "parts", "tag")

    def __init__(self, tag: Any, parts: list[Column], offsets: np.ndarray | None = None) -> None:
        self.tag = tag
        self.parts = parts
        self.offsets = offsets  # as in a `RaggedColumn`, if a row has any number of its parts' rows

    def __len__(self) -> int:
        return len(self.parts[0]) if self.offsets is None else len(self.offsets) - 1

    def __getitem__(self, rows: slice | np.ndarray) -> Self:
        offsets = self.offsets
        if offsets is not None and isinstance(rows, slice):
            start, stop, _ = rows.indices(len(self))
            offsets = offsets[start : max(start, stop) + 1]
            rows, offsets = slice(int(offsets[0]), int(offsets[-1])), offsets - offsets[0]
        elif offsets is not None:
            starts, sizes = offsets[:-1][rows], offsets[1:][rows] - offsets[:-1][rows]
            offsets = offsets_of(sizes)
            rows = np.repeat(starts - offsets[:-1], sizes) + np.arange(offsets[-1])
        return type(self)(self.tag, [part[rows] for part in self.parts], offsets)

    @property
    def nbytes(self) -> int:
        return sum([part.nbytes for part in self.parts]) + (0 if self.offsets is None else self.offsets.nbytes)

    def cells(self) -> list[Any]:
        raise NotImplementedError


class Records(Nested):
    """Its tag is a `Structure`, and each part a field."""

    __slots__ = ()

    def cells(self) -> list[Any]:
        return list(map(self.tag.build, zip(*map(cells, self.parts), strict=True)))


class Lists(Nested):
    """Its cell is a Python list of its part's cells."""

    __slots__ = ()
    offsets: np.ndarray

    @classmethod
    def of(cls, items: Column, sizes: Sequence[int] | np.ndarray) -> Self:
        return cls(None, [items], offsets_of(sizes))

    def cells(self) -> list[Any]:
        items = list(cells(self.parts[0]))
        return [items[a:b] for a, b in pairwise(self.offsets.tolist())]


class Nullable(Lists):
    """Lists of one item or none, whose cell is that item or None. So `of` takes the present rows, and their mask."""

    __slots__ = ()

    def cells(self) -> list[Any]:
        return [items[0] if items else None for items in super().cells()]


class Scalars(Nested):
    """Numbers, text or bytes inside a tree. Its cell is not an array but a "python" or "numpy" scalar, by its tag."""

    __slots__ = ()

    def cells(self) -> list[Any]:
        (leaf,) = self.parts
        if isinstance(leaf, RaggedColumn):
            return leaf.strings() if isinstance(leaf, Text) else leaf.pieces()
        assert isinstance(leaf, np.ndarray)
        return leaf.tolist() if self.tag == "python" else list(leaf)


Column: TypeAlias = np.ndarray | RaggedColumn | Cells | Nested
Composite: TypeAlias = RaggedColumn | Cells | Nested


def offsets_of(sizes: Sequence[int] | np.ndarray) -> np.ndarray:
    offsets = np.zeros(len(sizes) + 1, np.int64)
    np.cumsum(sizes, out=offsets[1:])
    return offsets


def cells(column: Column) -> Iterable[Any]:
    """Each row's value, as user code and the trainer receive it."""
    if not isinstance(column, np.ndarray):
        return column.cells()
    return column if column.ndim > 1 else [column[row, ...] for row in range(len(column))]


def lazy_cells(column: Column) -> Iterable[Any]:
    """As `cells`, but long lists of text are made one by one, so that each reuses the memory of the one before."""
    if type(column) is Lists and isinstance(items := column.parts[0], Scalars):
        (text,) = items.parts
        if isinstance(text, Text) and len(text.values) > _LONG_TEXT * len(column):
            return starmap(text.strings, pairwise(column.offsets.tolist()))
    return cells(column)


def take(column: Column, rows: np.ndarray) -> Column:
    """`column[rows]`, written straight into the ring."""
    if not isinstance(column, np.ndarray) or not column.flags.c_contiguous:  # np.take would copy all of it first
        return column[rows]
    return np.take(column, rows, 0, empty((len(rows), *column.shape[1:]), column.dtype), mode="clip")


def tightened(items: list[Any], row_bytes: int) -> Column:
    """Cells as one column of values and offsets, if they can be that, and their mean size is at most this."""
    if items and all(type(item) is np.ndarray and item.ndim for item in items):
        dtype, inner, sizes = items[0].dtype, items[0].shape[1:], list(map(len, items))
        alike = dtype.kind in "biufc" and all(item.dtype == dtype and item.shape[1:] == inner for item in items)
        if alike and 0 < sum(sizes) * _width(items[0]) <= row_bytes * len(items):
            return RaggedColumn(np.concatenate(items, dtype=dtype), offsets_of(sizes))
    return Cells(items)


def unshared(column: Column) -> Column:
    """Rows that have been taken by their numbers are copies, except for `Cells`. This copies those too."""
    if isinstance(column, Nested):
        return type(column)(column.tag, list(map(unshared, column.parts)), column.offsets)
    return Cells(list(map(_copied, column.items))) if isinstance(column, Cells) else column


def _copied(cell: Any) -> Any:
    return cell.copy("K") if type(cell) is np.ndarray and not cell.dtype.hasobject else deepcopy(cell)


def owned(column: Column) -> Column:
    """A copy, made in the ring, of a column that is a view of a file or a table. `Cells` stay as they are."""
    if isinstance(column, np.ndarray):
        own = empty(column.shape, column.dtype)
        own[...] = column
        return own
    if isinstance(column, Nested):
        return type(column)(column.tag, list(map(owned, column.parts)), copy(column.offsets))
    if isinstance(column, Cells):
        return column
    return type(column)(cast(np.ndarray, owned(column.values)), column.offsets.copy())


def evened(column: Column) -> Column:
    """Arrays that happen to have one length as a dense column, whose batches are views."""
    if type(column) is RaggedColumn and len(column) and not np.ptp(np.diff(column.offsets)):
        return column.values.reshape(len(column), column.offsets[1], *column.values.shape[1:])
    return column


def lengths(column: Column, rows: slice | np.ndarray = slice(None)) -> np.ndarray | None:
    """The size of these rows' first axis, if the column's form tells it."""
    if type(column) is RaggedColumn:
        return column.offsets[1:][rows] - column.offsets[:-1][rows]
    if isinstance(column, np.ndarray) and column.ndim > 1:
        return np.full(len(range(len(column))[rows] if isinstance(rows, slice) else rows), column.shape[1], np.int64)
    return None


def groups(homes: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Each number that occurs, such as that of the chunk which holds a row, with the places where it does."""
    order = np.argsort(homes, kind="stable")
    edges = np.flatnonzero(np.diff(homes[order], prepend=-1, append=-1)).tolist()
    return zip(homes[order[edges[:-1]]].tolist(), (order[a:b] for a, b in pairwise(edges)), strict=True)


def ungrouped(found: list[tuple[int, np.ndarray]]) -> np.ndarray:
    """The indices that put the rows of these `groups`, end to end, back into their first order."""
    return np.argsort(np.concatenate([group for _, group in found]))


def form(column: Column) -> tuple[Any, ...]:
    """What two columns must share to be joined as they are."""
    if isinstance(column, Cells):
        return (Cells,)
    if isinstance(column, Nested):
        return type(column), column.tag, form(column.parts[0]) if isinstance(column, Scalars) else None
    values = column.values if isinstance(column, RaggedColumn) else column
    return type(column), values.dtype, values.shape[1:]


def join(parts: Sequence[Any]) -> Column:
    """Columns end to end."""
    first = parts[0]
    if len(parts) == 1:
        return first
    if isinstance(first, Cells) or len(set(map(form, parts))) > 1:
        return Cells([cell for part in parts for cell in cells(part)])
    if isinstance(first, Nested):
        inner = zip(*[part.parts for part in parts], strict=True)
        joined = [join(list(filter(len, same)) or same[:1]) for same in inner]
        offsets = None if first.offsets is None else offsets_of(np.concatenate([np.diff(p.offsets) for p in parts]))
        return type(first)(first.tag, joined, offsets)
    if isinstance(first, RaggedColumn):
        sizes = np.concatenate([np.diff(part.offsets) for part in parts])
        return type(first)(_concatenate([part.values for part in parts]), offsets_of(sizes))
    return _concatenate(parts)


def _concatenate(arrays: Sequence[np.ndarray]) -> np.ndarray:
    return np.concatenate(arrays, out=empty((sum(map(len, arrays)), *arrays[0].shape[1:]), arrays[0].dtype))


def _width(values: np.ndarray) -> int:
    """Bytes per index of the first axis."""
    return values.itemsize * int(np.prod(values.shape[1:])) if values.ndim > 1 else values.itemsize


def _size(cell: Any) -> int:
    if isinstance(cell, dict | list | tuple):
        return sum(map(_size, cell.values() if isinstance(cell, dict) else cell))
    if isinstance(cell, sparse.Ragged):
        return cell.values.nbytes + cell.offsets.nbytes
    if isinstance(cell, np.ndarray):
        return sum(map(_size, cell.flat)) if cell.dtype == object else cell.nbytes
    if record := fields_of(cell):
        return sum(map(_size, record[1]))
    return cell.nbytes if isinstance(cell, Composite) else sys.getsizeof(cell)


# Caches hold packed columns, so these names are a stored format.
_KINDS: dict[str, Any] = {
    "ragged": RaggedColumn, "text": Text, "bytes": Bytes, "pickled": Pickled, "sparse": Sparse, "records": Records,
    "lists": Lists, "nullable": Nullable, "scalars": Scalars,
}  # fmt: skip
_NAMES = {kind: name for name, kind in _KINDS.items()}


def pack(column: Column) -> Any:
    """A column as the lists and arrays that a ring carries."""
    if isinstance(column, np.ndarray):
        return column
    if isinstance(column, RaggedColumn):
        return [_NAMES[type(column)], column.values, column.offsets]
    if isinstance(column, Nested):
        tag = column.tag.pack() if isinstance(column, Records) else column.tag
        return [_NAMES[type(column)], tag, list(map(pack, column.parts)), column.offsets]
    inner = {row: pack(item) for row, item in enumerate(column.items) if isinstance(item, Composite)}
    return ["cells", [None if row in inner else item for row, item in enumerate(column.items)], inner]


def unpack(packed: Any) -> Column:
    if isinstance(packed, np.ndarray):
        return packed
    name, *parts = packed
    if name == "cells":
        items, inner = parts
        return Cells(
            [unpack(inner[row]) if row in inner else item for row, item in enumerate(items)] if inner else items
        )
    if not issubclass(kind := _KINDS[name], Nested):
        return kind(*parts)
    tag, inner, offsets = parts
    return kind(Structure.unpack(tag) if kind is Records else tag, list(map(unpack, inner)), offsets)
