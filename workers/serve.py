"""What a worker does: it takes jobs from one ring and answers on the other, in order.

parent ── [JOB, number, request, checkpoint, tries] ── [CANCEL, number] ───────────────────────────▶ worker
       ◀─ [RESULT, checkpoint, value]... ── [NOTICE, value] ── [END, seconds, last] or [ERROR, exception] ──

`last` is None, or the [checkpoint, value] of a result that has waited for the end.
"""

import os
import socket
import time
from collections import deque
from collections.abc import Callable, Generator
from contextlib import closing, suppress
from typing import Any, NamedTuple, Protocol

from . import threads, wire
from .process import NOTE_BYTES, Channel, flush
from .ring import Closed

JOB, CANCEL, RESULT, NOTICE, END, ERROR = range(6)
WAITING = "waiting"  # the note of a worker that waits for work, or for workers of its own


class Service(Protocol):
    """The code that a pool runs. Each worker has its own copy."""

    def start(self) -> None: ...

    def serve(self, request: Any, checkpoint: Any, tries: int) -> Generator[tuple[Any, Any], None, None]:
        """Yield (checkpoint, value). If the worker dies, another is asked to go on from the last checkpoint."""

    def close(self) -> None: ...


class Last(NamedTuple):
    """A result after which its job is expected to end at once. The two then travel in one frame."""

    checkpoint: Any
    value: Any


class _Cancelled(BaseException):
    """Unwinds a job that is no longer wanted."""


_channel: Channel | None = None
_loop: "_WorkerLoop"
_doing = ""
_index = 0
listener: Callable[[str], None] | None = None  # gets the notes in a worker that has no channel


def parent() -> socket.socket | None:
    """In a worker, the socket on which it is told that its job, or it itself, is no longer needed."""
    return _channel.reader.socket if _channel and _channel.open else None


def worker_index() -> int:
    """In a worker, its place in its pool, from 0. A replacement has the dead one's."""
    return _index


def check_cancelled() -> None:
    """In a worker, raise if the parent has cancelled its job or closed its channel."""
    _loop.check_cancelled()


def note(text: str) -> None:
    """Say what this worker is doing, for the message if it stalls or dies. Outside a worker it does nothing."""
    global _doing
    _doing = text
    if _channel and _channel.open:
        os.pwrite(_channel.status.fileno(), text.encode(errors="replace")[: NOTE_BYTES - 1] + b"\0", 0)
    elif listener:
        listener(text)


def report(notice: Any) -> None:
    """In a worker, send a notice, which the parent's `Options.notify` gets in its place among the results."""
    assert _channel is not None
    _channel.writer.send([NOTICE, notice])


class _WorkerLoop:
    def __init__(self, channel: Channel, frames: int, size: int) -> None:
        self._channel = channel
        self._room = frames, size
        self._jobs: deque[list[Any]] = deque()
        self._running = -1
        self._waited = 0.0  # seconds, of the running job
        self._cancelled: set[int] = set()

    def receive(self) -> Any:
        while not self._jobs:
            if not self._read_message():
                note(WAITING)
                self._channel.reader.release()
                self._channel.writer.wait(self._channel.reader.socket)
        return self._jobs.popleft()

    def _read_message(self) -> bool:
        if frame := self._channel.reader.receive():
            kind, *body = frame[0]
            if kind == CANCEL:
                self._cancelled.add(body[0])
            else:
                self._jobs.append(body)
        return frame is not None

    def check_cancelled(self) -> None:
        while self._read_message():
            pass
        if self._running in self._cancelled:
            raise _Cancelled

    def _send(self, message: list[Any], wait: bool = True) -> None:
        doing, began = _doing, time.perf_counter()
        note(WAITING)  # a death from here on is not the row's doing
        flush()
        if wait:
            self._channel.writer.wait_for_room(*self._room)
        self._channel.writer.send(message)
        if message[0] == RESULT:
            note(doing)
        self._waited += time.perf_counter() - began

    def run(self, service: Service | BaseException, number: int, *job: Any) -> None:
        writer, self._running = self._channel.writer, number
        self._waited, began = 0.0, time.perf_counter()
        last = None
        try:
            if isinstance(service, BaseException):
                raise service
            with suppress(_Cancelled), closing(service.serve(*job)) as results:
                self.check_cancelled()
                for result in results:
                    if last:
                        self._send([RESULT, *last])
                    if not (last := list(result) if isinstance(result, Last) else None):
                        self._send([RESULT, *result])
                    del result  # frees its slots for the next one
                    if not last:
                        self.check_cancelled()
            self._send([END, time.perf_counter() - began - self._waited, last], wait=bool(last))
        except Closed:
            raise
        except BaseException as error:
            note(WAITING)
            flush()
            if last:
                with suppress(Exception):  # it may be what could not be sent
                    writer.send([RESULT, *last])
            writer.send([ERROR, wire.pack_error(error)])
        self._cancelled = {later for later in self._cancelled if later > number}


def main(channel: Channel, inherited: Service | None, index: int, workers: int, frames: int, size: int) -> None:
    """A worker that was not forked finds its service, pickled, in its first frame."""
    global _channel, _loop, _index
    _channel, _index = channel, index
    threads.share_cores(workers)
    note(WAITING)
    channel.writer.become_allocator()
    loop = _loop = _WorkerLoop(channel, frames, size)
    service: Service | BaseException
    with suppress(Closed):
        try:
            service = inherited or wire.loads(loop.receive()[0].data)
            service.start()
        except Exception as error:
            service = error  # the answer to every job
        try:
            while True:
                loop.run(service, *loop.receive())
        finally:
            if not isinstance(service, BaseException):
                service.close()
