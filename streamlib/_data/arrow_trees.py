"""Arrow's types and nested arrays as columns. This imports pyarrow, so import it late."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute  # for casts, now, so that forked workers inherit it
from pyarrow import types

from . import arrow
from .columns import Bytes, Cells, Column, Lists, Nullable, RaggedColumn, Records, Scalars, Text, cells
from .trees import Structure

TEXT, BYTES = np.dtype(str), np.dtype(object)

Blame = Callable[[np.ndarray, str], None]  # takes the indices of bad values, and what is wrong with them


def dtype_of(kind: Any) -> np.dtype | None:
    """Of a type of single values. None for any other."""
    if types.is_dictionary(kind):
        return dtype_of(kind.value_type)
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


def is_list(kind: Any) -> bool:
    return bool(types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind))


def inner_types(kind: Any) -> list[Any]:
    """The types without parts that a type is made of, in order."""
    kind = getattr(kind, "storage_type", kind)
    return [inner for at in range(kind.num_fields) for inner in inner_types(kind.field(at).type)] or [kind]


def makes_tree(kind: Any) -> bool:
    """Whether `to_tree` takes arrays of this type."""
    if getattr(kind, "permutation", None) and kind.permutation != sorted(kind.permutation):
        return False
    kind = getattr(kind, "storage_type", kind)
    if types.is_map(kind):
        return dtype_of(getattr(kind.key_type, "storage_type", kind.key_type)) is not None and makes_tree(
            kind.item_type
        )
    if types.is_struct(kind):
        return 0 < len({field.name for field in kind}) == kind.num_fields and all(makes_tree(f.type) for f in kind)
    return makes_tree(kind.value_type) if is_list(kind) else types.is_null(kind) or dtype_of(kind) is not None


def unwrapped(array: Any) -> Any:
    """An extension type's storage, and a dictionary's values."""
    array = array.storage if isinstance(array, pa.ExtensionArray) else array
    return array.dictionary_decode() if types.is_dictionary(array.type) else array


def items_of(array: Any) -> tuple[Any, int | np.ndarray]:
    """The items of lists or maps, end to end, and the lists' fixed size or their offsets."""
    if types.is_fixed_size_list(array.type):
        size = array.type.list_size
        return array.values.slice(array.offset * size, len(array) * size), size
    start, offsets = arrow.offsets(array)
    return array.values.slice(start, offsets[-1]), offsets


def owners(indices: np.ndarray, level: int | np.ndarray) -> np.ndarray:
    """The lists that hold these items, by the lists' fixed size or their offsets."""
    return indices // level if isinstance(level, int) else level.searchsorted(indices, "right") - 1


def to_leaf(array: Any, blame: Blame) -> np.ndarray | RaggedColumn:
    """An array of single values. A null's value is arbitrary, and so is one that is blamed."""
    dtype = dtype_of(array.type)
    assert dtype is not None
    if dtype not in (TEXT, BYTES):
        return arrow.to_array(_from_decimal(array, blame) if types.is_decimal(array.type) else array, dtype)
    text = arrow.to_ragged(array, Text if dtype == TEXT else Bytes)
    if dtype == TEXT and not _is_valid(array):
        invalid = np.array([piece.decode(errors="replace").encode() != piece for piece in text.pieces()])
        blame(np.flatnonzero(invalid), "is not valid UTF-8. Store it as binary.")
        return text.of_spans(text.values, text.offsets[:-1], np.where(invalid, 0, np.diff(text.offsets)))
    return text


def to_tree(array: Any, blame: Blame) -> Column:
    """The column whose cells are the array's Python values: dicts for structs and maps, lists, and None for nulls.

    Times and uint64 are NumPy's scalars, and other single values are converted as by `to_leaf`.
    """
    array = unwrapped(array)
    present = ~arrow.nulls(array)
    if not present.any():
        return Nullable.of(np.empty(0), present)
    if not array.null_count:
        return _tree(array, blame)
    column = _tree(array, lambda indices, reason: blame(indices[present[indices]], reason))
    return Nullable.of(column[np.flatnonzero(present)], present)


def to_scalars(leaf: np.ndarray | RaggedColumn) -> Scalars:
    """As `freeze` would store them, so that a batch of them has one type in whichever form they have travelled."""
    if isinstance(leaf, RaggedColumn) or leaf.dtype.kind == "b":
        return Scalars("python", [leaf])
    if leaf.dtype.kind in "Mm" or leaf.dtype == np.uint64:
        return Scalars("numpy", [leaf])
    return Scalars("python", [leaf.astype(np.float64 if leaf.dtype.kind == "f" else np.int64, copy=False)])


def _tree(array: Any, blame: Blame) -> Column:
    kind = array.type
    if types.is_struct(kind):
        fields = [to_tree(array.field(at), blame) for at in range(kind.num_fields)]
        return Records(Structure("dict", tuple(field.name for field in kind)), fields)
    if not is_list(kind) and not types.is_map(kind):
        return to_scalars(to_leaf(array, blame))
    items, level = items_of(array)
    offsets = np.arange(len(array) + 1) * level if isinstance(level, int) else level

    def blame_owners(indices: np.ndarray, reason: str) -> None:
        blame(owners(indices, level), reason)

    if is_list(kind):
        return Lists(None, [to_tree(items, blame_owners)], offsets)
    keys, values = (list(cells(to_tree(items.field(at), blame_owners))) for at in (0, 1))
    maps = [dict(zip(keys[a:b], values[a:b], strict=True)) for a, b in pairwise(offsets.tolist())]
    for row in np.flatnonzero(np.diff(offsets) != list(map(len, maps))).tolist():
        own = keys[offsets[row] : offsets[row + 1]]
        twice = next(key for key, kept in zip(own, [*maps[row], None], strict=False) if key is not kept)
        blame(np.array([row]), f"holds a map with the key {twice!r} twice. Store such pairs as a list of structs.")
    return Cells(maps)


def _is_valid(text: Any) -> bool:
    """Arrow's Parquet reader does not look."""
    try:
        text.validate(full=True)
    except pa.ArrowInvalid:
        return False
    return True


def _from_decimal(array: Any, blame: Blame) -> Any:
    if array.type.scale:
        return array.cast(pa.string()).cast(pa.float64())  # the direct cast may miss the nearest float
    wide = array.cast(pa.decimal256(76, 0))
    words = np.frombuffer(wide.buffers()[1], np.int64, 4 * len(wide), 32 * wide.offset).reshape(-1, 4)
    large = (words[:, 1:] != words[:, :1] >> 63).any(1) & ~arrow.nulls(wide)
    blame(np.flatnonzero(large), "holds a whole number too large for int64. Store it as a string.")
    return wide.cast(pa.int64(), safe=False)
