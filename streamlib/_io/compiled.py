"""`kernels.py`, for processes that have met files large enough to be worth loading it."""

import numpy as np

from streamlib._base.kernel_gate import KernelGate

KERNEL_BYTES = 32 << 20
KERNELS = KernelGate("streamlib._io.kernels", KERNEL_BYTES)


def find(values: np.ndarray, one: int, other: int | None = None) -> np.ndarray:
    """Where this byte is, or either of two."""
    if loaded := KERNELS.for_size(0):
        found = np.empty(len(values) // 8 + 256, np.int64)  # NumPy is as quick with more
        if (count := loaded.find(values, one, one if other is None else other, found)) >= 0:
            return found[:count].copy()
    return np.flatnonzero(values == one if other is None else (values == one) | (values == other))
