"""Random numbers that depend on the seed and the position alone.

The row order for a seed is a stored format, as saved states rely on it. So it rests only on what NumPy keeps stable
(`SeedSequence`, `RandomState`) and on the SplitMix64 hash.
"""

from enum import IntEnum
from functools import lru_cache
from math import isqrt
from typing import Any

import numpy as np
import numpy.random  # now, rather than once in every worker

from . import row_order

SeedWords = tuple[int, ...]

STEP, MIX1, MIX2 = 0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB
MASK = 2**64 - 1


class Draw(IntEnum):
    """What an operator draws for. Each kind is counted apart, so that a map in one branch of a zip does not set the
    shuffle after it at odds with the other branch's."""

    SOURCE_ORDER = 0
    SOURCE_CODE = 1
    SHUFFLE = 2
    TRANSFORM = 3


@lru_cache(1024)
def key_for(seed_words: SeedWords, path: tuple[int, ...]) -> int:
    """64 bits for one operator in one pass."""
    words = [len(seed_words), *seed_words, len(path), *path]
    return int(np.random.SeedSequence(words).generate_state(1, np.uint64)[0])


def bits(key: int, positions: np.ndarray) -> np.ndarray:
    """64 random bits for each position."""
    return mix(positions.astype(np.uint64) * np.uint64(STEP) + np.uint64(key))


def mix(state: Any) -> Any:
    """For an int, or an array of uint64."""
    state = ((state ^ (state >> 30)) * MIX1) & MASK
    state = ((state ^ (state >> 27)) * MIX2) & MASK
    return state ^ (state >> 31)


def below(key: int, positions: np.ndarray, bound: int) -> np.ndarray:
    """A uniform integer in [0, bound) for each position."""
    return (bits(key, positions) % np.uint64(bound)).astype(np.int64)


def permutation(key: int, count: int) -> np.ndarray:
    return generator(key).permutation(count)


class Permutation:
    """A random permutation of `range(count)`, to be indexed with an array. No position needs any other.

    It is a Feistel cipher on the cells of the smallest near-square grid that holds `count`. A value that lands on one
    of the few cells beyond `count` is enciphered again (Black and Rogaway's cycle walking).
    """

    def __init__(self, key: int, count: int) -> None:
        self._count = count
        self._table = np.argsort(bits(key, np.arange(count)), kind="stable") if count <= row_order.TABLE_ROWS else None
        self._keys = bits(key, np.arange(row_order.FEISTEL_ROUNDS))
        self._width = isqrt(count) + 1
        self._height = -(-count // self._width)

    def __getitem__(self, positions: np.ndarray) -> np.ndarray:
        if self._table is not None:
            return self._table[positions]
        values = self._enciphered(positions)
        while len(beyond := np.flatnonzero(values >= self._count)):
            values[beyond] = self._enciphered(values[beyond])
        return values

    def _enciphered(self, values: np.ndarray) -> np.ndarray:
        height, width = np.uint64(self._height), np.uint64(self._width)
        left = values.astype(np.uint64) // width
        right = values.astype(np.uint64) - left * width
        for key in self._keys:  # in place, which halves the time
            drawn = right + key
            drawn *= np.uint64(MIX1)
            drawn ^= drawn >> np.uint64(32)
            drawn *= np.uint64(MIX2)
            drawn >>= np.uint64(32)
            drawn *= height
            drawn >>= np.uint64(32)
            left += drawn
            np.minimum(left, left - height, out=left)  # modulo, as a negative difference wraps around
            left, right, height, width = right, left, width, height
        return (left * width + right).view(np.int64)


def generator(key: int) -> np.random.RandomState:
    return np.random.RandomState([key & 0xFFFFFFFF, key >> 32])


class Draws:
    """The random numbers of a built-in transform for one row or, from an array of keys, for each row of a column.

    The n-th draw depends on the row's key alone, so a row gets the same numbers either way.
    """

    __slots__ = ("drawn", "key")

    def __init__(self, key: Any, drawn: int = 0) -> None:
        self.key = key
        self.drawn = drawn

    def _bits(self) -> Any:
        self.drawn += 1
        return mix((self.key + (self.drawn * STEP & MASK)) & MASK)

    def uniform(self, low: Any = 0.0, high: Any = 1.0) -> Any:
        """In [low, high)."""
        return low + (high - low) * ((self._bits() >> 11) * 2.0**-53)

    def below(self, bound: int) -> Any:
        """An integer in [0, bound)."""
        value = self._bits() % int(bound)
        return value.astype(np.int64) if isinstance(value, np.ndarray) else value

    def branch(self) -> "Draws":
        """Numbers for an inner transform, however many it takes."""
        return Draws(self._bits())

    def generator(self) -> np.random.RandomState:
        """For one row that needs many numbers, or other distributions."""
        return generator(self._bits())
