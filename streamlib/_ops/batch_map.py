"""per_batch_map: the user's function sees each batch as lists of rows, and what it returns is stacked."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from streamlib._base import checks
from streamlib._base.errors import BadValue
from streamlib._base.randomness import Draw
from streamlib._data.block import Block
from streamlib._data.collect import RowForm
from streamlib._data.columns import Column, cells
from streamlib._data.freezing import freeze
from streamlib._graph.context import StepContext
from streamlib._graph.contract import Rows, Step, placing
from streamlib._graph.recipe import Recipe, name_of

from .batch import BatchInfo
from .map import OutputLayout
from .stacker import Stacker


class BatchMap(Step):
    """It follows a loose batch, each of whose cells is a column."""

    rows, draws = Rows.ONE, Draw.TRANSFORM

    def __init__(
        self,
        function: Callable[..., Any],
        names: Sequence[str],
        inputs: Sequence[str],
        outputs: Sequence[str],
        workers: int | None,
        local: bool,
        stacker: Stacker,
    ) -> None:
        self.label = f"per_batch_map({name_of(function)})"
        checks.function("per_batch_map", function, *inputs, "a BatchInfo")
        self._function = function
        self._stacker = stacker
        self._layout = OutputLayout(self.label, names, inputs, outputs)
        self.workers = workers
        self.where, self.code = placing(workers, local)

    def columns(self, *inputs: tuple[str, ...]) -> tuple[str, ...]:
        return self._layout.names

    def recipe(self) -> Recipe:
        return Recipe(
            "per_batch_map",
            {"function": name_of(self._function)} | self._layout.settings() | self._stacker.settings(),
            [self._function],
        )

    def apply(self, block: Block, context: StepContext) -> Iterator[Block]:
        batches = zip(block.all_keys().tolist(), *map(cells, block.columns), strict=True)
        form = RowForm(len(self._layout.names), (list,), "")
        for first, made in context.each_row(partial(self._one, context.epoch), batches, form, block):
            yield block.holding(made, first)

    def _one(self, epoch: int, number: int, *columns: Column) -> list[Any]:
        result = self._function(
            *[list(cells(columns[index])) for index in self._layout.indices], BatchInfo(epoch, number)
        )
        made = result if isinstance(result, tuple) else (result,)
        if len(made) != len(self._layout.outputs):
            raise BadValue(
                "the sequences returned should match the number of 'output_columns': "
                f"expected {len(self._layout.outputs)}, got {len(made)}. Return a tuple with one list for each."
            )
        arranged = self._layout.arrange(columns, list(map(_column, made)))
        row = dict(zip(self._layout.names, arranged, strict=True))
        unstacked = {name: column for name, column in row.items() if not isinstance(column, dict)}
        if len(sizes := set(map(len, unstacked.values()))) > 1 and len(arranged) > len(made):
            raise BadValue(f"it returned another number of rows than the other columns hold: {sorted(sizes)}.")
        row.update(zip(unstacked, self._stacker.row(list(unstacked.values()), tuple(unstacked)), strict=True))
        return list(row.values())


def _column(rows: Any) -> Column | dict[Any, Any]:
    """A dict is the whole batch's value already."""
    if isinstance(rows, Mapping):
        return dict(rows)
    if isinstance(rows, np.ndarray) and rows.ndim and not rows.dtype.hasobject:
        return rows
    if not isinstance(rows, list | tuple | np.ndarray) or not getattr(rows, "ndim", 1) or not len(rows):
        raise BadValue(f"each output must be a list of one or more rows, or a dict, got {rows!r:.80}.")
    return freeze(rows)
