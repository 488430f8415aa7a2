"""zip: the columns of several streams side by side, as far as the shortest goes."""

from collections.abc import Iterator
from math import inf

from streamlib._base import checks
from streamlib._data.block import Block, Cursor
from streamlib._graph.context import FlowContext
from streamlib._graph.contract import Code, Flow, Joins, Rows, Size, Where
from streamlib._graph.recipe import Recipe


class Zip(Flow):
    """Its seek is the list of its inputs' seeks. It copies nothing."""

    label, joins = "zip", Joins.PAIRED
    rows, where, code = Rows.FEWER, Where.ANYWHERE, Code.BUILT_IN

    def recipe(self) -> Recipe:
        return Recipe("zip")

    def endless(self, *inputs: bool) -> bool:
        return all(inputs)

    def columns(self, *inputs: tuple[str, ...]) -> tuple[str, ...]:
        names = sum(inputs, ())
        if clash := checks.repeated(names):
            raise RuntimeError(f"zip: the column {clash[0]!r} is a duplicate. Rename it in one of the datasets.")
        return names

    def size(self, *inputs: Size) -> Size:
        known = [rows for rows in inputs if rows is not None]
        return min(known, default=inf) if len(known) == len(inputs) else None

    def blocks(self, context: FlowContext, cursor: Cursor) -> Iterator[Block]:
        seeks = cursor.seek or [None] * len(context.inputs)
        streams = [
            stream.read(context.turn, Cursor(cursor.position, seek))
            for stream, seek in zip(context.inputs, seeks, strict=True)
        ]
        rests: list[Block | None] = [None] * len(streams)
        while True:
            heads = []
            for rest, stream in zip(rests, streams, strict=True):
                if (head := rest or next(stream, None)) is None:
                    return
                heads.append(head)
            rows = min(map(len, heads))
            columns = [column[:rows] for head in heads for column in head.columns]
            fault = next((head.fault for head in heads if head.fault is not None), None)  # then `rows` is 1
            seek = [head.seek for head in heads]
            yield Block(columns if fault is None else [], heads[0].origin[:rows], heads[0].start, seek, None, fault)
            rests = [head[rows:] for head in heads]
