"""The declaration of one slot."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from streamlib._base import checks
from streamlib._base.dtypes import to_numpy

__all__ = ["Slot"]

_PADDLE_NAMES = {"fp16": "float16", "fp32": "float32", "fp64": "float64"}


@dataclass(frozen=True, init=False)
class Slot:
    """One position on a line of slot data. Paddle's own variables can stand for it.

    In a batch of n, a dense slot is an array of shape `(n, *shape)`, and a sparse one a `Ragged`.

    Args:
        name: The column's name.
        dtype: `int64` or `float32`, as a streamlib, NumPy or Paddle dtype or its name.
        shape: That of one instance of a dense slot. A leading -1, Paddle's batch axis, is dropped. A sparse slot does
            not use it.
        lod_level: 0 for a dense slot, and more for a sparse one.
    """

    name: str
    dtype: np.dtype
    shape: tuple[int, ...]
    lod_level: int

    def __init__(self, name: str, dtype: Any, shape: list[int] | tuple[int, ...] = (1,), lod_level: int = 0) -> None:
        if not isinstance(name, str):
            raise TypeError(f"A slot's name must be a str, got {name!r}.")
        if not isinstance(shape, list | tuple):
            raise TypeError(f"The shape of slot {name!r} must be a list of ints, got {shape!r}.")
        if shape and shape[0] in (-1, None):  # Paddle's way to write the batch axis
            shape = shape[1:]
        lod_level = checks.integer(f"The lod_level of slot {name!r}", lod_level, 0)
        if lod_level:  # its length may be written as unknown too
            shape = [size for size in shape if size not in (-1, None)]
        vars(self).update(
            name=name,
            dtype=slot_dtype(dtype),
            shape=tuple(checks.integer(f"A size in the shape of slot {name!r}", size, 1) for size in shape),
            lod_level=lod_level,
        )


def slot_dtype(value: Any) -> np.dtype:
    """Also takes Paddle's dtypes, which print as `paddle.float32`, `VarType.FP32` or `DataType.FLOAT32`."""
    owner, _, name = str(value).lower().partition(".")
    return to_numpy(_PADDLE_NAMES.get(name, name) if owner in ("paddle", "vartype", "datatype") else value)
