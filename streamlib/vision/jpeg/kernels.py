"""The compiled parts of the decoder.

Most of a JPEG's time goes into its Huffman codes, which libjpeg reads one by one. Here one look-up of `_PEEK` bits
gives a run: all the coefficients that those bits hold whole, up to 8 with the zeros among them.
"""

from typing import Any

import numpy as np
from numpy import uint64  # for an index, so that numba does not test its sign

from streamlib._base import simd
from streamlib._base.compiling import helper, kernel, read_only

from .vectors import PIXELS, big_endian, idct, to_rgb, widen

int64: Any = np.int64  # which to numba is `int`

_PEEK = 12  # with more, a file that has tables of its own would spend longer on them than it saves

# Where the parts of a Huffman table begin. The first five have an entry for each value of the next `_PEEK` bits.
_RUN_BITS = 0  # how many of them its run takes
_RUN_ADVANCES = 1 << _PEEK  # how many coefficients that has, plus `_END` if the block ends there, or else `_NONE`
_LENGTHS = 2 << _PEEK  # of its first code, or 0 if that is longer
_SYMBOLS = 3 << _PEEK  # of its first code
_RUNS = 4 << _PEEK  # the run, as 8 int8
_DEFINITION = 12 << _PEEK  # as the file has it: the counts of codes of 1 to 16 bits, and their symbols
TABLE_BYTES = _DEFINITION + 16 + 256

SLACK = 512  # bytes that may be read after the end of a scan, as a block takes up to 64 * 27 bits, or of the planes
_NONE, _END = 64, 128  # either leads beyond a block's last coefficient
_NOWHERE = 1 << 62  # a bit beyond any scan

_BYTES = read_only("uint8")


@helper(forceinline=True)
def _window(scan: np.ndarray, at: uint64) -> uint64:
    """At least 57 bits from bit `at` on, with the first one highest."""
    return big_endian(scan, at >> uint64(3)) << (at & uint64(7))


@helper(forceinline=True)
def _code(table: np.ndarray, bits: uint64) -> tuple[int, int]:
    """The length and the symbol of the code that these bits begin with. A bad one has a symbol that is too large."""
    peeked = bits >> uint64(64 - _PEEK)
    if table[uint64(_LENGTHS) + peeked]:
        return int64(table[uint64(_LENGTHS) + peeked]), int64(table[uint64(_SYMBOLS) + peeked])
    first, place = 0, _DEFINITION + 16  # of the codes of one length
    for length in range(1, 17):
        count, rank = int64(table[_DEFINITION + length - 1]), int64(bits >> uint64(64 - length)) - first
        if rank < count:
            return length, int64(table[uint64(place + rank)])
        first, place = 2 * (first + count), place + count
    return 16, 0xFF


@helper(forceinline=True)
def _value(bits: uint64, length: int, size: int) -> int:
    """The number in the `size` bits after the first `length`. It is negative if they begin with 0."""
    after = bits << uint64(length)
    negative = ~int64(after) >> 63
    return (int64((after ^ uint64(negative)) >> uint64(1) >> uint64(63 - size)) ^ negative) - negative


@kernel(f"boolean({_BYTES}, boolean, uint8[::1])")
def fill_table(definition: np.ndarray, dc: bool, table: np.ndarray) -> bool:
    """From 16 counts of codes and as many symbols, at most 256. `table` starts as zeros. False if they are no code."""
    for place in range(len(definition)):
        table[_DEFINITION + place] = definition[place]
    code, place = 0, 16
    for length in range(1, 17):
        for _ in range(definition[length - 1]):
            if code + 1 >= 1 << length or (dc and definition[place] > 15):
                return False
            if length <= _PEEK:
                for peeked in range(code << _PEEK - length, code + 1 << _PEEK - length):
                    table[uint64(_LENGTHS + peeked)], table[uint64(_SYMBOLS + peeked)] = length, definition[place]
            code, place = code + 1, place + 1
        code *= 2
    for peeked in range(0 if dc else 1 << _PEEK):
        used = advance = 0
        while advance < _END:
            rest = peeked << used & (1 << _PEEK) - 1
            length, symbol = int64(table[uint64(_LENGTHS + rest)]), int64(table[uint64(_SYMBOLS + rest)])
            zeros, size = symbol >> 4, symbol & 15
            if not length or used + length + size > _PEEK or (symbol and (not 0 < size < 8 or advance + zeros >= 8)):
                break
            if symbol:
                value = _value(uint64(rest << 64 - _PEEK), length, size)
                table[uint64(_RUNS + 8 * peeked + advance + zeros)] = value
            used, advance = used + length + size, advance + (zeros + 1 if symbol else _END)
        table[uint64(_RUN_BITS + peeked)], table[uint64(_RUN_ADVANCES + peeked)] = used, advance if used else _NONE
    return True


