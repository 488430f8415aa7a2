"""A running plan: a tree of streams, each of which gives any of its passes from any cursor."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import NamedTuple, cast

from streamlib._data.block import Block, Cursor, after
from streamlib._graph.context import FlowContext, Pass
from streamlib._graph.contract import Flow
from streamlib._ops.snapshots import WrongSnapshot
from streamlib._plan.plan import Plan
from streamlib.workers import Options, Pending, wait


class Runtime(NamedTuple):
    options: Options
    first_epoch: int
    peeking: bool


class Stream:
    def __init__(self, plan: Plan, inputs: list[Stream]) -> None:
        self.plan = plan
        self.inputs = inputs

    def start(self, runtime: Runtime) -> None:
        for stream in self.inputs:
            stream.start(runtime)

    def close(self) -> None:
        for stream in self.inputs:
            stream.close()

    def poll(self, turn: Pass, cursor: Cursor) -> Iterator[Block | Pending]:
        """Like `read`, but where it waits for workers it may say so instead."""
        raise NotImplementedError

    def read(self, turn: Pass, cursor: Cursor) -> Iterator[Block]:
        for item in self.poll(turn, cursor):
            if isinstance(item, Pending):
                wait(item)
            else:
                yield item
                del item  # or it would hold its slot of the ring while the next block is awaited


class FlowStream(Stream):
    """Runs a flow in whichever process reads it."""

    def __init__(self, plan: Plan, inputs: list[Stream]) -> None:
        super().__init__(plan, inputs)
        self._flow = cast(Flow, plan.steps[0].op)
        self._caught_up = not self._flow.has_history

    def start(self, runtime: Runtime) -> None:
        self._runtime = runtime
        super().start(runtime)

    def poll(self, turn: Pass, cursor: Cursor) -> Iterator[Block]:
        caught_up, self._caught_up = self._caught_up, True
        if self._flow.restores(cursor.seek):
            with suppress(WrongSnapshot):
                yield from after(self._blocks(turn, cursor), cursor.position)
                return
        if not caught_up:
            self._rehearse(turn)
        yield from after(self._blocks(turn, cursor), cursor.position)

    def _blocks(self, turn: Pass, cursor: Cursor) -> Iterator[Block]:
        (flow, seed_words, names, *_), (options, _, peeking) = self.plan.steps[0], self._runtime
        context = FlowContext(flow.label, seed_words, turn.path, options.notify, [*self.inputs], turn, names, peeking)
        return self._flow.blocks(context, cursor)

    def _rehearse(self, turn: Pass) -> None:
        """After a resume, a source that may keep state makes the passes that it had made before this one."""
        flow, first = self._flow, Pass((self._runtime.first_epoch, *[0] * (len(turn.path) - 1)), (-1, *turn.ends[1:]))
        for _ in range(flow.earlier_passes - (flow.passes_made() or 0)):  # of other runs, and perhaps endless
            deque(islice(self._blocks(first, Cursor()), 1 if self.inputs or flow.size() is None else None), maxlen=0)
        earlier, number = first, flow.earlier_passes
        while earlier.path < turn.path:
            if number >= (flow.passes_made() or 0):
                deque(self._blocks(earlier, Cursor()), maxlen=0)
            earlier, number = earlier.following() or turn, number + 1
