"""Sharding for a stream that cannot be indexed."""

from collections.abc import Iterator
from math import inf

import numpy as np

from ..block import Block, Cursor
from ..graph import Flow, FlowContext, Size


class Deal(Flow):
    """One shard's rows, dealt in rotation. Its seek is [input position, input's seek] at a block."""

    def __init__(self, shards: int, shard: int, *, padded: bool) -> None:
        self.shard = self._shards, self._shard = shards, shard
        self._padded = padded  # whether the first rows fill all shards up to one size
        self.label = f"deal(shard {shard} of {shards}{', padded' * padded})"

    def size(self, *inputs: Size) -> Size:
        (rows,) = inputs
        if rows is None or rows == inf:
            return rows
        return -(-rows // self._shards) if self._padded else len(range(self._shard, int(rows), self._shards))

    def blocks(self, context: FlowContext, cursor: Cursor) -> Iterator[Block]:
        seek, total = cursor.seek or [0, None], 0
        for block in context.read(Cursor(*seek)):
            seek, total = [block.start, block.seek], block.stop
            rows = np.arange((self._shard - block.start) % self._shards, len(block), self._shards)
            if len(rows):
                yield block[rows].at((block.start + int(rows[0])) // self._shards, seek)
        last, dealt = divmod(total, self._shards)
        if self._padded and 0 < dealt <= self._shard:
            filler = next(context.read(Cursor((last * self._shards + self._shard) % total)))
            yield filler[:1].at(last, seek)
