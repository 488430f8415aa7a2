"""Reading late: flows work on references to rows, and only the rows that come out of them are read.

A reference is an index, in a block's `origin`. That of a packed row also has a column, which lists its pieces.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from streamlib._base.errors import BadRow
from streamlib._data.block import BLOCK_BYTES, Block, Cursor, join
from streamlib._data.columns import offsets_of
from streamlib._graph.context import FlowContext, StepContext
from streamlib._graph.contract import Code, Flow, Op, Rows, Where
from streamlib._graph.recipe import Recipe

from .joining import disagreement, kinds_of
from .read import Read


class Shifted(Flow):
    """One source's references, numbered as a `JoinedRead` counts them. Its seek is its input's."""

    label = "renumber"  # the same for all sources, so that a process's name lists it once
    rows, where, code = Rows.ONE, Where.ANYWHERE, Code.BUILT_IN

    def __init__(self, first: int) -> None:
        self._first = first

    def recipe(self) -> Recipe:
        return Recipe("shifted", {"first": self._first})

    def blocks(self, context: FlowContext, cursor: Cursor) -> Iterator[Block]:
        return (Block(each.columns, each.origin + self._first, each.start, each.seek) for each in context.read(cursor))


class DerivedRead(Read):
    """A read that is made of others."""

    def __init__(self, label: str, names: tuple[str, ...], reads: Sequence[Read]) -> None:
        self.label, self.names, self.reads_from = label, names, list(reads)
        self.where = max(read.where for read in reads)
        self.code = max((read.code for read in reads), key=lambda code: code.value)
        self.draws = next((read.draws for read in reads if read.draws is not None), None)
        self.waits = any(read.waits for read in reads)
        asked = {read.workers for read in reads}
        self.workers = None if None in asked and asked <= {None, 1} else max(each or 1 for each in asked)

    def __len__(self) -> int:
        return sum(map(len, self.reads_from))

    def recipe(self) -> Recipe:
        recipes = [read.recipe() for read in self.reads_from]
        return Recipe(
            "reads",
            {"of": list(map(str, recipes)), "columns": self.names},
            [content for recipe in recipes for content in recipe.contents],
            ", ".join(recipe.data for recipe in recipes),
            [file for recipe in recipes for file in recipe.files],
        )

    def prepared(self, paired: bool) -> Op:
        return self.replace(reads_from=[read.prepared(paired) for read in self.reads_from])

    def first_kinds(self, context: StepContext) -> list[str]:
        """The types and ranks of its first row, or none if those cannot be told."""
        return next(filter(None, (first_kinds(read, context) for read in self.reads_from)), [])


class ProjectedRead(DerivedRead):
    """A read, and a step after it that `picks` columns."""

    def __init__(self, read: Read, step: Op) -> None:
        super().__init__(f"{read.label} → {step.label}", step.columns(read.names), [read])
        self.locate = read.locate
        self._picks = list(step.picks or ())

    def lengths(self, name: str, indices: np.ndarray) -> np.ndarray | None:
        (read,) = self.reads_from
        return read.lengths(read.names[self._picks[self.names.index(name)]], indices)

    def first_kinds(self, context: StepContext) -> list[str]:
        kinds = super().first_kinds(context)
        return kinds and [kinds[index] for index in self._picks]

    def apply(self, block: Block, context: StepContext) -> Iterator[Block]:
        for part in self.reads_from[0].apply(block, context):
            yield part.holding([part.columns[index] for index in self._picks])

    def failure(self, row: int, location: str, reason: str) -> str:
        return self.reads_from[0].failure(row, location, reason)


class JoinedRead(DerivedRead):
    """Several sources as one, whose indices go through each in turn.

    `step` and `numbers` are for messages: what has joined them, and how the user counts them.
    """

    locate = None

    def __init__(self, step: str, reads: Sequence[Read], numbers: Sequence[int] | None = None) -> None:
        super().__init__(" | ".join(dict.fromkeys(read.label for read in reads)), reads[0].names, reads)
        self._step, self._numbers = step, numbers or range(len(reads))
        self._expected: list[str] = []  # the kinds of the columns, once this process knows them
        self._agreeing: set[int] = set()

    @cached_property
    def firsts(self) -> np.ndarray:
        """The index of each source's first row."""
        return offsets_of(list(map(len, self.reads_from)))[:-1]

    def labels(self) -> np.ndarray:
        return np.concatenate([read.labels() for read in self.reads_from])

    def lengths(self, name: str, indices: np.ndarray) -> np.ndarray | None:
        if any(read.lengths(name, indices[:0]) is None for read in self.reads_from):
            return None
        found = np.empty(len(indices), np.int64)
        for source, rows, within in self._by_source(indices):
            found[rows] = np.asarray(self.reads_from[source].lengths(name, within))
        return found

    def apply(self, block: Block, context: StepContext) -> Iterator[Block]:
        first, count = 0, context.grain
        while first < len(block):
            rows = block[first : first + count]
            if self.user_code:  # it draws by task, so it must get the rows in their order
                sources = self._sources(rows.origin)
                rows = rows[: int(np.append(sources != sources[0], True).argmax())]
            found, bad = self._gathered(rows, context)
            if found:
                yield rows.holding(found.columns)
            if bad:
                raise BadRow(first + bad.index, str(bad)) from bad.__cause__
            assert found is not None
            first += len(rows)
            count = max(BLOCK_BYTES * len(found) // (found.nbytes * context.grain), 1) * context.grain
            del found

    def _gathered(self, block: Block, context: StepContext) -> tuple[Block | None, BadRow | None]:
        """The rows up to the first bad one, and its fault."""
        parts: list[Block] = []
        places, bad = [], None
        for source, rows, within in self._by_source(block.origin):
            own, done = block[:] if len(rows) == len(block) else block[rows], 0
            own.origin = within
            try:
                for part in self._read(source, own, context):
                    self._check(source, part, context)
                    parts.append(part)
                    done += len(part)
            except BadRow as fault:
                fault.index = int(rows[done])
                bad = bad if bad and bad.index < fault.index else fault
            places.append(rows[:done])
        order = np.argsort(np.concatenate(places), kind="stable")[: bad and bad.index]
        if not len(order):
            return None, bad
        return join(parts) if len(places) == 1 else join(parts)[order], bad

    def _read(self, source: int, block: Block, context: StepContext) -> Iterator[Block]:
        read = self.reads_from[source]
        try:
            yield from read.apply(block, context)
        except BadRow as bad:
            place = f", {read.locate(int(block.origin[bad.index]))}" if read.locate else ""
            message = read.failure(block.key(bad.index), f"dataset {self._numbers[source]}{place}", str(bad))
            raise BadRow(bad.index, message) from bad.__cause__

    def _sources(self, indices: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.firsts, indices, "right") - 1

    def _by_source(self, indices: np.ndarray) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        """Yields (a source, where its rows are among these, their indices in it)."""
        sources = self._sources(indices)
        order = np.argsort(sources, kind="stable")
        for rows in np.split(order, np.flatnonzero(np.diff(sources[order])) + 1) if len(order) else ():
            yield int(sources[rows[0]]), rows, indices[rows] - self.firsts[sources[rows[0]]]

    def _check(self, source: int, part: Block, context: StepContext) -> None:
        """Only first rows need agree. They decide whichever row is in hand, so all workers find the same fault."""
        if source in self._agreeing:
            return
        self._expected = self._expected or self.first_kinds(context) or kinds_of(part)
        if disagreement(self.names, self._expected, kinds_of(part)):
            kinds = first_kinds(self.reads_from[source], context) or kinds_of(part)
            if fault := disagreement(self.names, self._expected, kinds):
                raise BadRow(0, f"{self._step} failed at the first row of dataset {self._numbers[source]}: {fault}")
        self._agreeing.add(source)

    def failure(self, row: int, location: str, reason: str) -> str:
        """The source has worded it."""
        return reason


def first_kinds(read: Read, context: StepContext, index: int = 0) -> list[str]:
    """The types and ranks of a source's row. The user's code is not run for them, and a bad row has none."""
    if isinstance(read, DerivedRead) and not index:
        return read.first_kinds(context)
    if read.user_code or not len(read):
        return []
    try:
        return kinds_of(next(read.apply(Block([], np.array([index], np.int64)), context)))
    except BadRow:
        return []
