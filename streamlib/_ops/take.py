"""skip and take."""

from collections.abc import Iterator

from streamlib._data.block import Block, Cursor, after
from streamlib._graph.contract import Flow, FlowContext, Size


class Skip(Flow):
    """Its seek is [input's seek]. Without one the skipped rows are made, as a user's map must see them."""

    any_rows = True

    def __init__(self, count: int) -> None:
        self.count = count
        self.label = f"skip({count})"

    def size(self, *inputs: Size) -> Size:
        return None if inputs[0] is None else max(inputs[0] - self.count, 0)

    def blocks(self, context: FlowContext, cursor: Cursor) -> Iterator[Block]:
        start = Cursor(self.count + cursor.position, *cursor.seek) if cursor.seek else Cursor()
        return (block.at(block.start - self.count, [block.seek]) for block in after(context.read(start), self.count))


class Take(Flow):
    any_rows = True
    may_stop_early = True

    def __init__(self, count: int) -> None:
        self.count = count
        self.label = f"take({count})"

    def size(self, *inputs: Size) -> Size:
        return None if inputs[0] is None else min(inputs[0], self.count)

    def blocks(self, context: FlowContext, cursor: Cursor) -> Iterator[Block]:
        for block in context.read(cursor) if cursor.position < self.count else ():
            if block.stop >= self.count:
                yield block[: self.count - block.start]
                return
            yield block
