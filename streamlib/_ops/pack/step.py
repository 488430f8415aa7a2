"""pack as an operator: it holds documents until their rows can be laid out."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from streamlib._base import checks
from streamlib._base.errors import BadRow, PipelineError
from streamlib._data import columns
from streamlib._data.block import Block, Cursor
from streamlib._data.columns import RaggedColumn, offsets_of
from streamlib._data.padding import pads
from streamlib._graph.context import FlowContext
from streamlib._graph.contract import Code, Flow, Group, Step, Where
from streamlib._graph.node import Node
from streamlib._graph.recipe import Recipe
from streamlib._ops.project import project
from streamlib._ops.read import Read

from . import layout
from .tokens import Filler, token_kind, token_runs, type_change

ADDED = ("position_ids", "segment_ids")

# By default a window holds the tokens of this many rows, so that its emptiest row costs a thousandth. Where rows are
# long it has fewer, to bound its memory. Saved states rest on these numbers.
WINDOW_ROWS, FEWEST_WINDOW_ROWS, WINDOW_TOKENS = 1024, 128, 1 << 24


def packed(node: Node, length: Any, column_names: Any, method: Any, window: Any, pad_info: Any, drop: Any) -> Node:
    """The graph with `Dataset.pack` at its end."""
    length, names = checks.integer("length", length, 1, 2**31 - 1), checks.names("column_names", column_names)
    checks.column_indices("pack", names, node.columns)
    if others := [name for name in node.columns if name not in names]:
        raise ValueError(
            f"pack cannot keep the column {others[0]!r}, as a row holds several documents. Name it in column_names if "
            f"it has a value for each token, or else leave it out with project({list(names)})."
        )
    if taken := [name for name in names if name in ADDED]:
        raise ValueError(f"pack makes the column {taken[0]!r} itself. Rename yours, or leave it out with project.")
    if checks.choice("method", method, ("concat", "best_fit")) == "concat" and window is not None:
        raise ValueError(f"window is for method='best_fit', as 'concat' keeps the documents' order. Got {window!r}.")
    window = None if window is None else checks.integer("window", window, 1, 2**62)
    pad_values = dict.fromkeys(names)
    for name, padding in pads({} if pad_info is None else pad_info, names).items():
        if name not in names or padding.shape not in (None, (None,), (length,)):
            raise ValueError(f"pack pads whole columns to length, so pad_info takes {{{names[0]!r}: (None, value)}}.")
        pad_values[name] = padding.value
    if names != node.columns:
        node = Node(project(node.columns, names), (node,))
    return Node(Pack(length, method, window, pad_values, checks.flag("drop_remainder", drop)), (node,))


class Documents(NamedTuple):
    """Consecutive documents, without those that have no token."""

    block: Block  # its `key` is a document's position
    lengths: np.ndarray

    def after(self, count: int) -> Documents:
        return Documents(self.block[count:], self.lengths[count:])


class Pack(Group):
    """Its seek is [rows so far, the oldest document in hand, its tokens that are in those rows, input's seek]."""

    where, code = Where.ANYWHERE, Code.BUILT_IN

    def __init__(self, length: int, method: str, window: int | None, pad_values: dict[str, Any], drop: bool) -> None:
        self.names = tuple(pad_values)
        self.label = f"pack({length}, {method}{f', window={window}' * bool(window)})"
        self.filler = Filler(self.label, length, list(pad_values.values()))
        self._length, self._method, self._window, self._drop_remainder = length, method, window, drop
        self._window_tokens = min(WINDOW_ROWS * length, max(WINDOW_TOKENS, FEWEST_WINDOW_ROWS * length))

    def recipe(self) -> Recipe:
        settings = {"length": self._length, "method": self._method, "window": self._window, "columns": self.names}
        return Recipe("pack", settings | {"pad": self.filler.pad_values, "drop_remainder": self._drop_remainder})

    def columns(self, *inputs: tuple[str, ...]) -> tuple[str, ...]:
        return *self.names, *ADDED

    def planned(self, read: Read) -> tuple[Flow, Step] | None:
        from .planned import PackedRead, PackPlan

        if any(read.lengths(name, np.empty(0, np.int64)) is None for name in self.names):
            return None
        return PackPlan(self, read), PackedRead(read, self.columns(), self.filler)

    def blocks(self, context: FlowContext, cursor: Cursor) -> Iterator[Block]:
        number, position, given, seek = cursor.seek or (0, 0, 0, None)
        documents = self._documents(context.read(Cursor(position, seek)))
        held: list[Documents] = []
        count, tokens, ended = 0, -given, False
        while True:
            while not ended and not self._has_enough(count, tokens):
                if found := next(documents, None):
                    held.append(found)
                    count, tokens = count + len(found.lengths), tokens + int(found.lengths.sum())
                ended = not found
            if not held:
                return
            seek = [number, held[0].block.key(0), given, held[0].block.seek]
            rows, used, given = self._laid_out(np.concatenate([each.lengths for each in held]), given, ended)
            count, tokens = count - used, tokens - int(rows.values[:, layout.SIZE].sum())
            if self._drop_remainder and not count and rows[len(rows) - 1 :].values[:, layout.SIZE].sum() < self._length:
                rows = rows[: len(rows) - 1]
            if (skipped := max(cursor.position - number, 0)) < len(rows):
                yield from self._rows(held, rows[skipped:], number + skipped, seek)
            number += len(rows)
            while held and used >= len(held[0].lengths):
                used -= len(held.pop(0).lengths)
            held[:1] = [each.after(used) for each in held[:1]]

    def _has_enough(self, count: int, tokens: int) -> bool:
        """A window waits for a document beyond it, to tell whether it is the last."""
        if self._method == "concat":
            return tokens >= self._length
        return count > self._window if self._window else tokens > self._window_tokens and count > 1

    def _laid_out(self, lengths: np.ndarray, given: int, ended: bool) -> tuple[RaggedColumn, int, int]:
        """The next rows, how many documents they use up, and how many tokens of the one after those."""
        ends = np.cumsum(lengths)
        if self._method == "concat":
            stop = int(ends[-1] if ended else ends[-1] - (ends[-1] - given) % self._length)
            used = int(np.searchsorted(ends, stop, "right"))
            return layout.concatenated(lengths, self._length, given, stop), used, stop - int(offsets_of(lengths)[used])
        used = min(self._window or max(int(np.searchsorted(ends, self._window_tokens, "right")), 1), len(lengths))
        return layout.best_fit(lengths[:used], self._length), used, 0

    def _rows(self, held: list[Documents], rows: RaggedColumn, start: int, seek: Any) -> Iterator[Block]:
        documents: list[Any] = [
            columns.join(parts) for parts in zip(*(each.block.columns for each in held), strict=True)
        ]
        for first in range(0, len(rows), self.filler.part_rows):
            part = rows[first : first + self.filler.part_rows]
            numbers = np.arange(start + first, start + first + len(part))
            yield Block(self.filler.rows(documents, part), numbers, start + first, seek)

    def _documents(self, blocks: Iterator[Block]) -> Iterator[Documents]:
        expected: list[str] = []
        for block in (run for each in blocks for run in self._runs(each, 0)):
            tokens: list[Any] = block.columns
            for documents in self._measured(block, [np.diff(column.offsets) for column in tokens]):
                kinds = list(map(token_kind, tokens))
                expected = expected or kinds
                for name, wanted, found in zip(self.names, expected, kinds, strict=True):
                    if found != wanted:
                        raise self._fault(documents.block.key(0), type_change(name, wanted, found))
                yield documents

    def _runs(self, block: Block, at: int) -> Iterator[Block]:
        """The block with its columns from this one on as values and offsets, cut where that takes it."""
        if at == len(self.names):
            yield block
            return
        first = 0
        try:
            for run in token_runs(block.columns[at]):
                part = block[first : first + len(run)]
                part.columns[at], first = run, first + len(run)
                yield from self._runs(part, at + 1)
        except BadRow as bad:
            raise self._fault(block.key(bad.index), f"column {self.names[at]!r} {bad}") from None

    def _measured(self, block: Block, lengths: list[np.ndarray]) -> Iterator[Documents]:
        """Given each column's lengths, yields the block's documents if it has any, up to one in which those differ."""
        good = int(np.append((np.stack(lengths) != lengths[0]).any(axis=0), True).argmax())
        if len(kept := np.flatnonzero(lengths[0][:good])):
            yield Documents(block if len(kept) == len(block) else block[kept], lengths[0][kept])
        if good < len(block):
            found = {name: int(each[good]) for name, each in zip(self.names, lengths, strict=True)}
            raise self._fault(block.key(good), f"columns that are packed together must be equally long, got {found}.")

    def _fault(self, row: int, reason: str) -> PipelineError:
        return PipelineError(f"{self.label} failed at row {row}: {reason}")
