"""batch, with a function for its size."""

from collections.abc import Callable, Iterator
from numbers import Integral
from typing import Any

from streamlib._base.errors import USER_FAULTS, BadValue, PipelineError, explain
from streamlib._base.randomness import Draw
from streamlib._base.user_draws import UserDraws
from streamlib._data.block import Block, Cursor, join
from streamlib._graph.context import FlowContext
from streamlib._graph.contract import Code, Group, Where
from streamlib._graph.reach import generators_in
from streamlib._graph.recipe import Recipe, name_of

from .batch import BatchInfo
from .stacker import Stacker


class VaryingBatch(Group):
    """Batches whose sizes a function gives. Its seek is [batch number, input position, input's seek]."""

    code, draws = Code.USER, Draw.TRANSFORM

    def __init__(self, size: Callable[[BatchInfo], Any], drop_remainder: bool, stacker: Stacker, local: bool) -> None:
        self.where = Where.CALLING_THREAD if local else Where.ANYWHERE
        self.label = stacker.batch_label(name_of(size), drop_remainder)
        self._size = size
        self._drop_remainder = drop_remainder
        self._stacker = stacker

    def recipe(self) -> Recipe:
        settings = {"function": name_of(self._size), "drop_remainder": self._drop_remainder}
        return Recipe("varying_batch", settings | self._stacker.settings(), [self._size])

    def blocks(self, context: FlowContext, cursor: Cursor) -> Iterator[Block]:
        number, position, seek = cursor.seek or (0, 0, None)
        held: list[Block] = []
        missing, draws = 0, UserDraws(context.key, generators_in([self._size])[0], context.turn.number)

        def stacked() -> Iterator[Block]:
            block = join(held)
            block.seek = [number, block.start, block.seek]
            return self._stacker.batches(self.label, block, len(block), context.names, number)

        for block in context.read(Cursor(position, seek)):
            while len(block):
                missing = missing or self._rows(context, draws, number)
                held.append(block[:missing])
                block, missing = block[missing:], missing - len(held[-1])
                if not missing:
                    yield from stacked()
                    held, number = [], number + 1
        if held and not self._drop_remainder:
            yield from stacked()

    def _rows(self, context: FlowContext, draws: UserDraws, number: int) -> int:
        try:
            with draws:
                draws.begin(number)
                rows = self._size(BatchInfo(context.epoch, number))
            if not isinstance(rows, Integral) or int(rows) < 1:
                raise BadValue(f"the batch size must be an int of at least 1, got {rows!r}.")
        except USER_FAULTS as error:
            raise PipelineError(f"{self.label} failed at batch {number}: {explain(error)}") from error
        return int(rows)
