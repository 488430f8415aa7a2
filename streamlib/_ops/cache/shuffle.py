"""A shuffle right after a cache."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from streamlib._data.block import Block, Cursor
from streamlib._graph.context import FlowContext, Pass
from streamlib._graph.contract import Op
from streamlib._ops.shuffle import BufferShuffle

from .step import Cache, awaited


class CachedShuffle(BufferShuffle):
    """Once the cache is whole, the buffer holds positions instead of rows."""

    any_rows = False  # it belongs with its input

    def __init__(self, size: int, cache: Cache) -> None:
        super().__init__(size)
        self._cache: Cache | None = cache

    def prepared(self, paired: bool) -> Op:
        assert self._cache is not None
        cache = self._cache.prepared(paired)
        return self.replace(_cache=cache if cache.stands_alone else None)

    def blocks(self, context: FlowContext, cursor: Cursor) -> Iterator[Block]:
        if self._cache is None:
            rows = 0 if context.peeking or context.epoch else self._size
            yield from super().blocks(replace(context, inputs=[_Awaited(context.inputs[0], rows)]), cursor)
            return
        with self._cache.reading() as reader:
            for chosen in super().blocks(replace(context, inputs=[_Positions(len(reader))]), cursor):
                start = chosen.start
                for block in reader.take(chosen.origin):
                    yield block.at(start, chosen.seek)
                    start += len(block)


class _Awaited(NamedTuple):
    source: Any
    rows: int

    def read(self, turn: Pass, cursor: Cursor) -> Iterator[Block]:
        return awaited(self.source.read(turn, cursor), self.rows)


class _Positions(NamedTuple):
    rows: int

    def read(self, turn: Pass, cursor: Cursor) -> Iterator[Block]:
        for start in range(cursor.position, self.rows, BLOCK_POSITIONS):
            yield Block([], np.arange(start, min(start + BLOCK_POSITIONS, self.rows)), start)


BLOCK_POSITIONS = 1 << 16
