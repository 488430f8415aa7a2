"""The read steps of an object with `__getitem__`."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from streamlib._base import checks
from streamlib._base.randomness import Draw
from streamlib._data.block import Block
from streamlib._data.collect import Collector, RowForm
from streamlib._data.columns import cells
from streamlib._graph.context import StepContext
from streamlib._graph.contract import placing
from streamlib._graph.recipe import Recipe, name_of
from streamlib._ops.read import Read
from streamlib._ops.stacker import Stacker


class GetItem(Read):
    draws = Draw.SOURCE_CODE

    def __init__(
        self,
        label: str,
        source: Any,
        form: RowForm,
        check: Callable[[Any], Any] | None,
        workers: int | None,
        local: bool,
    ) -> None:
        self.label = label
        self.names = form.keys
        self._source = source
        self._form = form
        self._check = check
        self.workers = workers
        self.where, self.code = placing(workers, local)

    def recipe(self) -> Recipe:
        settings = {"source": name_of(self._source), "columns": self.names}
        return Recipe("getitem", settings, [self._source, self._check], f"{len(self)} rows")

    def __len__(self) -> int:
        return len(self._source)

    def apply(self, block: Block, context: StepContext) -> Iterator[Block]:
        get, check = self._source.__getitem__, self._check
        function = get if check is None else lambda index: check(get(index))
        for first, columns in context.each_row(function, zip(block.origin.tolist()), self._form, block):
            yield block.holding(columns, first)
            del columns


class GetBatch(GetItem):
    """Its input has a list of indices for each row."""

    locate = None

    def __init__(self, *arguments: Any, collate: Callable[[list[Any]], Any] | None) -> None:
        super().__init__(*arguments)
        if collate is not None:
            checks.function("collate_fn", collate, "a list of items")
        self._collate = collate

    def recipe(self) -> Recipe:
        _, settings, contents, data, _ = super().recipe()
        collate = {"collate_fn": self._collate and name_of(self._collate)}
        return Recipe("getbatch", {**settings, **collate}, [*contents, self._collate], data)

    def apply(self, block: Block, context: StepContext) -> Iterator[Block]:
        for first, columns in context.each_row(self._batch, zip(cells(block.columns[0])), self._form, block):
            yield block.holding(columns, first)
            del columns

    def _batch(self, indices: np.ndarray) -> Any:
        check, items = self._check or (lambda row: row), map(self._source.__getitem__, indices.tolist())
        if self._collate:
            return check(self._collate(list(items)))
        collector = Collector(self._form, len(indices), len(indices))
        collector.fill(check, zip(items))
        return Stacker().row(collector.columns(), self.names)
