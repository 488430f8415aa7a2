"""Arithmetic on pieces: which rows of which files a pass reads, and in what order.

Pieces are an int64 array with a row of (unit, first row, row after the last) for each. A unit is whatever is read from
its start: a file, a chunk, a row group. All of this decides row orders, so it is a stored format.
"""

from collections.abc import Iterator
from copy import deepcopy

import numpy as np

from streamlib._base import row_order
from streamlib._base.randomness import bits
from streamlib._base.ranks import Shard
from streamlib._data.block import Block
from streamlib._data.columns import offsets_of


def whole(rows: np.ndarray) -> np.ndarray:
    """Each unit as one piece, given its number of rows."""
    return np.stack([np.arange(len(rows)), np.zeros(len(rows), np.int64), rows], 1)


def sizes(pieces: np.ndarray) -> np.ndarray:
    return pieces[:, 2] - pieces[:, 1]


def cut(rows: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Each unit as that many pieces of like size."""
    unit = np.repeat(np.arange(len(rows)), counts)
    nth = np.arange(len(unit)) - offsets_of(counts)[unit]
    return np.stack([unit, rows[unit] * nth // counts[unit], rows[unit] * (nth + 1) // counts[unit]], 1)


def run_of(shard: Shard, rows: int) -> tuple[int, int]:
    """The first row of a shard, and how many it has. With padding, the last shards go on from the start."""
    each, extra = divmod(rows, shard.shards)
    if shard.tail == "keep":
        return shard.number * each + min(shard.number, extra), each + (shard.number < extra)
    each += shard.tail == "pad" and extra > 0
    return shard.number * each % max(rows, 1), each


def share(pieces: np.ndarray, shard: Shard) -> np.ndarray:
    """One shard's run of the rows, without empty pieces."""
    first, count = run_of(shard, int(sizes(pieces).sum()))
    twice = np.concatenate([pieces, pieces])
    edges = np.array([first, first + count]) - offsets_of(sizes(twice))[:-1, None]
    twice[:, 1:] = twice[:, 1:2] + edges.clip(0, sizes(twice)[:, None])
    return twice[sizes(twice) > 0]


def spread(pieces: np.ndarray, key: int) -> np.ndarray:
    """A random order in which any `STRATA` neighbours come evenly from all parts of the data.

    A plain permutation would leave the labels of sorted data to chance: some would be twice as common as others.
    """
    pieces, numbers = pieces[np.lexsort((pieces[:, 1], pieces[:, 0]))], np.arange(len(pieces))
    stratum = numbers * row_order.STRATA // max(len(pieces), 1)
    turn = numbers - stratum.searchsorted(stratum) + (bits(key, numbers + len(pieces)) >> np.uint64(11)) * 2.0**-53
    within = np.lexsort((bits(key, numbers), stratum))
    return pieces[within[np.argsort(turn / np.bincount(stratum)[stratum], kind="stable")]]


def by_unit(pieces: np.ndarray) -> dict[int, list[tuple[int, int]]]:
    """Each unit's ranges of rows, in rising order. The units keep their order."""
    found: dict[int, list[tuple[int, int]]] = {}
    for unit, start, stop in pieces.tolist():
        found.setdefault(unit, []).append((start, stop))
    return {unit: sorted(ranges) for unit, ranges in found.items()}


def within(blocks: Iterator[Block], ranges: list[tuple[int, int]]) -> Iterator[Block]:
    """The rows whose positions lie in rising ranges, which the blocks must reach."""
    block = next(blocks)
    for start, stop in ranges:
        while start < stop:
            while block.stop <= start:
                block = next(blocks)
            part = block[start - block.start : stop - block.start]
            start = part.stop
            yield part if len(part) == len(block) else deepcopy(part)  # a view would keep the whole of its block
