"""The clocks that go around a plan's streams and steps, in whichever process those run."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from copy import copy
from time import monotonic
from typing import Any, NamedTuple

from ..block import Block, Cursor
from ..graph import Pass, name_of
from ..ops.map import Map
from ..stage import Numbered, Stage
from ..streams import Producer, Runtime, Stream
from ..transforms.base import built_in
from ..work import Work
from ..workers import Pending, report


class Span(NamedTuple):
    part: int
    began: float
    seconds: float
    own: float  # without the spans inside it
    rows: int


class Part(NamedTuple):
    """Something that is timed."""

    name: str
    host: str  # the process or pool that it runs in
    workers: int
    kind: str  # "step", "user" for the user's code, "serial" if that cannot be divided, "relay", or "empty"
    after: int | None = None  # of a ring's "empty" part: that of the ring that feeds its writer


class _Meter:
    """One process's spans, until they are sent."""

    def __init__(self) -> None:
        self.process = os.getpid()
        self.spans: list[list[Any]] = []
        self.inner: list[float] = []  # for each open span, the time of the spans inside it
        self.calls: dict[int, list[float]] = {}  # the seconds and rows of functions that are timed row by row

    def flush(self, notify: Callable[[Any], None]) -> None:
        calls = [[part, 0.0, 0.0, seconds, int(rows)] for part, (seconds, rows) in self.calls.items()]
        if spans := self.spans + calls:
            self.spans, self.calls = [], {}
            notify({"process": self.process, "spans": spans})


_meter = _Meter()


def meter() -> _Meter:
    global _meter
    if _meter.process != os.getpid():
        _meter = _Meter()
    return _meter


def _timed(part: int, items: Iterator[Any], notify: Callable[[Any], None] | None) -> Iterator[Any]:
    """With `notify`, spans are sent whenever no outer one is open."""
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
        if notify and not clock.inner:
            clock.flush(notify)
        if item is None:
            return
        yield item
        item = None


class _TimedCall:
    """One of the user's functions in a map that has several operations."""

    def __init__(self, part: int, function: Callable[..., Any]) -> None:
        self._part, self._function = part, function

    def __call__(self, *values: Any) -> Any:
        began = monotonic()
        result = self._function(*values)
        seconds, clock = monotonic() - began, meter()
        total = clock.calls.setdefault(self._part, [0.0, 0.0])
        total[0] += seconds
        total[1] += 1
        clock.inner[-1] += seconds
        return result


class _TimedWork(Work):
    parts: list[int]

    def step_results(self, place: int, blocks: Iterator[Block], path: tuple[int, ...], pooled: bool) -> Iterator[Block]:
        return _timed(self.parts[place], super().step_results(place, blocks, path, pooled), report if pooled else None)


class _TimedStream(Stream):
    """For a pool, it times what the reader spends on handing over, and apart from that how long the ring is empty."""

    def __init__(self, stream: Stream, part: int, empty: int | None) -> None:
        super().__init__([], [stream])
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
        self.parts: list[Part] = []
        self._caller = caller
        self._pools = self._producers = 0

    def __call__(self, root: Stream) -> Stream:
        if root.uses_ray:
            raise ValueError(
                "profile times processes on this machine, and this pipeline's pools would run on Ray. "
                'Call config.set_backend("local") first: each step does the same work there.'
            )
        return self._wrap(root, self._caller)[0]

    def _add(self, *part: Any) -> int:
        self.parts.append(Part(*part))
        return len(self.parts) - 1

    def _wrap(self, stream: Stream, reader: str) -> tuple[Stream, int | None]:
        """Also returns the "empty" part of the nearest ring upstream."""
        host, workers, after = reader, 1, None
        if isinstance(stream, Producer):
            self._producers += 1
            host = f"producer {self._producers}"
        for place, each in enumerate(stream.inputs):
            stream.inputs[place], after = self._wrap(each, host)
        if isinstance(stream, Stage):
            if stream.workers:
                self._pools += 1
                host, workers = f"pool {self._pools}", stream.workers
            stream.work = self._work(stream.work, host, workers)
        if host != reader:
            relay, empty = (
                self._add(f"ring from {host}", reader, 1, "relay"),
                self._add("", host, workers, "empty", after),
            )
            return _TimedStream(stream, relay, empty), empty
        if isinstance(stream, Stage | Numbered):
            return _TimedStream(stream, WAITING, None), after
        (op,) = stream.ops
        return _TimedStream(stream, self._add(op.label, host, 1, "serial" if op.user_code else "step"), None), after

    def _work(self, work: Work, host: str, workers: int) -> Work:
        timed = _TimedWork([], holes=work.holes)
        timed.parts = []
        for placed in work.steps:
            op = placed.op
            kind = "step" if not op.user_code else "serial" if op.keeps_state else "user"
            if isinstance(op, Map) and op.user_code and len(op.operations) > 1:
                op = copy(op)
                op.operations = [
                    each
                    if built_in(each)
                    else _TimedCall(self._add(f"{name_of(each)} in {op.label}", host, workers, kind), each)
                    for each in op.operations
                ]
            timed.steps.append(placed._replace(op=op))
            timed.parts.append(self._add(op.label, host, workers, kind))
        return timed
