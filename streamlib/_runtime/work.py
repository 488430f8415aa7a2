"""What a stage does to a run of tasks. Workers and the calling thread share this code, so they give the same bytes."""

from collections.abc import Callable, Generator, Iterator
from contextlib import suppress
from functools import cached_property
from math import inf
from time import perf_counter
from typing import Any, cast

from streamlib._base.errors import BadRow
from streamlib._base.randomness import key_for
from streamlib._base.user_draws import Held, UserDraws
from streamlib._data.block import Block, join
from streamlib._graph.audit import Audit
from streamlib._graph.context import Pass, StepContext
from streamlib._graph.contract import Code, Group, Rows, Step
from streamlib._graph.reach import generators_in
from streamlib._plan.plan import PlannedOp
from streamlib.workers import Last, note, report

from .runs import Run


class _CutShort(Exception):
    """Ends a run whose input broke off, so that a batch does not take that for the end of the data."""


class Work:
    def __init__(self, steps: list[PlannedOp], *, holes: bool) -> None:
        self.steps = steps
        self.holes = holes  # whether a bad row leaves a hole, instead of ending the pass
        self._keeps_keys = all(each.op.rows is not Rows.MORE for each in steps)  # so they tell where a run has got to
        self._deadline = inf  # of the run
        self.notify: Callable[[Any], None] = report  # a stage without workers has its reader's

    @cached_property
    def _held(self) -> list[list[Held]]:
        """Each step's generators, found in the process that runs it. Code that may keep state keeps its streams."""
        return generators_in(*[each.op.recipe().contents if each.op.code is Code.USER else () for each in self.steps])

    def results(self, path: tuple[int, ...], run: Run, *, pooled: bool = False) -> Iterator[Block]:
        blocks = _blocks_of(run)
        for index in range(len(self.steps)):
            blocks = self.step_results(index, blocks, path, pooled)
        with suppress(_CutShort):
            yield from blocks

    def step_results(self, index: int, blocks: Iterator[Block], path: tuple[int, ...], pooled: bool) -> Iterator[Block]:
        planned = self.steps[index]
        if not planned.op.is_step:
            return cast(Group, planned.op).groups(blocks, planned.names)
        grain = next((later.op.batch_size for later in self.steps[index:] if later.op.batch_size), 1)
        draws = self._draws(index, path, pooled) if planned.op.user_code else None
        context = StepContext(
            planned.op.label,
            planned.seed_words,
            path,
            self.notify,
            planned.tasks,
            grain,
            self.holes,
            draws,
            self._overdue,
        )
        return self._through(planned, blocks, context, pooled)

    def _draws(self, index: int, path: tuple[int, ...], pooled: bool) -> UserDraws:
        op, keys = self.steps[index].op, [key_for(each.seed_words, path) for each in self.steps]
        number = path[0] if op.has_history else Pass(path, (-1,) * len(path)).number
        return UserDraws(keys[index], self._held[index], number, op.has_history, keys=keys, restore=not pooled)

    def _through(
        self, planned: PlannedOp, blocks: Iterator[Block], context: StepContext, pooled: bool
    ) -> Iterator[Block]:
        step = cast(Step, planned.op)
        for block in blocks:
            if block.fault is not None:
                yield block
                continue
            while len(block):
                if pooled and not step.only_columns:
                    first, last = block.key(0), block.key(len(block) - 1)
                    note(f"{step.label}, " + (f"row {first}" if first == last else f"rows {first} to {last}"))
                audit = Audit(step, planned.names)
                try:
                    yield from map(audit.part, step.apply(block, context))
                    audit.end(len(block))
                    break
                except BadRow as bad:
                    audit.end(bad.index)
                    row = block[bad.index : bad.index + 1]
                    location = planned.locate(int(row.origin[0])) if planned.locate else ""
                    hole = context.hole(row, step.failure(row.key(0), location, str(bad)), bad.__cause__)
                    block = block[bad.index + 1 :]
                yield hole

    # What a pool asks of it. The checkpoint is [the rows that have been sent, where the run has ended early or None].

    def start(self) -> None:
        pass

    def close(self) -> None:
        pass

    def serve(self, request: Any, checkpoint: Any, tries: int) -> Generator[tuple[Any, Any], None, None]:
        (path, packed, cut_short, seconds), (sent, stop) = request, checkpoint or (0, None)
        if stop is not None:
            return
        blocks = list(map(Block.unpack, packed))
        if tries and any(planned.op.user_code for planned in self.steps):
            # If a row kills its worker, this delivers the rows before it and leaves its number in the note.
            blocks = [block[row : row + 1] for block in blocks for row in range(len(block))]
        elif all(block.keys is None and block.fault is None for block in blocks):
            blocks = [join(blocks)]
        self._deadline = perf_counter() + (seconds or inf)
        rows, end = 0, blocks[-1].key(len(blocks[-1]) - 1) + 1
        for block in self.results(tuple(path), Run(blocks, cut_short), pooled=True):
            skipped = max(sent - rows, 0)
            rows += len(block)
            if skipped < len(block):
                after = self._input_after(block)
                stop = after if self._overdue() else None
                result = [rows, stop], (block[skipped:] if skipped else block).pack()
                waits_from = perf_counter()
                yield Last(*result) if stop is not None or (self._keeps_keys and (after or 0) >= end) else result
                del result
                self._deadline += perf_counter() - waits_from
                if stop is not None:
                    return
            del block

    def _overdue(self) -> bool:
        return perf_counter() > self._deadline

    def _input_after(self, result: Block) -> int | None:
        """The position in the input at which a result leaves off, if that is the end of a task."""
        key = result.key(len(result) - 1)
        if batch_size := next((planned.op.batch_size for planned in self.steps if planned.op.batch_size), None):
            return (key + 1) * batch_size
        return key + 1 if self.steps[-1].tasks.stop(key) == key + 1 else None


def _blocks_of(run: Run) -> Iterator[Block]:
    yield from run.blocks
    if run.cut_short:
        raise _CutShort
