"""Has torch's `default_collate` stack into the ring, and stack arrays without making a tensor of each."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.utils.data._utils import collate

from streamlib._data.slabs import writer_of
from streamlib.workers import empty

_DTYPES = frozenset(map(np.dtype, "?BbhilefdFD"))  # that every torch has


def faster(collate_fn: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """For the trainer's process, whose `default_collate` is left as it is."""
    if collate_fn is not collate.default_collate:
        return collate_fn
    return partial(collate.collate, collate_fn_map=collate.default_collate_fn_map | _replacements())


def collate_into_ring() -> None:
    """In a worker. torch's collate, and the many copies of it, ask `_new_shared` for memory, which is in /dev/shm."""
    collate.default_collate_fn_map.update(_replacements())
    torch.UntypedStorage._new_shared = staticmethod(_storage)  # type: ignore[assignment]  # noqa: SLF001


def _replacements() -> dict[Any, Callable[..., Any]]:
    """None where the user has registered their own."""
    known, replacements = collate.default_collate_fn_map, dict[Any, Callable[..., Any]]()
    if known[np.ndarray] is collate.collate_numpy_array_fn and known[torch.Tensor] is collate.collate_tensor_fn:
        replacements[np.ndarray] = _stack_arrays
    return replacements | ({int: _stack_ints} if known[int] is collate.collate_int_fn else {})


def _storage(size: int, *, device: Any = "cpu") -> torch.UntypedStorage:
    if torch.device(device).type != "cpu" or not size:
        return torch.UntypedStorage(size, device=device)
    return torch.from_numpy(empty((size,), np.uint8)).untyped_storage()


def _stack_arrays(batch: Sequence[Any], *, collate_fn_map: Any = None) -> Any:
    """Anything but arrays of one shape and dtype is left to torch, with its conversions and its errors."""
    first = batch[0]
    if first.dtype in _DTYPES and first.size and first.ndim and first.flags.c_contiguous:
        with suppress(TypeError, ValueError):
            if len(set(map(len, batch))) == 1:
                stacked = empty((len(batch), *first.shape), first.dtype)
                if (writer := writer_of(stacked)) is not stacked and all(_like(each, first) for each in batch):
                    for row, array in enumerate(batch):
                        writer[row] = array
                else:
                    np.concatenate(batch, out=stacked.reshape(-1, *first.shape[1:]), casting="no")
                return torch.from_numpy(stacked)
    return collate.collate_numpy_array_fn(batch, collate_fn_map=collate_fn_map)


def _like(value: Any, first: np.ndarray) -> bool:
    return type(value) in (np.ndarray, np.memmap) and value.dtype == first.dtype and value.shape == first.shape


def _stack_ints(batch: Sequence[Any], *, collate_fn_map: Any = None) -> Any:
    if set(map(type, batch)) == {int}:
        with suppress(OverflowError):
            return torch.from_numpy(np.array(batch, np.int64))
    return collate.collate_int_fn(batch, collate_fn_map=collate_fn_map)
