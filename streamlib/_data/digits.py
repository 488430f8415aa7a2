"""Compiled helpers that read numbers out of bytes, for the kernels of text formats.

Each gives the value that `numerals.read_number` would, or says that it cannot. None checks any bounds. They read up to
`PADDING` bytes on either side of a number, and step over no byte that could not be part of one.
"""

from typing import Any

import numpy as np

from streamlib._base import simd
from streamlib._base.compiling import helper

DOUBT = -1  # in place of a position, where the text is faulty or unusual and is left to Python
PADDING = 2 * simd.DIGITS

SPACE, TAB, CR, LF, PLUS, MINUS, POINT, DIGIT_0, _LETTER_E = b" \t\r\n+-.0e"
_U = np.uint64
_MOST_HIGH, _MOST_LOW = map(_U, divmod(2**64 - 1, 10**16))
_LEAST_POWER, _MOST_POWER = -327, 308
_EXACT_POWERS = np.array([float(10**power) for power in range(23)])

inline = helper(forceinline=True)


def _leading_bits(power: int) -> tuple[int, int, int]:
    """10**power as its first 128 bits in two halves, and the exponent that a float64 would store for it."""
    scaled = (10 ** max(power, 0) << 1280) // 10 ** max(-power, 0)
    high, low = divmod(scaled >> scaled.bit_length() - 128, 2**64)
    return high, low, (scaled.bit_length() - 1281 + 1023) % 2**64


_POWERS = np.array([_leading_bits(power) for power in range(_LEAST_POWER, _MOST_POWER + 1)], _U)


@inline
def byte(data: Any, at: Any) -> Any:
    return np.int64(data[_U(at)])  # an unsigned index is not checked for being negative


@inline
def is_digit(data: Any, at: Any) -> Any:
    return _U(byte(data, at) - DIGIT_0) < _U(10)


@inline
def is_space(data: Any, at: Any) -> Any:
    return (byte(data, at) == SPACE) | (byte(data, at) == TAB)


@inline
def is_line_end(data: Any, at: Any) -> Any:
    return (byte(data, at) == LF) | (byte(data, at) == CR)


@inline
def _number(data: Any, end: Any, count: Any, decimals: Any) -> Any:
    """The value of the digits before `end`, and whether there are any and it fits into 64 bits."""
    high, low = simd.number(data, end, count, decimals)
    return high * _U(10**16) + low, (_U(count - 1) < _U(24)) & (high + _U(low > _MOST_LOW) <= _MOST_HIGH)


@inline
def whole(data: Any, at: Any) -> Any:
    """The length of a run of digits, its value, and whether there are any and it fits into 64 bits."""
    count = simd.digits(data, at)
    value, fits = _number(data, at + count, count, simd.DIGITS)
    return count, value, fits


@helper
def _nearest(mantissa: Any, power: Any) -> Any:
    """The float64 nearest to `mantissa * 10**power`, by the method of Eisel and Lemire.

    It is negative where 128 bits cannot tell, and at the ends of the range.
    """
    if mantissa == _U(0) or power == 0:
        return np.float64(mantissa)
    if not _LEAST_POWER <= power <= _MOST_POWER:
        return -1.0
    row, zeros = _U(power - _LEAST_POWER), simd.leading_zeros(mantissa)
    mantissa <<= _U(zeros)
    carried = simd.high_product(mantissa, _POWERS[row, 1])
    low = mantissa * _POWERS[row, 0] + carried
    high = simd.high_product(mantissa, _POWERS[row, 0]) + _U(low < carried)  # with `low`, it is short by less than 2
    spare = _U(10) + (high >> _U(63))  # bits of `high` beyond the 53 of a float64
    half = _U(1) << spare - _U(1)
    exponent = np.int64(_POWERS[row, 2]) + 53 + np.int64(spare) - zeros
    tied = low + _U(2) <= _U(2) and (high + _U(low > _U(0))) & (half + half - _U(1)) == half
    exact = low == _U(0) and _POWERS[row, 1] == _U(0)  # nothing was cut off, so a tie is a true one
    if (tied and not exact) or not 0 < exponent < 2046:
        return -1.0
    up = high & (half + half if tied else half) > _U(0)
    return _U((_U(exponent - 1) << _U(52)) + (high >> spare) + _U(up)).view(np.float64)


@inline
def decimal(data: Any, at: Any, point: Any) -> Any:
    """Where a decimal number without a sign ends, or `DOUBT`, and the float64 that is nearest to it."""
    count = simd.digits(data, at)
    at, decimals, power = at + count, simd.DIGITS, np.int64(0)
    if byte(data, at) == point:
        decimals = simd.digits(data, at + 1)
        at, count, power = at + 1 + decimals, count + decimals, -decimals
    mantissa, fits = _number(data, at, count, decimals)
    if not fits:
        return DOUBT, 0.0
    if byte(data, at) | 32 == _LETTER_E:
        sign, exponent = byte(data, at + 1), 0
        at = first = at + 1 + ((sign == PLUS) | (sign == MINUS))
        while is_digit(data, at) and at < first + 4:
            at, exponent = at + 1, 10 * exponent + byte(data, at) - DIGIT_0
        if at == first or is_digit(data, at):
            return DOUBT, 0.0
        power += -exponent if sign == MINUS else exponent
    if count <= 15 and abs(power) < len(_EXACT_POWERS):  # both factors are exact, so the result is rounded once
        value, scale = np.float64(mantissa), _EXACT_POWERS[_U(abs(power))]
        return at, value / scale if power <= 0 else value * scale
    value = _nearest(mantissa, power)
    return at if value >= 0 else DOUBT, value
