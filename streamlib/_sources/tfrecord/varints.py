"""Counting and decoding protobuf's packed varints, for the kernels. Only the compiler imports this.

A varint has seven bits in each byte, lowest first. The eighth is set in all of its bytes but the last.
"""

from typing import Any

import numpy as np

from streamlib._base import simd
from streamlib._base.compiling import helper
from streamlib._data.digits import byte as _byte

DOUBT = -1
LONGEST = 10

_AHEAD = 256  # how many values before their use the results are fetched into the cache
_STRETCH = simd.BYTES - 8  # that is decoded at a time. The eight bytes before it are read too
_WINDOW = 11  # eight bytes, and the three before them in which the first varint to end there may start
_HAS_AVX2 = "+avx2" in simd.FEATURES

_helper = helper(forceinline=True)
_U = np.uint64


def _places() -> np.ndarray:
    """For `simd.varints`. A row's number has a bit for each byte of a window, which is set where a varint goes on."""
    rows = np.full((1 << _WINDOW, 8, 4), 128, np.uint8)
    for bits, row in enumerate(rows):
        ends = [at for at in range(_WINDOW) if not bits >> at & 1]
        spans = [(start + 1, end + 1) for start, end in zip([-1, *ends], ends, strict=False) if end >= _WINDOW - 8]
        for lane, (start, stop) in zip(row, spans, strict=False):
            lane[: stop - start] = range(start, stop)[:4]
    return rows.ravel()


_PLACES = _places()


@_helper
def _continued(data: np.ndarray, at: int, stop: int) -> Any:
    """A bit for each of the next 64 bytes before `stop`, which is set where a varint goes on."""
    size = min(stop - at, simd.BYTES)
    if at + simd.BYTES <= len(data):
        return simd.high_bits(data, at) & _first_bits(size)
    bits = _U(0)
    for index in range(size):
        bits |= _U(_byte(data, at + index) >> 7) << _U(index)
    return bits


@_helper
def _first_bits(count: int) -> Any:
    return ~_U(0) >> _U(64 - count)


@_helper
def _runs_of_four(bits: Any) -> Any:
    """Where four set bits in a row begin."""
    bits &= bits >> _U(1)
    return bits & bits >> _U(2)


@_helper
def count(data: np.ndarray, start: int, stop: int) -> int:
    """Or `DOUBT`, if one is too long or has no end."""
    found, overlong = stop - start, _U(0)
    step = simd.BYTES - LONGEST  # so that every run of that many is seen whole
    for at in range(start, stop, step):
        bits = _continued(data, at, stop)
        found -= simd.ones(bits & _first_bits(step))
        fours = _runs_of_four(bits)
        overlong |= fours & fours >> _U(4) & fours >> _U(LONGEST - 4)
    return DOUBT if overlong or (start < stop and _byte(data, stop - 1) > 127) else found


@_helper
def decode(data: np.ndarray, start: int, stop: int, out: np.ndarray, filled: int) -> int:
    """Decode to `out` from `filled` on, and return how far it is filled then.

    Eight bytes before `start` must be readable, and the last of them must end a varint, as a field's size does.
    """
    if _HAS_AVX2:
        done = _side_by_side(data, start, stop, out, filled)
        if done != DOUBT:
            return done
    value = shift = 0
    for at in range(start, stop):  # without a branch, as numbers' lengths cannot be predicted
        byte = _byte(data, at)
        more = byte >> 7
        value |= (byte & 127) << shift
        out[_U(filled)] = value
        filled += 1 - more
        shift = (shift + 7) & -more
        value &= -more
    return filled


@_helper
def _side_by_side(data: np.ndarray, start: int, stop: int, out: np.ndarray, filled: int) -> int:
    """Or `DOUBT`, if they are few, one has over four bytes, or there is no room to read and to write too far."""
    if stop - start <= 16 or stop + simd.BYTES > len(data) or filled + stop - start + simd.BYTES > len(out):
        return DOUBT
    for at in range(start, stop, _STRETCH):
        bits, own = simd.high_bits(data, at - 8), _first_bits(min(stop - at + 8, simd.BYTES))
        if _runs_of_four(bits & own):
            return DOUBT
        place, filled = filled, filled + simd.ones((~bits & own) >> _U(8))
        for step in range(0, _STRETCH, 8):
            window = bits >> _U(step + 16 - _WINDOW) & _U((1 << _WINDOW) - 1)
            simd.prefetch(out, place + _AHEAD)
            simd.varints(data, at + step + 8 - _WINDOW, _PLACES, 32 * np.int64(window), out, place)
            place += simd.ones(~bits >> _U(step + 8) & _U(255))
    return filled
