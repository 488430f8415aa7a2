"""A slab is room in the ring for a block of like arrays, to which each row is copied as it comes."""

from time import process_time
from typing import Any

import numpy as np

from streamlib._base.machine_code import load_kernels
from streamlib.workers import empty

# A slab of this size does not stay in a core's cache, so the kernel fills it nearly twice as fast as NumPy...
UNCACHED_BYTES, UNCACHED_ROW_BYTES = 8 << 20, 64 << 10
# ...but it takes time and memory to load. A process must have filled this much, and as much for each second of its CPU.
KERNEL_AFTER_BYTES, KERNEL_BYTES_PER_SECOND = 64 << 20, 512 << 20

_KERNELS = "streamlib._data.slab_kernel"

_filled = 0


def slab_with(first: np.ndarray, rows: int) -> np.ndarray:
    """Room for that many arrays like this one, which is its first."""
    slab = empty((rows, *first.shape), first.dtype)
    slab[0] = first
    return slab


def writer_of(slab: np.ndarray) -> Any:
    """What to assign the rows to, which must have the shape and the dtype of the slab's. Mostly it is the slab."""
    global _filled
    if slab.nbytes < max(UNCACHED_BYTES, UNCACHED_ROW_BYTES * len(slab)):
        return slab
    _filled += slab.nbytes
    if _filled < max(KERNEL_AFTER_BYTES, KERNEL_BYTES_PER_SECOND * process_time()):
        return slab
    kernels = load_kernels(_KERNELS)
    return UncachedWriter(slab, kernels) if kernels else slab


def load_for_later_workers(nbytes: int, rows: int, seconds: float) -> None:
    """Given what a forked worker has just made. After one large slab, those of later epochs inherit the kernel."""
    if nbytes >= max(UNCACHED_BYTES, UNCACHED_ROW_BYTES * rows, KERNEL_BYTES_PER_SECOND * seconds):
        load_kernels(_KERNELS)


class UncachedWriter:
    def __init__(self, slab: np.ndarray, kernels: Any) -> None:
        self._slab, self._copy = slab, kernels.copy
        self._bytes = slab.reshape(len(slab), -1).view(np.uint8)

    def __setitem__(self, row: int, array: np.ndarray) -> None:
        if array.flags.c_contiguous:
            self._copy(self._bytes[row], array.ravel().view(np.uint8))
        else:
            self._slab[row] = array
