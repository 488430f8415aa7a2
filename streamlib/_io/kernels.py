"""Compiled loops for the process that scans large files: finding bytes, and shuffling references.

Each gives exactly what the NumPy beside its caller does. numba checks no bounds, so they check their own.
"""

import numpy as np

from streamlib._base import simd
from streamlib._base.compiling import kernel, read_only
from streamlib._base.randomness import MIX1, MIX2, STEP

_U = np.uint64
_MIXERS = _U(STEP), _U(MIX1), _U(MIX2)


@kernel(f"int64({read_only('uint8')}, int64, int64, int64[::1])")
def find(data: np.ndarray, one: int, other: int, found: np.ndarray) -> int:
    """Where either byte is. Returns how often, or -1 if `found` may be too short."""
    count, whole = 0, len(data) - len(data) % simd.BYTES
    for at in range(0, whole, simd.BYTES):
        if count + 2 * simd.BYTES > len(found):
            return -1
        bits = simd.equal(data, at, one) | simd.equal(data, at, other)
        stop = count + simd.ones(bits)
        found[_U(count)] = at + simd.lowest(bits)  # also in vain, as a branch would be guessed wrongly
        for place in range(count + 1, stop):
            bits &= bits - _U(1)
            found[_U(place)] = at + simd.lowest(bits)
        count = stop
    for at in range(whole, len(data)):
        if data[at] == one or data[at] == other:
            if count == len(found):
                return -1
            found[count] = at
            count += 1
    return count


@kernel("void(uint64, int64, uint64, int64[::1])")
def draw(key: int, first: int, bound: int, indices: np.ndarray) -> None:
    """`randomness.below`, for the positions from `first` on."""
    step, first_mixer, second_mixer = _MIXERS
    for row in range(len(indices)):
        state = _U(first + row) * step + key
        state = (state ^ (state >> _U(30))) * first_mixer
        state = (state ^ (state >> _U(27))) * second_mixer
        indices[row] = (state ^ (state >> _U(31))) % bound


@kernel(*(f"void({kind}[::1], int64[::1], {read_only(kind)}, {kind}[::1])" for kind in ("int64", "int32")))
def exchange(rows: np.ndarray, indices: np.ndarray, incoming: np.ndarray, pushed_out: np.ndarray) -> None:
    """Put each number at its index of `rows` in turn, and note the one that was there."""
    for row in range(min(len(indices), len(incoming), len(pushed_out))):
        index = _U(indices[row])
        if index < _U(len(rows)):
            pushed_out[row] = rows[index]
            rows[index] = incoming[row]
