"""The compiled reader of CSV records.

It explains nothing: at a record that is faulty or unusual it gives up. numba checks no bounds. So records are copied
into a padded tile, every wide read stays within that or behind a check, and every write is behind a check for room.
`kernel_reader` makes the arrays that these functions are given.
"""

from typing import Any

import numpy as np

from streamlib._base import simd
from streamlib._base.compiling import kernel, read_only
from streamlib._data.digits import (
    DIGIT_0,
    DOUBT,
    MINUS,
    PLUS,
    byte,
    decimal,
    inline,
    is_digit,
    is_line_end,
    is_space,
    whole,
)

from .kernel_reader import DEFAULT, FLOAT, KIND, MOST, PADDING, PLACE, SIGNED, TEXT, TILE, WIDE

_U = np.uint64
_EACH = _U(0x0101010101010101)
_TENS = np.array([1e0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e0])  # by the digits after a point. 8 stands for no point
_BYTES, _INTS = read_only("uint8"), read_only("int64")


@inline
def _split(tile: Any, start: Any, end: Any, delimiter: Any, quote: Any, edges: Any, row: Any) -> Any:
    """Note in `edges[:, row]` the byte before each field of a record, and its end. Returns whether they fill that.

    Each quote is taken to open or close a field. Where one does not, some field is then found to be ill formed.
    """
    count, inside, width = 1, _U(0), len(edges) - 1
    edges[0, _U(row)], edges[_U(width), _U(row)] = start - 1, end
    for at in range(start, end, simd.BYTES):
        own = ~_U(0) >> _U(max(at + simd.BYTES - end, 0))
        found, quotes = simd.equal(tile, at, delimiter) & own, simd.equal(tile, at, quote) & own
        if quotes | inside:
            for shift in (1, 2, 4, 8, 16, 32):  # each bit becomes the parity of the quotes up to it
                quotes ^= quotes << _U(shift)
            found &= ~(quotes ^ inside)
            inside = _U(0) - ((quotes ^ inside) >> _U(63))
        if count + simd.ones(found) > width:
            return False
        while found:
            edges[_U(count), _U(row)] = at + simd.lowest(found)
            found &= found - _U(1)
            count += 1
    return count == width


@inline
def _joined(digits: Any) -> Any:
    """The number that eight digits spell, the first of which is the lowest byte."""
    pairs = digits * _U(10 << 8 | 1) >> _U(8) & _U(0x00FF00FF00FF00FF)
    fours = pairs * _U(100 << 16 | 1) >> _U(16) & _U(0x0000FFFF0000FFFF)
    return fours * _U(10000 << 32 | 1) >> _U(32)


@inline
def _bare(tile: Any, start: Any, end: Any, quote: Any) -> Any:
    """A field without its quotes, and without the spaces around it."""
    if end - start > 1 and byte(tile, start) == quote and byte(tile, end - 1) == quote:
        start, end = start + 1, end - 1
    while start < end and is_space(tile, start):
        start += 1
    while start < end and is_space(tile, end - 1):
        end -= 1
    return start, end


@inline
def _word(tile: Any, start: Any, end: Any, words: Any, offsets: Any) -> Any:
    """Which of the words this is, or `DOUBT`."""
    for word in range(len(offsets) - 1):
        first, same = offsets[_U(word)], 0
        if offsets[_U(word + 1)] - first == end - start:
            while start + same < end and byte(tile, start + same) == byte(words, first + same):
                same += 1
            if start + same == end:
                return word
    return DOUBT


@inline
def _number(tile: Any, start: Any, end: Any, kind: Any, most: Any, point: Any) -> Any:
    """The bits of a field's int64, uint64 or float64, and whether it is one and is in range."""
    negative = byte(tile, start) == MINUS
    start += negative | (byte(tile, start) == PLUS)
    if kind == FLOAT:
        stop, value = decimal(tile, start, point)
        bits = np.float64(value).view(np.uint64)
        return bits | _U(negative) << _U(63), (stop == end) & (bits <= most)
    count, bits, fits = whole(tile, start)
    fits &= (start + count == end) & (bits <= most + _U(negative)) & ((kind == SIGNED) | (not negative))
    return _U(0) - bits if negative else bits, fits


@inline
def _short_numbers(eights: Any, sizes: Any, kind: Any, most: Any, point: Any, values: Any) -> Any:
    """Convert the fields of at most 8 bytes that hold only a minus, digits and a point. Returns a bit for each other.

    `eights` has the bytes from each field's start. There are no branches, so that several fields are done at once.
    """
    others = _U(0)
    for row in range(TILE):
        negative = eights[row] & _U(255) == _U(MINUS)
        size = sizes[row] - _U(negative)
        text = (eights[row] ^ _EACH * _U(DIGIT_0)) >> _U(8 * negative) << (_U(64) - _U(8) * size & _U(63))
        odd = (text + _EACH * _U(0x76) | text) >> _U(7) & _EACH  # 1 in each byte that is no digit
        plain = (sizes[row] <= _U(8)) & (sizes[row] > _U(negative))
        if kind == FLOAT:
            points, at_point = _U(odd > _U(0)), odd * _U(255)
            before = odd - points
            plain &= (odd & before == _U(0)) & (text & at_point == odd * _U(point ^ DIGIT_0)) & (size > points)
            text = text & ~(before | at_point) | (text & before) << _U(8)
            real = np.float64(np.int32(_joined(text))) / _TENS[_U(simd.leading_zeros(odd) >> 3)]
            bits = np.float64(real).view(np.uint64)
            plain &= bits <= most
            values[row] = bits | _U(negative) << _U(63)
        else:
            bits = _joined(text)
            plain &= (odd == _U(0)) & (bits <= most) & ((kind == SIGNED) | (not negative))
            values[row] = _U(0) - bits if negative else bits
        others |= _U(not plain) << _U(row)
    return others


