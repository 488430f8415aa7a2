"""A shuffle right after a cache."""

from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from streamlib._data.block import Block, Cursor
from streamlib._graph.context import FlowContext, Pass
from streamlib._graph.node import Node
from streamlib._ops.shuffle import BufferShuffle

from .read import Positions
from .step import Cache, awaited

ALL_ROWS = 10**8  # a buffer of this size is taken to mean all the rows, where their number is not known


class CachedShuffle(BufferShuffle):
    """Once the cache is whole, the buffer holds positions instead of rows.

    A buffer that takes all the rows gives none before the last has come, so then it lets the cache fill first.
    """

    any_rows = False  # it belongs with its input
    _takes_all = False

    def __init__(self, size: int, cache: Cache) -> None:
        super().__init__(size)
        self._cache = cache

    def tuned(self, node: Node) -> Node:
        """With the copy of the cache that this run reads."""
        (below,) = (node := super().tuned(node)).inputs
        if below.op.reads:  # it is whole already
            return below.over(Node(BufferShuffle(self._size), below.inputs, node.seed_words))
        rows = below.size() if below.inputs and all(op.knows_size for op in below.ops()) else None
        takes_all = self._size >= (ALL_ROWS if rows is None else rows)
        return Node(self.replace(_cache=below.op, _takes_all=takes_all), node.inputs, node.seed_words)

    def blocks(self, context: FlowContext, cursor: Cursor) -> Iterator[Block]:
        source = _Awaited(context.inputs[0], 0 if context.peeking or context.epoch else self._size)
        if self._takes_all and not self._cache.is_whole():
            deque(source.read(context.turn, Cursor()), maxlen=0)
        if not self._cache.is_whole():
            yield from super().blocks(replace(context, inputs=[source]), cursor)
            return
        with self._cache.reading() as reader:
            for chosen in super().blocks(replace(context, inputs=[Positions(len(reader))]), cursor):
                start = chosen.start
                for block in reader.take(chosen.origin):
                    yield block.at(start, chosen.seek)
                    start += len(block)


class _Awaited(NamedTuple):
    source: Any
    rows: int

    def read(self, turn: Pass, cursor: Cursor) -> Iterator[Block]:
        return awaited(self.source.read(turn, cursor), self.rows)
