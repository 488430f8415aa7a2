"""A whole cache as an indexable source."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np

from streamlib._base import settings
from streamlib._base.errors import PipelineError
from streamlib._data.block import Block, Cursor
from streamlib._graph.context import FlowContext, StepContext
from streamlib._graph.contract import Code, Op, Size, Source, Where
from streamlib._graph.recipe import Recipe
from streamlib._ops.indices import BLOCK_INDICES
from streamlib._ops.read import Read

from .files import Named, Nameless
from .format import CacheReader, DamagedCache
from .store import reader_of


class ReadCache(Read):
    """Index i is the row at position i. A row keeps the origin that it had when it was stored."""

    code = Code.BUILT_IN

    def __init__(self, file: Named | Nameless, rows: int, names: tuple[str, ...], like: Op) -> None:
        """It has the label, the recipe and the origins of the operator `like`."""
        self._file, self._count, self.names = file, rows, names
        self.label, self.locate, self._recipe = like.label, like.locate, like.recipe()._replace(contents=())
        # Ray's nodes may lack the file. In a process of its own, it leaves the steps after it free to go there.
        shared = Where.ONE_PROCESS if settings.current.backend == "ray" else Where.THIS_MACHINE
        self.where = shared if file.travels else Where.CALLING_THREAD

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_reader"}

    def __len__(self) -> int:
        return self._count

    def recipe(self) -> Recipe:
        return self._recipe

    @cached_property
    def _reader(self) -> CacheReader:
        return whole_reader(self._file)

    def lengths(self, name: str, indices: np.ndarray) -> np.ndarray | None:
        with minding_damage(self._file):
            return self._reader.lengths(self.names.index(name), indices)

    def apply(self, block: Block, context: StepContext) -> Iterator[Block]:
        first = 0
        with minding_damage(self._file):
            for rows in self._reader.take(block.origin):
                part = block.holding(rows.columns, first)
                part.origin, first = rows.origin, first + len(rows)
                yield part
                del rows, part


class Positions(Source):
    """The indices of a cache's rows, in order."""

    label = "positions"
    where, code = Where.ANYWHERE, Code.BUILT_IN

    def __init__(self, rows: int, of_groups: bool = False) -> None:
        self._count, self._of_groups = rows, of_groups

    @property
    def gives_groups(self) -> bool:
        """Tasks downstream depend on whether there are batches upstream, which the planner no longer sees."""
        return self._of_groups

    def recipe(self) -> Recipe:
        return Recipe("positions")

    def size(self, *inputs: Size) -> Size:
        return self._count

    def blocks(self, context: FlowContext, cursor: Cursor) -> Iterator[Block]:
        return self.read(context.turn, cursor)

    def read(self, turn: Any, cursor: Cursor) -> Iterator[Block]:
        """So it can also stand in for a flow's input."""
        for start in range(cursor.position, self._count, BLOCK_INDICES):
            yield Block([], np.arange(start, min(start + BLOCK_INDICES, self._count)), start)


def whole_reader(file: Named | Nameless) -> CacheReader:
    if (reader := reader_of(file)) is None:
        raise PipelineError(f"Cannot read {file}: it was removed or damaged. A new iterator fills it anew.")
    return reader


@contextmanager
def minding_damage(file: Named | Nameless) -> Iterator[None]:
    try:
        yield
    except DamagedCache as error:
        file.discard()
        raise PipelineError(
            f"Cannot read {file}: it is damaged, as {error}. Once it is gone, a new iterator fills it anew."
        ) from None
