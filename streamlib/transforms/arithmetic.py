"""Casts and arithmetic on every value of an array, in one pass: a chunk that fits the cache at a time."""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np

_CHUNK = 1 << 15  # values


class TypedOperations(NamedTuple):
    """A cast, and then operations in that type. Each has one operand for each channel, or one for all."""

    dtype: np.dtype
    operations: list[tuple[np.ufunc, tuple[float, ...]]]


def compute(given: np.ndarray, casts: list[TypedOperations], channels: int, run: int, result: np.ndarray) -> None:
    """For flat arrays, in which the channels take turns with `run` values each."""
    with np.errstate(over="ignore"):
        for part, channel in _chunks(len(given), channels, run):
            values = given[part]
            for cast in casts:
                made = result[part] if cast is casts[-1] else np.empty(len(values), cast.dtype)
                made[...] = values
                for operation, operands in cast.operations:
                    if len(operands) > 1 and channel is None:
                        operand = _pattern(operands, run, cast.dtype)[: len(made)]
                    else:
                        operand = cast.dtype.type(operands[(channel or 0) % len(operands)])
                    operation(made, operand, made)
                values = made


def _chunks(size: int, channels: int, run: int) -> Iterator[tuple[slice, int | None]]:
    """Each chunk and its channel. Where runs are short, a chunk has none, and holds whole turns of all the channels."""
    if run > _CHUNK // 8:
        step = -(-run // -(-run // _CHUNK))
        for number, first in enumerate(range(0, size, run)):
            for start in range(first, first + run, step):
                yield slice(start, min(start + step, first + run)), number % channels
    elif size:
        step = _turns(channels * run) * channels * run
        for start in range(0, size, step):
            yield slice(start, start + step), None


def _turns(period: int) -> int:
    return -(-_CHUNK // period)


@lru_cache(64)
def _pattern(operands: tuple[float, ...], run: int, dtype: np.dtype) -> np.ndarray:
    """The operand of each value in a chunk. Broadcasting over short runs is several times slower."""
    return np.tile(np.array(operands, dtype).repeat(run), _turns(len(operands) * run))
