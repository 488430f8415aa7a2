"""What a worker does: it takes jobs from one ring and answers on the other, in order.

parent ── [JOB, number, request, checkpoint, tries] ── [CANCEL, number] ─────────────────────▶ worker
       ◀─ [RESULT, checkpoint, value]... ── [NOTICE, value] ── [END, seconds] or [ERROR, exception] ──
"""

import os
import socket
import time
from collections import deque
from collections.abc import Callable, Generator
from contextlib import closing, suppress
from typing import Any, Protocol

from . import wire
from .process import NOTE_BYTES, Link, flush
from .ring import Closed

JOB, CANCEL, RESULT, NOTICE, END, ERROR = range(6)
WAITING = "waiting"  # the note of a worker that waits for work, or for workers of its own


class Service(Protocol):
    """The code that a pool runs. Each worker has its own copy."""

    def start(self) -> None: ...

    def serve(self, request: Any, checkpoint: Any, tries: int) -> Generator[tuple[Any, Any], None, None]:
        """Yield (checkpoint, value). If the worker dies, another is asked to go on from the last checkpoint."""

    def close(self) -> None: ...


class _Cancelled(BaseException):
    """Unwinds a job that is no longer wanted."""


_link: Link | None = None
_server: "_Server"
_doing = ""
listener: Callable[[str], None] | None = None  # gets the notes in a worker that has no link


def parent() -> socket.socket | None:
    """In a worker, the socket on which it is told that its job, or it itself, is no longer needed."""
    return _link.reader.socket if _link and _link.open else None


def heed_parent() -> None:
    """Raises if the parent has said so."""
    _server.heed()


def note(text: str) -> None:
    """Say what this worker is doing, for the message if it stalls or dies. Outside a worker it does nothing."""
    global _doing
    _doing = text
    if _link and _link.open:
        os.pwrite(_link.status, text.encode(errors="replace")[: NOTE_BYTES - 1] + b"\0", 0)
    elif listener:
        listener(text)


def report(notice: Any) -> None:
    """In a worker, send a notice, which the parent's `Options.notify` gets in its place among the results."""
    assert _link is not None
    _link.writer.send([NOTICE, notice])


class _Server:
    def __init__(self, link: Link, frames: int, size: int) -> None:
        self._link = link
        self._room = frames, size
        self._jobs: deque[list[Any]] = deque()
        self._running = -1
        self._cancelled: set[int] = set()

    def receive(self) -> Any:
        while not self._jobs:
            if not self._check_mail():
                note(WAITING)
                self._link.reader.release()
                self._link.writer.wait(self._link.reader.socket)
        return self._jobs.popleft()

    def _check_mail(self) -> bool:
        if frame := self._link.reader.receive():
            kind, *body = frame[0]
            if kind == CANCEL:
                self._cancelled.add(body[0])
            else:
                self._jobs.append(body)
        return frame is not None

    def heed(self) -> None:
        while self._check_mail():
            pass
        if self._running in self._cancelled:
            raise _Cancelled

    def run(self, service: Service | BaseException, number: int, *job: Any) -> None:
        writer, self._running = self._link.writer, number
        seconds, began = 0.0, time.perf_counter()
        try:
            if isinstance(service, BaseException):
                raise service
            with suppress(_Cancelled), closing(service.serve(*job)) as results:
                self.heed()
                for result in results:
                    seconds += time.perf_counter() - began
                    doing = _doing
                    note(WAITING)  # a death from here on is not the row's doing
                    flush()
                    writer.wait_for_room(*self._room)
                    writer.send([RESULT, *result])
                    del result  # frees its slots for the next one
                    self.heed()
                    note(doing)
                    began = time.perf_counter()
            ending: list[Any] = [END, seconds + time.perf_counter() - began]
        except Closed:
            raise
        except BaseException as error:
            ending = [ERROR, wire.pack_error(error)]
        note(WAITING)
        flush()
        writer.send(ending)
        self._cancelled = {later for later in self._cancelled if later > number}


def main(link: Link, inherited: Service | None, frames: int, size: int) -> None:
    """A worker that was not forked finds its service, pickled, in its first frame."""
    global _link, _server
    _link = link
    note(WAITING)
    link.writer.serve_empty()
    server = _server = _Server(link, frames, size)
    service: Service | BaseException
    with suppress(Closed):
        try:
            service = inherited or wire.loads(server.receive()[0].data)
            service.start()
        except Exception as error:
            service = error  # the answer to every job
        try:
            while True:
                server.run(service, *server.receive())
        finally:
            if not isinstance(service, BaseException):
                service.close()