@kernel(f"boolean({_BYTES}, uint8[::1], int64[::1])")
def unstuff(data: np.ndarray, scan: np.ndarray, edges: np.ndarray) -> bool:
    """Copy a scan without its markers and the zero after each 0xFF. `scan` is `SLACK` longer than `data`.

    `edges` gets the bit at which each restart interval begins, and the last one ends. False unless the markers are
    exactly those of so many intervals, and then the image's end.
    """
    at = made = found = edges[0] = 0
    while at + 1 < len(data):
        if at + simd.BYTES + 1 < len(data):
            simd.move(data, at, scan, made)
            plain = simd.before(data, at, 0xFF)
            at, made = at + plain, made + plain
        byte, after = data[uint64(at)], data[uint64(at + 1)]
        if byte != 0xFF or after == 0:
            scan[uint64(made)] = byte
            at, made = at + 1 + (byte == 0xFF), made + 1
            continue
        at, found = at + 2, found + 1
        edges[found] = 8 * made
        if found == len(edges) - 1:
            return after == 0xD9
        if after != 0xD0 + (found - 1) % 8:
            break
    return False


@helper(forceinline=True)
def _block(scan: np.ndarray, at: uint64, dc: np.ndarray, ac: np.ndarray, coefficients: np.ndarray) -> uint64:
    """Read the block at bit `at`, and return where it ends, or `_NOWHERE` if it is bad."""
    for index in range(64):
        coefficients[index] = 0
    bits = _window(scan, at)
    length, size = _code(dc, bits)
    if size > 11:
        return uint64(_NOWHERE)
    coefficients[0], filled = _value(bits, length, size), uint64(1)
    bits, at = bits << uint64(length + size), at + uint64(length + size)
    while True:
        peeked = bits >> uint64(64 - _PEEK)
        used, reached = ac[uint64(_RUN_BITS) + peeked], filled + ac[uint64(_RUN_ADVANCES) + peeked]
        if reached < uint64(64):
            widen(ac, uint64(_RUNS) + uint64(8) * peeked, coefficients, filled)
            filled = reached
        elif reached == uint64(64) or uint64(_END) <= reached < uint64(_END + 64):
            widen(ac, uint64(_RUNS) + uint64(8) * peeked, coefficients, filled)
            return at + used
        else:  # there is no run, or it would go on into the next block
            length, symbol = _code(ac, bits)
            zeros, size = symbol >> 4, symbol & 15
            used, filled = uint64(length + size), filled + uint64(zeros + 1)
            if not symbol:
                return at + used
            if size > 10 or filled > uint64(64) or (not size and zeros != 15):
                return uint64(_NOWHERE)
            coefficients[filled - uint64(1)] = _value(bits, length, size)
            if filled == uint64(64):
                return at + used
        # The window does not wait for the look-up, so the next look-up hardly waits for the window.
        bits, at = _window(scan, at) << used, at + used


@helper(forceinline=True)
def _pixels(size: int, coefficients: np.ndarray, steps: np.ndarray, planes: np.ndarray, at: int, stride: int) -> bool:
    if size == 8:
        return idct(8, coefficients, steps, planes, at, stride)
    if size == 4:
        return idct(4, coefficients, steps, planes, at, stride)
    if size == 2:
        return idct(2, coefficients, steps, planes, at, stride)
    return idct(1, coefficients, steps, planes, at, stride)


