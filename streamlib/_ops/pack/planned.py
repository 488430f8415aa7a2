"""pack over a source that can be indexed and tells its lengths: rows are laid out first, and read later.

The rows and the seeks are those of `Pack`, so either goes on from a state of the other.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from streamlib._base.errors import BadRow, PipelineError
from streamlib._data.block import BLOCK_BYTES, Block
from streamlib._data.columns import RaggedColumn, join, offsets_of
from streamlib._graph.context import StepContext
from streamlib._ops.read import Read
from streamlib._ops.references import DerivedRead, first_kinds

from .layout import DOCUMENT
from .step import ADDED, Documents, Pack
from .tokens import Filler, token_kind, token_runs, type_change

WHOLE = 3  # where a piece has the length of its whole document
FIRST_LOOKUP, LARGEST_LOOKUP = 256, 8192  # documents. Each length may cost a page of a file, so a start takes few


class PackPlan(Pack):
    """Its one column is the layout, with each document's index in the source, and with its length."""

    def __init__(self, pack: Pack, read: Read) -> None:
        vars(self).update(vars(pack), label=f"plan of {pack.label}")
        self._read = read

    def columns(self, *inputs: tuple[str, ...]) -> tuple[str, ...]:
        return ("pieces",)

    def _documents(self, blocks: Iterator[Block]) -> Iterator[Documents]:
        count = FIRST_LOOKUP
        for block in blocks:
            while len(block):
                part, block, count = block[:count], block[count:], min(2 * count, LARGEST_LOOKUP)
                lengths: list[Any] = [self._read.lengths(name, part.origin) for name in self.names]
                yield from self._measured(part, lengths)

    def _rows(self, held: list[Documents], rows: RaggedColumn, start: int, seek: Any) -> Iterator[Block]:
        documents = rows.values[:, DOCUMENT]
        pieces = np.column_stack([rows.values, np.concatenate([each.lengths for each in held])[documents]])
        pieces[:, DOCUMENT] = np.concatenate([each.block.origin for each in held])[documents]
        yield Block([RaggedColumn(pieces, rows.offsets)], pieces[rows.offsets[:-1], DOCUMENT], start, seek)


class PackedRead(DerivedRead):
    """Reads the documents that a `PackPlan` names, and fills the rows."""

    locate = None

    def __init__(self, read: Read, names: tuple[str, ...], filler: Filler) -> None:
        super().__init__(f"{read.label} → {filler.label}", names, [read])
        self.workers = None if read.workers == 1 else read.workers  # filling is worth a pool
        self._filler = filler

    def first_kinds(self, context: StepContext) -> list[str]:
        """Those of the first document that has tokens. An empty one may be of any type, as `np.array([])` is."""
        (read,) = self.reads_from
        for start in range(0, len(read), FIRST_LOOKUP):
            indices = np.arange(start, min(start + FIRST_LOOKUP, len(read)))
            if len(found := indices[read.lengths(read.names[0], indices) != 0]):
                kinds = first_kinds(read, context, int(found[0]))
                return kinds and kinds + [""] * len(ADDED)
        return []

    def apply(self, block: Block, context: StepContext) -> Iterator[Block]:
        (layout,), first = block.columns, 0
        assert isinstance(layout, RaggedColumn)
        # A piece takes its whole document to read, so long ones make the parts smaller.
        tokens = offsets_of(layout.values[:, WHOLE])[layout.offsets]
        while first < len(block):
            count = min(self._filler.part_rows, int(np.searchsorted(tokens, tokens[first] + BLOCK_BYTES)) - first)
            count -= count % context.grain if count > context.grain else 0
            yield from self._filled(block, layout[first : first + count], first, context)
            first += count

    def _filled(self, block: Block, layout: RaggedColumn, first: int, context: StepContext) -> Iterator[Block]:
        (read,), pieces = self.reads_from, layout.values.copy()
        indices, pieces[:, DOCUMENT] = np.unique(pieces[:, DOCUMENT], return_inverse=True)
        try:
            parts = [part.columns for part in read.apply(Block([], indices), context)]
        except BadRow as bad:
            row = int(np.searchsorted(layout.offsets, (pieces[:, DOCUMENT] == bad.index).argmax(), "right")) - 1
            if row:
                yield from self._filled(block, layout[:row], first, context)
            place = f"{read.locate(int(indices[bad.index]))}: " if read.locate else ""
            raise BadRow(first + row, f"{place}{bad}") from bad.__cause__
        documents: list[Any] = []
        for name, column in zip(read.names, zip(*parts, strict=True), strict=True):
            runs = [run for part in column for run in token_runs(part)]
            if len(kinds := list(dict.fromkeys(map(token_kind, runs)))) > 1:
                raise PipelineError(f"{self._filler.label} failed: {type_change(name, *kinds[:2])}")
            documents.append(join(runs))
        yield block.holding(self._filler.rows(documents, RaggedColumn(pieces, layout.offsets)), first)
