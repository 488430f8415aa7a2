"""The compiled parser for slot lines. Importing this loads numba and compiles it, and the loops of `transpose` too.

The parser explains nothing. It stops at the first line that is faulty or unusual, and leaves that to `parser`. numba
checks no bounds. So `parse` makes sure that each line has its end, no helper steps over one, every wider read is
behind a check for the text's ends, and every write is behind a check for room.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba.extending import overload

from .. import vectors
from ..compiling import helper, kernel
from . import transpose
from .layout import FLOAT, ID, SPARSE, ZERO

DOUBT = -1

_SPACE, _TAB, _CR, _LF, _PLUS, _MINUS, _POINT, _DIGIT_0, _LETTER_E = b" \t\r\n+-.0e"
_U = np.uint64
_TENS = np.array([10**power for power in range(9)], np.uint64)
_POWERS = np.array([float(10**power) for power in range(65)])
_MARGIN = 2.0**-49  # more than three roundings of a float64 can be off by

_helper = helper(forceinline=True)
_INLINE: Any = {"_nrt": False, "forceinline": True}


def _kernel(result: str, *arguments: str) -> Callable[[Any], Any]:
    return kernel(f"{result}({', '.join(arguments)})")


def _given(kind: str, rank: int = 1) -> str:
    return f"Array({kind}, {rank}, 'C', readonly=True)"


_WORDS, _INTS, _STARTS = _given("uint32"), _given("int64"), _given("int64", 2)


@overload(transpose.copy, jit_options=_INLINE)
def _copy(source: Any, start: Any, size: Any, target: Any, at: Any, stop: Any) -> Any:
    def copy(source: Any, start: Any, size: Any, target: Any, at: Any, stop: Any) -> Any:
        # Copying more than is needed spares the processor a loop whose length it cannot foresee.
        if size <= vectors.WORDS and start + vectors.WORDS <= len(source) and at + vectors.WORDS <= stop:
            vectors.move(source, start, target, at)
        else:
            for word in range(size):  # an unsigned index is not checked for being negative
                target[_U(at + word)] = source[_U(start + word)]

    return copy


@overload(transpose.foresee, jit_options=_INLINE)
def _foresee(words: Any, start: Any, size: Any) -> Any:
    def foresee(words: Any, start: Any, size: Any) -> Any:
        for word in range(start, start + size, vectors.WORDS):
            vectors.prefetch(words, word)

    return foresee


measure = _kernel("void", _WORDS, _STARTS, "int64[:, ::1]")(transpose.measure)
scatter = _kernel(
    "void", _WORDS, _STARTS, _INTS, _INTS, "int64[:, ::1]", _STARTS, _STARTS, "uint32[::1]", "int64[::1]"
)(transpose.scatter)


@_helper
def _bits(real: Any) -> Any:
    return np.float32(real).view(np.uint32)


@_helper
def _byte(data: Any, at: Any) -> Any:
    return np.int64(data[_U(at)])


@_helper
def _eight(data: Any, at: Any) -> Any:
    """The next eight bytes, with the first one lowest and zeros past the end."""
    if at + 8 <= len(data):
        return vectors.eight(data, at)
    return vectors.eight(data, len(data) - 8) >> _U(8 * (at + 8 - len(data)))


@_helper
def _decimal(digits: Any) -> Any:
    """The number that eight bytes of 0 to 9 spell: neighbours are joined into pairs, fours and the whole."""
    digits = (digits * _U(10 << 8 | 1) >> _U(8)) & _U(0x00FF00FF00FF00FF)
    digits = (digits * _U(100 << 16 | 1) >> _U(16)) & _U(0x0000FFFF0000FFFF)
    return digits * _U(10000 << 32 | 1) >> _U(32)


@_helper
def _digits(data: Any, at: Any, value: Any) -> Any:
    """Append a run of digits to `value`. Returns where the run ends, and the value modulo 2**64."""
    while True:
        digits = _eight(data, at) ^ _U(0x3030303030303030)
        others = ((digits + _U(0x7676767676767676)) | digits) & _U(0x8080808080808080)  # bytes above 9
        if others:
            count = vectors.lowest(others) >> 3
            return at + count, value * _TENS[_U(count)] + _decimal((digits << _U(8)) << _U(56 - 8 * count))
        at, value = at + 8, value * _U(10**8) + _decimal(digits)


@_helper
def _next_token(data: Any, at: Any) -> Any:
    """From the end of a token to what follows its spaces, or `DOUBT` if the token does not end here."""
    if at == DOUBT:
        return DOUBT
    if _byte(data, at) == _SPACE and _byte(data, at + 1) > _SPACE:
        return at + 1
    start = at
    while _byte(data, at) == _SPACE or _byte(data, at) == _TAB:
        at += 1
    return at if at > start or _byte(data, at) == _LF or _byte(data, at) == _CR else DOUBT


@_helper
def _count(data: Any, at: Any) -> Any:
    start, count = at, 0
    while 0 <= _byte(data, at) - _DIGIT_0 < 10:
        at, count = at + 1, count * 10 + _byte(data, at) - _DIGIT_0
    return at if 0 < at - start < 9 else DOUBT, count


@_helper
def _id(data: Any, at: Any) -> Any:
    """Its end, its value, and a number that is negative if it is in doubt.

    That is plain arithmetic, because half of all hashes have 19 digits and half 20, and no branch could foresee which.
    """
    if vectors.DIGITS <= at < len(data) - vectors.DIGITS:
        end = at + vectors.digits(data, at)
        value = vectors.number(data, end, end - at)
    else:
        end, value = _digits(data, at, _U(0))
    if end == at and _byte(data, at) == _MINUS:
        end, value = _digits(data, at + 1, _U(0))
        return end, _U(0) - value, 0 if 1 < end - at <= 20 and value <= _U(2**63) else DOUBT
    # Twenty digits that begin with 1 are at least 10**19, and are less than that if they have wrapped round.
    most = 19 + np.int64((_byte(data, at) == _DIGIT_0 + 1) & (value >= _U(10**19)))
    return end, value, (most - (end - at)) | (end - at - 1)


@_helper
def _float(data: Any, at: Any) -> Any:
    """The float32 nearest to the float64 that is nearest to the text, as NumPy has it."""
    nothing = np.float32(0)
    negative = _byte(data, at) == _MINUS
    start = at + 1 if negative else at
    at, mantissa = _digits(data, start, _U(0))
    digits, power = at - start, np.int64(0)
    if _byte(data, at) == _POINT:
        point = at + 1
        at, mantissa = _digits(data, point, mantissa)
        digits, power = digits + at - point, point - at
    if digits == 0:
        return DOUBT, nothing
    while digits > 19 and (_byte(data, start) == _DIGIT_0 or _byte(data, start) == _POINT):
        digits -= _byte(data, start) == _DIGIT_0  # leading zeros take no room
        start += 1
    if _byte(data, at) | 32 == _LETTER_E:
        sign = _byte(data, at + 1)
        start = at + 2 if sign == _PLUS or sign == _MINUS else at + 1  # noqa: SIM109
        at, exponent = _digits(data, start, _U(0))
        if not 0 < at - start < 5:
            return DOUBT, nothing
        power += np.int64(exponent) * (-1 if sign == _MINUS else 1)
    if digits > 19 or abs(power) >= len(_POWERS):
        return DOUBT, nothing
    value = np.float64(mantissa) / _POWERS[-power] if power < 0 else np.float64(mantissa) * _POWERS[power]
    exact = mantissa <= _U(2**53) and abs(power) <= 22  # both factors are, so the result was rounded once
    if value > 3e38 or not (exact or np.float32(value * (1 - _MARGIN)) == np.float32(value * (1 + _MARGIN))):
        return DOUBT, nothing
    return at, np.float32(-value if negative else value)


@_helper
def _text(data: Any, at: Any, words: Any, used: Any) -> Any:
    """Copy a token of ASCII. Returns its end and the words now used."""
    start = at
    while _SPACE < _byte(data, at) < 127 and used < len(words):
        word = 0
        for place in range(4):
            inside = _SPACE < _byte(data, at) < 127
            word |= (_byte(data, at) if inside else _SPACE) << (8 * place)
            at += inside
        words[used] = word
        used += 1
    return at if at > start else DOUBT, used


@_helper
def _line(
    data: Any, at: Any, stop: Any, kinds: Any, widths: Any, drop_zeros: Any, words: Any, head: Any, used: Any
) -> Any:
    """Write one record: its counts from `head`, and its values from `used`. Returns its end, or `DOUBT`."""
    while _byte(data, at) == _SPACE or _byte(data, at) == _TAB:
        at += 1
    for field in range(len(kinds)):
        end, count = _count(data, at)
        at, first = _next_token(data, end), used
        kind, sparse = kinds[field], widths[field] == SPARSE
        if at == DOUBT or used + 2 * count > len(words) or not (sparse or count == widths[field]):
            return DOUBT
        dropping = drop_zeros and sparse
        if kind == ID:
            doubts = 0
            for _ in range(count):
                end, value, doubt = _id(data, at)
                at, doubts = _next_token(data, end), doubts | doubt
                if at == DOUBT:
                    return DOUBT
                words[_U(used)], words[_U(used + 1)] = value, value >> _U(32)
                used += 0 if dropping and value == 0 else 2
            if doubts < 0:
                return DOUBT
        elif kind == FLOAT:
            for _ in range(count):
                end, real = _float(data, at)
                at = _next_token(data, end)
                if at == DOUBT:
                    return DOUBT
                words[_U(used)] = _bits(real)
                used += 0 if dropping and abs(real) < ZERO else 1
        else:
            end, used = _text(data, at, words, used)
            at = _next_token(data, end)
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


@_kernel("int64", _given("uint8"), _INTS, "int64", _INTS, _INTS, "boolean", "uint32[::1]", "int64[::1]")
def parse(data: Any, lines: Any, row: Any, kinds: Any, widths: Any, drop_zeros: Any, words: Any, edges: Any) -> Any:
    """Parse from line `row` on, and return the first line that is in doubt. Record i begins at `words[edges[i]]`."""
    counts = 0
    for width in widths:
        counts += width == SPARSE
    while row < len(lines) - 1 and len(data) >= 8:
        head, last = edges[row], _byte(data, lines[row + 1] - 1)
        if not (last == _LF or last == _CR) or head + counts > len(words):  # noqa: SIM109
            break
        end = _line(data, lines[row], lines[row + 1], kinds, widths, drop_zeros, words, head, head + counts)
        if end == DOUBT:
            break
        row += 1
        edges[row] = end
    return row


@_kernel("int64", _given("uint8"), "int64", "int64[::1]")
def find_lines(data: Any, at: Any, ends: Any) -> Any:
    """Write the places after the LFs from `at` on, while there is room. Returns how many there are."""
    count = 0
    while at < len(data) and count < len(ends):
        if at + vectors.BYTES <= len(data):
            step = vectors.before(data, at, _LF)
            at += step
            if step == vectors.BYTES:
                continue
        at += 1
        ends[count] = at
        count += _byte(data, at - 1) == _LF
    return count
