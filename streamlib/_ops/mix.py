"""mix: the rows of several streams, merged in proportion to their weights.

Think of a clock. A source's *gap* is the largest weight over its own, and its row j comes at a time drawn from
[j, j + 1) gaps. Rows are given in order of time. A pass ends at a time that follows from the sources' sizes alone, and
holds every row whose interval begins before that. So the order is random, and the length is not.
"""

from collections import deque
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from fractions import Fraction
from functools import lru_cache
from math import ceil, inf, isfinite
from numbers import Real
from time import perf_counter
from typing import Any

import numpy as np

from streamlib._base import checks
from streamlib._base.randomness import Draw, bits
from streamlib._data.block import Block, Cursor, join
from streamlib._graph.context import FlowContext
from streamlib._graph.contract import Code, Flow, Joins, Rows, Size, Where
from streamlib._graph.node import Node
from streamlib._graph.recipe import Recipe

from .joining import Agreement, common_columns

RULES = {"stop": Rows.FEWER, "continue": Rows.ONE, "restart": Rows.MORE}
WIDEST_RATIO = 1e12  # of two weights that are not zero
BLOCK_ROWS = 1 << 14  # about the most that are merged at once
READ_AHEAD_BYTES, READ_AHEAD_SECONDS = 1 << 20, 0.01  # of a small source that is restarted


def checked_weights(weights: Any, count: int) -> list[float]:
    if weights is None:
        return [1.0] * count
    if not isinstance(weights, list | tuple | np.ndarray) or not all(isinstance(each, Real) for each in weights):
        raise TypeError(f"weights must be a list of numbers, got {weights!r}.")
    found = list(map(float, weights))
    if len(found) != count:
        raise ValueError(f"weights must have one number for each of the {count} datasets, got {found}.")
    if not all(isfinite(each) and each >= 0 for each in found) or not any(found):
        raise ValueError(f"weights must be finite, not negative, and not all zero, got {found}.")
    if max(found) / min(filter(None, found)) > WIDEST_RATIO:
        raise ValueError(f"weights may differ by a factor of {WIDEST_RATIO:g}, got {found}. Use 0 to leave one out.")
    return found


@dataclass
class _Branch:
    """Its first five fields are its part of the seek."""

    given: int = 0  # rows so far
    size: int = -1  # of its first pass, once that has ended
    turn: int = 0  # how often it has been restarted, or -1 when it has no more to give
    before: int = 0  # rows in earlier turns
    seek: Any = None
    blocks: Iterator[Block] | None = None
    head: Block | None = None  # rows that have been read and not yet given
    times: np.ndarray = field(default_factory=lambda: np.empty(0))  # of the first of those
    ends: deque[int] = field(default_factory=deque)  # what `given` will be after each whole pass in `head`
    row_bytes: int = 0  # the most so far

    def give(self, count: int) -> Block:
        assert self.head is not None
        rows, self.head, self.times = self.head[:count], self.head[count:] or None, self.times[count:]
        self.given += count
        while self.ends and self.ends[0] <= self.given:
            self.turn, self.before = self.turn + 1, self.ends.popleft()
        return rows


