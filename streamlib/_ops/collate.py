"""collate_fn: the user's function makes each batch of the list of its rows."""

from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

from streamlib._base import checks
from streamlib._base.randomness import Draw
from streamlib._data.block import Block
from streamlib._data.collect import RowForm
from streamlib._data.columns import Column, cells
from streamlib._data.freezing import AsItIs
from streamlib._graph.context import StepContext
from streamlib._graph.contract import Rows, Step, placing
from streamlib._graph.recipe import Recipe, name_of

WHOLE = "batch"  # the column that holds the function's result, unless `output_columns` divides it


class Collate(Step):
    """It follows a loose batch, each of whose cells is a column."""

    rows, draws = Rows.ONE, Draw.TRANSFORM

    def __init__(
        self,
        function: Callable[..., Any],
        names: tuple[str, ...],
        inputs: tuple[str, ...],
        outputs: tuple[str, ...] | None,
        workers: int | None,
        local: bool,
    ) -> None:
        self.label = f"collate({name_of(function)})"
        checks.function("collate_fn", function, "a list of rows")
        self._function = function
        self._inputs, self._indices = inputs, checks.column_indices(self.label, inputs, names)
        self._outputs = outputs or (WHOLE,)
        self.bare = outputs is None
        self.workers = workers
        self.where, self.code = placing(workers, local)

    def recipe(self) -> Recipe:
        settings = {"function": name_of(self._function), "inputs": self._inputs, "outputs": self._outputs}
        return Recipe("collate", settings, [self._function])

    def columns(self, *inputs: tuple[str, ...]) -> tuple[str, ...]:
        return self._outputs

    def apply(self, block: Block, context: StepContext) -> Iterator[Block]:
        batches = zip(*[cells(block.columns[index]) for index in self._indices], strict=True)
        for first, made in context.each_row(self._one, batches, RowForm(len(self._outputs), (list,), ""), block):
            yield block.holding(made, first)

    def _one(self, *columns: Column) -> list[Any]:
        values, width = list(map(cells, columns)), len(self._outputs)
        rows = values[0] if len(values) == 1 else map(_row_class(self._inputs), zip(*values, strict=True))
        mismatch = "the values returned should match the number of 'output_columns'"
        form = RowForm(width, (tuple, list) if width > 1 else (), mismatch, self._outputs)
        return list(map(AsItIs, form.values(self._function(list(rows)))))


@cache
def _row_class(names: tuple[str, ...]) -> Any:
    class Row(tuple[Any, ...]):
        """A tuple that also answers to its columns' names, so that `dict(row)` works."""

        __slots__ = ()

        def __getitem__(self, key: Any) -> Any:
            return dict(zip(names, self, strict=True))[key] if isinstance(key, str) else super().__getitem__(key)

        def __reduce__(self) -> tuple[Any, ...]:
            return tuple, (tuple(self),)

        def keys(self) -> tuple[str, ...]:
            return names

    return Row
