"""Deals the rows of any stream, indices and raw records included, to shards in rotation."""

from collections.abc import Iterator
from copy import deepcopy
from math import inf

import numpy as np

from streamlib._data.block import Block, Cursor, after
from streamlib._graph.context import FlowContext
from streamlib._graph.contract import Code, Flow, Rows, Size, Source, Where
from streamlib._graph.node import Node
from streamlib._graph.recipe import Recipe
from streamlib._graph.sampler import Order

from .indices import Indices, index_blocks


class RoundRobin(Flow):
    """One shard's rows. Its seek is [input position, input's seek] at a block."""

    rows, where, code = Rows.FEWER, Where.ANYWHERE, Code.BUILT_IN
    reads_all = any_content = True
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
        return rows if rows is None or rows == inf else self._share(int(rows) - self._consumed[1])

    def _share(self, rows: int) -> int:
        rounds, rest = divmod(max(rows, 0), self._shards)
        return rounds + (not self._dropped and rest > (0 if self._padded else self._shard))

    def tuned(self, node: Node) -> Node:
        below = node.inputs[0]
        if not isinstance(below.op, Indices):
            return node
        return Node(DealtIndices(below.op, self), below.inputs, below.seed_words)

    def of_order(self, epoch: int, count: int, order: Order) -> tuple[int, Order]:
        """The same rows as `blocks` gives of a sampler's indices."""
        first = self._consumed[1] if epoch == self._consumed[0] else 0
        return self._share(count - first), lambda own: order((first + self._shard + own * self._shards) % count)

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


class DealtIndices(Source):
    """A sampler and the `RoundRobin` after it as one, which computes no other shard's indices. It needs no seek."""

    where, code = Where.ANYWHERE, Code.BUILT_IN

    def __init__(self, indices: Indices, deal: RoundRobin) -> None:
        self._indices, self._deal = indices, deal
        self.label, self.draws = f"{indices.label} → {deal.label}", indices.draws

    def recipe(self) -> Recipe:
        return self._deal.recipe()

    def size(self, *inputs: Size) -> Size:
        return self._deal.size(self._indices.size(*inputs))

    def blocks(self, context: FlowContext, cursor: Cursor) -> Iterator[Block]:
        return index_blocks(*self._deal.of_order(context.epoch, *self._indices.order(context)), cursor.position)
