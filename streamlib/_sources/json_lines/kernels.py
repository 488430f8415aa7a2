"""Compiled checking and copying of JSON lines.

The kernels explain nothing. They give up at whatever is faulty or unusual, and leave it to msgspec. `locate` checks
whole records, UTF-8 included, and the others take only the values that it has found. numba checks no bounds, so every
read is behind a comparison with the end of its record or, if it is wide, of the data.
"""

from typing import Any

import numpy as np

from streamlib._base import simd
from streamlib._base.compiling import helper, kernel, read_only
from streamlib._data import digits

from .spans import HAS_FIELDS, NAME_SIZE, NAME_START, PARENT, SIZE, START, STOP, TOP

PADDING = digits.PADDING

_DOUBT = -1
_DEEPEST = 62  # levels in one value: a word has a bit for each
_STRIDE = simd.BYTES - 3  # so that some read has all four bytes of any character
_EXACT_DIGITS = 15  # of an integer that any float64 holds

_DATA = read_only("uint8")
_INDICES = read_only("int64")
_TABLE = read_only("int64", 2)

_inline = helper(forceinline=True)
_U = np.uint64

_QUOTE, _BACKSLASH, _COMMA, _COLON, _MINUS, _PLUS, _POINT, _ZERO, _SPACE = b'"\\,:-+.0 '
_BRACE, _BRACKET, _CLOSING_BRACE = b"{[}"
_WHITE = sum(1 << byte for byte in b" \t\r\n")
_TO_CLOSING = 2  # from either opening bracket's byte
_E, _N, _UNICODE = b"enu"
_TRUE, _FALSE, _NULL = (int.from_bytes(word, "little") for word in (b"true", b"fals", b"null"))


def _table(values: dict[int, int]) -> np.ndarray:
    """By the result of `_byte`. It has `_DOUBT` for all other bytes."""
    return np.array([values.get(byte, _DOUBT) for byte in range(256)], np.int8)


_ESCAPED = _table(dict(zip(b'"\\/bfnrt', b'"\\/\b\f\n\r\t', strict=True)))
_HEX = _table({digit: int(chr(digit), 16) for digit in b"0123456789abcdefABCDEF"})


@_inline
def _byte(data: np.ndarray, at: int, stop: int) -> Any:
    """0 past the end, which is valid nowhere. An unsigned index spares the test for a negative one."""
    return np.int64(data[_U(at)]) if _U(at) < _U(stop) else 0


@_inline
def _spaces(data: np.ndarray, at: int, stop: int) -> int:
    while True:
        byte = _byte(data, at, stop)
        if byte > _SPACE or not _WHITE >> byte & 1:
            return at
        at += 1


@_inline
def _digits(data: np.ndarray, at: int, stop: int) -> int:
    """Where they end."""
    if at + simd.DIGITS <= len(data):
        count = simd.digits(data, at)
        if count < simd.DIGITS:
            return min(at + count, stop)
    while _ZERO <= _byte(data, at, stop) <= _ZERO + 9:
        at += 1
    return at


@_inline
def _hex(data: np.ndarray, at: int, stop: int) -> Any:
    """The number that four digits spell, or a negative one."""
    code = np.int64(0)
    for digit in range(4):
        code |= np.int64(_HEX[_U(_byte(data, at + digit, stop))]) << 12 - 4 * digit
    return code


@_inline
def _escape(data: np.ndarray, at: int, stop: int) -> tuple[Any, int]:
    """The character of the escape at `at`, or a negative number, and where it ends."""
    letter = _byte(data, at + 1, stop)
    if letter != _UNICODE:
        return np.int64(_ESCAPED[_U(letter)]), at + 2
    code = _hex(data, at + 2, stop)
    if not 0xD800 <= code < 0xE000:
        return code, at + 6
    low = _hex(data, at + 8, stop)
    paired = _byte(data, at + 6, stop) == _BACKSLASH and _byte(data, at + 7, stop) == _UNICODE
    if paired and code < 0xDC00 <= low < 0xE000:
        return 0x10000 + (code - 0xD800 << 10) + low - 0xDC00, at + 12
    return _DOUBT, at


