"""The ordered pool: jobs go to the least-loaded worker, and results come back in the order of the jobs.

The pool has no thread. It moves when its results are asked for, and where it would have to wait it yields `Pending`,
so that a pool fed by another pool can wait for both at once. A producer is a pool of one, with one long job at a time.
"""

from __future__ import annotations

import select
import signal
from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import cloudpickle
import numpy as np

from . import serve, wire
from .process import Process
from .ring import Closed, readable
from .serve import CANCEL, END, ERROR, JOB, RESULT, Service

RING_BYTES = 32 << 20  # a worker stops at this many unread bytes, and is given no work while as many wait their turn
JOBS_PER_WORKER = 2  # one running and one ready; more would queue behind a slow row while other workers idle
TRIES = 3


class WorkerError(RuntimeError):
    """A worker could not start, or died and its work could not be done again."""


class Options(NamedTuple):
    start_method: str
    prefetch: int  # how many results each worker may be ahead
    stall_seconds: float
    notify: Callable[[Any], None]  # gets warnings, as text, and whatever workers `report`


@dataclass(eq=False, slots=True)
class Job:
    request: Any
    tag: Any = None  # the caller's own
    seconds: float = 0  # how long the worker worked on it
    nbytes: int = 0  # of its results
    number: int = -1
    worker: _Worker | None = None
    frames: deque[tuple[list[Any], int]] = field(default_factory=deque)  # received, and waiting their turn
    checkpoint: Any = None
    cancelled: bool = False
    deaths: list[str] = field(default_factory=list)  # the note of each worker that died on it


@dataclass(eq=False, slots=True)
class Series:
    """Jobs whose results are read as one stream. The next series starts as soon as this one's jobs are handed out."""

    source: Iterator[Job | Pending] | None
    jobs: deque[Job] = field(default_factory=deque)
    error: Exception | None = None  # from the source; raised after the results before it


@dataclass(eq=False, slots=True)
class _Worker:
    process: Process
    jobs: deque[Job] = field(default_factory=deque)  # unfinished, oldest first
    frames: int = 0  # the results that wait their turn...
    nbytes: int = 0  # ...and their size


class Pending(NamedTuple):
    """Nothing is ready until one of these workers speaks."""

    workers: list[_Worker]
    options: Options


def wait(pending: Pending) -> None:
    """Sleep until it is worth asking again. A long silence gets a warning that shows where the workers are."""
    poll = select.poll()
    for worker in pending.workers:
        poll.register(worker.process.link.reader.socket, select.POLLIN)
    if parent := serve.parent():
        poll.register(parent, select.POLLIN)
        serve.note(serve.WAITING)
    seconds = pending.options.stall_seconds
    events = poll.poll(min(seconds * 1000, 2**31 - 1))
    if parent and any(descriptor == parent.fileno() for descriptor, _ in events):
        serve.heed_parent()
    for worker in [] if events else pending.workers:
        if (doing := worker.process.note()) != serve.WAITING:
            pending.options.notify(
                f"No data for {seconds:g} s: worker {worker.process.pid} is still at {doing or 'its start'}. "
                f"config.set_multiprocessing_timeout_interval sets this interval.\n{worker.process.stack()}"
            )


