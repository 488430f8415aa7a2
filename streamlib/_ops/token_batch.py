"""batch_by_tokens: padded batches of as many rows as a budget allows."""

from collections.abc import Iterator, Mapping

import numpy as np

from streamlib._base.randomness import Draw, key_for, permutation
from streamlib._data.block import Block, Cursor, join
from streamlib._data.padding import Padding
from streamlib._graph.context import FlowContext
from streamlib._graph.contract import Code, Group, Where
from streamlib._graph.recipe import Recipe

from .stacker import Stacker


class TokenBatch(Group):
    """It follows a `Length`, which has refused any row that is over the budget by itself.

    Its seek is [batches so far, input position, input's seek], at the first row of a batch or of its window.
    """

    where, code = Where.ANYWHERE, Code.BUILT_IN

    def __init__(self, tokens: int, rows: int | None, window: int | None, pads: Mapping[str, Padding]) -> None:
        self._tokens = tokens
        self._max_rows, self._rows = rows, rows or tokens
        self._window = window
        self.draws = Draw.SHUFFLE if window else None
        options = f", max_rows={rows}" * bool(rows) + f", sort_window={window}" * bool(window)
        self.label = f"batch_by_tokens({tokens}{options})"
        self._stacker = Stacker(pads)

    def columns(self, *inputs: tuple[str, ...]) -> tuple[str, ...]:
        return inputs[0][1:]

    def recipe(self) -> Recipe:
        settings = {"max_tokens": self._tokens, "max_rows": self._max_rows, "sort_window": self._window}
        return Recipe("batch_by_tokens", settings | self._stacker.settings())

    def blocks(self, context: FlowContext, cursor: Cursor) -> Iterator[Block]:
        number, position, seek = cursor.seek or (0, 0, None)
        blocks = context.read(Cursor(position, seek))
        groups = self._sorted(blocks, self._window, context.key) if self._window else self._in_order(blocks)
        for group, batches in groups:
            rows = Block(group.columns[1:], group.origin, group.start, [number, group.start, group.seek])
            for chosen in batches:
                if number >= cursor.position:
                    batch = rows[chosen]
                    yield from self._stacker.batches(self.label, batch, len(batch), context.names, number)
                number += 1

    def _in_order(self, blocks: Iterator[Block]) -> Iterator[tuple[Block, list[slice | np.ndarray]]]:
        """Each batch as a group of its own."""
        held: list[Block] = []
        lengths = np.empty(0, np.int64)  # of the rows held, then of the block's
        for block in blocks:
            lengths = np.concatenate([lengths, _lengths(block)])
            while len(lengths) and (count := self._fitting(lengths)) < len(lengths) + (count == self._rows):
                wanted = count - (len(lengths) - len(block))
                yield join([*held, block[:wanted]] if wanted else held), [slice(None)]
                held, block, lengths = [], block[wanted:], lengths[count:]
            if len(block):
                held.append(block)
        if held:
            yield join(held), [slice(None)]

    def _sorted(self, blocks: Iterator[Block], size: int, key: int) -> Iterator[tuple[Block, list[slice | np.ndarray]]]:
        """Each window, and the rows of its batches."""
        for window in _windows(blocks, size):
            order = np.argsort(np.asarray(window.columns[0]), kind="stable")
            lengths, batches = _lengths(window)[order], []
            while len(order):
                count = self._fitting(lengths)
                batches.append(order[:count])
                order, lengths = order[count:], lengths[count:]
            yield window, [batches[each] for each in permutation(key_for((key,), (window.start,)), len(batches))]

    def _fitting(self, lengths: np.ndarray) -> int:
        """How many of these rows, from the first, make one batch."""
        longest = np.maximum.accumulate(lengths[: min(self._rows, self._tokens // lengths[0])])
        return int(np.searchsorted(longest * np.arange(1, len(longest) + 1), self._tokens, "right"))


def _lengths(block: Block) -> np.ndarray:
    """An empty row counts as one token, so that no batch grows without bound."""
    return np.maximum(np.asarray(block.columns[0]), 1)


def _windows(blocks: Iterator[Block], size: int) -> Iterator[Block]:
    held: list[Block] = []
    for block in blocks:
        while len(block):
            missing = size - block.start % size
            held.append(block[:missing])
            block = block[missing:]
            if len(held[-1]) == missing:
                yield join(held)
                held = []
    if held:
        yield join(held)
