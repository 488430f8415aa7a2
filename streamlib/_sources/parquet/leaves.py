"""How the fields of a Parquet schema become columns. Each is a leaf, reached through structs and lists."""

from collections.abc import Iterator
from copy import deepcopy
from functools import cache
from itertools import count
from math import prod
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import types

from streamlib._data import arrow, arrow_trees
from streamlib._data.arrow_trees import BYTES, TEXT, Blame
from streamlib._data.columns import Bytes, Cells, Column, RaggedColumn, Text, cells
from streamlib._sources.fills import WholeFill, fitted, is_sequence, with_fill

MAP, NULL = np.dtype([("map", "u8")]), np.dtype([("null", "u8")])  # stand-ins, as their values are dicts and None
UNSIZED = (TEXT, BYTES, MAP, NULL)

Faults = dict[int, str]  # why each bad row is bad
Level = int | np.ndarray  # of lists: their fixed size, or their offsets


class Leaf(NamedTuple):
    name: str  # its path, with dots
    path: tuple[str, ...]
    number: int  # among the file's columns
    dtype: np.dtype | None  # None if it cannot be delivered
    shape: tuple[int | None, ...]  # of a row: a size for each list on the way, or None where it varies
    stored: Any  # its Arrow type

    @property
    def numbers(self) -> range:
        """A map takes several of the file's columns."""
        return range(self.number, self.number + (len(arrow_trees.inner_types(self.stored)) if self.dtype == MAP else 1))

    @property
    def value_bytes(self) -> int:
        """For text and bytes, those of an offset."""
        return (self.dtype is not None and self.dtype.itemsize) or 8

    @property
    def row_bytes(self) -> int:
        """0 if they vary."""
        return 0 if self.dtype in UNSIZED else self.value_bytes * prod(size or 0 for size in self.shape)

    @property
    def kind(self) -> str:
        """Its type in words. It is part of saved states."""
        return _type_name(self.dtype) + "".join(f"[{'' if size is None else size}]" for size in self.shape)


@cache  # NumPy is slow to name a type, and this is asked for each column of each file
def _type_name(dtype: np.dtype | None) -> str:
    names: dict[Any, str] = {TEXT: "string", BYTES: "bytes", MAP: "map", NULL: "null"}
    return names.get(dtype) or str(dtype)


def leaves(schema: Any) -> list[Leaf]:
    numbers = count()

    def visit(kind: Any, path: tuple[str, ...], shape: tuple[int | None, ...]) -> Iterator[Leaf]:
        if isinstance(kind, pa.FixedShapeTensorType):
            if arrow_trees.makes_tree(kind):
                yield from visit(kind.value_type, path, (*shape, *kind.shape))
                return
        elif isinstance(kind, pa.BaseExtensionType):
            yield from visit(kind.storage_type, path, shape)
            return
        elif types.is_struct(kind):
            for field in kind:
                yield from visit(field.type, (*path, field.name), shape)
            return
        elif arrow_trees.is_list(kind):
            yield from visit(kind.value_type, path, (*shape, getattr(kind, "list_size", None)))
            return
        held = [next(numbers) for _ in arrow_trees.inner_types(kind)]
        is_map = types.is_map(kind) and arrow_trees.makes_tree(kind)
        dtype = MAP if is_map else NULL if types.is_null(kind) else arrow_trees.dtype_of(kind)
        yield Leaf(".".join(path), path, held[0], dtype, shape, kind)

    return [leaf for field in schema for leaf in visit(field.type, (field.name,), ())]


def filler(leaf: Leaf, value: Any) -> Any:
    """A value of `fill_nulls`, checked: a `WholeFill`, bytes for text, or else an array of the column's type."""
    assert leaf.dtype is not None
    if value is None:
        return WholeFill(None)
    if leaf.dtype in (MAP, NULL):
        if isinstance(value, list if leaf.shape else dict):
            return WholeFill(deepcopy(value))
    elif (array := fitted(value, leaf.dtype)) is not None:
        if not is_sequence(value):
            return value.encode() if isinstance(value, str) else value if isinstance(value, bytes) else array
        if not array.size:
            array = array.reshape(*array.shape, *[size or 0 for size in leaf.shape[array.ndim :]])
        if array.ndim == len(leaf.shape) and all(a in (None, b) for a, b in zip(leaf.shape, array.shape, strict=True)):
            return WholeFill(array)
    raise ValueError(f"fill_nulls: {value!r} does not fit column {leaf.name!r}, whose type is {leaf.kind}.")


def convert(leaf: Leaf, array: Any, fill: Any, faults: Faults) -> Column:
    """A leaf's column, from the array of its top field. Bad rows are added to `faults`, and hold nothing of use.

    The array's type may be narrower than the leaf's, and may end early in nulls.
    """
    rows = len(array)
    array, levels, nulls = _descend(leaf, array)
    fill = WholeFill(None) if fill is None and leaf.dtype == NULL else fill
    whole = isinstance(fill, WholeFill)
    absent = nulls.pop(0, None) if whole else None  # the rows that are null as a whole

    def rows_of(indices: np.ndarray, depth: int) -> list[int]:
        for level in reversed(levels[:depth]):
            indices = arrow_trees.owners(indices, level)
        return list(np.unique(indices if absent is None else indices[~absent[indices]]).tolist())

    def blame(indices: np.ndarray, reason: str, depth: int = len(levels)) -> None:
        for row in rows_of(indices, depth):
            faults.setdefault(row, f"column {leaf.name!r} {reason}")

    values = _values(array, leaf.dtype, nulls.get(len(levels)), None if whole else fill, blame)
    kept = {}
    if whole and fill.value is None:
        kept = {depth: null for depth, null in nulls.items() if rows_of(np.flatnonzero(null), depth)}
    elif whole or fill is None:
        way_out = f"Give it {'one' if whole else 'a'} value with fill_nulls={{{leaf.name!r}: ...}}, or None to keep it"
        for depth, null in nulls.items():
            blame(np.flatnonzero(null), f"holds a null. {way_out}, or leave it out of columns_list.", depth)
    column = _shaped(leaf, rows, values, levels, kept) if levels else values
    return column if absent is None else with_fill(column[np.flatnonzero(~absent)], absent, fill.value)


