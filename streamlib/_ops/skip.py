"""skip: all rows but the first."""

from collections.abc import Iterator

from streamlib._data.block import Block, Cursor, after
from streamlib._graph.context import FlowContext
from streamlib._graph.contract import Code, Flow, Rows, Size, Where
from streamlib._graph.recipe import Recipe


class Skip(Flow):
    """Its seek is [input's seek]. Without one the skipped rows are made, as a user's map must see them."""

    rows, where, code = Rows.FEWER, Where.ANYWHERE, Code.BUILT_IN
    any_rows = reads_all = True

    def __init__(self, count: int) -> None:
        self.count = count
        self.label = f"skip({count})"

    def recipe(self) -> Recipe:
        return Recipe("skip", {"count": self.count})

    def size(self, *inputs: Size) -> Size:
        return None if inputs[0] is None else max(inputs[0] - self.count, 0)

    def blocks(self, context: FlowContext, cursor: Cursor) -> Iterator[Block]:
        start = Cursor(self.count + cursor.position, *cursor.seek) if cursor.seek else Cursor()
        return (block.at(block.start - self.count, [block.seek]) for block in after(context.read(start), self.count))
