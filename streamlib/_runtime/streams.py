"""A running plan: a tree of streams, each of which gives any of its passes from any cursor.

`FlowStream` runs a flow in whichever process reads it. `Stage` runs steps, in a pool or likewise.
`Producer` moves a whole subtree into a process of its own.
"""

from __future__ import annotations

import sys
from collections import deque
from collections.abc import Callable, Generator, Iterator
from functools import cached_property
from importlib import import_module
from itertools import islice
from typing import Any, NamedTuple

import cloudpickle

from streamlib._base import settings
from streamlib._base.errors import PipelineError
from streamlib._base.randomness import key_for
from streamlib._data.block import Block, Cursor, after
from streamlib._graph.contract import Flow, FlowContext, Node, Op, Pass
from streamlib.workers import Job, Options, OrderedPool, Pending, Pool, Series, note, report, wait

# A producer is always as far ahead as it may be, and each fresh page that this takes costs as much as ten copies.
PRODUCER_BYTES = 4 << 20


class Runtime(NamedTuple):
    options: Options
    first_epoch: int
    peeking: bool


class Stream:
    busy = False  # reading it is work that should not fall to the trainer's thread
    on_ray = False

    def __init__(self, ops: list[Op], inputs: list[Stream]) -> None:
        self.ops = ops
        self.inputs = inputs

    def all_ops(self) -> list[Op]:
        return [op for stream in self.inputs for op in stream.all_ops()] + self.ops

    @property
    def pinned(self) -> bool:
        """Whether something here or upstream must run on the calling thread."""
        return any(op.local for op in self.all_ops())

    @property
    def uses_ray(self) -> bool:
        """Whether it or something upstream needs the calling process's connection, which a producer would lack."""
        return self.on_ray or any(stream.uses_ray for stream in self.inputs)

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
    def __init__(self, node: Node, inputs: list[Stream], *, heavy: bool) -> None:
        super().__init__([node.op], inputs)
        assert isinstance(node.op, Flow)
        self._flow, self._seed_words, self._names = node.op, node.seed_words, node.columns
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
        key, (options, _, peeking) = key_for(self._seed_words, turn.path) if self._seed_words else 0, self._runtime
        return self._flow.blocks(FlowContext([*self.inputs], turn, key, self._names, options.notify, peeking), cursor)

    def _rehearse(self, turn: Pass) -> None:
        """After a resume, a source that may keep state makes the passes that it had made before this one."""
        flow, first = self._flow, Pass((self._runtime.first_epoch, *[0] * (len(turn.path) - 1)), (-1, *turn.ends[1:]))
        for _ in range(flow.earlier_passes - flow.passes_made()):  # those of other iterators, which may have had no end
            deque(islice(self._blocks(first, Cursor()), 1 if self.inputs or flow.size() is None else None), maxlen=0)
        earlier, number = first, flow.earlier_passes
        while earlier.path < turn.path:
            if number >= flow.passes_made():
                deque(self._blocks(earlier, Cursor()), maxlen=0)
            earlier, number = earlier.following() or turn, number + 1


class Pooled(Stream):
    """Keeps a pool, and has it start on the next pass while the end of this one is read."""

    _pool: OrderedPool[Any] | None = None
    _current: Series | None = None
    _ahead: tuple[Pass, Series] | None = None

    @cached_property
    def _runs_ahead(self) -> bool:
        return not self.pinned

    def _jobs(self, turn: Pass, cursor: Cursor) -> Iterator[Job | Pending]:
        raise NotImplementedError

    def _open(self, service: Any, workers: int, options: Options, ops: list[Op], **room: int) -> None:
        name = chain_label(ops)
        if options.start_method != "fork":
            service = _Unforked(service, settings.current, "torch" in sys.modules and any(op.user_code for op in ops))
        try:
            self._pool = Pool(name, service, workers, options, keeps_state=any(op.keeps_state for op in ops), **room)
        except Exception:
            if options.start_method != "fork":
                check_pickles(ops, cloudpickle.dumps, f"under the {options.start_method!r} start method")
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


class _Unforked(NamedTuple):
    """A service, and what its worker would have inherited through a fork. torch is seeded only once it is imported."""

    service: Any
    config: settings.Settings
    with_torch: bool

    def start(self) -> None:
        settings.adopt(self.config)
        if self.with_torch:
            import_module("torch")
        self.service.start()

    def close(self) -> None:
        self.service.close()

    def serve(self, request: Any, checkpoint: Any, tries: int) -> Any:
        return self.service.serve(request, checkpoint, tries)


def chain_label(ops: list[Op]) -> str:
    return " → ".join(op.label for op in ops)


def check_pickles(ops: list[Op], dumps: Callable[[Op], bytes], where: str) -> None:
    for op in ops:
        try:
            dumps(op)
        except Exception as error:
            raise PipelineError(
                f"{op.label} cannot be sent to a worker {where}: {error}. Create that object inside the function, "
                "or pass python_multiprocessing=False to run the step on the calling thread."
            ) from error


class Producer(Pooled):
    def __init__(self, source: Stream) -> None:
        super().__init__([], [source])

    def start(self, runtime: Runtime) -> None:
        service = _Production(self.inputs[0], runtime._replace(options=runtime.options._replace(notify=report)))
        self._open(service, 1, runtime.options, self.all_ops(), room=PRODUCER_BYTES)

    def close(self) -> None:
        if self._pool:
            self._pool.close(gently=True)

    def poll(self, turn: Pass, cursor: Cursor) -> Iterator[Block | Pending]:
        for item in self._results(turn, cursor):
            if isinstance(item, Pending):
                yield item
            elif item[1] is not None:
                yield Block.unpack(*item[1])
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
        name = chain_label(self.stream.all_ops())[-800:]
        note(f"{name}, from row {cursor.position}")
        for block in self.stream.read(Pass(tuple(path), tuple(ends)), cursor):
            stop = block.stop
            yield [stop, block.seek], [block.pack(), block.seek]
            del block
            note(f"{name}, from row {stop}")