@_inline
def _utf8_size(code: int) -> int:
    return 1 + (code >= 0x80) + (code >= 0x800) + (code >= 0x10000)


@_inline
def _is_utf8(data: np.ndarray, at: int) -> bool:
    """Of one wide read. A character that its edges cut is left to the reads before and after it, which overlap it."""
    high = simd.high_bits(data, at)
    if not high:
        return True
    tails, two, three = simd.below(data, at, 0xC0), simd.below(data, at, 0xE0), simd.below(data, at, 0xF0)
    expected = (high ^ tails) << _U(1) | (high ^ two) << _U(2) | (high ^ three) << _U(3)
    wrong = expected & ~tails | (tails & ~expected) >> _U(3 if at else 0)
    wrong |= simd.below(data, at, 0xC2) ^ tails | simd.below(data, at, 0xF5) ^ high
    # Overlong forms, surrogates, and what lies beyond Unicode.
    small, smaller = simd.below(data, at, 0xA0), simd.below(data, at, 0x90)
    wrong |= simd.equal(data, at, 0xE0) << _U(1) & small | simd.equal(data, at, 0xED) << _U(1) & ~small
    wrong |= simd.equal(data, at, 0xF0) << _U(1) & smaller | simd.equal(data, at, 0xF4) << _U(1) & ~smaller
    return not wrong


@helper
def _string(data: np.ndarray, at: int, stop: int) -> tuple[int, int]:
    """Where the string at `at` ends, and the bytes of its text."""
    if _byte(data, at, stop) != _QUOTE:
        return _DOUBT, 0
    at = origin = at + 1  # which moves on by what each escape saves
    while True:
        byte = _byte(data, at, stop)
        if byte == _QUOTE:
            return at + 1, at - origin
        if byte == _BACKSLASH:
            code, end = _escape(data, at, stop)
            if code < 0:
                break
            origin, at = origin + end - at - _utf8_size(code), end
        elif byte < _SPACE:
            break
        else:
            at += 1
            while at + simd.BYTES <= len(data):
                controls = simd.below(data, at, _SPACE) ^ simd.high_bits(data, at)
                others = simd.equal(data, at, _QUOTE) | simd.equal(data, at, _BACKSLASH) | controls
                if others:
                    at += simd.lowest(others)
                    break
                at += simd.BYTES
    return _DOUBT, 0


@_inline
def _atom(data: np.ndarray, at: int, stop: int) -> int:
    """Where the number, `true`, `false` or `null` at `at` ends."""
    byte = _byte(data, at, stop)
    if byte > _ZERO + 9:
        word = 0
        for letter in range(4):
            word |= _byte(data, at + letter, stop) << 8 * letter
        if word == _FALSE:
            return at + 5 if _byte(data, at + 4, stop) == _E else _DOUBT
        return at + 4 if (word == _TRUE) | (word == _NULL) else _DOUBT
    if byte == _MINUS:
        at += 1
    end = _digits(data, at, stop)
    if end == at or (_byte(data, at, stop) == _ZERO and end > at + 1):
        return _DOUBT
    if _byte(data, end, stop) == _POINT:
        at = end + 1
        end = _digits(data, at, stop)
        if end == at:
            return _DOUBT
    if _byte(data, end, stop) | 0x20 == _E:
        sign = _byte(data, end + 1, stop)
        at = end + 1 + ((sign == _MINUS) | (sign == _PLUS))
        end = _digits(data, at, stop)
        if end == at:
            return _DOUBT
    return end


@_inline
def _colon(data: np.ndarray, at: int, stop: int) -> int:
    """From the end of a key to the start of its value."""
    at = _spaces(data, at, stop)
    return _spaces(data, at + 1, stop) if _byte(data, at, stop) == _COLON else _DOUBT


