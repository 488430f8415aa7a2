"""take: the first rows."""

from collections.abc import Iterator

from streamlib._data.block import Block, Cursor
from streamlib._graph.context import FlowContext
from streamlib._graph.contract import Code, Flow, Rows, Size, Where
from streamlib._graph.recipe import Recipe


class Take(Flow):
    rows, where, code = Rows.FEWER, Where.ANYWHERE, Code.BUILT_IN
    any_rows = True
    limit: int

    def __init__(self, count: int) -> None:
        self.limit = count
        self.label = f"take({count})"

    def recipe(self) -> Recipe:
        return Recipe("take", {"count": self.limit})

    def endless(self, *inputs: bool) -> bool:
        return False

    def size(self, *inputs: Size) -> Size:
        return None if inputs[0] is None else min(inputs[0], self.limit)

    def blocks(self, context: FlowContext, cursor: Cursor) -> Iterator[Block]:
        for block in context.read(cursor) if cursor.position < self.limit else ():
            if block.stop >= self.limit:
                yield block[: self.limit - block.start]
                return
            yield block
