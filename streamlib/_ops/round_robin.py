"""Deals the rows of any stream, indices and raw records included, to shards in rotation."""

from collections.abc import Iterator
from copy import deepcopy
from math import inf

import numpy as np

from streamlib._data.block import Block, Cursor, after
from streamlib._graph.context import FlowContext
from streamlib._graph.contract import Code, Flow, Rows, Size, Where
from streamlib._graph.recipe import Recipe


class RoundRobin(Flow):
    """One shard's rows. Its seek is [input position, input's seek] at a block."""

    rows, where, code = Rows.FEWER, Where.ANYWHERE, Code.BUILT_IN
    reads_all = True
    _consumed = (0, 0)  # (epoch, rows): another number of ranks has had the first rows of that epoch

    def __init__(self, shards: int, shard: int, *, padded: bool, dropped: bool = False, seeks: bool = True) -> None:
        self.shard = self._shards, self._shard = shards, shard
        self._padded = padded  # whether the first rows fill up a last round that is not whole
        self._dropped = dropped  # whether that round is left out
        self._seeks = seeks  # `can_seek` of its input
        self.label = f"deal(shard {shard} of {shards}{', padded' * padded})"

    def recipe(self) -> Recipe:
        return Recipe("round_robin", {"num_shards": self._shards, "shard_id": self._shard, "padded": self._padded})

    def size(self, *inputs: Size) -> Size:
        (rows,) = inputs
        if rows is None or rows == inf:
            return rows
        rounds, rest = divmod(max(int(rows) - self._consumed[1], 0), self._shards)
        return rounds + (not self._dropped and rest > (0 if self._padded else self._shard))

    def blocks(self, context: FlowContext, cursor: Cursor) -> Iterator[Block]:
        shards, first = self._shards, self._consumed[1] if context.epoch == self._consumed[0] else 0
        # Without a seek it starts a round early, to learn where the input ends even if the next row is padding.
        start = Cursor(*cursor.seek) if cursor.seek else Cursor(first + max(cursor.position - 1, 0) * shards)
        if not self._seeks and (self._padded or first):
            start = Cursor()
        fillers: list[Block] = []
        held: list[Block] = []  # a row whose round may never be whole
        seek, rounds, rest, total = None, 0, 0, 0
        for block in context.read(start):
            seek, total = [block.start, block.seek], block.stop
            rounds, rest = divmod(max(total - first, 0), shards)
            if self._padded and not start.position and block.start < self._shard:
                fillers.append(deepcopy(block[: self._shard - block.start]))
            if held and held[0].stop <= rounds:
                yield held.pop()
            ahead = first + self._shard - block.start
            if len(rows := np.arange(max(ahead, ahead % shards), len(block), shards)):
                block = block[rows].at((block.start + int(rows[0]) - first) // shards, seek)
                if self._dropped and block.stop > rounds:
                    held, block = [block[len(block) - 1 :]], block[: len(block) - 1]
                if len(block):
                    yield block
            del block
        if self._padded and 0 < rest <= self._shard:
            row = (self._shard - rest) % total
            yield next(after(iter(fillers), row) if fillers else context.read(Cursor(row)))[:1].at(rounds, seek)
