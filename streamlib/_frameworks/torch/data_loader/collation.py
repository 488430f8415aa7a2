"""Has torch's `default_collate` stack into the ring, and stack arrays without making a tensor of each."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.utils.data._utils import collate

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
    known = collate.default_collate_fn_map
    untouched = known[np.ndarray] is collate.collate_numpy_array_fn and known[torch.Tensor] is collate.collate_tensor_fn
    return {np.ndarray: _stack_arrays} if untouched else {}


def _storage(size: int, *, device: Any = "cpu") -> torch.UntypedStorage:
    if torch.device(device).type != "cpu" or not size:
        return torch.UntypedStorage(size, device=device)
    return torch.from_numpy(empty((size,), np.uint8)).untyped_storage()


def _stack_arrays(batch: Sequence[Any], *, collate_fn_map: Any = None) -> Any:
    """Anything but arrays of one shape and dtype is left to torch, with its conversions and its errors."""
    first = batch[0]
    shape, dtype = first.shape, first.dtype
    if dtype in _DTYPES and first.size and shape and first.flags.c_contiguous:
        for each in batch:
            if not isinstance(each, np.ndarray) or each.shape != shape or each.dtype != dtype:
                break
        else:
            stacked = empty((len(batch), *shape), dtype)
            np.concatenate(batch, out=stacked.reshape(-1, *shape[1:]))
            return torch.from_numpy(stacked)
    return collate.collate_numpy_array_fn(batch, collate_fn_map=collate_fn_map)