def _descend(leaf: Leaf, array: Any) -> tuple[Any, list[Level], dict[int, np.ndarray]]:
    """The leaf's own array, a level for each of its axes, and where there are nulls, by the number of levels above."""
    levels: list[Level] = []
    nulls: dict[int, np.ndarray] = {}
    names = iter(leaf.path[1:])
    while True:
        depth, kind, array = len(levels), array.type, arrow_trees.unwrapped(array)
        if types.is_null(array.type) and depth < len(leaf.shape):
            size = leaf.shape[depth]
            array = pa.nulls(len(array), pa.list_(pa.null(), -1 if size is None else size), arrow.pool())
        if array.null_count:
            nulls[depth] = arrow.nulls(array) | nulls.get(depth, False)
        if types.is_struct(array.type):
            array = array.field(next(names))
        elif arrow_trees.is_list(array.type):
            array, level = arrow_trees.items_of(array)  # a null list is stored as an empty one, if its size may vary
            levels += kind.shape if isinstance(kind, pa.FixedShapeTensorType) else [level]
            if isinstance(level, int) and depth in nulls:
                nulls[len(levels)] = np.repeat(nulls[depth], level)
        else:
            return array, levels, nulls


def _values(array: Any, dtype: Any, null: np.ndarray | None, fill: Any, blame: Blame) -> Column:
    if dtype in (MAP, NULL):
        return arrow_trees.to_tree(array, blame)
    if not types.is_null(array.type):
        values = arrow_trees.to_leaf(array, blame)
    elif dtype in (TEXT, BYTES):
        values = (Text if dtype == TEXT else Bytes)(np.empty(0, np.uint8), np.zeros(len(array) + 1, np.int64))
    else:
        values = np.zeros(len(array), dtype)
    if isinstance(values, np.ndarray) and values.dtype != dtype:
        values = _widened(values if null is None else np.where(null, np.zeros((), values.dtype), values), dtype, blame)
    if null is None or fill is None:
        return values
    if isinstance(values, np.ndarray):
        return np.where(null, fill, values)
    starts, sizes = np.where(null, len(values.values), values.offsets[:-1]), np.diff(values.offsets)
    joined = np.append(values.values, np.frombuffer(fill, np.uint8))
    return values.of_spans(joined, starts, np.where(null, len(fill), sizes))


def _widened(values: np.ndarray, dtype: np.dtype, blame: Blame) -> np.ndarray:
    """A finer unit of time has a shorter range."""
    if dtype.kind not in "Mm":
        return values.astype(dtype)
    factor, ticks = int(np.ones((), np.int64).view(values.dtype).astype(dtype).view(np.int64)), values.view(np.int64)
    most = np.iinfo(np.int64).max // factor
    beyond = np.flatnonzero((ticks > most) | (ticks < -most))
    blame(beyond, f"holds a time beyond the range of {dtype}, which other files have. Read this file by itself.")
    return (ticks * factor).view(dtype)


def _shaped(leaf: Leaf, rows: int, values: Column, levels: list[Level], kept: dict[int, np.ndarray]) -> Column:
    first, *inner = levels
    if kept or not isinstance(values, np.ndarray) or not all(isinstance(level, int) for level in inner):
        return _row_by_row(leaf, rows, values, levels, kept)
    if isinstance(first, int):
        return values.reshape(rows, first, *inner)
    return RaggedColumn(values.reshape(first[-1], *inner), first)


def _row_by_row(leaf: Leaf, rows: int, values: Any, levels: list[Level], kept: dict[int, np.ndarray]) -> Cells:
    """Lists of lists, of text or of maps, and lists that keep a null. Whatever is even and whole is an array."""
    is_tree = leaf.dtype in (MAP, NULL)
    items = values if isinstance(values, np.ndarray) else cells(values if is_tree else arrow_trees.to_scalars(values))
    offsets = [level if isinstance(level, int) else level.tolist() for level in levels]

    def as_array(depth: int, start: int, stop: int) -> np.ndarray | None:
        shape = []
        for level in offsets[depth:]:
            if isinstance(level, int):
                size, start, stop = level, start * level, stop * level
            else:
                edges = level[start : stop + 1]
                size, start, stop = (edges[1] - edges[0] if len(edges) > 1 else 0), edges[0], edges[-1]
                if len(edges) > 2 and edges != [start + size * number for number in range(len(edges))]:
                    return None
            shape.append(size)
            if kept and (null := kept.get(depth + len(shape))) is not None and null[start:stop].any():
                return None
        return np.array(items[start:stop], leaf.dtype).reshape(shape)  # type: ignore[index]

    def cell(depth: int, at: int) -> Any:
        if depth in kept and kept[depth][at]:
            return None
        if depth == len(levels):
            item = items[at]  # type: ignore[index]
            return item.item() if isinstance(item, np.generic) and item.dtype.kind not in "Mm" else item
        if not is_tree and (array := as_array(depth, at, at + 1)) is not None:
            return array
        level = offsets[depth]
        inner = range(at * level, (at + 1) * level) if isinstance(level, int) else range(level[at], level[at + 1])
        return [cell(depth + 1, each) for each in inner]

    return Cells([cell(0, row) for row in range(rows)])