class Pool:
    def __init__(
        self,
        name: str,
        service: Service,
        size: int,
        options: Options,
        *,
        keeps_state: bool = False,
        room: int = RING_BYTES,
    ) -> None:
        self._name = name
        self._room = room
        self._options = options
        self._keeps_state = keeps_state
        self._series: deque[Series] = deque()
        self._submitted = 0
        self._broken: WorkerError | None = None
        self._service = service
        self._pickled = None if options.start_method == "fork" else np.frombuffer(cloudpickle.dumps(service), np.uint8)
        self._workers: list[_Worker] = []
        try:
            for _ in range(size):
                self._workers.append(_Worker(self._start()))
        except BaseException:
            self.close()
            raise

    def queue(self, source: Iterator[Job | Pending]) -> Series:
        self._series.append(series := Series(source))
        return series

    def results(self, series: Series) -> Generator[tuple[Job, Any] | Pending, None, None]:
        """Each result of the oldest series with its job, and `(job, None)` at a job's end. Closing cancels the rest."""
        try:
            while True:
                self._collect()
                upstream = self._dispatch()
                if series.jobs and series.jobs[0].frames:
                    yield from self._take(series)
                elif self._broken:
                    raise self._broken
                elif series.jobs or series.source:
                    yield Pending(self._expected() + upstream, self._options)
                elif series.error:
                    raise series.error
                else:
                    return
        finally:
            self.cancel(series)

    def cancel(self, series: Series) -> None:
        if series in self._series:
            self._series.remove(series)
        series.source = None
        for job in series.jobs:
            job.cancelled = True
            while job.frames:
                self._pop(job)
            if job.worker and job in job.worker.jobs:
                self._send(job.worker.process, [CANCEL, job.number])
        series.jobs.clear()

    def close(self, *, gently: bool = False) -> None:
        processes = [worker.process for worker in self._workers]
        self._workers.clear()
        try:
            for process in processes if gently else []:
                process.ask_to_end()
        finally:
            for process in processes:
                process.kill()  # all first, so that they die side by side
            for process in processes:
                process.end()
            while self._series:
                self.cancel(self._series[0])

    def _start(self) -> Process:
        inherited = self._service if self._pickled is None else None
        try:
            process = Process(self._options.start_method, serve.main, inherited, self._options.prefetch, self._room)
        except (EOFError, ConnectionError) as error:  # the fork server, too, runs the main script
            raise self._failed_start(f"The server that forks the workers of {self._name} ended") from error
        if self._pickled is not None:
            self._send(process, [JOB, self._pickled])
        return process

    def _failed_start(self, death: str) -> WorkerError:
        return WorkerError(
            f"{death} while it was starting. The {self._options.start_method!r} start method runs the main script "
            'again in each worker: put the script\'s work under `if __name__ == "__main__":`.'
        )

    @staticmethod
    def _send(process: Process, message: list[Any]) -> None:
        if process.link.open:
            with suppress(Closed):  # a death is dealt with when its last results have been read
                process.link.writer.send(message)

    def _submit(self, worker: _Worker, job: Job) -> None:
        job.worker = worker
        worker.jobs.append(job)
        self._send(worker.process, [JOB, job.number, job.request, job.checkpoint, len(job.deaths)])

    def _has_room(self, worker: _Worker) -> bool:
        return worker.nbytes < self._room and worker.frames < 2 * self._options.prefetch  # a result and an end each

    def _expected(self) -> list[_Worker]:
        return [worker for worker in self._workers if worker.jobs and self._has_room(worker)]

    def _dispatch(self) -> list[_Worker]:
        """Hand out jobs while there is room. Returns the workers upstream that the next job waits for."""
        for series in self._series:
            while series.source:
                free = [each for each in self._workers if len(each.jobs) < JOBS_PER_WORKER and self._has_room(each)]
                if not free:
                    return []
                try:
                    job = next(series.source, None)
                except Exception as error:
                    series.error, job = error, None
                if isinstance(job, Pending):
                    return job.workers
                if job is None:
                    series.source = None
                else:
                    job.number = self._submitted = self._submitted + 1
                    series.jobs.append(job)
                    self._submit(min(free, key=_load), job)
            if series.error:
                break
        return []

    def _collect(self) -> None:
        for worker in self._workers:
            worker.process.link.reader.release()
        expected = {worker.process.link.reader.socket.fileno(): worker for worker in self._expected()}
        for descriptor in readable(list(expected), 0):
            worker = expected[descriptor]
            try:
                while worker.jobs and self._has_room(worker) and (frame := worker.process.link.reader.receive()):
                    self._file(worker, *frame)
            except Closed:
                self._replace(worker)

    def _file(self, worker: _Worker, message: list[Any], size: int) -> None:
        job = worker.jobs[0]
        if message[0] == RESULT:
            job.checkpoint = message[1]
            del job.deaths[:-1]  # it has got further
        elif message[0] in (END, ERROR):
            worker.jobs.popleft().request = None
        if not job.cancelled:
            job.frames.append((message, size))
            job.nbytes += size
            worker.frames += 1
            worker.nbytes += size

    @staticmethod
    def _pop(job: Job) -> list[Any]:
        message, size = job.frames.popleft()
        assert job.worker is not None
        job.worker.frames -= 1
        job.worker.nbytes -= size
        return message

    def _take(self, series: Series) -> Iterator[tuple[Job, Any]]:
        job = series.jobs[0]
        kind, *body = self._pop(job)
        if kind == RESULT:
            yield job, body.pop()
        elif kind == END:
            series.jobs.popleft().seconds = body[0]
            yield job, None
        elif kind == ERROR:
            raise body[0] if isinstance(body[0], WorkerError) else wire.unpack_error(body[0])
        else:
            self._options.notify(body[0])

    def _replace(self, worker: _Worker) -> None:
        """Start another worker in a dead one's place, and give it the unfinished jobs."""
        doing = worker.process.note()
        code = worker.process.end()
        death = f"A worker of {self._name} {_ending(code)}" + (
            f" at {doing}" if doing not in ("", serve.WAITING) else ""
        )
        if not doing and code and code > 0 and self._pickled is not None:
            self._broken = self._failed_start(death)
        elif self._keeps_state:
            self._broken = WorkerError(f"{death}. It may have kept state, so no other worker can take over.")
        if self._broken:
            self._workers.remove(worker)
            return
        job = worker.jobs[0]
        job.deaths.append(doing)
        # Deaths at one place are the row's doing. Deaths all over a long job may be anyone's.
        if (len(job.deaths) >= TRIES and doing == job.deaths[-2] and doing not in ("", serve.WAITING)) or len(
            job.deaths
        ) >= 20:
            self._file(worker, [ERROR, WorkerError(f"{death}. It was tried {len(job.deaths)} times.")], 0)
        else:
            self._options.notify(f"{death}. It was replaced, and its work is being done again.")
        jobs, worker.jobs = worker.jobs, deque()
        worker.process = self._start()
        for job in jobs:
            if not job.cancelled:
                self._submit(worker, job)


def _load(worker: _Worker) -> tuple[int, int]:
    return len(worker.jobs), worker.frames


def _ending(code: int | None) -> str:
    if code is None or code >= 0:
        return f"exited with status {code}"
    hint = " (the kernel sends it when memory runs out)" if code == -signal.SIGKILL else ""
    return (
        f"was killed by {signal.Signals(-code).name if -code in signal.Signals.__members__.values() else -code}{hint}"
    )
