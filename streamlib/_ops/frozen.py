"""The flow that gives a split the same order in every epoch."""

from collections.abc import Iterator

from streamlib._data.block import Block, Cursor
from streamlib._graph.context import FlowContext, Pass
from streamlib._graph.contract import Code, Flow, Rows, Where
from streamlib._graph.recipe import Recipe


class Frozen(Flow):
    """Gives the same pass of its input every time, under a seed of its own."""

    rows, where, code = Rows.ONE, Where.ANYWHERE, Code.BUILT_IN
    any_content = True

    def __init__(self, seed: int) -> None:
        self.seed = seed
        self.label = f"same order each pass(seed {seed})"

    def recipe(self) -> Recipe:
        return Recipe("frozen", {"seed": self.seed})

    def blocks(self, context: FlowContext, cursor: Cursor) -> Iterator[Block]:
        return context.inputs[0].read(Pass((0,), (1,)), cursor)
