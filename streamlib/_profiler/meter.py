"""The clocks that go around a plan's streams and steps, in whichever process those run."""

import os
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from copy import copy
from time import monotonic
from typing import Any, NamedTuple

from streamlib._data.block import Block, Cursor
from streamlib._graph.context import Pass
from streamlib._graph.recipe import name_of
from streamlib._ops.map import Map
from streamlib._runtime.producer import Producer
from streamlib._runtime.stage import ChainEnd, Stage
from streamlib._runtime.streams import Runtime, Stream
from streamlib._runtime.work import Work
from streamlib.transforms.base import Container, Operation, built_in, is_user_code
from streamlib.transforms.fusion import fusable
from streamlib.workers import Pending, report

from . import advice

SEND_SECONDS = 0.2  # spans wait no longer than this for an outer one to end


class Span(NamedTuple):
    part: int
    began: float
    seconds: float
    own: float  # without the spans inside it
    rows: int


class TimedPart(NamedTuple):
    """Something that is timed."""

    name: str
    host: str  # the process or pool that it runs in
    workers: int
    advice: str = ""
    # Only a ring's "empty" part has this: the parts during which its writer lacks input.
    after: list[int] | None = None


class _Meter:
    """One thread's spans, until they are sent."""

    def __init__(self) -> None:
        self.process = os.getpid()
        self.sent = monotonic()
        self.spans: list[list[Any]] = []
        self.inner: list[float] = []  # for each open span, the time of the spans inside it
        self.calls: dict[int, list[float]] = {}  # the seconds and rows of functions that are timed row by row

    def flush(self, notify: Callable[[Any], None]) -> None:
        calls = [[part, 0.0, 0.0, seconds, int(rows)] for part, (seconds, rows) in self.calls.items()]
        if spans := self.spans + calls:
            self.spans, self.calls, self.sent = [], {}, monotonic()
            notify({"process": self.process, "spans": spans})


_local = threading.local()


def meter() -> _Meter:
    if not hasattr(_local, "meter") or _local.meter.process != os.getpid():
        _local.meter = _Meter()
    return _local.meter


def _timed(part: int, items: Iterator[Any], notify: Callable[[Any], None] | None) -> Iterator[Any]:
    """With `notify`, spans are sent whenever no outer one is open, and now and then while one is."""
    clock, item = meter(), None
    while True:
        clock.inner.append(0.0)
        began = monotonic()
        try:
            item = next(items, None)
        finally:
            seconds, inner = monotonic() - began, clock.inner.pop()
            if clock.inner:
                clock.inner[-1] += seconds
        clock.spans.append([part, began, seconds, seconds - inner, len(item) if isinstance(item, Block) else 0])
        if notify and (not clock.inner or began + seconds > clock.sent + SEND_SECONDS):
            clock.flush(notify)
        if item is None:
            return
        yield item
        item = None


class _TimedCall:
    """One of the operations of a map that has several. With `column`, it stands for a transform's `_column`."""

    def __init__(self, part: int, function: Callable[..., Any], *, column: bool = False) -> None:
        self._part, self._function, self._column = part, function, column

    def __call__(self, *values: Any) -> Any:
        began = monotonic()
        result = self._function(*values)
        seconds, clock = monotonic() - began, meter()
        total = clock.calls.setdefault(self._part, [0.0, 0.0])
        total[0] += seconds
        total[1] += 1 if not self._column else 0 if result is None else len(result)
        clock.inner[-1] += seconds
        return result


class _TimedWork(Work):
    parts: list[int]

    def step_results(self, index: int, blocks: Iterator[Block], path: tuple[int, ...], pooled: bool) -> Iterator[Block]:
        return _timed(self.parts[index], super().step_results(index, blocks, path, pooled), report if pooled else None)


class _TimedStream(Stream):
    """For a pool, it times what the reader spends on handing over, and apart from that how long the ring is empty."""

    def __init__(self, stream: Stream, part: int, empty: int | None) -> None:
        super().__init__(stream.plan, [stream])
        self._part, self._empty = part, empty

    def start(self, runtime: Runtime) -> None:
        self._notify = runtime.options.notify
        super().start(runtime)

    def poll(self, turn: Pass, cursor: Cursor) -> Iterator[Block | Pending]:
        for item in _timed(self._part, self.inputs[0].poll(turn, cursor), self._notify):
            began, pending = monotonic(), isinstance(item, Pending)
            yield item
            del item
            if pending and self._empty is not None:
                seconds = monotonic() - began
                meter().spans.append([self._empty, began, seconds, seconds, 0])

    def read(self, turn: Pass, cursor: Cursor) -> Iterator[Block]:
        return _timed(WAITING, super().read(turn, cursor), self._notify)


