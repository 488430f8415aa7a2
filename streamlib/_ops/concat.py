"""concat: several streams, one after the other."""

from collections.abc import Iterator

from streamlib._data.block import Block, Cursor
from streamlib._graph.context import FlowContext
from streamlib._graph.contract import Code, Flow, Joins, Rows, Where
from streamlib._graph.recipe import Recipe

from .joining import Agreement, common_columns, in_sequence


class Concat(Flow):
    label, joins = "concat", Joins.IN_SEQUENCE
    rows, where, code = Rows.ONE, Where.ANYWHERE, Code.BUILT_IN
    any_content = True

    def recipe(self) -> Recipe:
        return Recipe("concat")

    def columns(self, *inputs: tuple[str, ...]) -> tuple[str, ...]:
        return common_columns("concat", inputs)

    def blocks(self, context: FlowContext, cursor: Cursor) -> Iterator[Block]:
        agreement = Agreement("concat", context.names)

        def read(part: int, cursor: Cursor) -> Iterator[Block]:
            for block in context.inputs[part].read(context.turn, cursor):
                agreement.check(part, block)
                yield block

        return in_sequence(read, len(context.inputs), cursor)
