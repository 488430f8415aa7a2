"""repeat: several passes of one stream, one after the other."""

from collections.abc import Iterator
from math import inf

from streamlib._data.block import Block, Cursor
from streamlib._graph.context import FlowContext
from streamlib._graph.contract import Code, Flow, Rows, Size, Where
from streamlib._graph.recipe import Recipe

from .joining import in_sequence


class Repeat(Flow):
    rows, where, code = Rows.MORE, Where.ANYWHERE, Code.BUILT_IN
    any_rows = reads_all = True
    repeats: int

    def __init__(self, count: int) -> None:
        self.repeats = count
        self.label = f"repeat({'' if count == -1 else count})"

    def recipe(self) -> Recipe:
        return Recipe("repeat", {"count": self.repeats})

    def endless(self, *inputs: bool) -> bool:
        return self.repeats == -1 or inputs[0]

    def size(self, *inputs: Size) -> Size:
        (rows,) = inputs
        return rows and rows * (inf if self.repeats == -1 else self.repeats)

    def blocks(self, context: FlowContext, cursor: Cursor) -> Iterator[Block]:
        def read(turn: int, cursor: Cursor) -> Iterator[Block]:
            return context.inputs[0].read(context.turn.inner(turn, self.repeats), cursor)

        return in_sequence(read, self.repeats, cursor)