@kernel(
    f"boolean({_BYTES}, {_INTS}, int64, int64, int64, uint64[:, ::1], {_BYTES}, {_INTS}, int64, uint64[:, :, ::1], "
    "uint8[::1], int64[:, ::1], uint64[:, ::1], uint32[:, ::1], uint64[:, ::1])"
)
def read(
    data: Any, offsets: Any, delimiter: Any, quote: Any, point: Any, columns: Any,
    words: Any, word_offsets: Any, words_have_digits: Any, meanings: Any,
    tile: Any, edges: Any, scratch: Any, narrow: Any, wide: Any,
) -> Any:  # fmt: skip
    """Write each column to its row of `narrow` or `wide`, and return whether all records could be read.

    A column of text takes two rows of `wide`: where in `data` its fields begin and end.
    """
    for first in range(0, len(offsets) - 1, TILE):
        rows, base = min(TILE, len(offsets) - 1 - first), offsets[first] - PADDING
        size = offsets[first + rows] - base
        if size + PADDING > len(tile):
            return False
        for at in range(PADDING, size):
            tile[_U(at)] = data[_U(base + at)]
        tile[size] = 0  # ends any number
        for row in range(rows):
            start, end = offsets[_U(first + row)] - base, offsets[_U(first + row + 1)] - base
            for at in range(start, end, simd.BYTES):  # about the next tile
                simd.prefetch(data, base + size - PADDING + at)
            while start < end and is_line_end(tile, end - 1):
                end -= 1
            if not _split(tile, start, end, delimiter, quote, edges, row):
                return False

        # Column by column, the processor foresees the branches, and no field has to wait for the one before it.
        for column in range(len(columns)):
            kind, most, place = np.int64(columns[column, KIND]), columns[column, MOST], columns[column, PLACE]
            before, ends = edges[column], edges[column + 1]
            if kind == TEXT:
                for row in range(rows):
                    wide[place, _U(first + row)] = base + before[row] + 1
                    wide[place + _U(1), _U(first + row)] = base + ends[row]
                continue
            eights, sizes, values = scratch[0], scratch[1], scratch[2]
            for row in range(rows):
                eights[row], sizes[row] = simd.eight(tile, before[row] + 1), ends[row] - before[row] - 1
            left = ~_U(0) if words_have_digits else _short_numbers(eights, sizes, kind, most, point, values)
            left &= ~_U(0) >> _U(TILE - rows)
            while left:
                odd, left = _U(simd.lowest(left)), left & left - _U(1)
                start, end = before[odd] + 1, ends[odd]
                word, values[odd] = DOUBT, columns[column, DEFAULT]
                if words_have_digits or is_space(tile, start) or not is_digit(tile, end - 1):
                    start, end = _bare(tile, start, end, quote)
                    word = _word(tile, start, end, words, word_offsets) if start < end else DOUBT
                if word != DOUBT and meanings[column, word, 0]:
                    values[odd] = meanings[column, word, 1]
                elif start < end:
                    values[odd], fits = _number(tile, start, end, kind, most, point)
                    if not fits:
                        return False
            if columns[column, WIDE]:
                for row in range(rows):
                    wide[place, _U(first + row)] = values[row]
            else:
                for row in range(rows):
                    narrow[place, _U(first + row)] = values[row]
    return True


@kernel(f"boolean({_BYTES}, {_INTS}, {_INTS}, int64, uint8[::1], int64[::1])")
def unquote(data: Any, starts: Any, ends: Any, quote: Any, text: Any, offsets: Any) -> Any:
    """Copy the fields that `read` has found, and return whether each has its quotes where it should."""
    used = offsets[0] = 0
    for row in range(len(starts)):
        at, end = starts[row], ends[row]
        quoted = end - at > 1 and byte(data, at) == quote and byte(data, end - 1) == quote
        at, end = at + quoted, end - quoted
        if used + end - at > len(text):
            return False
        while at < end:
            if byte(data, at) == quote:
                at += 1
                if not quoted or at == end or byte(data, at) != quote:
                    return False
            step = 1
            if at + simd.BYTES < len(data) and used + simd.BYTES <= len(text):
                simd.move(data, at, text, used)
                step = min(1 + simd.before(data, at + 1, quote), simd.BYTES, end - at)
            else:
                text[_U(used)] = data[_U(at)]
            at, used = at + step, used + step
        offsets[row + 1] = used
    return True
