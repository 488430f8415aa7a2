"""split: parts of a dataset that never meet, in any epoch."""

from collections.abc import Iterator
from itertools import accumulate, pairwise
from math import isclose
from numbers import Integral, Real
from typing import Any

import numpy as np

from streamlib._base import row_order
from streamlib._base.randomness import key_for, permutation
from streamlib._data.block import Block, Cursor
from streamlib._graph.context import FlowContext
from streamlib._graph.contract import Code, Flow, Op, Rows, Size, Where
from streamlib._graph.node import Node
from streamlib._graph.recipe import Recipe

from .frozen import Frozen
from .shuffle import BufferShuffle


def check_sizes(sizes: Any) -> None:
    if not isinstance(sizes, list | tuple) or not all(isinstance(size, Real) for size in sizes):
        raise TypeError(f"sizes must be a list of ints or of fractions, got {sizes!r}.")
    if not sizes or min(sizes) <= 0:
        raise ValueError(f"sizes must hold one or more positive numbers, got {sizes!r}.")
    if not all(isinstance(size, Integral) for size in sizes) and not isclose(sum(sizes), 1, abs_tol=1e-5):
        raise ValueError(f"sizes is a list of fractions, but they do not sum up to 1: {sizes!r}.")


def counts(sizes: list[Any], rows: int) -> list[int]:
    if all(isinstance(size, Integral) for size in sizes):
        if sum(sizes) != rows:
            raise RuntimeError(f"The sum of the split sizes {sum(sizes)} is not equal to dataset size {rows}.")
        return list(map(int, sizes))
    found = [round(size * rows) for size in sizes]
    if 0 in found:
        raise RuntimeError(f"The split fraction {sizes[found.index(0)]} is too small: of {rows} rows it gets none.")
    excess = sum(found) - rows
    for part, count in enumerate(found):
        if count > excess:
            found[part] -= excess
            return found
    raise RuntimeError(f"The dataset is too small: {rows} rows cannot be split into the fractions {sizes}.")


def parts(node: Node, sizes: list[int], randomize: bool, seed: int) -> list[Node]:
    """All that decides which row stands where is frozen. Maps are lifted out of that, to draw anew in each epoch."""
    order, steps = _peeled(node)
    found = []
    for start, stop in pairwise([0, *accumulate(sizes)]):
        part = Node(Choose(start, stop, sum(sizes), seed if randomize else None), (order,))
        if randomize:
            part = Node(BufferShuffle(row_order.GLOBAL_BUFFER if order.columns else max(stop - start, 2)), (part,))
        part = Node(Frozen(seed), (part,))
        for step in steps:
            part = step.over(part)
        found.append(part)
    return found


def _peeled(node: Node) -> tuple[Node, list[Node]]:
    """The graph without its last one-to-one steps, and those."""
    if node.op.one_to_one:
        order, steps = _peeled(node.inputs[0])
        return order, [*steps, node]
    if node.op.any_rows:
        order, steps = _peeled(node.inputs[0])
        return node.over(order), steps
    return node, []


class Choose(Flow):
    """The rows at some of the input's positions: a range of them or, with a seed, a range of their permutation."""

    rows, where, code = Rows.FEWER, Where.ANYWHERE, Code.BUILT_IN
    any_content = True

    def __init__(self, start: int, stop: int, rows: int, seed: int | None) -> None:
        self._start, self._stop, self._rows, self._seed = start, stop, rows, seed
        self.label = f"split({start} to {stop} of {rows}{', at random' * (seed is not None)})"

    def recipe(self) -> Recipe:
        return Recipe("split", {"start": self._start, "stop": self._stop, "of": self._rows, "seed": self._seed})

    def after_regrouping(self, *inputs: Node) -> Op:
        raise RuntimeError(
            "split() has counted the rows of a shard, which the process group has changed since. Call split() before "
            "shard(), or both once the group is there."
        )

    def size(self, *inputs: Size) -> Size:
        return self._stop - self._start

    def blocks(self, context: FlowContext, cursor: Cursor) -> Iterator[Block]:
        chosen = np.arange(self._start, self._stop)
        if self._seed is not None:
            chosen = np.sort(permutation(key_for((self._seed,), ()), self._rows)[chosen])
        if cursor.position >= len(chosen):
            return
        # A pass that begins here begins at the input's first row too, which a map that keeps state must see.
        for block in context.read(Cursor(int(chosen[cursor.position]), cursor.seek) if cursor.position else Cursor()):
            first, last = np.searchsorted(chosen, [block.start, block.stop]).tolist()
            if first < last:
                yield block[chosen[first:last] - block.start].at(first, block.seek)
            if last == len(chosen):
                return