@kernel(f"boolean(uint8[::1], int64[::1], {'int64, ' * 10}uint8[:, ::1], int16[:, ::1], int16[::1], uint8[:, :, ::1])")
def fill_planes(
    scan: np.ndarray,
    edges: np.ndarray,
    interval: int,
    across: int,
    left: int,
    top: int,
    right: int,
    bottom: int,
    wide: int,
    high: int,
    luma_size: int,
    colour_size: int,
    tables: np.ndarray,
    steps: np.ndarray,
    coefficients: np.ndarray,
    planes: np.ndarray,
) -> bool:
    """Decode a box of MCUs into the planes of Y, Cb and Cr. False if the scan is damaged before the box ends.

    The image is `across` MCUs wide. Each has `wide` by `high` blocks of Y, and one each of Cb and Cr, which become
    squares of the two sizes. `coefficients` is scratch for 72.
    """
    lines, stride = planes.shape[1:]
    for number in range(len(edges) - 1):
        row, column = divmod(min((number + 1) * interval, bottom * across) - 1, across)
        last = row * across + min(column, right - 1) if column >= left else (row - 1) * across + right - 1
        if last < top * across:
            continue
        at, end = uint64(edges[number]), uint64(edges[number + 1])
        row, column = divmod(number * interval, across)
        means = 0, 0, 0  # the latest DC of each plane, with that of the plane in hand first
        for _ in range(number * interval, last + 1):
            wanted = row >= top and left <= column < right
            for plane in range(3):
                x, y, blocks, size, codes = column - left, row - top, 1, colour_size, 2
                if plane == 0:
                    x, y, blocks, size, codes = x * wide, y * high, wide * high, luma_size, 0
                mean = means[0]
                for block in range(blocks):
                    at = _block(scan, at, tables[codes], tables[codes + 1], coefficients)
                    mean += coefficients[0]
                    if at > end or abs(mean) > 1 << 12:
                        return False
                    if wanted:
                        coefficients[0] = mean
                        corner = (plane * lines + (y + block // 2) * size) * stride + (x + block % 2) * size
                        if _pixels(size, coefficients, steps[plane], planes, corner, stride):
                            return False
                means = means[1], means[2], mean
            row, column = (row, column + 1) if column + 1 < across else (row + 1, 0)
    return True


@kernel(f"void(uint8[:, :, ::1], {'int64, ' * 6}boolean, uint8[:, :, ::1])")
def fill_pixels(
    planes: np.ndarray,
    left: int,
    top: int,
    wide: int,
    high: int,
    width: int,
    height: int,
    smooth: bool,
    rgb: np.ndarray,
) -> None:
    """From a corner of the planes on. Both arrays are followed by `SLACK` bytes.

    Cb and Cr have `width` by `height` samples, each for `wide` by `high` pixels. `left` is where a sample begins. The
    planes have two columns to spare.
    """
    (rows, columns), (lines, stride) = rgb.shape[:2], planes.shape[1:]
    for plane in range(1, 3):
        for line in range(height):  # the samples at either edge are their own neighbours
            planes.flat[(plane * lines + line) * stride - 1] = planes[plane, line, 0]
            planes[plane, line, width] = planes[plane, line, width - 1]
    for row in range(rows):
        near = (top + row) // high
        far = min(max(near + (2 * (top + row & 1) - 1) * smooth, 0), height - 1)
        y, cb = (top + row) * stride + left, (lines + near) * stride + left // wide
        cr, at = cb + lines * stride, 3 * row * columns
        for x in range(0, columns, PIXELS):
            if wide == 1:
                to_rgb(1, planes, y + x, cb + x, cr + x, 0, 0, rgb, at + 3 * x)
            elif high == 1:
                to_rgb(2, planes, y + x, cb + x // 2, cr + x // 2, 0, smooth, rgb, at + 3 * x)
            else:
                to_rgb(4, planes, y + x, cb + x // 2, cr + x // 2, (far - near) * stride, smooth, rgb, at + 3 * x)
