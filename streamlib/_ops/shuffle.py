"""shuffle: fills a buffer, emits a uniformly chosen member, refills its entry, and drains it at the end."""

from collections import deque
from collections.abc import Iterator
from typing import Any

import numpy as np

from streamlib._base import row_order
from streamlib._base.randomness import Draw, below, permutation
from streamlib._data.block import BLOCK_BYTES, Block, Cursor
from streamlib._graph.context import FlowContext
from streamlib._graph.contract import Code, Flow, Op, Rows, Where
from streamlib._graph.node import Node
from streamlib._graph.recipe import Recipe
from streamlib._io.compiled import KERNELS

from .shuffle_advice import Parser, ShuffleAdvice
from .shuffle_buffer import ShuffleBuffer


class BufferShuffle(Flow):
    """Input row p goes to index p while the buffer fills, and after that to an index drawn from p alone.

    So what the buffer holds follows from positions, and reading again from its oldest row rebuilds it. The seek is
    [that row's position, input's seek].
    """

    rows, where, code = Rows.ONE, Where.ANYWHERE, Code.BUILT_IN
    heavy = any_rows = True
    draws = Draw.SHUFFLE

    _parse: Parser | None = None  # if its rows are still records...
    _names: tuple[str, ...] = ()  # ...and the columns that it makes of them
    _shards = 1  # of which its rows are one

    def __init__(self, size: int, way_out: str = "") -> None:
        """Only a source's default shuffle has a `way_out`, and warns with that where it hurts."""
        self._size = size
        self._way_out = way_out
        self.label = f"shuffle({size})"

    def recipe(self) -> Recipe:
        return Recipe("shuffle", {"buffer_size": self._size})

    def looking_through(self, parse: Parser, names: tuple[str, ...]) -> Op:
        return self.replace(_parse=parse, _names=names)

    def tuned(self, node: Node) -> Node:
        """One that the user has made larger takes over from a default shuffle upstream, which so need not warn."""

        def quiet(op: Op) -> Op:
            return op.replace(_way_out="") if isinstance(op, BufferShuffle) else op

        larger = self._size > row_order.GLOBAL_BUFFER
        inputs = tuple(each.with_ops(quiet) for each in node.inputs) if larger else node.inputs
        shards = max([op.shard[0] for op in node.ops() if op.shard], default=1)
        return Node(self.replace(_shards=shards), inputs, node.seed_words)

    def _advice(self, context: FlowContext) -> ShuffleAdvice | None:
        """For the first pass."""
        if not self._way_out or context.peeking or any(context.path):
            return None
        names = self._names or context.names
        return ShuffleAdvice(context, self._size, self._shards, self._way_out, names, self._parse)

    def blocks(self, context: FlowContext, cursor: Cursor) -> Iterator[Block]:
        size, key = self._size, context.key
        seek = cursor.seek or [0, None]
        marks: deque[tuple[int, Any]] = deque()  # (position, input's seek), as far back as the oldest row
        buffer, stop, looked = ShuffleBuffer(size), seek[0], seek[0]
        advice = self._advice(context)
        for block in context.read(Cursor(seek[0], seek[1], cursor.position and cursor.position + size)):
            if advice:
                advice.look(block)
            marks.append((block.start, block.seek))
            stop = block.stop
            if filling := max(min(size - block.start, len(block)), 0):
                buffer.exchange(np.arange(block.start, block.start + filling), block[:filling], emit=False)
                block = block[filling:]
            if len(block):
                indices = _drawn(key, block.start, stop, size)
                # Up to the cursor, rows only rebuild the buffer.
                rebuilding = max(min(cursor.position + size - block.start, len(block)), 0)
                if rebuilding:
                    buffer.exchange(indices[:rebuilding], block[:rebuilding], emit=False)
                if rebuilding < len(block):
                    emitted = buffer.exchange(
                        indices[rebuilding:], block[rebuilding:] if rebuilding else block, emit=True
                    )
                    yield from _in_parts(emitted, block.start + rebuilding - size, seek)
                    if stop - looked >= size // 16:
                        looked, oldest = stop, buffer.oldest()
                        while len(marks) > 1 and marks[1][0] <= oldest:
                            marks.popleft()
                        seek = [oldest, marks[0][1]]
            del block
        if advice:
            advice.judge()
        held = min(stop, size)
        order, step = permutation(key, held), buffer.rows_per_block(held)
        for first in range(0, held, step):
            yield from _in_parts(buffer.take(order[first : first + step]), stop - held + first, seek)


def _drawn(key: int, start: int, stop: int, size: int) -> np.ndarray:
    if not (loaded := KERNELS.for_size(0)):
        return below(key, np.arange(start, stop), size)
    loaded.draw(key, start, size, indices := np.empty(stop - start, np.int64))
    return indices


def _in_parts(block: Block, start: int, seek: Any) -> Iterator[Block]:
    block = block.at(start, seek)
    step = max(len(block) * BLOCK_BYTES // block.nbytes, 1)
    yield from [block] if step >= len(block) else (block[first : first + step] for first in range(0, len(block), step))
