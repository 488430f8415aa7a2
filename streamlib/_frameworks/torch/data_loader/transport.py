"""Batches and keys as pickles, whose tensors travel beside them and arrive with their types and strides."""

import pickle
import zlib
from typing import Any

import numpy as np
import torch
from torch._tensor import _rebuild_from_type_v2

from streamlib.workers import dumps_apart, reduce_array

Packed = list[Any]  # [pickle, buffers]


def pack(value: Any) -> Packed:
    """The buffers are views of the value."""
    return list(dumps_apart(value, _reduce))


def copied(value: Any) -> tuple[Packed | None, int]:
    """With buffers of its own, as a sampler may fill the same array again, and a digest. None if it has no pickle."""
    try:
        data, buffers = pack(value)
    except Exception:
        return None, 0
    digest = zlib.crc32(data)
    for buffer in buffers:
        digest = zlib.crc32(buffer.data, digest)
    return [data, [buffer.copy() for buffer in buffers]], digest


def unpack(packed: Packed) -> Any:
    return pickle.loads(packed[0], buffers=packed[1])


def _reduce(value: Any) -> Any:
    if not isinstance(value, torch.Tensor):
        return reduce_array(value)
    if type(value) is torch.Tensor and not vars(value):
        return _reduce_contiguous(value) or _reduce_tensor(value)
    reduced: Any = value.__reduce_ex__(5)
    if reduced[0] is _rebuild_from_type_v2 and reduced[1][0].__name__.startswith("_rebuild_tensor"):
        with torch._C.DisableTorchFunctionSubclass():  # noqa: SLF001
            inner = _reduce_tensor(value.as_subclass(torch.Tensor))
        if inner is not NotImplemented:
            return _rebuild_from_type_v2, (inner[0], reduced[1][1], inner[1], reduced[1][3])
    return reduced


def _reduce_contiguous(tensor: torch.Tensor) -> Any:
    """Most are, and NumPy's calls take a fraction of the time of torch's. None for a tensor that NumPy cannot hold."""
    try:
        array = tensor.numpy()
    except (TypeError, RuntimeError):
        return None
    if not array.size or not array.flags.c_contiguous:
        return None
    return _from_array, (array.shape, array.dtype.str, pickle.PickleBuffer(array.ravel()), array.strides)


def _from_array(shape: Any, dtype: str, memory: Any, strides: Any) -> torch.Tensor:
    return torch.from_numpy(np.ndarray(shape, dtype, memory, 0, strides))


def _reduce_tensor(tensor: torch.Tensor) -> Any:
    """Sparse, quantized and nested tensors, and those on a device, go torch's own way."""
    if not tensor.is_cpu or tensor.layout != torch.strided or tensor.is_quantized or tensor.is_nested:
        return NotImplemented
    shape, strides, count, requires_grad = tuple(tensor.shape), tensor.stride(), tensor.numel(), tensor.requires_grad
    if requires_grad or tensor.is_conj() or tensor.is_neg():
        tensor = tensor.detach().resolve_conj().resolve_neg()
        strides = tensor.stride()
    if not count:
        return _scattered, (None, tensor.dtype, shape, strides, requires_grad)
    span = (
        count if tensor.is_contiguous() else 1 + sum([(n - 1) * step for n, step in zip(shape, strides, strict=True)])
    )
    if span > 2 * count:  # such as a column of a large table, whose other columns should stay behind
        return _scattered, (_once(tensor).contiguous(), tensor.dtype, shape, strides, requires_grad)
    memory = tensor.as_strided((span,), (1,)).view(torch.uint8).numpy()
    return _viewed, (pickle.PickleBuffer(memory), tensor.dtype, shape, strides, requires_grad)


def _once(tensor: torch.Tensor) -> torch.Tensor:
    """Without the repeats that `expand` makes."""
    return tensor[tuple([slice(None if step else 1) for step in tensor.stride()])]


def _viewed(memory: Any, dtype: torch.dtype, shape: Any, strides: Any, requires_grad: bool) -> torch.Tensor:
    """It is detached, as some operations are not allowed on a view."""
    tensor = torch.frombuffer(memory, dtype=dtype).as_strided(shape, strides).detach()
    return tensor.requires_grad_() if requires_grad else tensor


def _scattered(values: Any, dtype: torch.dtype, shape: Any, strides: Any, requires_grad: bool) -> torch.Tensor:
    tensor = torch.empty_strided(shape, strides, dtype=dtype, device="cpu")
    if values is not None:
        _once(tensor).copy_(values)
    return tensor.requires_grad_(requires_grad)
