"""`kernels.py`, for processes that have met files large enough to be worth loading it."""

from typing import Any

import numpy as np

from streamlib._base.machine_code import load_kernels

KERNEL_BYTES = 32 << 20

_wanted = False


def load_for(nbytes: int) -> None:
    """Before so many bytes are scanned. Forked workers inherit the answer."""
    global _wanted
    _wanted |= nbytes >= KERNEL_BYTES
    kernels()


def kernels() -> Any:
    """None while NumPy has to do."""
    return load_kernels("streamlib._io.kernels") if _wanted else None


def find(values: np.ndarray, one: int, other: int | None = None) -> np.ndarray:
    """Where this byte is, or either of two."""
    if loaded := kernels():
        found = np.empty(len(values) // 8 + 256, np.int64)  # NumPy is as quick with more
        if (count := loaded.find(values, one, one if other is None else other, found)) >= 0:
            return found[:count].copy()
    return np.flatnonzero(values == one if other is None else (values == one) | (values == other))
