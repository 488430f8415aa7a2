"""Columns to and from Arrow.

pyarrow is slow to import, so only `load` and the functions that need it do so. Everything here goes through raw
buffers, because `pyarrow.array` and `Array.to_numpy` import pandas wherever it is installed.
"""

from typing import Any

import numpy as np

from .columns import Ragged, Text


def load() -> None:
    """Import pyarrow now, so that forked workers inherit it."""
    import pyarrow.compute
    import pyarrow.csv  # noqa: F401


def pool() -> Any:
    """The C library's allocator. Arrow's own reserves a gigabyte of address space in each process."""
    import pyarrow as pa

    return pa.system_memory_pool()


def from_text(text: Ragged, present: np.ndarray | None = None) -> Any:
    """A `large_string` array over the column's memory, null where `present` is false."""
    import pyarrow as pa

    bitmap = None if present is None else pa.py_buffer(np.packbits(present, bitorder="little"))
    offsets, values = (pa.py_buffer(np.ascontiguousarray(array)) for array in (text.offsets, text.values))
    return pa.Array.from_buffers(pa.large_string(), len(text), [bitmap, offsets, values])


def to_text(strings: Any) -> Text:
    """A column over the memory of a `large_string` array that is not a slice of another."""
    _, edges, values = strings.buffers()
    offsets = np.frombuffer(edges, np.int64, len(strings) + 1)
    return Text(np.frombuffer(values, np.uint8, offsets[-1]), offsets)


def to_numbers(array: Any, dtype: np.dtype) -> tuple[np.ndarray, np.ndarray]:
    """The values of a numeric array that is not a slice of another, zero where it is null, and where that is."""
    bitmap, data = array.buffers()
    values = np.frombuffer(data, dtype, len(array))
    if not array.null_count:
        return values, np.zeros(len(array), bool)
    null = np.unpackbits(np.frombuffer(bitmap, np.uint8), count=len(array), bitorder="little") == 0
    return np.where(null, dtype.type(0), values), null