@helper
def _value(data: np.ndarray, at: int, stop: int) -> tuple[int, int]:
    """Where the value at `at` ends, and its `SIZE`."""
    depth = atoms = size = 0
    objects = 0  # a bit for each open bracket, with the innermost lowest: whether it is a brace
    while True:
        if objects & 1:
            at = _colon(data, _string(data, at, stop)[0], stop)
        if at == _DOUBT:
            return _DOUBT, 0
        byte = _byte(data, at, stop)
        if byte == _QUOTE:
            at, size = _string(data, at, stop)
        elif (byte == _BRACE) | (byte == _BRACKET):
            at = _spaces(data, at + 1, stop)
            if depth == _DEEPEST:
                return _DOUBT, 0
            if _byte(data, at, stop) != byte + _TO_CLOSING:
                depth, objects = depth + 1, objects << 1 | (byte == _BRACE)
                continue
            at, size = at + 1, 0
        else:
            at, atoms = _atom(data, at, stop), atoms + 1
        while depth:
            at = _spaces(data, at, stop)
            byte = _byte(data, at, stop)
            if byte == _COMMA:
                break
            if byte != (_BRACE if objects & 1 else _BRACKET) + _TO_CLOSING:
                return _DOUBT, 0
            at, depth, objects, size = at + 1, depth - 1, objects >> 1, 0
        if not depth:
            return at, size + atoms
        at = _spaces(data, at + 1, stop)


@helper
def _unescape(data: np.ndarray, at: int, stop: int, out: np.ndarray, to: int) -> None:
    """Write the text between a checked string's quotes. What follows it in `out` may be overwritten."""
    while at < stop:
        byte = _byte(data, at, stop)
        if byte == _BACKSLASH:
            code, at = _escape(data, at, stop)
            size = _utf8_size(code)
            for tail in range(size - 1, 0, -1):
                out[_U(to + tail)] = 0x80 | code & 0x3F
                code >>= 6
            out[_U(to)] = code if size == 1 else code | 0xF00 >> size
            to += size
        elif at + simd.BYTES <= len(data) and to + simd.BYTES <= len(out):
            simd.move(data, at, out, to)
            step = simd.before(data, at, _BACKSLASH)
            at, to = at + step, to + step
        else:
            out[_U(to)] = byte
            at, to = at + 1, to + 1


@_inline
def _field(data: np.ndarray, at: int, size: int, names: np.ndarray, fields: np.ndarray, parent: int, last: int) -> int:
    """The field whose name is at `at`, or `_DOUBT`. Keys mostly come in one order, so it looks after the last first."""
    field = last
    for _ in range(len(fields)):
        field = field + 1 if field + 1 < len(fields) else 0
        if fields[field, NAME_SIZE] == size and fields[field, PARENT] == parent:
            same, name = 0, fields[field, NAME_START]
            while same < size and data[_U(at + same)] == names[_U(name + same)]:
                same += 1
            if same == size:
                return field
    return _DOUBT


@kernel(f"boolean({_DATA}, {_INDICES}, {_DATA}, {_TABLE}, boolean, uint8[::1], int64[:, :, ::1])")
def locate(
    data: np.ndarray,
    offsets: np.ndarray,
    names: np.ndarray,
    fields: np.ndarray,
    closed: bool,
    scratch: np.ndarray,
    spans: np.ndarray,
) -> bool:
    """Fill in `spans`, which is zeros. False unless each record is a valid object that has no field twice.

    With `closed`, it may have no other keys than fields at the top. `scratch` has room for the longest name.
    """
    if len(data) < simd.BYTES or simd.high_bits(data, len(data) - simd.BYTES) >> _U(_STRIDE):
        return False  # no later read would check a character that begins in the last bytes
    last, checked = _DOUBT, 0
    for row in range(len(offsets) - 1):
        stop = offsets[row + 1]
        while checked < stop:
            simd.prefetch(data, checked + 2048)
            if not _is_utf8(data, min(checked, len(data) - simd.BYTES)):
                return False
            checked += _STRIDE
        at = _spaces(data, offsets[row], stop)
        if _byte(data, at, stop) != _BRACE:
            return False
        parent, ended = TOP, False
        while not ended:  # `at` is at an opening brace or a comma
            opening = _byte(data, at, stop) == _BRACE
            at = _spaces(data, at + 1, stop)
            if not (opening and _byte(data, at, stop) == _CLOSING_BRACE):
                end, size = _string(data, at, stop)
                start = _colon(data, end, stop)
                if start == _DOUBT:
                    return False
                if size == end - at - 2:
                    field = _field(data, at + 1, size, names, fields, parent, last)
                elif size <= len(scratch):
                    _unescape(data, at + 1, end - 1, scratch, 0)
                    field = _field(scratch, 0, size, names, fields, parent, last)
                else:
                    field = _DOUBT
                if field != _DOUBT:
                    if spans[field, START, row]:
                        return False
                    last, spans[field, START, row] = field, start
                    if fields[field, HAS_FIELDS] and _byte(data, start, stop) == _BRACE:
                        at, parent = start, field
                        continue
                elif closed and parent == TOP:
                    return False
                end, size = _value(data, start, stop)
                if end == _DOUBT:
                    return False
                if field != _DOUBT and _byte(data, start, stop) != _N:
                    if fields[field, HAS_FIELDS]:
                        return False
                    spans[field, STOP, row], spans[field, SIZE, row] = end, size
                at = _spaces(data, end, stop)
            while not ended and _byte(data, at, stop) == _CLOSING_BRACE:
                at, ended = _spaces(data, at + 1, stop), parent == TOP
                parent = parent if ended else fields[parent, PARENT]
            if at != stop if ended else _byte(data, at, stop) != _COMMA:
                return False
    return True


