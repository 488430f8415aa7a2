"""When the kernels are used: a process loads them once it meets more data than plain Python reads in that time."""

from typing import Any

KERNEL_BYTES = 1 << 20

_plain_bytes = 0
_kernels: Any = None


def load_for(size: int) -> None:
    """Call it before workers fork, with the size of all the data, so that they inherit the kernels."""
    global _kernels
    if size >= KERNEL_BYTES:
        from . import kernels

        _kernels = kernels


def kernels_for(size: int) -> Any:
    """The module `kernels`, or None if plain Python is to handle these bytes."""
    global _plain_bytes
    if _kernels is None:
        _plain_bytes += size
        load_for(_plain_bytes // 4)  # a command or a generator may make much of a small file
    return _kernels
