"""NumPy's arrays, made ready to become a framework's tensors without a copy."""

import numpy as np

from streamlib._base.errors import PipelineError


def is_numeric(array: np.ndarray) -> bool:
    """Whether a tensor can hold its type."""
    return array.dtype.kind in "biufc" and array.dtype.char not in "gG"


def shareable(array: np.ndarray) -> np.ndarray:
    """The array itself if it is writable, contiguous and in this machine's byte order, and else such a copy."""
    if array.flags.carray and array.dtype.isnative:
        return array
    return array.astype(array.dtype.newbyteorder("="), "C")


def widened(array: np.ndarray, step: str, column: str) -> np.ndarray:
    """Unsigned types of more than a byte as int64, since few operators take them."""
    if array.dtype.kind != "u" or array.itemsize == 1:
        return array
    array = array.view(np.int64) if array.dtype == np.uint64 else array.astype(np.int64)
    if array.min(initial=0) < 0:
        raise PipelineError(
            f"{step} failed at column {column!r}: the uint64 {int(array.min()) + 2**64} does not fit int64. "
            "In a map, reduce the values, as with `% buckets`, or keep their bits with `.view(np.int64)`."
        )
    return array
