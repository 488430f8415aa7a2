"""The rules for reading text as a number, shared by `CSVDataset` and `text.ToNumber`.

`read_number` is the definition. `read_column` is the same for many values at once, on Arrow; it declines whatever
Arrow would read differently, and the caller then goes through `read_number`.
"""

import math
import re
from functools import cache
from typing import Any

import numpy as np

from . import arrow
from .columns import RaggedColumn

_INTEGER = re.compile(r"([+-]?)([0-9]++)")
_DECIMAL = re.compile(r"[+-]?(?:[0-9]++\.?[0-9]*+|\.[0-9]++)(?:[eE][+-]?[0-9]++)?")
_HEXADECIMAL = re.compile(r"[+-]?0x(?:[0-9a-f]++\.?[0-9a-f]*+|\.[0-9a-f]++)(?:p[+-]?[0-9]++)?", re.I | re.A)
_NOT_FINITE = re.compile(r"[+-]?(?:nan|inf|infinity)", re.I | re.A)

# Swapped rather than replaced, so that 1.234 is no number where the decimal point is a comma.
_SWAP_POINT = bytes.maketrans(b",.", b".,")


class NotANumber(ValueError):
    """The text is not a number of the kind asked for."""


class OutOfRange(ValueError):
    """The text is a number that the type cannot hold."""


@cache
def limits(dtype: np.dtype) -> tuple[float, float]:
    """The least and the greatest number that is accepted."""
    if dtype.kind != "f":
        return int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
    # float32 takes all that rounds to its maximum, as the usual spelling, 3.4028235e38, is a little above it.
    most = math.nextafter(2.0**128 - 2.0**103, 0) if dtype == np.float32 else float(np.finfo(dtype).max)
    return -most, most


def valid_range(dtype: np.dtype) -> str:
    if dtype.kind == "f":
        most = f"{float(np.finfo(dtype).max):.8g}"
        return f"[-{most}, {most}]"
    return str(list(limits(dtype)))


def read_number(text: str, dtype: np.dtype, point: str = ".") -> float:
    """The value of a whole token, as a Python int or float that `dtype` can hold. `inf` and `nan` are floats."""
    token = text.strip()
    if dtype.kind != "f":
        value: float = _integer(token, dtype)
    elif _NOT_FINITE.fullmatch(token):
        return float(token)
    else:
        value = _float(token if point == "." else token.translate(_SWAP_POINT))
    least, most = limits(dtype)
    if not least <= value <= most:
        raise OutOfRange
    return value


def _integer(token: str, dtype: np.dtype) -> int:
    if not (match := _INTEGER.fullmatch(token)):
        raise NotANumber
    sign, digits = match[1], match[2].lstrip("0") or "0"
    if len(digits) > 20 or (sign == "-" and dtype.kind == "u"):
        raise OutOfRange
    return int(sign + digits)


def _float(token: str) -> float:
    if _DECIMAL.fullmatch(token):
        return float(token)
    if not _HEXADECIMAL.fullmatch(token):
        raise NotANumber
    try:
        return float.fromhex(token)
    except OverflowError:
        raise OutOfRange from None


def to_array(values: list[Any] | np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Values that are in range, as an array of `dtype`. Those too small for it become zero."""
    with np.errstate(under="ignore"):
        return np.asarray(values, dtype)


def arrow_dtype(dtype: np.dtype) -> np.dtype:
    """What Arrow is to read. A float goes through float64, so that it is rounded as in `read_number`."""
    return np.dtype(np.float64) if dtype.kind == "f" else dtype


def misleads_arrow(data: bytes) -> bool:
    """Whether Arrow might accept what is no number here: it reads 0xFFFFFFFF as -1, and takes nan(1)."""
    return b"x" in data or b"X" in data or b"(" in data


def too_large(values: np.ndarray, dtype: np.dtype) -> list[int]:
    """Where Arrow has read a float that is infinite or too large. It checks only the range of integers."""
    least, most = limits(dtype)
    if dtype.kind != "f" or (least <= values.min(initial=0) and values.max(initial=0) <= most):
        return []
    return np.flatnonzero(np.abs(values) > most).tolist()


def read_column(text: RaggedColumn, dtype: np.dtype, point: str = ".") -> tuple[np.ndarray, np.ndarray] | None:
    """Each row's number, and which rows are blank and so have none. None if some row needs `read_number`."""
    import pyarrow as pa
    import pyarrow.compute as pc

    data = text.values.tobytes()
    if misleads_arrow(data):
        return None
    tokens = text
    if point != ".":
        tokens = RaggedColumn(np.frombuffer(data.translate(_SWAP_POINT), np.uint8), text.offsets)
    if b" " in data or b"\t" in data:
        tokens = arrow.to_text(pc.ascii_trim_whitespace(arrow.from_text(tokens), memory_pool=arrow.pool()))
    if dtype.kind != "f" and b"+" in data:
        tokens = _without_plus(tokens)

    strings = arrow.from_text(tokens, tokens.offsets[1:] > tokens.offsets[:-1])
    try:
        cast = pc.cast(strings, pa.from_numpy_dtype(arrow_dtype(dtype)), memory_pool=arrow.pool())
    except pa.ArrowInvalid:
        return None
    values, blank = arrow.to_numbers(cast, arrow_dtype(dtype))
    for row in too_large(values, dtype):  # only a value that is spelled so may be infinite
        if b"inf" not in data[text.offsets[row] : text.offsets[row + 1]].lower():
            return None
    return to_array(values, dtype), blank


def _without_plus(tokens: RaggedColumn) -> RaggedColumn:
    """Arrow refuses the integer +1, so make it 01."""
    values = tokens.values.copy()
    starts = tokens.offsets[:-1][np.diff(tokens.offsets) > 1]
    values[starts[values[starts] == ord("+")]] = ord("0")
    return RaggedColumn(values, tokens.offsets)


def shorten(text: str) -> str:
    """A value as a message quotes it."""
    return text if len(text) <= 100 else text[:100] + "..."
