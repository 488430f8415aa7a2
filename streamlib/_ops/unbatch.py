"""unbatch: a row for each item along the first axis. A step finds each row's items, and a flow gives them positions."""

from collections.abc import Iterator
from typing import cast

import numpy as np

from streamlib._base.errors import BadRow
from streamlib._data.block import Block, Cursor
from streamlib._data.columns import Column, Lists
from streamlib._data.items import side_by_side
from streamlib._graph.context import FlowContext, StepContext
from streamlib._graph.contract import Code, Flow, Rows, Step, Where
from streamlib._graph.recipe import Recipe


class Itemize(Step):
    """Makes each column `Lists`. As a step, it runs in the workers, and a row that does not fit is a bad sample."""

    label = "itemize"
    rows, where, code = Rows.ONE, Where.ANYWHERE, Code.BUILT_IN

    def __init__(self, names: tuple[str, ...]) -> None:
        self._names = names

    def recipe(self) -> Recipe:
        return Recipe("itemize")

    def failure(self, row: int, location: str, reason: str) -> str:
        return super().failure(row, location, reason).replace(self.label, Unbatch.label, 1)

    def apply(self, block: Block, context: StepContext) -> Iterator[Block]:
        try:
            columns: list[Column] = [*side_by_side(block.columns, self._names)]
        except BadRow as bad:
            if bad.index:  # a later column may have an earlier one
                yield from self.apply(block[: bad.index], context)
            raise
        yield block.holding(columns)


class Unbatch(Flow):
    """Its seek is [input position, output position, input's seek] at a block. Items keep their row's origin."""

    label = "unbatch"
    rows, where, code = Rows.MORE, Where.ANYWHERE, Code.BUILT_IN
    reads_all = ungroups = True

    def recipe(self) -> Recipe:
        return Recipe("unbatch")

    def blocks(self, context: FlowContext, cursor: Cursor) -> Iterator[Block]:
        start, position, seek = cursor.seek or (0, 0, None)
        for block in context.read(Cursor(start, seek)):
            lists = cast(list[Lists], block.columns)
            if len(origin := np.repeat(block.origin, np.diff(lists[0].offsets))):
                yield Block([each.parts[0] for each in lists], origin, position, [block.start, position, block.seek])
                position += len(origin)
            del block, lists