@kernel(f"boolean({_DATA}, {_TABLE}, {_INDICES}, uint8[::1])")
def copy_text(data: np.ndarray, spans: np.ndarray, offsets: np.ndarray, out: np.ndarray) -> bool:
    """Write the text of each value that is present at its offset. False if one is not a string."""
    for row in range(spans.shape[1]):
        start, stop = spans[START, row], spans[STOP, row]
        if stop:
            if _byte(data, start, stop) != _QUOTE:
                return False
            _unescape(data, start + 1, stop - 1, out, offsets[row])
    return True


@kernel(f"void({_DATA}, {_TABLE}, uint8[::1])")
def copy_values(data: np.ndarray, spans: np.ndarray, out: np.ndarray) -> None:
    """Write the values as one JSON array, with `null` for each that is absent. `out` has exactly its size."""
    out[0], to = _BRACKET, 1
    for row in range(spans.shape[1]):
        at, stop = spans[START, row], spans[STOP, row]
        if row:
            out[_U(to)], to = _COMMA, to + 1
        if not stop:
            for letter in range(4):
                out[_U(to + letter)] = _NULL >> 8 * letter
            to += 4
        while at < stop:
            if at + simd.BYTES <= len(data) and to + simd.BYTES <= len(out):
                simd.move(data, at, out, to)
                step = min(simd.BYTES, stop - at)
            else:
                out[_U(to)], step = data[_U(at)], 1
            at, to = at + step, to + step
    out[_U(to)] = _BRACKET + _TO_CLOSING


@kernel(f"boolean({_DATA}, int64, boolean, int64[::1])")
def read_numbers(array: np.ndarray, rank: int, floats: bool, out: np.ndarray) -> bool:
    """Write the int64 or float64 values in what `copy_values` has made, with `PADDING` on either side of it.

    False unless it holds just such numbers, and all of them inside `rank` brackets.
    """
    at, depth, filled = PADDING, 0, 0
    while at < len(array) - PADDING:
        byte = digits.byte(array, at)
        if byte <= _SPACE or byte == _COMMA:
            at += 1
        elif byte == _BRACKET or byte == _BRACKET + _TO_CLOSING:
            at, depth = at + 1, depth + (1 if byte == _BRACKET else -1)
            if depth > rank:
                return False
        else:
            negative = byte == _MINUS
            count, whole, fits = digits.whole(array, at + negative)
            end, number = at + negative + count, -np.int64(whole) if negative else np.int64(whole)
            after = digits.byte(array, end)
            if not fits or whole >> _U(63) or depth != rank or filled == len(out):
                return False
            if floats and (after == _POINT or after | 0x20 == _E):
                end, value = digits.decimal(array, at + negative, _POINT)
                if end == digits.DOUBT:
                    return False
                number = np.float64(-value if negative else value).view(np.int64)
            elif floats:
                if count > _EXACT_DIGITS:
                    return False
                number = np.float64(number).view(np.int64)
            out[_U(filled)], at, filled = number, end, filled + 1
    return True
