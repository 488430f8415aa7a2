"""repeat: several passes of its input as one."""

from collections.abc import Iterator
from math import inf

from ..block import Block, Cursor
from ..graph import Flow, FlowContext, Size


class Repeat(Flow):
    """Its seek is [round, rows in earlier rounds, rows that this round is known to have, input's seek]."""

    any_rows = True

    def __init__(self, count: int) -> None:
        self.count = count  # -1 for ever
        self.label = f"repeat({'' if count == -1 else count})"

    def size(self, *inputs: Size) -> Size:
        (rows,) = inputs
        return rows and rows * (inf if self.count == -1 else self.count)

    def blocks(self, context: FlowContext, cursor: Cursor) -> Iterator[Block]:
        turn, before, known, seek = cursor.seek or (0, 0, 0, None)
        rows = min(cursor.position - before, known)
        while turn != self.count:
            for block in context.inputs[0].read(context.turn.inner(turn, self.count), Cursor(rows, seek)):
                rows = block.stop
                yield block.at(before + block.start, [turn, before, rows, block.seek])
            if not rows and self.count == -1:
                return
            turn, before, rows, seek = turn + 1, before + rows, 0, None