class Mix(Flow):
    """Its seek is, for each input, [rows given, size or -1, turn or -1, rows in earlier turns, its seek]."""

    where, code = Where.ANYWHERE, Code.BUILT_IN
    draws, joins = Draw.SHUFFLE, Joins.INTERLEAVED
    heavy = any_content = True
    numbers: list[int]
    _repeatable: Container[int] = ()

    def __init__(self, weights: Sequence[float], rule: Any) -> None:
        """An input's weight is not zero, as such datasets are left out of the graph."""
        self.rule = checks.choice("on_exhausted", rule, RULES)
        self.rows = RULES[rule]
        self.numbers = [number for number, weight in enumerate(weights) if weight]  # as the user counts them
        # As fractions, so that 70 rows at 0.7 last exactly as long as 30 at 0.3.
        self._gaps = [Fraction(max(weights) / weight).limit_denominator(10**6) for weight in weights if weight]
        self._block_shares = [int(BLOCK_ROWS * weight / sum(weights)) + 2 for weight in weights if weight]
        self.label = f"mix({', '.join(f'{weight:g}' for weight in weights)}, {rule})"

    def recipe(self) -> Recipe:
        return Recipe("mix", {"gaps": list(map(str, self._gaps)), "on_exhausted": self.rule})

    def endless(self, *inputs: bool) -> bool:
        return all(inputs) if self.rule == "stop" else any(inputs)

    def columns(self, *inputs: tuple[str, ...]) -> tuple[str, ...]:
        return common_columns("mix", inputs)

    def size(self, *inputs: Size) -> Size:
        sizes = [rows for rows in inputs if rows is not None]
        if len(sizes) < len(inputs):
            return None
        if self.rule == "continue":
            return sum(sizes)
        return sum(quota for quota, rows in zip(self._quotas(sizes), sizes, strict=True) if rows)

    def _quotas(self, sizes: Sequence[float]) -> list[float]:
        """The most rows that each source gives. A size that is not known yet counts as endless."""
        ends: list[Any] = [
            rows if rows == inf else int(rows) * gap for rows, gap in zip(sizes, self._gaps, strict=True)
        ]
        end = {"stop": min(ends), "continue": inf, "restart": max(ends)}[self.rule]
        return [inf if end == inf else ceil(end / gap) for gap in self._gaps]

    def tuned(self, node: Node) -> Node:
        """It learns which inputs give a pass alike however often it is read, and may so be read ahead."""
        repeatable = {number for number, each in enumerate(node.inputs) if all(op.repeatable for op in each.ops())}
        return Node(self.replace(_repeatable=repeatable), node.inputs, node.seed_words)

    def blocks(self, context: FlowContext, cursor: Cursor) -> Iterator[Block]:
        sources = [_Branch(*seek) for seek in cursor.seek or [()] * len(self._gaps)]
        agreement, key, quotas = Agreement("mix", context.names), context.key, lru_cache(1)(self._quotas)
        while ready := self._ready(context, sources, agreement, quotas):
            seek = [[each.given, each.size, each.turn, each.before, each.seek] for each in sources]
            position = sum(each.given for each in sources)
            coming = [(sources[number], self._times(key, number, sources[number], rows)) for number, rows in ready]
            # Up to the first time at which a source must be read again. Of equal times, the earlier source's is first.
            horizon, last = min((times[-1], index) for index, (_, times) in enumerate(coming))
            parts, merged = [], []
            for index, (source, times) in enumerate(coming):
                if count := int(times.searchsorted(horizon, "right" if index <= last else "left")):
                    parts.append(source.give(count))
                    merged.append(times[:count])
            block = parts[0] if len(parts) == 1 else join(parts)[np.argsort(np.concatenate(merged), kind="stable")]
            yield block.at(position, seek)

    def _times(self, key: int, number: int, source: _Branch, rows: int) -> np.ndarray:
        """Those of a source's next rows, as far as one block of the mix can take them."""
        if len(source.times) < (count := min(rows, self._block_shares[number])):
            positions = np.arange(source.given, source.given + count)
            within = ((bits(key, positions * len(self._gaps) + number) >> 48) + 0.5) / 2**16
            source.times = (positions + within) * float(self._gaps[number])
        return source.times[:count]

    def _ready(
        self, context: FlowContext, sources: list[_Branch], agreement: Agreement, quotas: Callable[..., list[float]]
    ) -> list[tuple[int, int]]:
        """Read on where rows have run out. Returns the sources that have more to give, with how many are at hand."""

        def limits() -> list[float]:
            return quotas(tuple([inf if each.size < 0 else each.size for each in sources]))

        most = limits()
        for number, source in enumerate(sources):
            while source.head is None and source.turn >= 0 and source.given < most[number]:
                size = source.size
                if not self._read_passes(context, number, source, most[number]):
                    self._read(context, number, source, agreement)
                if source.size != size:
                    most = limits()
        return [
            (number, int(min(quota - source.given, len(source.head))))
            for number, (source, quota) in enumerate(zip(sources, most, strict=True))
            if source.head is not None and source.given < quota
        ]

    def _read(self, context: FlowContext, number: int, source: _Branch, agreement: Agreement) -> None:
        """Take a source's next block, or find the end of its pass."""
        restarts = self.rule == "restart"
        if source.blocks is None:
            turn = context.turn.inner(source.turn, -1) if restarts else context.turn
            source.blocks = context.inputs[number].read(turn, Cursor(source.given - source.before, source.seek))
        if (block := next(source.blocks, None)) is None:
            source.size = source.size if source.turn else source.given
            source.turn = source.turn + 1 if restarts and source.given > source.before else -1
            source.before, source.seek, source.blocks = source.given, None, None
            return
        agreement.check(self.numbers[number], block)
        source.head, source.seek = block, block.seek
        source.row_bytes = max(source.row_bytes, block.nbytes // len(block))

    def _read_passes(self, context: FlowContext, number: int, source: _Branch, quota: float) -> bool:
        """Take several whole passes of a small source at once, or each restart would end a block of the mix.

        A pass that is empty or faulty is left to `_read`, which meets it again in its turn.
        """
        between = source.turn > 0 and source.blocks is None and source.given == source.before
        if not (between and 0 < source.size * source.row_bytes <= READ_AHEAD_BYTES and number in self._repeatable):
            return False
        blocks: list[Block] = []
        stop, deadline = source.given, perf_counter() + READ_AHEAD_SECONDS
        most = min(quota, stop + min(self._block_shares[number], READ_AHEAD_BYTES // source.row_bytes))
        with suppress(Exception):
            while stop < most and perf_counter() < deadline:
                turn = context.turn.inner(source.turn + len(source.ends), -1)
                if not (found := list(context.inputs[number].read(turn, Cursor()))):
                    break
                blocks += found
                source.ends.append(stop := stop + found[-1].stop)
        source.head = join(blocks) if blocks else None
        return bool(blocks)
