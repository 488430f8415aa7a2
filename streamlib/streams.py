"""A running plan: a tree of streams, each of which gives any of its passes from any cursor.

`Flowing` runs a flow in whichever process reads it. `Stage` runs steps, in a pool or likewise.
`Producer` moves a whole subtree into a process of its own.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Generator, Iterator
from typing import Any, NamedTuple

import cloudpickle

from .block import BLOCK_BYTES, Block, Cursor, after
from .errors import PipelineError
from .graph import Flow, FlowContext, Node, Op, Pass
from .ops.batch import Batch
from .randomness import key_for
from .tasks import Run, runs
from .work import Work
from .workers import Job, Options, Pending, Pool, Series, note, report, wait

RUN_SECONDS = 0.02  # long enough that handing a run over costs about one percent
USER_RUN_ROWS = 4096  # bounds what is done twice after a crash or a resume
RUN_ROWS = 65536


class Runtime(NamedTuple):
    options: Options
    first_epoch: int
    peeking: bool


class Stream:
    busy = False  # reading it is work that should not fall to the trainer's thread

    def __init__(self, ops: list[Op], inputs: list[Stream]) -> None:
        self.ops = ops
        self.inputs = inputs

    def all_ops(self) -> list[Op]:
        return [op for stream in self.inputs for op in stream.all_ops()] + self.ops

    @property
    def pinned(self) -> bool:
        """Whether something here or upstream must run on the calling thread."""
        return any(op.local for op in self.all_ops())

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


class Flowing(Stream):
    def __init__(self, node: Node, inputs: list[Stream], *, heavy: bool) -> None:
        super().__init__([node.op], inputs)
        assert isinstance(node.op, Flow)
        self._flow, self._salt, self._names = node.op, node.salt, node.columns
        self._caught_up = not node.op.keeps_state
        self.busy = heavy or any(stream.busy for stream in inputs)

    def start(self, runtime: Runtime) -> None:
        self._runtime = runtime
        super().start(runtime)

    def poll(self, turn: Pass, cursor: Cursor) -> Iterator[Block]:
        if not self._caught_up:
            self._caught_up = True
            self._rehearse(turn)
        yield from after(self._blocks(turn, cursor), cursor.position)

    def _blocks(self, turn: Pass, cursor: Cursor) -> Iterator[Block]:
        key, (options, _, peeking) = key_for(self._salt, turn.path) if self._salt else 0, self._runtime
        return self._flow.blocks(FlowContext([*self.inputs], turn, key, self._names, options.notify, peeking), cursor)

    def _rehearse(self, turn: Pass) -> None:
        """After a resume, a source that may keep state goes through the passes that it made before this one."""
        earlier = Pass((self._runtime.first_epoch, *[0] * (len(turn.path) - 1)), (-1, *turn.ends[1:]))
        while earlier.path < turn.path:
            deque(self._blocks(earlier, Cursor()), maxlen=0)
            earlier = earlier.following() or turn


class _Pooled(Stream):
    """Keeps a pool, and has it start on the next pass while the end of this one is read."""

    _pool: Pool | None = None
    _current: Series | None = None
    _ahead: tuple[Pass, Series] | None = None

    def _jobs(self, turn: Pass, cursor: Cursor) -> Iterator[Job | Pending]:
        raise NotImplementedError

    def _open(self, service: Any, workers: int, options: Options, ops: list[Op]) -> None:
        name = " → ".join(op.label for op in ops)
        self._runs_ahead = not self.pinned
        try:
            self._pool = Pool(name, service, workers, options, keeps_state=any(op.keeps_state for op in ops))
        except Exception:
            for op in ops if options.start_method != "fork" else []:
                _check_pickles(op, options.start_method)
            raise

    def _results(self, turn: Pass, cursor: Cursor) -> Iterator[tuple[Job, Any] | Pending]:
        pool, ahead = self._pool, self._ahead
        assert pool is not None
        if self._current:
            pool.cancel(self._current)
        if ahead and ahead[0].path == turn.path and cursor == Cursor():
            self._current = ahead[1]
        else:
            if ahead:
                pool.cancel(ahead[1])
            self._current = pool.queue(self._jobs(turn, cursor))
        following = turn.following() if self._runs_ahead else None
        self._ahead = following and (following, pool.queue(self._jobs(following, Cursor())))
        return pool.results(self._current)


def _check_pickles(op: Op, method: str) -> None:
    try:
        cloudpickle.dumps(op)
    except Exception as error:
        raise PipelineError(
            f"{op.label} cannot be sent to a worker under the {method!r} start method: {error}. Create that object "
            "inside the function, or pass python_multiprocessing=False to run the step on the calling thread."
        ) from error


class Stage(_Pooled):
    """Steps that share a process: `workers` processes, or with none, the one that reads the stage.

    Its seek is [input position, output position, input's seek] at the start of a run.
    """

    def __init__(self, work: Work, source: Stream, workers: int, *, filtered: bool, last: bool) -> None:
        super().__init__([placed.op for placed in work.steps], [source])
        self.workers = workers
        self.tasks = work.steps[0].tasks
        self.busy = source.busy
        self._work = work
        self._last = last  # of the stages that share their tasks, after which rows need no keys
        self._scale = next((op.rows for op in self.ops if isinstance(op, Batch)), 1)
        self._aligned = not filtered  # an output position gives the input position
        user_code = any(op.user_code for op in self.ops)
        self._most = USER_RUN_ROWS if user_code else RUN_ROWS
        self._wanted = 1 if workers or user_code else USER_RUN_ROWS

    def start(self, runtime: Runtime) -> None:
        super().start(runtime)
        if self.workers:
            self._open(self._work, self.workers, runtime.options, self.ops)

    def close(self) -> None:
        try:
            if self._pool:
                self._pool.close()
        finally:
            super().close()

    def poll(self, turn: Pass, cursor: Cursor) -> Iterator[Block | Pending]:
        position = self._restart(cursor)[1]
        current, seek = None, None
        for item in self._results(turn, cursor) if self.workers else self._inline(turn, cursor):
            if isinstance(item, Pending):
                yield item
                continue
            job, block = item
            del item
            if block is None:
                self._measure(job)
                continue
            if job is not current:
                current, seek = job, [job.tag.start, position, job.tag.seek]
            block = Block.unpack(block) if self.workers else block
            keys = None if self._last or self._aligned else block.all_keys()
            block = Block(block.columns, block.origin, position, seek, keys, block.fault)
            position = block.stop
            if position > cursor.position:
                yield block if block.start >= cursor.position else block[cursor.position - block.start :]
            del block

    def _restart(self, cursor: Cursor) -> tuple[int, int, Any]:
        start, position, seek = cursor.seek or (0, 0, None)
        if self._aligned:
            start = self.tasks.start(cursor.position * self._scale)
            position = start // self._scale
        return start, position, seek

    def _runs(self, turn: Pass, cursor: Cursor) -> Iterator[Run | Pending]:
        start, _, seek = self._restart(cursor)
        return runs(self.inputs[0].poll(turn, Cursor(start, seek)), self.tasks, lambda: self._wanted)

    def _inline(self, turn: Pass, cursor: Cursor) -> Iterator[tuple[Job, Any] | Pending]:
        for run in self._runs(turn, cursor):
            if isinstance(run, Pending):
                yield run
            else:
                job = Job(None, _Tag.of(run))
                yield from ((job, block) for block in self._work.results(turn.path, run))

    def _jobs(self, turn: Pass, cursor: Cursor) -> Iterator[Job | Pending]:
        def job(run: Run | Pending) -> Job | Pending:
            if isinstance(run, Pending):
                return run
            blocks = [Block(each.columns, each.origin, each.start, None, each.keys, each.fault) for each in run.blocks]
            return Job([list(turn.path), [block.pack() for block in blocks], run.cut_short], _Tag.of(run))

        return map(job, self._runs(turn, cursor))

    def _measure(self, job: Job) -> None:
        """Size the next runs by what this one took, in time and in bytes."""
        share = max(job.seconds / RUN_SECONDS, job.nbytes / BLOCK_BYTES, 1 / 8)
        self._wanted = min(int(job.tag.rows / share) + 1, self._most)


class _Tag(NamedTuple):
    start: int
    seek: Any
    rows: int

    @classmethod
    def of(cls, run: Run) -> _Tag:
        return cls(run.blocks[0].start, run.blocks[0].seek, sum(map(len, run.blocks)))


class Producer(_Pooled):
    def __init__(self, source: Stream) -> None:
        super().__init__([], [source])

    def start(self, runtime: Runtime) -> None:
        service = _Production(self.inputs[0], runtime._replace(options=runtime.options._replace(notify=report)))
        self._open(service, 1, runtime.options, self.all_ops())

    def close(self) -> None:
        if self._pool:
            self._pool.close(gently=True)

    def poll(self, turn: Pass, cursor: Cursor) -> Iterator[Block | Pending]:
        for item in self._results(turn, cursor):
            if isinstance(item, Pending):
                yield item
            elif item[1] is not None:
                yield Block.unpack(item[1])
            del item

    def _jobs(self, turn: Pass, cursor: Cursor) -> Iterator[Job | Pending]:
        return iter([Job([list(turn.path), list(turn.ends), list(cursor)])])


class _Production(NamedTuple):
    """A producer's side. The checkpoint is the cursor after the last block that has been sent."""

    stream: Stream
    runtime: Runtime

    def start(self) -> None:
        self.stream.start(self.runtime)

    def close(self) -> None:
        self.stream.close()

    def serve(self, request: Any, checkpoint: Any, tries: int) -> Generator[tuple[Any, Any], None, None]:
        path, ends, start = request
        cursor = Cursor(*(checkpoint or start))
        name = " → ".join(op.label for op in self.stream.all_ops())[-800:]
        note(f"{name}, from row {cursor.position}")
        for block in self.stream.read(Pass(tuple(path), tuple(ends)), cursor):
            stop = block.stop
            yield [stop, block.seek], block.pack()
            del block
            note(f"{name}, from row {stop}")
