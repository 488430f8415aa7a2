"""When a reader takes to its kernels: small data is read without them, and so starts no compiler."""

import os
from collections.abc import Iterable
from itertools import accumulate
from typing import Any

from .machine_code import load_kernels

KERNEL_BYTES = 1 << 20


class KernelGate:
    """It opens, for the rest of the process, once that meets enough data. Its methods answer as `load_kernels` does."""

    def __init__(self, module: str, least: int | None = None) -> None:
        self._module = module
        self._least = least  # the bytes that are enough, if not `KERNEL_BYTES`
        self._open = False
        self._plain_bytes = 0

    def for_size(self, size: int) -> Any:
        """Call it before workers fork, with the size of all the data, so that they inherit the kernels."""
        self._open |= size >= (self._least or KERNEL_BYTES)
        return load_kernels(self._module) if self._open else None

    def for_files(self, paths: Iterable[str]) -> Any:
        """As `for_size`. Only local files count."""
        totals = accumulate(map(os.path.getsize, filter(os.path.exists, paths)))
        return self.for_size(next((total for total in totals if total >= KERNEL_BYTES), 0))

    def for_block(self, size: int) -> Any:
        """Call it with the bytes that are about to be read. Those add up, as a small file may turn into much data."""
        self._plain_bytes += size
        return self.for_size(self._plain_bytes // 4)
