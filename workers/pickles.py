"""Pickles whose arrays and tensors stay outside them, as buffers that a ring can carry without a second copy."""

import io
import pickle
import sys
from collections.abc import Callable
from operator import attrgetter
from pkgutil import resolve_name
from typing import Any

import cloudpickle
import numpy as np

APART_BYTES = 1 << 10  # a smaller buffer stays inside its pickle, where it costs less

_GLOBAL_GENERATORS = (("random", "_inst"), ("numpy.random.mtrand", "_rand"), ("torch", "default_generator"))


def dumps_apart(value: Any, reduce: Callable[[Any], Any] | None = None) -> tuple[bytes, list[np.ndarray]]:
    """A pickle of protocol 5, and its buffers as views of the value. `pickle.loads(..., buffers=...)` takes both.

    `reduce` takes the place of `reduce_array`.
    """
    try:
        return _dump(_ApartPickler, value, reduce or reduce_array)
    except (pickle.PicklingError, AttributeError):
        return _dump(_ApartCloudPickler, value, reduce or reduce_array)


def dumps_code(value: Any) -> bytes:
    """For a worker that is not forked."""
    CodePickler(file := io.BytesIO()).dump(value)
    return file.getvalue()


def reduce_global_generator(value: Any) -> Any:
    """By name, so that a function from `from random import random` draws from the worker's own, and not from a copy."""
    for module, name in _GLOBAL_GENERATORS:
        if value is getattr(sys.modules.get(module), name, None):
            return resolve_name, (f"{module}:{name}",)
    return None


def _dump(kind: Any, value: Any, reduce: Callable[[Any], Any]) -> tuple[bytes, list[np.ndarray]]:
    file, buffers = io.BytesIO(), list[Any]()

    def stays_inside(buffer: pickle.PickleBuffer) -> bool:
        if (raw := buffer.raw()).nbytes < APART_BYTES:
            return True
        own = isinstance(raw.obj, np.ndarray) and raw.obj.ndim == 1 and raw.obj.dtype == np.uint8
        buffers.append(raw.obj if own else np.frombuffer(raw, np.uint8))
        return False

    pickler = kind(file, 5, buffer_callback=stays_inside)
    pickler.reduce = reduce
    pickler.dump(value)
    return file.getvalue(), buffers


def reduce_array(value: Any) -> Any:
    """NumPy's own way keeps times and strided arrays inside, and brings a read-only array back read-only."""
    if type(value) is np.ndarray and not value.dtype.hasobject and value.nbytes:
        order: Any = "F" if value.flags.fnc else "C"
        flat: Any = np.require(value.ravel(order), requirements="W").view(np.uint8)
        return np.ndarray, (value.shape, value.dtype, pickle.PickleBuffer(flat), 0, None, order)
    if (
        (torch := sys.modules.get("torch"))
        and type(value) is getattr(torch, "Tensor", None)
        and _is_plain(value, torch)
    ):
        flat = value.detach().resolve_conj().resolve_neg().contiguous().view(-1).as_strided([value.numel()], [1])
        return tensor_from_bytes, (flat.view(torch.uint8).numpy(), value.dtype, tuple(value.shape), value.requires_grad)
    return NotImplemented


def _is_plain(tensor: Any, torch: Any) -> bool:
    special = tensor.is_quantized or tensor.is_nested or vars(tensor)
    return bool(tensor.is_cpu and tensor.layout == torch.strided and not special and tensor.numel())


def tensor_from_bytes(data: np.ndarray, dtype: Any, shape: tuple[int, ...], requires_grad: bool) -> Any:
    """Caches hold this function's name."""
    return sys.modules["torch"].from_numpy(data).view(dtype).view(shape).requires_grad_(requires_grad)


class CodePickler(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        return reduce_global_generator(value) or super().reducer_override(value)


class _ApartPickler(pickle.Pickler):
    reduce: Callable[[Any], Any]
    reducer_override = property(attrgetter("reduce"))  # type: ignore[assignment]


class _ApartCloudPickler(cloudpickle.Pickler):
    reduce: Callable[[Any], Any]

    def reducer_override(self, value: Any) -> Any:
        return super().reducer_override(value) if (reduced := self.reduce(value)) is NotImplemented else reduced
