"""The compiled parser for slot lines. Importing this loads numba and compiles it, and the loops of `transpose` too.

The parser explains nothing. It stops at the first line that is faulty or unusual, and leaves that to `parser`. numba
checks no bounds. So `parse` makes sure that each line has its end, no helper steps over one, every wider read
stays within the padding around the line, and every write is behind a check for room.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba.extending import overload

from streamlib._base import simd
from streamlib._base.compiling import helper, kernel

from . import transpose
from .layout import FLOAT, ID, SPARSE, ZERO

DOUBT = -1
PADDING = 2 * simd.DIGITS

_SPACE, _TAB, _CR, _LF, _PLUS, _MINUS, _POINT, _DIGIT_0, _LETTER_E = b" \t\r\n+-.0e"
_U = np.uint64
_POWERS = np.array([float(10**power) for power in range(65)])
_MOST_HIGH, _MOST_LOW = map(_U, divmod(2**64 - 1, 10**16))
_MARGIN = 2.0**-49  # more than three roundings of a float64 can be off by

_helper = helper(forceinline=True)
_INLINE: Any = {"_nrt": False, "forceinline": True}


def _kernel(result: str, *arguments: str) -> Callable[[Any], Any]:
    return kernel(f"{result}({', '.join(arguments)})")


def _given(kind: str, rank: int = 1) -> str:
    return f"Array({kind}, {rank}, 'C', readonly=True)"


_BYTES, _WORDS, _INTS, _STARTS = _given("uint8"), _given("uint32"), _given("int64"), _given("int64", 2)
_TABLE = "int64[:, ::1]"


@overload(transpose.copy, jit_options=_INLINE)
def _copy(source: Any, start: Any, size: Any, target: Any, at: Any, stop: Any) -> Any:
    def copy(source: Any, start: Any, size: Any, target: Any, at: Any, stop: Any) -> Any:
        # Copying more than is needed spares the processor a loop whose length it cannot foresee.
        if size <= simd.WORDS and start + simd.WORDS <= len(source) and at + simd.WORDS <= stop:
            simd.move(source, start, target, at)
        else:
            for word in range(size):  # an unsigned index is not checked for being negative
                target[_U(at + word)] = source[_U(start + word)]

    return copy


@overload(transpose.foresee, jit_options=_INLINE)
def _foresee(words: Any, start: Any, size: Any) -> Any:
    def foresee(words: Any, start: Any, size: Any) -> Any:
        for word in range(start, start + size, simd.WORDS):
            simd.prefetch(words, word)

    return foresee


measure = _kernel("void", _WORDS, _STARTS, _TABLE)(transpose.measure)
scatter = _kernel("void", _WORDS, _STARTS, _INTS, _INTS, _TABLE, _TABLE, _STARTS, _STARTS, "uint32[::1]", "int64[::1]")(
    transpose.scatter
)


@_helper
def _bits(real: Any) -> Any:
    return np.float32(real).view(np.uint32)


@_helper
def _byte(data: Any, at: Any) -> Any:
    return np.int64(data[_U(at)])


@_helper
def _number(data: Any, end: Any, count: Any, decimals: Any) -> Any:
    """The value of the digits before `end`, and whether there are any and it fits into 64 bits."""
    high, low = simd.number(data, end, count, decimals)
    return high * _U(10**16) + low, _U(count - 1) < _U(24) and high + _U(low > _MOST_LOW) <= _MOST_HIGH


@_helper
def _digits(data: Any, at: Any) -> Any:
    """The length of a run of digits, and its `_number`."""
    count = simd.digits(data, at)
    value, fits = _number(data, at + count, count, simd.DIGITS)
    return count, value, fits


@_helper
def _next_token(data: Any, at: Any) -> Any:
    """From the end of a token to what follows its spaces, or `DOUBT` if the token does not end here."""
    if _byte(data, at) == _SPACE and _byte(data, at + 1) > _SPACE:
        return at + 1
    start = at
    while _byte(data, at) == _SPACE or _byte(data, at) == _TAB:
        at += 1
    return at if at > start or _byte(data, at) == _LF or _byte(data, at) == _CR else DOUBT


@_helper
def _count(data: Any, at: Any) -> Any:
    """Like `_id` and `_float`, it returns where the next token begins or `DOUBT`, and the value."""
    if _U(_byte(data, at) - _DIGIT_0) < _U(10) and _byte(data, at + 1) == _SPACE:
        return _next_token(data, at + 1), _byte(data, at) - _DIGIT_0
    digits, value, _ = _digits(data, at)
    return _next_token(data, at + digits) if 0 < digits < 9 else DOUBT, np.int64(value)


@_helper
def _id(data: Any, at: Any) -> Any:
    digits, value, fits = _digits(data, at)
    if fits:
        return _next_token(data, at + digits), value
    if _byte(data, at) != _MINUS:
        return DOUBT, value
    digits, value, fits = _digits(data, at + 1)
    return _next_token(data, at + 1 + digits) if fits and value <= _U(2**63) else DOUBT, _U(0) - value


@_helper
def _float(data: Any, at: Any) -> Any:
    """The float32 nearest to the float64 that is nearest to the text, as NumPy has it."""
    nothing = np.float32(0)
    negative = _byte(data, at) == _MINUS
    at += negative
    digits = simd.digits(data, at)
    at, decimals, power = at + digits, simd.DIGITS, np.int64(0)
    if _byte(data, at) == _POINT:
        decimals = simd.digits(data, at + 1)
        at, digits, power = at + 1 + decimals, digits + decimals, -decimals
    mantissa, fits = _number(data, at, digits, decimals)
    if not fits:
        return DOUBT, nothing
    if _byte(data, at) | 32 == _LETTER_E:
        sign = _byte(data, at + 1)
        at += 2 if sign == _PLUS or sign == _MINUS else 1  # noqa: SIM109
        digits, exponent, _ = _digits(data, at)
        at, power = at + digits, power + np.int64(exponent) * (-1 if sign == _MINUS else 1)
        if not 0 < digits < 5 or abs(power) >= len(_POWERS):
            return DOUBT, nothing
    value = np.float64(mantissa) / _POWERS[_U(-power)] if power <= 0 else np.float64(mantissa) * _POWERS[_U(power)]
    exact = mantissa <= _U(2**53) and abs(power) <= 22  # both factors are, so the result was rounded once
    if value > 3e38 or not (exact or np.float32(value * (1 - _MARGIN)) == np.float32(value * (1 + _MARGIN))):
        return DOUBT, nothing
    return _next_token(data, at), np.float32(-value if negative else value)


@_helper
def _text(data: Any, at: Any, words: Any, used: Any) -> Any:
    """Copy a token of ASCII. Returns its end and the words now used."""
    start = at
    while _SPACE < _byte(data, at) < 127 and used < len(words):
        word = 0
        for byte in range(4):
            inside = _SPACE < _byte(data, at) < 127
            word |= (_byte(data, at) if inside else _SPACE) << (8 * byte)
            at += inside
        words[used] = word
        used += 1
    return _next_token(data, at) if at > start else DOUBT, used


@_helper
def _line(
    data: Any, at: Any, stop: Any, kinds: Any, widths: Any, drop_zeros: Any, words: Any, head: Any, used: Any
) -> Any:
    """Write one record: its counts from `head`, and its values from `used`. Returns its end, or `DOUBT`."""
    while _byte(data, at) == _SPACE or _byte(data, at) == _TAB:
        at += 1
    for field in range(len(kinds)):
        at, count = _count(data, at)
        first, kind, sparse = used, kinds[field], widths[field] == SPARSE
        if at == DOUBT or used + 2 * count > len(words) or not (sparse or count == widths[field]):
            return DOUBT
        dropping = drop_zeros and sparse
        if kind == ID:
            for _ in range(count):
                at, value = _id(data, at)
                if at == DOUBT:
                    return DOUBT
                words[_U(used)], words[_U(used + 1)] = value, value >> _U(32)
                used += 2 * (value >= _U(dropping))
        elif kind == FLOAT:
            for _ in range(count):
                at, real = _float(data, at)
                if at == DOUBT:
                    return DOUBT
                words[_U(used)] = _bits(real)
                used += 0 if dropping and abs(real) < ZERO else 1
        else:
            at, used = _text(data, at, words, used)
            if count != 1 or at == DOUBT:
                return DOUBT
        if count and used == first:  # all were dropped, and one zero stands for them
            words[used] = words[used + 1] = 0
            used += 2 if kind == ID else 1
        if sparse:
            words[_U(head)] = (used - first) >> 1 if kind == ID else used - first
            head += 1
    while at < stop and (_byte(data, at) == _LF or _byte(data, at) == _CR):
        at += 1
    return used if at == stop else DOUBT


@_kernel("int64", _BYTES, _INTS, "int64", _INTS, _INTS, "boolean", "uint8[::1]", "uint32[::1]", "int64[::1]")
def parse(
    data: Any, lines: Any, row: Any, kinds: Any, widths: Any, drop_zeros: Any, line: Any, words: Any, edges: Any
) -> Any:
    """Parse from line `row` on, and return the first line that is in doubt. Record i begins at `words[edges[i]]`.

    Each is copied into `line`, which has room for `PADDING` on either side of the longest.
    """
    counts = 0
    for width in widths:
        counts += width == SPARSE
    while row < len(lines) - 1:
        start, size, head = lines[row], lines[row + 1] - lines[row], edges[row]
        for at in range(size):
            line[_U(PADDING + at)] = data[_U(start + at)]
        for at in range(start + size, start + 2 * size, simd.BYTES):  # about the next line
            simd.prefetch(data, at)
        last = _byte(line, PADDING + size - 1)
        if not (size and (last == _LF or last == _CR)) or head + counts > len(words):  # noqa: SIM109
            break
        end = _line(line, PADDING, PADDING + size, kinds, widths, drop_zeros, words, head, head + counts)
        if end == DOUBT:
            break
        row += 1
        edges[row] = end
    return row


@_kernel("int64", _BYTES, "int64", "int64[::1]")
def find_lines(data: Any, at: Any, ends: Any) -> Any:
    """Write the offsets after the LFs from `at` on, while there is room. Returns how many there are."""
    count = 0
    while at < len(data) and count < len(ends):
        simd.prefetch(data, at + 4096)  # the processor's own guess ends at the edge of a page
        step = simd.before(data, at, _LF) if at + simd.BYTES <= len(data) else 0
        if step == simd.BYTES:
            at += simd.BYTES  # not `step`, which the next read would have to wait for
            continue
        at += step + 1
        ends[count] = at
        count += _byte(data, at - 1) == _LF
    return count
