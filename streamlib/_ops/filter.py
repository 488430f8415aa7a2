"""filter: keeps the rows that a predicate accepts."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from streamlib._base import checks
from streamlib._base.errors import BadValue
from streamlib._base.randomness import Draw
from streamlib._data.block import Block
from streamlib._data.collect import RowForm
from streamlib._data.columns import Column, cells, unshared
from streamlib._graph.context import StepContext
from streamlib._graph.contract import Rows, Step, placing
from streamlib._graph.recipe import Recipe, name_of


class Filter(Step):
    rows, draws = Rows.FEWER, Draw.TRANSFORM

    def __init__(
        self, predicate: Callable[..., Any], names: Sequence[str], inputs: Sequence[str], workers: int | None
    ) -> None:
        self.label = f"filter({name_of(predicate)})"
        self._predicate = predicate
        self._inputs = checks.column_indices(self.label, inputs, names)
        self._columns = tuple(inputs)
        self.workers = workers
        self.where, self.code = placing(workers)

    def recipe(self) -> Recipe:
        return Recipe("filter", {"function": name_of(self._predicate), "inputs": self._columns}, [self._predicate])

    def apply(self, block: Block, context: StepContext) -> Iterator[Block]:
        arguments = zip(*[cells(_copy(block.columns[index])) for index in self._inputs], strict=True)
        for first, (accepted,) in context.each_row(self._accepts, arguments, RowForm(1, (), ""), block):
            if len(rows := first + np.flatnonzero(np.asarray(accepted))):
                yield replace(block, keys=block.all_keys()) if len(rows) == len(block) else block[rows]

    def _accepts(self, *values: Any) -> bool:
        verdict = self._predicate(*values)
        if verdict is None:
            raise BadValue("the predicate returned None. Is a `return` missing? If not, return bool(...).")
        return bool(verdict)


def _copy(column: Column) -> Column:
    """The predicate may keep or change what it is given, while the rows go on to the trainer."""
    return column.copy() if isinstance(column, np.ndarray) else unshared(column[np.arange(len(column))])
