"""Notices where a file source's default shuffle hurts: where it leaves sorted data sorted, or holds gigabytes.

Large data that was shuffled when it was written is ordinary, so size alone is no reason to warn. The evidence is a
column whose equal values lie together, in rows that are spread evenly over all that has been read. A rank is
judged by the size of the whole data, as a short run of sorted rows lacks most classes, however well it is mixed.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from itertools import groupby
from math import lgamma, log

import numpy as np

from streamlib._base.randomness import below
from streamlib._data.block import Block, join
from streamlib._data.columns import Column, RaggedColumn, unshared
from streamlib._graph.context import FlowContext

HELD_BYTES = 2 * 10**9
SAMPLE_ROWS = 64  # first from four buffers' worth of rows, and then each time from twice as many
CHANCE = 1e-9  # at most, that a column of shuffled data looks sorted at one look

_VALUE_BYTES = 256  # a larger value is no label
_FIRST = np.zeros(1, np.int64)

Parser = Callable[[Block], list[list[Column]]]  # gives the columns of records in parts, up to a bad one


class ShuffleAdvice:
    """Looks at a shuffle's input in one pass."""

    def __init__(
        self, context: FlowContext, size: int, shards: int, way_out: str, names: tuple[str, ...], parse: Parser | None
    ) -> None:
        self._context, self._size, self._way_out, self._names, self._parse = context, size, way_out, names, parse
        self._wide_step = 4 * size // SAMPLE_ROWS  # in the middle of a pass, a much closer sample is no evidence
        self._step = max(self._wide_step // shards, 1)  # the mean gap
        self._next = 0  # position
        self._waiting: list[Block] = []  # are parsed only if enough come
        self._sample: list[tuple[bytes | None, ...]] = []
        self._rows = self._nbytes = 0
        self._enough = self._warned = False

    def look(self, block: Block) -> None:
        if self._rows < self._size and not self._warned:
            self._nbytes += block.nbytes * min(self._size - self._rows, len(block)) // len(block)
            self._rows += len(block)
            if self._nbytes >= HELD_BYTES:
                self._warn(f"holds {self._size:,} rows, which here take over {HELD_BYTES // 10**9} GB")
        self._next = max(self._next, block.start)
        while self._next < block.stop and not self._warned:
            row = self._next - block.start
            self._waiting.append(_copy_of(block[row : row + 1]))
            if len(self._sample) + len(self._waiting) == SAMPLE_ROWS:
                self._enough = True
                if 2 * self._step > self._wide_step:
                    self.judge()
                self._sample, self._waiting, self._step = self._sample[1::2], self._waiting[1::2], 2 * self._step
            # Even steps could keep time with labels that take turns, and so find runs that are not there.
            self._next += self._step - self._step // 2 + int(below(0, np.array([self._next]), self._step)[0])

    def judge(self) -> None:
        """Also at the end of the pass."""
        if self._warned or not self._enough:
            return
        waiting, self._waiting = self._waiting, []
        parts = self._parse(join(waiting)) if self._parse and waiting else [row.columns for row in waiting]
        self._sample += [row for part in parts for row in zip(*map(_values, part), strict=True)]
        for name, values in zip(self._names, zip(*self._sample, strict=True), strict=False):
            if None not in values and _lie_together(values):
                self._warn(f"mixes only {self._size:,} neighbouring rows, and these are sorted by {name!r}")
                return

    def _warn(self, fault: str) -> None:
        self._warned = True
        message = f"The default shuffle {fault}. {self._way_out} If the order does not matter, pass shuffle=False."
        self._context.warn("default shuffle", message)


def _copy_of(row: Block) -> Block:
    """A view would keep the whole of its block."""
    return replace(
        row, columns=[unshared(column[_FIRST]) for column in row.columns], origin=row.origin.copy(), keys=None
    )


def _values(column: Column) -> list[bytes | None]:
    if isinstance(column, np.ndarray) and column.ndim == 1 and column.dtype.kind in "biuf":
        return column.view(f"V{column.itemsize}").tolist()
    return [_value(column[row : row + 1]) for row in range(len(column))]


def _value(column: Column) -> bytes | None:
    values = column.values if isinstance(column, RaggedColumn) else column
    small = isinstance(values, np.ndarray) and values.nbytes <= _VALUE_BYTES and not values.dtype.hasobject
    return np.asarray(values).tobytes() if small else None


def _lie_together(values: tuple[bytes | None, ...]) -> bool:
    """Whether few random orders of these values have as few runs.

    With k values in r runs, at most k·(k-1)^(r-1)·C(n-1, r-1) sequences do, or k! if each value has one run.
    """
    runs, rows = len(list(groupby(values))), len(values)
    counts = Counter(values).values()
    kinds = len(counts)
    orders = lgamma(rows + 1) - sum(lgamma(count + 1) for count in counts)
    if runs == kinds:
        return lgamma(kinds + 1) - orders < log(CHANCE)
    cuts = lgamma(rows) - lgamma(runs) - lgamma(rows - runs + 1)
    return 2 * runs <= rows and log(runs * kinds) + (runs - 1) * log(kinds - 1) + cuts - orders < log(CHANCE)
