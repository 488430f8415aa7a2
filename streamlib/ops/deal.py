"""Sharding for a stream that cannot be indexed."""

from collections.abc import Iterator

import numpy as np

from ..block import Block, Cursor
from ..graph import Flow, FlowContext, Size


class Deal(Flow):
    """One shard's rows, dealt in rotation."""

    def __init__(self, shards: int, shard: int) -> None:
        self.shard = self._shards, self._shard = shards, shard
        self.label = f"deal(shard {shard} of {shards})"

    def size(self, *inputs: Size) -> Size:
        return None if inputs[0] is None else len(range(self._shard, int(inputs[0]), self._shards))

    def blocks(self, context: FlowContext, cursor: Cursor) -> Iterator[Block]:
        for block in context.read(Cursor(cursor.position * self._shards + self._shard, cursor.seek)):
            rows = np.arange((self._shard - block.start) % self._shards, len(block), self._shards)
            if len(rows):
                yield block[rows].at((block.start + int(rows[0])) // self._shards, block.seek)
