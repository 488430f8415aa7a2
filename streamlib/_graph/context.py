"""What an operator is given while it runs."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, NamedTuple, Protocol

import numpy as np

from streamlib._base.errors import USER_FAULTS, BadRow, PipelineError, explain
from streamlib._base.randomness import SeedWords, key_for
from streamlib._base.user_draws import UserDraws
from streamlib._data.block import BLOCK_BYTES, Block, Cursor
from streamlib._data.collect import Collector, RowForm
from streamlib._data.columns import Column

from .tasks import Tasks

ENDLESS_ROUNDS = 1 << 20


class Pass(NamedTuple):
    """One pass over a stream: an epoch, and within it a round of each `repeat` downstream."""

    path: tuple[int, ...]
    ends: tuple[int, ...]  # where each number of the path stops, or -1 if it never does

    def inner(self, turn: int, count: int) -> Pass:
        return Pass((*self.path, turn), (*self.ends, count))

    @property
    def number(self) -> int:
        """Counts the passes from 0. A `repeat` without an end is given a range of numbers for each epoch."""
        number = self.path[0]
        for turn, end in zip(self.path[1:], self.ends[1:], strict=True):
            number = number * (end if end > 0 else ENDLESS_ROUNDS) + turn
        return number

    def following(self) -> Pass | None:
        """The pass that is expected next, for workers to start on early."""
        for level in reversed(range(len(self.path))):
            if self.path[level] + 1 != self.ends[level]:
                rest = (0,) * (len(self.path) - level - 1)
                return Pass((*self.path[:level], self.path[level] + 1, *rest), self.ends)
        return None


class Input(Protocol):
    def read(self, turn: Pass, cursor: Cursor) -> Iterator[Block]:
        """One pass, from exactly `cursor.position`. Opening a pass abandons the one before."""


@dataclass(frozen=True)
class _Context:
    label: str
    seed_words: SeedWords
    path: tuple[int, ...]  # of this pass
    notify: Callable[[Any], None]  # takes what `Notices` does

    @property
    def epoch(self) -> int:
        return self.path[0]

    @property
    def key(self) -> int:
        """For the operator's random draws in this pass."""
        if not self.seed_words:
            raise TypeError(f"{self.label} asks for a random key, so it must state `draws`: see _graph/contract.py.")
        return key_for(self.seed_words, self.path)

    def warn(self, cause: str, message: str) -> None:
        """Tell the user, unless this dataset has warned of the same cause before."""
        self.notify([cause, message])


@dataclass(frozen=True)
class FlowContext(_Context):
    """What a flow is given for one pass."""

    inputs: list[Input]
    turn: Pass
    names: tuple[str, ...]  # of its columns
    peeking: bool  # a getter is looking, so the rows will be wanted again

    def read(self, cursor: Cursor) -> Iterator[Block]:
        return self.inputs[0].read(self.turn, cursor)


@dataclass(frozen=True)
class StepContext(_Context):
    """What a step is given for one run."""

    tasks: Tasks
    grain: int  # blocks are best cut at multiples of this many rows
    holes: bool  # whether a bad row leaves a hole, instead of ending the pass
    draws: UserDraws | None  # if it runs user code
    overdue: Callable[[], bool]  # whether the run should end at the next chance

    def hole(self, row: Block, message: str, cause: BaseException | None = None) -> Block:
        """What to yield in a bad row's place, unless a bad row ends the pass."""
        if not self.holes:
            raise PipelineError(message) from cause
        return replace(row, columns=[], fault=message)

    def parts(self, indices: np.ndarray, row_bytes: int) -> Iterator[tuple[int, np.ndarray]]:
        """Cut indices so that their rows make blocks of a bounded size. Yields (first row, indices)."""
        step = max(BLOCK_BYTES // max(row_bytes * self.grain, 1), 1) * self.grain
        return ((first, indices[first : first + step]) for first in range(0, len(indices), step))

    def each_row(
        self, function: Callable[..., Any], arguments: Iterable[tuple[Any, ...]], form: RowForm, block: Block
    ) -> Iterator[tuple[int, list[Column]]]:
        """Call a function for each row of a block. Yields the results in parts: (first row, columns)."""
        arguments, first = iter(arguments), 0
        while first < len(block):
            collector, fault = Collector(form, len(block) - first, self.grain), None
            try:
                if self.draws:
                    self._by_task(self.draws, collector, function, arguments, block, first)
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
                    stop = self.tasks.stop(key)
                    draws.begin(self.tasks.start(key))
                    collector.fill(function, islice(arguments, block.rows_before(stop) - row))
                    row = first + len(collector)
                    whole = block.key(row - 1) + 1 == stop
                    collector.full |= self.overdue()
            finally:
                if not whole:
                    draws.pause()