WAITING = -1  # the part of spans that only keep a wait out of the time of the flow that waits


class Instruments:
    """Wraps a plan, and lists what is timed in it."""

    def __init__(self, caller: str) -> None:
        self.parts: list[TimedPart] = []
        self._caller = caller
        self._producers = 0
        self._pools: dict[object, str] = {}  # their names. Stages that share one have the same key
        self._rings: dict[str, tuple[int, int, list[int]]] = {}  # by writer: its two parts, and the second's `after`
        self._names = Counter[str]()

    def __call__(self, root: Stream) -> Stream:
        if root.plan.uses_ray:
            raise ValueError(
                "profile times processes on this machine, and this pipeline's pools would run on Ray. "
                'Call config.set_backend("local") first: each step does the same work there.'
            )
        return self._wrap(root, self._caller)[0]

    def _add(self, name: str, *part: Any) -> int:
        """Namesakes, such as two lambdas, are numbered."""
        self._names[name] += 1
        self.parts.append(TimedPart(name if self._names[name] == 1 else f"{name} #{self._names[name]}", *part))
        return len(self.parts) - 1

    def _wrap(self, stream: Stream, reader: str) -> tuple[Stream, list[int]]:
        """Also returns the parts on which `reader` spends its time while it reads this stream."""
        host, workers, first = reader, 1, len(self.parts)
        if isinstance(stream, Producer):
            self._producers += 1
            host = f"producer {self._producers}"
        upstream: list[int] = []
        for index, each in enumerate(stream.inputs):
            stream.inputs[index], parts = self._wrap(each, host)
            upstream += parts
        if isinstance(stream, Stage):
            if stream.workers:
                key = (reader, stream.plan.pool) if stream.plan.shared else stream
                host, workers = self._pools.setdefault(key, f"pool {len(self._pools) + 1}"), stream.workers
            stream.work = self._work(stream.work, host, stream.workers)
        part, empty = WAITING, None
        if host != reader:
            if host not in self._rings:
                after: list[int] = []
                part = self._add(f"ring from {host}", reader, 1, advice.RING)
                self._rings[host] = part, self._add(f"waiting for {host}", host, workers, "", after), after
            part, empty, after = self._rings[host]
            after[:] = {*after, *(at for at in upstream if self.parts[at].host != host)}
        elif not isinstance(stream, Stage | ChainEnd):
            (op,) = stream.plan.ops
            part = self._add(op.label, host, 1, advice.for_flow(op))
        own = [at for at in range(first, len(self.parts)) if self.parts[at].host == reader]
        waits = [at for at in upstream if self.parts[at].host != reader] if empty is None else [empty]
        return _TimedStream(stream, part, empty), own + waits

    def _work(self, work: Work, host: str, pool: int) -> Work:
        timed = _TimedWork([], holes=work.holes)
        timed.parts = []
        for planned in work.steps:
            op = planned.op
            if isinstance(op, Map) and (len(op.operations) > 1 or isinstance(op.operations[0], Container)):
                op = op.replace(operations=[self._operation(each, op, host, pool) for each in op.operations])
            timed.steps.append(planned._replace(op=op))
            timed.parts.append(self._add(op.label, host, pool or 1, advice.for_step(op, pool, user_code=op.user_code)))
        return timed

    def _operation(self, operation: Operation, op: Map, host: str, pool: int) -> Operation:
        """Transforms that fuse have no time of their own, so theirs stays with the map."""
        if fusable(operation):
            return operation
        transform = built_in(operation)
        timed: Any = copy(transform)
        if isinstance(transform, Container):
            timed.transforms = [self._operation(each, op, host, pool) for each in transform.transforms]
            return timed
        remedy = advice.for_step(op, pool, user_code=is_user_code(operation))
        part = self._add(f"{name_of(operation)} in {op.label}", host, pool or 1, remedy)
        if transform is None:
            return _TimedCall(part, operation)
        timed._row, timed._column = _TimedCall(part, transform._row), _TimedCall(part, transform._column, column=True)
        return timed
