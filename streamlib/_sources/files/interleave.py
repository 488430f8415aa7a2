"""`Shuffle.BLOCKS`: shuffles data far larger than memory, by reading many parts of it side by side.

    units, in file order ──cut──▶ pieces ──spread, share──▶ bundles ──read side by side──▶ windows ──permute──▶ rows

A bundle is as many pieces as can be open at once. If they are small, it is one window. If they are long streams, such
as compressed files or large row groups, each window takes the next rows of all of them. The sizes here decide the row
order, so they are a stored format.
"""

from collections.abc import Iterator
from heapq import heappop, heappush
from itertools import count
from typing import NamedTuple

import numpy as np

from streamlib._base import row_order
from streamlib._base.randomness import key_for, permutation
from streamlib._base.ranks import Shard
from streamlib._data.block import Block, join
from streamlib._data.columns import take

from . import pieces

_PART_BYTES = 2 << 20


class Units(NamedTuple):
    """The parts of the data that can be read alone, as arrays. None is empty."""

    rows: np.ndarray
    nbytes: np.ndarray  # of its columns, more or less
    open_bytes: np.ndarray  # what it takes to read it as a stream
    cheap: np.ndarray  # whether reading all of it for the sake of a few of its rows is quick


def bundles(units: Units, shard: Shard, agreed_key: int, key: int) -> list[np.ndarray]:
    """One shard's pieces in one pass. `agreed_key` must be the same in all shards."""
    weights = units.nbytes + row_order.ROW_BYTES * units.rows
    total = int(weights.sum())
    cuttable = units.cheap | (total <= 2 * row_order.WINDOW_BYTES)
    wanted = max(min(row_order.WINDOW_BYTES, total // shard.shards) // row_order.STRATA, 1)
    counts = np.where(cuttable, ((weights + wanted // 2) // wanted).clip(1, units.rows), 1)
    own = pieces.spread(pieces.share(pieces.spread(pieces.cut(units.rows, counts), agreed_key), shard), key)
    if not len(own):
        return []
    unit = own[:, 0]
    costs = weights[unit] * (pieces.sizes(own) / units.rows[unit])
    costs = np.where(cuttable[unit], costs, np.minimum(costs, units.open_bytes[unit])).astype(np.int64) + 1
    ends = np.cumsum(costs)
    each = -(-ends[-1] // -(-ends[-1] // row_order.WINDOW_BYTES))  # equal bundles, as a small last one would mix little
    return np.split(own, np.flatnonzero(np.diff((ends - costs) // each)) + 1)


def interleaved(streams: list[tuple[Iterator[Block], int]], key: int, skip: int = 0) -> Iterator[Block]:
    """The rows of a bundle, from (blocks, their number of rows) for each unit. Positions count from 0.

    Rows before position `skip` may be left out.
    """
    position = 0
    for window in _windows(streams):
        if position + len(window) > skip:
            order = permutation(key_for((key,), (position,)), len(window))
            step = max(len(window) * _PART_BYTES // window.nbytes, 1)
            for first in range(max(skip - position, 0), len(window), step):
                rows = order[first : first + step]
                yield Block([take(column, rows) for column in window.columns], window.origin[rows], position + first)
        position += len(window)
        del window


def _windows(streams: list[tuple[Iterator[Block], int]]) -> Iterator[Block]:
    left = sum(total for _, total in streams)
    held: list[Block] = []
    rows = size = 0
    for block in _side_by_side(streams):
        held.append(block)
        left, rows, size = left - len(block), rows + len(block), size + _weight(block)
        if not left or size >= (row_order.WINDOW_BYTES if 2 * left >= rows else row_order.WINDOW_BYTES * 3 // 2):
            held, rows, size = [join(held)], 0, 0
            yield held.pop()


def _side_by_side(streams: list[tuple[Iterator[Block], int]]) -> Iterator[Block]:
    """It always reads the stream that is least far along, so that they all end together.

    It empties the list, so that each stream is closed with its last row.
    """
    numbers = count()
    reading: list[tuple[float, int, int, Iterator[Block], int]] = []
    streams.reverse()
    while streams or reading:
        while streams and len(reading) < row_order.MOST_OPEN:
            heappush(reading, (0.0, next(numbers), 0, *streams.pop()))
        _, number, done, blocks, total = heappop(reading)
        size = 0
        while done < total and size < row_order.WINDOW_BYTES // row_order.MOST_OPEN // 2:
            block = next(blocks)
            done, size = done + len(block), size + _weight(block)
            yield block
        if done < total:
            heappush(reading, (done / total, number, done, blocks, total))


def _weight(block: Block) -> int:
    return block.nbytes - block.origin.nbytes + row_order.ROW_BYTES * len(block)
