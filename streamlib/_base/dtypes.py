"""The data types of `streamlib.dtype`, and their way to and from NumPy's."""

from dataclasses import dataclass
from typing import Any

import numpy as np

__all__ = [
    "bool_", "byte", "complex64", "complex128", "double", "float16", "float32", "float64", "half", "int8", "int16",
    "int32", "int64", "intc", "intp", "short", "single", "string", "ubyte", "uint8", "uint16", "uint32", "uint64",
    "uintc", "uintp", "ushort",
]  # fmt: skip


@dataclass(frozen=True, repr=False)
class DType:
    name: str
    dtype: np.dtype  # NumPy looks for this attribute, so `np.zeros(3, streamlib.int32)` works

    def __repr__(self) -> str:
        return self.name


_BY_NAME: dict[str, DType] = {}


def _define(name: str, kind: Any) -> DType:
    return _BY_NAME.setdefault(name.lower(), DType(name, np.dtype(kind)))


bool_ = _define("Bool", bool)
int8 = byte = _define("Int8", np.int8)
int16 = short = _define("Int16", np.int16)
int32 = intc = _define("Int32", np.int32)
int64 = intp = _define("Int64", np.int64)
uint8 = ubyte = _define("UInt8", np.uint8)
uint16 = ushort = _define("UInt16", np.uint16)
uint32 = uintc = _define("UInt32", np.uint32)
uint64 = uintp = _define("UInt64", np.uint64)
float16 = half = _define("Float16", np.float16)
float32 = single = _define("Float32", np.float32)
float64 = double = _define("Float64", np.float64)
complex64 = _define("Complex64", np.complex64)
complex128 = _define("Complex128", np.complex128)
string = _define("String", str)


def from_numpy(kind: np.dtype) -> DType:
    return string if kind.kind in "SU" else _BY_NAME[kind.name]


def to_numpy(value: Any) -> np.dtype:
    """Text of any width is `np.dtype(str)`."""
    if named := _BY_NAME.get(str(value).lower()):  # MindSpore's dtypes print as their names too
        return named.dtype
    try:
        if value is not None:
            return from_numpy(np.dtype(value)).dtype
    except (TypeError, ValueError, KeyError):
        pass
    raise TypeError(f"{value!r} is not of type dtype: pass one such as streamlib.float32, numpy.int64 or 'string'.")
