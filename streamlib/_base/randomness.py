"""Random numbers that depend on the seed and the position alone.

The row order for a seed is a stored format, as saved states rely on it. So it rests only on what NumPy keeps stable
(`SeedSequence`, `RandomState`) and on the SplitMix64 hash.
"""

import random
import sys
from enum import IntEnum
from functools import lru_cache
from typing import Any

import numpy as np
import numpy.random  # now, rather than once in every worker

SeedWords = tuple[int, ...]

_STEP, _MIX1, _MIX2 = 0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB
_MASK = 2**64 - 1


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
    return _mix(positions.astype(np.uint64) * np.uint64(_STEP) + np.uint64(key))


def _mix(state: Any) -> Any:
    """For an int, or an array of uint64."""
    state = ((state ^ (state >> 30)) * _MIX1) & _MASK
    state = ((state ^ (state >> 27)) * _MIX2) & _MASK
    return state ^ (state >> 31)


def below(key: int, positions: np.ndarray, bound: int) -> np.ndarray:
    """A uniform integer in [0, bound) for each position."""
    return (bits(key, positions) % np.uint64(bound)).astype(np.int64)


def permutation(key: int, count: int) -> np.ndarray:
    return generator(key).permutation(count)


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
        return _mix((self.key + (self.drawn * _STEP & _MASK)) & _MASK)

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


class UserDraws:
    """The streams that one user step finds in `random`, `numpy.random` and `torch`: a fresh one for each task.

    User code runs inside `with`. A task may be left and entered again, with other steps running in between.
    """

    def __init__(self, key: int, *, restore: bool = True) -> None:
        self._key = key
        self._restore = restore  # whether the generators are someone else's too
        self._task: int | None = None
        self._own: Any = None
        self._outer: Any = None

    def __enter__(self) -> None:
        if self._restore:
            self._outer = _save()

    def __exit__(self, *_: Any) -> None:
        if self._restore:
            _load(self._outer)

    def begin(self, task: int) -> None:
        if task == self._task:
            _load(self._own)
            return
        self._task = task
        low, high = self._key & 0xFFFFFFFF, self._key >> 32
        # Both libraries seed the same generator from words, so the last word differs.
        random.seed(self._key | task << 64 | 1 << 128)
        np.random.seed([low, high, task & 0xFFFFFFFF, task >> 32, 2])
        if torch := _torch():
            torch.manual_seed((self._key + task * _STEP) & _MASK)

    def pause(self) -> None:
        """Remember how far the task has drawn."""
        self._own = _save()


def _torch() -> Any:
    return getattr(sys.modules.get("torch"), "default_generator", None)


def _save() -> tuple[Any, Any, Any]:
    torch = _torch()
    return random.getstate(), np.random.get_state(legacy=False), torch.get_state() if torch else None


def _load(states: tuple[Any, Any, Any]) -> None:
    random.setstate(states[0])
    np.random.set_state(states[1])
    if states[2] is not None:
        _torch().set_state(states[2])
