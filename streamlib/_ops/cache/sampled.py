"""A cache under a sampler, which needs all its rows before it can choose the first."""

from collections.abc import Callable, Iterator

import numpy as np

from streamlib._base.bars import bar
from streamlib._base.errors import PipelineError
from streamlib._data.block import Block
from streamlib._graph.context import StepContext
from streamlib._graph.contract import Code, Where
from streamlib._graph.node import Node
from streamlib._graph.recipe import Recipe
from streamlib._ops.read import Read

from .read import ReadCache
from .step import Cache


class FilledCache(Read):
    """The source that stands for a cache and all that is before it. Asking for its length or its rows fills it."""

    where, code = Where.THIS_MACHINE, Code.BUILT_IN

    def __init__(self, node: Node, run: Callable[[Node], Iterator[Block]]) -> None:
        """`run` gives one pass of a graph."""
        assert isinstance(node.op, Cache)
        if any(op.rank_shard for op in node.ops()):
            raise ValueError("A cache of one rank's shard takes no sampler and no Shuffle.ROWS. Call shard() after it.")
        self._node, self._cache, self._run = node, node.op, run
        self.label, self.names, self.locate, self.bare = node.op.label, node.columns, node.locate, node.bare
        self.classes = next((op.classes for op in node.ops() if op.classes), None)

    def recipe(self) -> Recipe:
        recipes = [op.recipe() for op in self._node.ops()]
        return Recipe(
            "filled_cache",
            {"steps": list(map(str, recipes))},
            [recipe.contents for recipe in recipes],
            "; ".join(recipe.data for recipe in recipes if recipe.data),
            [path for recipe in recipes for path in recipe.files],
        )

    def __len__(self) -> int:
        return len(self.prepared(False))

    def lengths(self, name: str, indices: np.ndarray) -> np.ndarray | None:
        """Only `explain` asks before it is prepared, which is no reason to fill it."""
        return None if self._cache.stored_rows() is None else self.prepared(False).lengths(name, indices)

    def prepared(self, paired: bool) -> ReadCache:
        """Its bad rows were left out before the sampler chose, so a zip's rows stay paired."""
        if self._cache.stored_rows() is None:
            with bar("Filling the cache", None, "rows") as shown:
                for rows in map(len, self._run(self._node)):
                    shown.update(rows)
        if not (cache := self._cache.prepared(False)).stands_alone:
            raise PipelineError(f"The files before {self.label} changed while it was filled. Try again once they rest.")
        return cache.read_step(self)

    def apply(self, block: Block, context: StepContext) -> Iterator[Block]:
        raise TypeError(f"{self.label} must be prepared before it is read.")
