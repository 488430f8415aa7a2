"""A stage: steps that share a process, run on the tasks of a stream."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any, cast

from streamlib._data import slabs
from streamlib._data.block import Block, Cursor
from streamlib._graph.context import Pass
from streamlib._graph.contract import Code, Rows
from streamlib._plan.plan import ChainPlan, FlowPlan, ProducerPlan, StagePlan
from streamlib.workers import JOBS_PER_WORKER, Job, Options, OrderedPool, Pending, PoolShare

from .pooled import Pooled
from .runs import Run, runs, split_off
from .streams import Runtime, Stream
from .work import Work

RUN_SECONDS = 0.05  # long enough that handing over a run of many columns costs a few percent
WAITING_RUN_SECONDS = 0.5  # for a step that waits for a server, which asks for a run's data together
OVERDUE = 4  # a run that takes this many times as long ends early, and its rest is shared out again
RUN_BYTES = 8 << 20  # of results
MANY_WORKERS = 8  # so many are worth longer runs, which spare the caller a little and take more fresh pages:
LONG_RUN_BYTES = 12 << 20  # these bytes...
LONG_RUN_BATCHES = 2  # ...unless so many batches are more. Their results then travel one by one
SHARED_BYTES = 32 << 20  # of one run from each of the stages that share a pool
GATHERED_BYTES = 2 << 20  # of input. More saves little, and takes fresh pages in two rings
USER_RUN_ROWS = 4096  # bounds what is done twice after a crash or a resume
INDEXED_RUN_ROWS = 16384  # where a resume does nothing twice
RUN_ROWS = 65536


class Stage(Pooled):
    """Runs in a pool of `workers` processes or, with none, in the process that reads it.

    A chain of steps may be one stage or several, depending on worker counts, and no seek may show which. So within
    a chain, blocks keep the positions and the seeks that they had at its head. `ChainEnd` ends the chain.
    """

    plan: StagePlan
    _run_seconds, _run_bytes = RUN_SECONDS, RUN_BYTES
    _address: tuple[int, ...] = ()  # its number in a pool that it shares
    _forks_user_code = False

    def __init__(self, plan: StagePlan, inputs: list[Stream]) -> None:
        super().__init__(plan, inputs)
        self.workers, self.tasks = plan.workers, plan.tasks
        self.work = Work(plan.steps, holes=plan.holes)
        if any(op.waits for op in plan.ops):
            self._run_seconds = WAITING_RUN_SECONDS
        self._scale = next((op.batch_size for op in plan.ops if op.batch_size), 1)
        user_code = any(op.user_code for op in plan.ops)
        shared = plan.workers > 1 or plan.uses_ray
        self._may_end_early = shared and user_code and all(op.rows is not Rows.MORE for op in plan.ops)
        self._gathered = GATHERED_BYTES if isinstance(plan.inputs[0], ProducerPlan) else 0
        head = plan.inputs[0]
        # Reading ahead in these is cheap, and nobody can tell.
        plain = isinstance(head, FlowPlan) and not head.busy and all(op.code is Code.BUILT_IN for op in head.all_ops())
        self._shares = JOBS_PER_WORKER * plan.workers if plain and plan.workers > 1 else 0
        seeks_anywhere = plain and not head.inputs and all(op.rows is not Rows.FEWER for op in plan.ops)
        self._most = (INDEXED_RUN_ROWS if seeks_anywhere and plan.workers else USER_RUN_ROWS) if user_code else RUN_ROWS
        self._least = self.tasks.rows or 0
        if plan.workers >= MANY_WORKERS:
            self._run_bytes, self._least = LONG_RUN_BYTES, LONG_RUN_BATCHES * self._least
        self._wanted = 1 if plan.workers or user_code else USER_RUN_ROWS

    def start(self, runtime: Runtime) -> None:
        super().start(runtime)
        forks = runtime.options.start_method == "fork" and not self.plan.uses_ray
        self._forks_user_code = forks and any(op.user_code for op in self.plan.ops)
        if not self.workers:
            self.work.notify = runtime.options.notify
        elif not self.plan.shared:
            self._pool = self.new_pool(self.work, self.workers, runtime.options, self.plan.ops)

    def share(self, pool: OrderedPool[Any], number: int, stages: int, options: Options) -> None:
        self._pool, self._address = PoolShare(pool, self.workers, options), (number,)
        self._run_bytes, self._least = min(self._run_bytes, max(SHARED_BYTES // stages, LONG_RUN_BYTES // 32)), 0
        self._one_of_many = self._run_bytes < LONG_RUN_BYTES // 2

    def close(self) -> None:
        try:
            if self._pool:
                self._pool.close()
        finally:
            super().close()

    def poll(self, turn: Pass, cursor: Cursor) -> Iterator[Block | Pending]:
        """The cursor must be at the start of a task."""
        if not self.workers:
            yield from self._inline(turn, cursor)
            return
        for item in self._results(turn, cursor):
            yield item if isinstance(item, Pending) else Block.unpack(item[1], item[0].tag)
            del item

    def _runs(self, turn: Pass, cursor: Cursor) -> Iterator[Run | Pending]:
        blocks = self.inputs[0].poll(turn, Cursor(cursor.position * self._scale, cursor.seek))
        return runs(blocks, self.tasks, lambda: self._wanted, self._gathered, self._shares)

    def _inline(self, turn: Pass, cursor: Cursor) -> Iterator[Block | Pending]:
        for run in self._runs(turn, cursor):
            if isinstance(run, Pending):
                yield run
            else:
                yield from (replace(block, seek=run.blocks[0].seek) for block in self.work.results(turn.path, run))

    def _jobs(self, turn: Pass, cursor: Cursor) -> Iterator[Job | Pending]:
        return map(lambda run: run if isinstance(run, Pending) else self._job(turn, run), self._runs(turn, cursor))

    def _job(self, turn: Pass, run: Run) -> Job:
        seconds = OVERDUE * self._run_seconds if self._may_end_early and not run.cut_short else None
        request = [list(turn.path), [block.pack() for block in run.blocks], run.cut_short, seconds, *self._address]
        return Job(request, run.blocks[0].seek, partial(self._finished, turn, run.blocks))

    def _finished(self, turn: Pass, blocks: list[Block], job: Job) -> Iterator[Job] | None:
        """Size the next runs by what this one took, in time and in bytes. If it ended early, cut its rest into such."""
        stop = job.checkpoint and job.checkpoint[1]
        done = blocks if stop is None else split_off(blocks, stop)
        rows = sum(map(len, done))
        if self._forks_user_code:
            slabs.load_for_later_workers(job.nbytes, rows, job.seconds)
        by_bytes = max(rows * self._run_bytes // max(job.nbytes, 1), self._least)
        by_time = rows / max(job.seconds / self._run_seconds, 1 / 8)
        by_time += (self.tasks.rows or 0) // 2  # as a run is rounded down to whole tasks
        self._wanted = min(int(min(by_bytes, by_time)) + 1, self._most)
        if stop is None or not blocks:
            return None
        return (self._job(turn, cast(Run, run)) for run in runs(iter(blocks), self.tasks, lambda: self._wanted))


class ChainEnd(Stream):
    """The end of a chain of stages. Gives its rows their positions, and turns a cursor into the start of a task.

    Without a filter those are the same positions, and the seek is that of the chain's head. With one, the seek is
    [a task, the rows before it, the head's seek].
    """

    def __init__(self, plan: ChainPlan, inputs: list[Stream]) -> None:
        super().__init__(plan, inputs)
        self._tasks, self._filtered = plan.tasks, plan.filtered

    def poll(self, turn: Pass, cursor: Cursor) -> Iterator[Block | Pending]:
        task = position = self._tasks.start(cursor.position)
        seek = cursor.seek
        if self._filtered:
            task, position, seek = cursor.seek or (0, 0, None)
        anchor, last_key = [task, position, seek], -1
        for item in self.inputs[0].poll(turn, Cursor(task, seek)):
            if isinstance(item, Pending):
                yield item
                continue
            if self._filtered:
                if (task := self._tasks.start(item.key(0))) > last_key:  # no row of this task has come before
                    anchor = [task, position, item.seek]
                last_key = item.key(len(item) - 1)
            item = item.at(position, anchor if self._filtered else item.seek)
            position = item.stop
            if position > cursor.position:
                yield item if item.start >= cursor.position else item[cursor.position - item.start :]
            del item
