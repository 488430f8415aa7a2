"""The indices of a built-in sampler."""

from collections.abc import Iterator
from copy import copy
from typing import Any

import numpy as np

from streamlib._base.randomness import Draw
from streamlib._data.block import Block, Cursor
from streamlib._graph.context import FlowContext
from streamlib._graph.contract import Code, Op, Size, Source, Where
from streamlib._graph.recipe import Recipe
from streamlib._graph.sampler import BuiltinSampler, Order, Population

BLOCK_INDICES = 1 << 16


def chosen_by_child(context: FlowContext) -> np.ndarray | None:
    """What a sampler's child has chosen."""
    if not context.inputs:
        return None
    return np.concatenate([np.empty(0, np.int64), *[block.origin for block in context.read(Cursor())]])


class Indices(Source):
    """It needs no seek. Its input, if any, is the sampler's child."""

    where, code = Where.ANYWHERE, Code.BUILT_IN
    draws = Draw.SOURCE_ORDER

    def __init__(self, sampler: BuiltinSampler, source: Any, labels: np.ndarray | None) -> None:
        self._sampler = copy(sampler)
        self._source = source  # only its length is asked
        self._labels = labels
        self.label = repr(sampler)
        self.shard = sampler._shard

    def recipe(self) -> Recipe:
        return self._sampler._recipe()

    def size(self, *inputs: Size) -> Size:
        if not inputs:
            return self._sampler._count(Population(len(self._source), self._labels))
        return (
            None if inputs[0] is None or self._labels is not None else self._sampler._count(Population(int(inputs[0])))
        )

    def prepared(self, paired: bool) -> Op:
        return self.replace(_source=range(len(self._source)))

    def order(self, context: FlowContext) -> tuple[int, Order]:
        """The number of indices in this pass, and what gives those at any positions."""
        among, rows = chosen_by_child(context), Population(len(self._source), self._labels)
        if among is not None:
            rows = Population(len(among), None if self._labels is None else self._labels[among])
        count, order = self._sampler._count(rows), self._sampler._order(rows, context.key)
        return count, order if among is None else lambda positions: among[order(positions)]

    def blocks(self, context: FlowContext, cursor: Cursor) -> Iterator[Block]:
        return index_blocks(*self.order(context), cursor.position)


def index_blocks(count: int, order: Order, first: int) -> Iterator[Block]:
    for start in range(first, count, BLOCK_INDICES):
        yield Block([], order(np.arange(start, min(start + BLOCK_INDICES, count))), start)
