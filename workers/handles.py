"""Locks, shared values, queues and shared tensors for a worker that is not forked.

The standard library pickles those only while it starts a process, which then inherits their descriptors.
"""

import io
from functools import partial
from multiprocessing import context, reduction
from types import MethodType, NoneType
from typing import Any

import multiprocess.context

from .pickles import CodePickler


class PickledAtStart:
    """Among a process's arguments, it pickles its value into `data`, and arrives as None."""

    data = b""

    def __init__(self, value: Any) -> None:
        self._value = value

    def __reduce__(self) -> tuple[Any, ...]:
        context.set_spawning_popen(multiprocess.context.get_spawning_popen())
        try:
            _HandlePickler(file := io.BytesIO()).dump(self._value)
        finally:
            context.set_spawning_popen(None)
        self.data = file.getvalue()
        return NoneType, ()


class _HandlePickler(CodePickler):
    def reducer_override(self, value: Any) -> Any:
        reduce = reduction.ForkingPickler._extra_reducers.get(type(value))  # type: ignore[attr-defined]  # noqa: SLF001
        if reduce and _is_handle(value):
            return reduce(value)
        return super().reducer_override(value)


def _is_handle(value: Any) -> bool:
    """Of torch's objects only the shared ones, as its reducers would move the others to /dev/shm too."""
    memory = getattr(value, "_untyped_storage", value)
    return memory.is_shared() if hasattr(memory, "is_shared") else not isinstance(value, MethodType | partial)
