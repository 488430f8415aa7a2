"""A column as the bytes of a cache's field, and back. The forms are a stored format, which the manual describes."""

import sys
from base64 import b64decode, b64encode
from collections.abc import Sequence
from functools import partial
from math import prod
from typing import Any, NamedTuple

import msgpack
import numpy as np

from streamlib._data import columns, objects
from streamlib._data.columns import Bytes, Cells, Column, Nested, Pickled, RaggedColumn, Sparse, Text, offsets_of
from streamlib.workers import dumps, loads

_BYTE_STRINGS: dict[str, type[RaggedColumn]] = {"text": Text, "bytes": Bytes, "pickled": Pickled, "sparse": Sparse}
_ARRAY, _PICKLE, _ARRAY_AT = 1, 2, 3
_ALIGNMENT = 16

_packb = partial(msgpack.packb, strict_types=True, unicode_errors="surrogatepass")
_unpackb = partial(msgpack.unpackb, strict_map_key=False, unicode_errors="surrogatepass")


class Raw(NamedTuple):
    """A column as bytes."""

    form: list[Any]  # ["scalars", dtype], ["arrays", dtype, shape after the first axis], ["cells"], ["text"]...
    sizes: np.ndarray  # of each row
    data: bytes  # a copy, as the user may write to the rows before they are stored
    tree: Column | None = None  # likewise, in place of `data`. Its bytes are made for a whole part at once

    @property
    def nbytes(self) -> int:
        return self.sizes.nbytes + (len(self.data) if self.tree is None else self.tree.nbytes)


def field_of(raws: Sequence[Raw]) -> tuple[np.ndarray, np.ndarray]:
    """The offsets and data of one part. All the bytes of a tree lie in its first row."""
    sizes = np.concatenate([raw.sizes for raw in raws])
    if raws[0].tree is None:
        return offsets_of(sizes), np.frombuffer(b"".join([raw.data for raw in raws]), np.uint8)
    sizes[0] = len(data := _tree_bytes(columns.join([raw.tree for raw in raws])))
    return offsets_of(sizes), np.frombuffer(data, np.uint8)


def _tree_bytes(column: Column) -> bytearray:
    """| array | array | ... | the packed column, which points at its arrays | the offset of that |"""
    data = bytearray()

    def extension(value: Any) -> msgpack.ExtType:
        if type(value) is not np.ndarray or value.dtype.hasobject:
            return _extension(value)
        pointer = msgpack.packb([_name(value.dtype), value.shape, len(data)])
        data.extend(value.tobytes() + bytes(-value.nbytes % _ALIGNMENT))
        return msgpack.ExtType(_ARRAY_AT, pointer)

    packed = _packb(columns.pack(column), default=extension)
    return data + packed + len(data).to_bytes(8, "little")


def _tree(data: np.ndarray) -> Column:
    def from_extension(code: int, content: bytes) -> Any:
        if code != _ARRAY_AT:
            return _from_extension(code, content)
        name, shape, offset = msgpack.unpackb(content)
        return np.ndarray(shape, _dtype(name), data, offset)

    return columns.unpack(_unpackb(data[int.from_bytes(data[-8:].data, "little") : -8].data, ext_hook=from_extension))


def to_raw(column: Column) -> Raw:
    """Rows of one length have the same form as rows of many, so that they can share a part."""
    if isinstance(column, Cells):  # long arrays come so, and in the form of arrays they tell their lengths
        column = columns.tightened(column.items, sys.maxsize)
    if isinstance(column, Nested):
        return Raw(["tree"], np.zeros(len(column), np.int64), b"", copy_of(column))
    for name, kind in _BYTE_STRINGS.items():
        if type(column) is kind:
            return Raw([name], np.diff(column.offsets), column.values.tobytes())
    if isinstance(column, RaggedColumn) and _flat(values := column.values, 1):
        sizes = np.diff(column.offsets) * values.itemsize * prod(values.shape[1:])
        return Raw(["arrays", _name(values.dtype), list(values.shape[1:])], sizes, values.tobytes())
    if isinstance(column, np.ndarray) and _flat(column, 2):
        name = _name(column.dtype)
        form = ["arrays", name, list(column.shape[2:])] if column.ndim > 1 else ["scalars", name]
        return Raw(form, np.full(len(column), column.nbytes // len(column)), column.tobytes())
    packed = [_packb(cell, default=_extension) for cell in columns.cells(column)]
    return Raw(["cells"], np.fromiter(map(len, packed), np.int64), b"".join(packed))


def _flat(array: np.ndarray, axis: int) -> bool:
    """Whether bytes can stand for it, and tell the size of the axis before this one."""
    return not array.dtype.hasobject and array.itemsize * prod(array.shape[axis:]) > 0


def item_bytes(form: list[Any]) -> int:
    """Of one index of a row's first axis, or 0 unless the rows are arrays."""
    return _dtype(form[1]).itemsize * prod(form[2]) if form[0] == "arrays" else 0


def scalar_bytes(form: list[Any]) -> int:
    """Of a row, or 0 unless the rows are scalars."""
    return _dtype(form[1]).itemsize if form[0] == "scalars" else 0


def view_of(form: list[Any], offsets: np.ndarray, data: np.ndarray) -> Column:
    kind, *details = form
    if kind == "tree":
        return _tree(data)
    if kind == "scalars":
        return data.view(_dtype(details[0]))
    if kind != "arrays":
        return _BYTE_STRINGS.get(kind, _Packed)(data, offsets)
    dtype, inner = _dtype(details[0]), details[1]
    offsets = offsets // item_bytes(form)
    values = np.ndarray((offsets[-1], *inner), dtype, data)
    return columns.evened(RaggedColumn(values, offsets))


class _Packed(RaggedColumn):
    """Cells as they are stored, so that only those that are wanted need be unpacked."""

    __slots__ = ()

    def cells(self) -> list[Any]:
        return [_unpackb(piece, ext_hook=_from_extension) for piece in self.pieces()]


def opened(column: Column) -> Column:
    """Rows that have been taken from a view by their numbers, as copies."""
    return Cells(column.cells()) if isinstance(column, _Packed) else columns.unshared(column)


def copy_of(column: Column) -> Column:
    return opened(column if isinstance(column, _Packed) else columns.owned(column))


def _extension(value: Any) -> msgpack.ExtType:
    if type(value) is np.ndarray and not value.dtype.hasobject:
        return msgpack.ExtType(_ARRAY, msgpack.packb([_name(value.dtype), value.shape, value.tobytes()]))
    return msgpack.ExtType(_PICKLE, objects.to_bytes(value))


def _from_extension(code: int, data: bytes) -> Any:
    if code == _PICKLE:
        return objects.from_bytes(np.frombuffer(data, np.uint8))
    name, shape, values = msgpack.unpackb(data)
    return np.ndarray(shape, _dtype(name), bytearray(values))


def _name(dtype: np.dtype) -> str:
    plain = np.dtype(dtype.str) == dtype and not dtype.metadata
    return dtype.str if plain else "pickle:" + b64encode(dumps(dtype)).decode()


def _dtype(name: str) -> np.dtype:
    return loads(b64decode(name.removeprefix("pickle:"))) if name.startswith("pickle:") else np.dtype(name)
