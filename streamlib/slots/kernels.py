"""The compiled parser for slot lines. It has the compiled forms of the loops of `transpose` too.

The parser explains nothing. It stops at the first line that is faulty or unusual, and leaves that to `parser`. numba
checks no bounds. So `parse` makes sure that each line has its end, no helper steps over one, every wider read
stays within the padding around the line, and every write is behind a check for room.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba.extending import overload

from streamlib._base import simd
from streamlib._base.compiling import kernel, read_only
from streamlib._data.digits import (
    DIGIT_0,
    DOUBT,
    LF,
    MINUS,
    PADDING,
    POINT,
    SPACE,
    byte,
    decimal,
    inline,
    is_digit,
    is_line_end,
    is_space,
    whole,
)

from . import transpose
from .layout import FLOAT, ID, SPARSE, TEXT, ZERO

_U = np.uint64
_INLINE: Any = {"_nrt": False, "forceinline": True}


def _kernel(result: str, *arguments: str) -> Callable[[Any], Any]:
    return kernel(f"{result}({', '.join(arguments)})")


_BYTES, _WORDS, _INTS, _STARTS = read_only("uint8"), read_only("uint32"), read_only("int64"), read_only("int64", 2)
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


@inline
def _bits(real: Any) -> Any:
    return np.float32(real).view(np.uint32)


@inline
def _next_token(data: Any, at: Any) -> Any:
    """From the end of a token to what follows its spaces, or `DOUBT` if the token does not end here."""
    if byte(data, at) == SPACE and byte(data, at + 1) > SPACE:
        return at + 1
    start = at
    while is_space(data, at):
        at += 1
    return at if at > start or is_line_end(data, at) else DOUBT


@inline
def _count(data: Any, at: Any) -> Any:
    """Like `_id` and `_float`, it returns where the next token begins or `DOUBT`, and the value."""
    if is_digit(data, at) and byte(data, at + 1) == SPACE:
        return _next_token(data, at + 1), byte(data, at) - DIGIT_0
    digits, value, _ = whole(data, at)
    return _next_token(data, at + digits) if 0 < digits < 9 else DOUBT, np.int64(value)


@inline
def _id(data: Any, at: Any) -> Any:
    digits, value, fits = whole(data, at)
    if fits:
        return _next_token(data, at + digits), value
    if byte(data, at) != MINUS:
        return DOUBT, value
    digits, value, fits = whole(data, at + 1)
    return _next_token(data, at + 1 + digits) if fits and value <= _U(2**63) else DOUBT, _U(0) - value


@inline
def _float(data: Any, at: Any) -> Any:
    """The float32 nearest to the float64 that is nearest to the text, as NumPy has it."""
    negative = byte(data, at) == MINUS
    at, value = decimal(data, at + negative, POINT)
    if at == DOUBT or value > 3e38:
        return DOUBT, np.float32(0)
    return _next_token(data, at), np.float32(-value if negative else value)


@inline
def _text(data: Any, at: Any, words: Any, used: Any) -> Any:
    """Copy a token of ASCII. Returns its end and the words now used."""
    start = at
    while SPACE < byte(data, at) < 127 and used < len(words):
        word = 0
        for place in range(4):
            inside = SPACE < byte(data, at) < 127
            word |= (byte(data, at) if inside else SPACE) << (8 * place)
            at += inside
        words[used] = word
        used += 1
    return _next_token(data, at) if at > start else DOUBT, used


@inline
def _without_zeros(words: Any, first: Any, stop: Any, unit: Any) -> Any:
    """Close up a field's values, and return their end. If all are dropped, one zero stands for them.

    This is a pass of its own, so that elsewhere the place of a value does not wait for the one before to be read.
    """
    used = first
    for at in range(first, stop, unit):
        low, high = words[_U(at)], words[_U(at + unit - 1)]
        words[_U(used)], words[_U(used + unit - 1)] = low, high
        used += unit * (low | high != 0 if unit == 2 else abs(np.uint32(low).view(np.float32)) >= ZERO)
    if used == first:
        words[_U(first)] = words[_U(first + unit - 1)] = 0
    return max(used, first + unit)


@inline
def _line(
    data: Any, at: Any, stop: Any, kinds: Any, widths: Any, drop_zeros: Any, words: Any, head: Any, used: Any
) -> Any:
    """Write one record: its counts from `head`, and its values from `used`. Returns its end, or `DOUBT`."""
    while is_space(data, at):
        at += 1
    for field in range(len(kinds)):
        at, count = _count(data, at)
        first, kind, sparse = used, kinds[field], widths[field] == SPARSE
        if at == DOUBT or used + 2 * count > len(words) or not (sparse or count == widths[field]):
            return DOUBT
        if kind == ID:
            for _ in range(count):
                at, value = _id(data, at)
                if at == DOUBT:
                    return DOUBT
                words[_U(used)], words[_U(used + 1)] = value, value >> _U(32)
                used += 2
        elif kind == FLOAT:
            for _ in range(count):
                at, real = _float(data, at)
                if at == DOUBT:
                    return DOUBT
                words[_U(used)] = _bits(real)
                used += 1
        else:
            at, used = _text(data, at, words, used)
            if count != 1 or at == DOUBT:
                return DOUBT
        if drop_zeros and sparse and count and kind != TEXT:
            used = _without_zeros(words, first, used, 2 if kind == ID else 1)
        if sparse:
            words[_U(head)] = (used - first) >> 1 if kind == ID else used - first
            head += 1
    while at < stop and is_line_end(data, at):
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
        if not (size and is_line_end(line, PADDING + size - 1)) or head + counts > len(words):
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
        step = simd.before(data, at, LF) if at + simd.BYTES <= len(data) else 0
        if step == simd.BYTES:
            at += simd.BYTES  # not `step`, which the next read would have to wait for
            continue
        at += step + 1
        ends[count] = at
        count += byte(data, at - 1) == LF
    return count
