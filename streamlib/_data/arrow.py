"""Columns to and from Arrow.

pyarrow is slow to import, so only `load` and the functions that need it do so. Everything here goes through raw
buffers, because `pyarrow.array` and `Array.to_numpy` import pandas wherever it is installed.
"""

from typing import Any, TypeVar

import numpy as np

from .columns import RaggedColumn, Text

AnyRagged = TypeVar("AnyRagged", bound=RaggedColumn)


def load() -> None:
    """Import pyarrow now, so that forked workers inherit it."""
    import pyarrow.compute
    import pyarrow.csv  # noqa: F401


def pool() -> Any:
    """The C library's allocator. Arrow's own reserves a gigabyte of address space in each process."""
    import pyarrow as pa

    return pa.system_memory_pool()


def from_text(text: RaggedColumn, present: np.ndarray | None = None) -> Any:
    """A `large_string` array over the column's memory, null where `present` is false."""
    import pyarrow as pa

    bitmap = None if present is None else pa.py_buffer(np.packbits(present, bitorder="little"))
    offsets, values = (pa.py_buffer(np.ascontiguousarray(array)) for array in (text.offsets, text.values))
    return pa.Array.from_buffers(pa.large_string(), len(text), [bitmap, offsets, values])


def to_text(strings: Any) -> Text:
    return to_ragged(strings, Text)


def to_ragged(array: Any, kind: type[AnyRagged]) -> AnyRagged:
    """A column over the memory of a string or binary array."""
    import pyarrow as pa

    if array.type not in (pa.string(), pa.large_string(), pa.binary(), pa.large_binary()):
        array = array.cast(pa.large_binary())
    start, edges = offsets(array)
    return kind(_view(array.buffers()[2], np.uint8, start, edges[-1]), edges)


def offsets(array: Any) -> tuple[int, np.ndarray]:
    """Where the values of a string, binary or list array start, and its offsets from there as int64."""
    edges = stored_offsets(array)
    return int(edges[0]), np.subtract(edges, edges[0], dtype=np.int64)


def stored_offsets(array: Any) -> np.ndarray:
    """Those of a string, binary or list array, as a view."""
    import pyarrow as pa

    if not len(array):
        return np.zeros(1, np.int64)
    large = array.type in (pa.large_string(), pa.large_binary()) or pa.types.is_large_list(array.type)
    width = 8 if large else 4
    return np.frombuffer(array.buffers()[1], f"i{width}", len(array) + 1, array.offset * width)


def to_array(array: Any, dtype: np.dtype) -> np.ndarray:
    """The values of an array of numbers, times or bools. A null's is arbitrary."""
    data = array.buffers()[1]
    if dtype.kind == "b":
        return _bits(data, array.offset, len(array))
    if array.type.bit_width < 8 * dtype.itemsize:  # dates, and times of day
        return _view(data, np.int32, array.offset, len(array)).astype(dtype)
    return _view(data, dtype, array.offset, len(array))


def nulls(array: Any) -> np.ndarray:
    """Where an array is null."""
    if array.null_count in (0, len(array)):  # then it may have no bitmap
        return np.full(len(array), bool(array.null_count))
    return ~_bits(array.buffers()[0], array.offset, len(array))


def to_numbers(array: Any, dtype: np.dtype) -> tuple[np.ndarray, np.ndarray]:
    """The values of a numeric array, zero where it is null, and where that is."""
    values, null = to_array(array, dtype), nulls(array)
    return np.where(null, dtype.type(0), values) if array.null_count else values, null


def _view(buffer: Any, dtype: Any, start: int, count: int) -> np.ndarray:
    """Writable, and a copy only if Arrow's memory is not."""
    values = np.frombuffer(buffer, dtype, count, start * np.dtype(dtype).itemsize) if count else np.empty(0, dtype)
    return values if values.flags.writeable else values.copy()


def _bits(buffer: Any, start: int, count: int) -> np.ndarray:
    packed = _view(buffer, np.uint8, 0, -(-(start + count) // 8))
    return np.unpackbits(packed, count=start + count, bitorder="little")[start:].view(bool)
