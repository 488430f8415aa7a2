"""mix: the rows of several streams, merged in proportion to their weights.

Think of a clock. A source's *gap* is the largest weight over its own, and its row j comes at a time drawn from
[j, j + 1) gaps. Rows are given in order of time. A pass ends at a time that follows from the sources' sizes alone, and
holds every row whose interval begins before that. So the order is random, and the length is not.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from math import ceil, inf, isfinite
from numbers import Real
from typing import Any

import numpy as np

from streamlib._base import checks
from streamlib._base.randomness import Draw, bits
from streamlib._data.block import Block, Cursor, join
from streamlib._graph.context import FlowContext
from streamlib._graph.contract import Code, Flow, Joins, Rows, Size, Where
from streamlib._graph.recipe import Recipe

from .joining import Agreement, common_columns

RULES = {"stop": Rows.FEWER, "continue": Rows.ONE, "restart": Rows.MORE}
WIDEST_RATIO = 1e12  # of two weights that are not zero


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
    times: np.ndarray = field(default_factory=lambda: np.empty(0))  # theirs


class Mix(Flow):
    """Its seek is, for each input, [rows given, size or -1, turn or -1, rows in earlier turns, its seek]."""

    where, code = Where.ANYWHERE, Code.BUILT_IN
    draws, joins = Draw.SHUFFLE, Joins.INTERLEAVED
    heavy = True

    def __init__(self, weights: Sequence[float], rule: Any) -> None:
        """An input's weight is not zero, as such datasets are left out of the graph."""
        self.rule = checks.choice("on_exhausted", rule, RULES)
        self.rows = RULES[rule]
        self._numbers = [number for number, weight in enumerate(weights) if weight]  # as the user counts them
        # As fractions, so that 70 rows at 0.7 last exactly as long as 30 at 0.3.
        self._gaps = [Fraction(max(weights) / weight).limit_denominator(10**6) for weight in weights if weight]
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

    def blocks(self, context: FlowContext, cursor: Cursor) -> Iterator[Block]:
        sources = [_Branch(*seek) for seek in cursor.seek or [()] * len(self._gaps)]
        agreement = Agreement("mix", context.names)
        while ready := self._ready(context, sources, agreement):
            seek = [[each.given, each.size, each.turn, each.before, each.seek] for each in sources]
            position = sum(each.given for each in sources)
            # Up to the first time at which a source must be read again. Of equal times, the earlier source's is first.
            horizon, last = min((times[-1], index) for index, (_, times) in enumerate(ready))
            parts, merged = [], []
            for index, (source, times) in enumerate(ready):
                if count := int(np.searchsorted(times, horizon, "right" if index <= last else "left")):
                    assert source.head is not None
                    parts.append(source.head[:count])
                    merged.append(times[:count])
                    source.head, source.times = source.head[count:] or None, source.times[count:]
                    source.given += count
            block = parts[0] if len(parts) == 1 else join(parts)[np.argsort(np.concatenate(merged), kind="stable")]
            yield block.at(position, seek)

    def _ready(
        self, context: FlowContext, sources: list[_Branch], agreement: Agreement
    ) -> list[tuple[_Branch, np.ndarray]]:
        """Read on where rows have run out. Returns the sources that have more to give, with those rows' times."""

        def quotas() -> list[float]:
            return self._quotas([inf if each.size < 0 else each.size for each in sources])

        most = quotas()
        for number, source in enumerate(sources):
            while source.head is None and source.turn >= 0 and source.given < most[number]:
                self._read(context, number, source, agreement)
                if source.head is None:
                    most = quotas()
        return [
            (source, source.times[: int(min(quota - source.given, len(source.times)))])
            for source, quota in zip(sources, most, strict=True)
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
        agreement.check(self._numbers[number], block)
        rows = np.arange(source.given, source.given + len(block))
        within = ((bits(context.key, rows * len(self._gaps) + number) >> 48) + 0.5) / 2**16
        source.head, source.seek, source.times = block, block.seek, (rows + within) * float(self._gaps[number])
