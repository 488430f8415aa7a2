"""Skips or replaces the holes that bad rows leave under `ErrorSamplesMode.SKIP` and `REPLACE`."""

from collections.abc import Iterator
from copy import deepcopy

from streamlib._base.errors import PipelineError
from streamlib._data.block import Block, Cursor
from streamlib._graph.context import FlowContext
from streamlib._graph.contract import Code, Flow, Rows, Where
from streamlib._graph.recipe import Recipe

MOST_OWED = 10_000  # bad rows before the first good one; an endless stream might have none


class ReplaceBadRows(Flow):
    """The stand-in for a bad row is the last good row before it or, if there is none, the first one after it.

    Its seek is [input position, output position, input's seek] at the last block of good rows.
    """

    where, code = Where.ANYWHERE, Code.BUILT_IN
    reads_all = True

    def __init__(self, number: int, replace: bool, zipped: bool, cached: bool) -> None:
        self._cached = cached  # if so, its pass is always that of epoch 0, in whichever epoch the cache is filled
        self._zipped = zipped  # whether its rows are paired later on, by position
        self._number = number  # among the plan's operators of this kind
        self._replace = replace
        self.label = "replace bad rows" if replace else "skip bad rows"
        self.rows = Rows.ONE if replace else Rows.FEWER

    def recipe(self) -> Recipe:
        return Recipe("bad_rows", {"replace": self._replace})

    def blocks(self, context: FlowContext, cursor: Cursor) -> Iterator[Block]:
        start, position, input_seek = seek = cursor.seek or [0, 0, None]
        stand_in, owed, fault = None, 0, None
        for block in context.read(Cursor(start, input_seek)):
            if block.fault is not None:
                fault = block.fault
                if self._zipped:
                    raise PipelineError(
                        "A bad sample cannot be skipped or replaced here, as a later zip would pair the wrong rows. "
                        f"Put the zip before any shuffle, batch, cache, repeat, skip or take. {fault}"
                    )
                if owed >= MOST_OWED:
                    break
                if position + owed >= cursor.position:
                    epoch, *rounds = context.turn.path
                    message = f"{'replaced' if self._replace else 'skipped'} a bad sample. {fault}"
                    context.notify([None if self._cached else epoch, [self._number, *rounds, block.start], message])
                owed += self._replace
            elif self._replace and stand_in is None:
                stand_in = deepcopy(block[:1])
            while stand_in is not None and owed:
                yield deepcopy(stand_in).at(position, seek)
                position, owed = position + 1, owed - 1
            if block.fault is None:
                seek = [block.start, position, block.seek]
                stand_in = deepcopy(block[len(block) - 1 :]) if self._replace else None  # the user may write to rows
                yield block.at(position, seek)
                position += len(block)
        if owed:
            raise PipelineError(
                f"The first {owed} rows are all bad, so none can stand in for the others. The last fault: {fault}"
            )
