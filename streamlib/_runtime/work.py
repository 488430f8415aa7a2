"""What a stage does to a run of tasks. Workers and the calling thread share this code, so they give the same bytes."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from streamlib._base.errors import USER_FAULTS, BadRow, PipelineError, explain
from streamlib._base.randomness import SeedWords, UserDraws, key_for
from streamlib._data.block import BLOCK_BYTES, Block, join
from streamlib._data.collect import Collector, RowForm
from streamlib._data.columns import Column
from streamlib._graph.contract import Node, Step
from streamlib._graph.tasks import Run, Tasks
from streamlib._ops.batch import Batch
from streamlib.workers import note


class PlannedStep(NamedTuple):
    """An operator in its place in a plan, without the graph around it."""

    op: Step | Batch
    seed_words: SeedWords
    tasks: Tasks
    names: tuple[str, ...]  # of its columns
    locate: Callable[[int], str] | None

    @classmethod
    def of(cls, node: Node, tasks: Tasks, locate: Callable[[int], str] | None) -> PlannedStep:
        assert isinstance(node.op, Step | Batch)
        return cls(node.op, node.seed_words, tasks, node.columns, locate)


class StepContext:
    """What a step is given for one run."""

    def __init__(self, planned: PlannedStep, path: tuple[int, ...], grain: int, pooled: bool, holes: bool) -> None:
        self._holes = holes
        self.key = key_for(planned.seed_words, path) if planned.seed_words else 0
        self.epoch = path[0]
        self._tasks = planned.tasks
        self._grain = grain
        self._draws = UserDraws(self.key, restore=not pooled) if planned.op.user_code else None

    def hole(self, row: Block, message: str, cause: BaseException | None = None) -> Block:
        """What to yield in a bad row's place, unless a bad row ends the pass."""
        if not self._holes:
            raise PipelineError(message) from cause
        return replace(row, columns=[], fault=message)

    def parts(self, indices: np.ndarray, row_bytes: int) -> Iterator[tuple[int, np.ndarray]]:
        """Cut indices so that their rows make blocks of a bounded size. Yields (first row, indices)."""
        step = max(BLOCK_BYTES // max(row_bytes * self._grain, 1), 1) * self._grain
        return ((first, indices[first : first + step]) for first in range(0, len(indices), step))

    def each_row(
        self, function: Callable[..., Any], arguments: Iterable[tuple[Any, ...]], form: RowForm, block: Block
    ) -> Iterator[tuple[int, list[Column]]]:
        """Call a function for each row of a block. Yields the results in parts: (first row, columns)."""
        arguments, first = iter(arguments), 0
        while first < len(block):
            collector, fault = Collector(form, len(block) - first, self._grain), None
            try:
                if self._draws:
                    self._by_task(self._draws, collector, function, arguments, block, first)
                else:
                    collector.fill(function, arguments)
            except USER_FAULTS as error:
                fault = error
            if count := len(collector):
                part = [(first, collector.columns())]
                del collector  # so that only the block in flight holds its memory
                yield part.pop()
            first += count
            if fault is not None:
                raise BadRow(first, explain(fault)) from fault

    def _by_task(
        self, draws: UserDraws, collector: Collector, function: Any, arguments: Any, block: Block, first: int
    ) -> None:
        row, whole = first, True
        with draws:
            try:
                while row < len(block) and not collector.full:
                    key, whole = block.key(row), False
                    stop = self._tasks.stop(key)
                    draws.begin(self._tasks.start(key))
                    collector.fill(function, islice(arguments, block.rows_before(stop) - row))
                    row = first + len(collector)
                    whole = block.key(row - 1) + 1 == stop
            finally:
                if not whole:
                    draws.pause()


class _CutShort(Exception):
    """Ends a run whose input broke off, so that a batch does not take that for the end of the data."""


class Work:
    def __init__(self, steps: list[PlannedStep], *, holes: bool) -> None:
        self.steps = steps
        self.holes = holes  # whether a bad row leaves a hole, instead of ending the pass

    def results(self, path: tuple[int, ...], run: Run, *, pooled: bool = False) -> Iterator[Block]:
        blocks = _blocks_of(run)
        for index in range(len(self.steps)):
            blocks = self.step_results(index, blocks, path, pooled)
        with suppress(_CutShort):
            yield from blocks

    def step_results(self, index: int, blocks: Iterator[Block], path: tuple[int, ...], pooled: bool) -> Iterator[Block]:
        planned = self.steps[index]
        if isinstance(planned.op, Batch):
            return planned.op.batches(blocks, planned.names)
        grain = next((later.op.rows for later in self.steps[index:] if isinstance(later.op, Batch)), 1)
        return self._through(planned, blocks, StepContext(planned, path, grain, pooled, self.holes), pooled)

    def _through(
        self, planned: PlannedStep, blocks: Iterator[Block], context: StepContext, pooled: bool
    ) -> Iterator[Block]:
        step = planned.op
        assert isinstance(step, Step)
        for block in blocks:
            if block.fault is not None:
                yield block
                continue
            while len(block):
                if pooled and not step.free:
                    first, last = block.key(0), block.key(len(block) - 1)
                    note(f"{step.label}, " + (f"row {first}" if first == last else f"rows {first} to {last}"))
                try:
                    yield from step.apply(block, context)
                    break
                except BadRow as bad:
                    row = block[bad.index : bad.index + 1]
                    location = planned.locate(int(row.origin[0])) if planned.locate else ""
                    hole = context.hole(row, step.failure(row.key(0), location, str(bad)), bad.__cause__)
                    block = block[bad.index + 1 :]
                yield hole

    # What a pool asks of it. The checkpoint is the number of rows that have been sent.

    def start(self) -> None:
        pass

    def close(self) -> None:
        pass

    def serve(self, request: Any, checkpoint: Any, tries: int) -> Generator[tuple[Any, Any], None, None]:
        path, packed, cut_short = request
        blocks = list(map(Block.unpack, packed))
        if tries and any(planned.op.user_code for planned in self.steps):
            # If a row kills its worker, this delivers the rows before it and leaves its number in the note.
            blocks = [block[row : row + 1] for block in blocks for row in range(len(block))]
        elif all(block.keys is None and block.fault is None for block in blocks):
            blocks = [join(blocks)]
        rows = 0
        for block in self.results(tuple(path), Run(blocks, cut_short), pooled=True):
            skipped = max((checkpoint or 0) - rows, 0)
            rows += len(block)
            if skipped < len(block):
                yield rows, (block[skipped:] if skipped else block).pack()
            del block


def _blocks_of(run: Run) -> Iterator[Block]:
    yield from run.blocks
    if run.cut_short:
        raise _CutShort
