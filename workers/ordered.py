"""The order of a pool: jobs go to the least-loaded worker, and results come back in the order of the jobs.

A job may end early. Its `finished` then gives the jobs for its rest, which take their turn right after it.

A pool moves when its results are asked for. Where it would have to wait it yields `Pending`, so that a pool fed by
another pool can wait for both at once. Subclasses carry the messages of `serve.py` to their workers and back.
"""

from __future__ import annotations

import select
from collections import deque
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass, field
from math import inf
from typing import Any, Generic, NamedTuple, TypeVar

from . import serve, wire
from .serve import CANCEL, END, ERROR, JOB, RESULT

JOBS_PER_WORKER = 2  # one running and one ready; more would queue behind a slow row while other workers idle
WAITING_FRAMES = 8192  # bounds a worker's tiny results behind a slow job, which their bytes would not
TRIES = 3  # of a job whose workers die at the same row
MOST_TRIES = 20  # of a job whose workers die anywhere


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
    # Called as soon as it has ended, with `seconds`, `nbytes` and `checkpoint` set. Gives the jobs that it has left.
    finished: Callable[[Job], Iterator[Job] | None] | None = None
    rest: Iterator[Job] | None = None  # those, until all have been handed out
    seconds: float = 0  # how long the worker worked on it
    nbytes: int = 0  # of its results
    series: Series | None = None
    number: int = -1
    worker: Worker | None = None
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
    rests: int = 0  # how many of `jobs` only stand for a `rest`


class Worker:
    descriptor: int  # readable when it has something to say

    def __init__(self) -> None:
        self.jobs: deque[Job] = deque()  # unfinished, oldest first
        self.frames = 0  # the results that wait their turn...
        self.nbytes = 0  # ...and their size

    def send(self, message: list[Any]) -> None:
        raise NotImplementedError

    def stalled(self) -> tuple[str, str] | None:
        """After a long silence: where it is, and its stack. None if it only waits for others."""
        raise NotImplementedError


W = TypeVar("W", bound=Worker)


class Pending(NamedTuple):
    """Nothing is ready until one of these workers speaks."""

    workers: list[Worker]
    options: Options


def wait(pending: Pending, most: float = inf) -> None:
    """Sleep until it is worth asking again, or for `most` seconds. A long silence gets a warning with the stacks."""
    poll = select.poll()
    for worker in pending.workers:
        poll.register(worker.descriptor, select.POLLIN)
    if parent := serve.parent():
        poll.register(parent, select.POLLIN)
        serve.note(serve.WAITING)
    seconds = pending.options.stall_seconds
    events = poll.poll(min(seconds * 1000, most * 1000, 2**31 - 1))
    if parent and any(descriptor == parent.fileno() for descriptor, _ in events):
        serve.check_cancelled()
    for worker in [] if events or most < seconds else pending.workers:
        if found := worker.stalled():
            pending.options.notify(
                f"No data for {seconds:g} s: {found[0]}. "
                f"config.set_multiprocessing_timeout_interval sets this interval.\n{found[1]}"
            )


class OrderedPool(Generic[W]):
    def __init__(self, name: str, options: Options, room: int) -> None:
        self._name = name
        self._room = room
        self._options = options
        self._series: deque[Series] = deque()
        self._submitted = 0
        self._starved = False  # whether the reader waits for the oldest job, so that the others may go far ahead
        self._broken: WorkerError | None = None
        self._workers: list[W] = []

    def queue(self, source: Iterator[Job | Pending]) -> Series:
        self._series.append(series := Series(source))
        return series

    def queue_job(self, job: Job) -> Series:
        """A series of one job, to be read in any order. Like a rest, it goes out once it is read, if not before."""
        self._series.append(series := Series(None, deque([Job(None, rest=iter([job]))]), rests=1))
        return series

    def has_free_worker(self) -> bool:
        return bool(self._free())

    def results(self, series: Series) -> Generator[tuple[Job, Any] | Pending, None, None]:
        """Each result of a series with its job, and `(job, None)` at a job's end. Closing cancels the rest."""
        try:
            while True:
                if series.jobs and self._series[0] is not series:  # the one that is read has the first claim to room
                    self._series.remove(series)
                    self._series.appendleft(series)
                self._collect()
                upstream = self._dispatch()
                if series.jobs and series.jobs[0].frames:
                    self._starved = False
                    yield from self._take(series)
                elif self._broken:
                    raise self._broken
                elif series.jobs and not self._starved and any(map(self._lacks_only_frames, self._workers)):
                    self._starved = True
                elif series.jobs or series.source:
                    yield Pending([*self._awaited(), *upstream], self._options)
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
                job.worker.send([CANCEL, job.number])
        series.jobs.clear()
        series.rests = 0

    def close(self, *, gently: bool = False) -> None:
        raise NotImplementedError

    def _collect(self) -> None:
        """`_record` what the awaited workers have sent, while they have room. It never waits."""
        raise NotImplementedError

    def _submit(self, worker: Worker, job: Job) -> None:
        job.worker = worker
        worker.jobs.append(job)
        worker.send([JOB, job.number, job.request, job.checkpoint, len(job.deaths)])

    def _has_room(self, worker: Worker) -> bool:
        frames = WAITING_FRAMES if self._starved else 2 * self._options.prefetch  # a result and an end each
        if worker.nbytes < self._room and worker.frames < frames:
            return True
        # The rest of a job may lie behind later jobs in a worker's queue, and those must then be read first.
        oldest = self._series[0].jobs[0] if self._series and self._series[0].jobs else None
        return oldest is not None and oldest.worker is worker and not oldest.frames

    def _lacks_only_frames(self, worker: Worker) -> bool:
        return worker.nbytes < self._room and worker.frames >= 2 * self._options.prefetch

    def _free(self) -> list[W]:
        return [each for each in self._workers if len(each.jobs) < JOBS_PER_WORKER and self._has_room(each)]

    def _awaited(self) -> list[W]:
        return [worker for worker in self._workers if worker.jobs and self._has_room(worker)]

    def _dispatch(self) -> list[Worker]:
        """Hand out jobs while there is room. Returns the workers upstream that the next job waits for."""
        for series in self._series:
            if series.rests and not self._dispatch_rests(series):
                return []
            while series.source:
                if not (free := self._free()):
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
                    self._hand_out(job, series, len(series.jobs), free)
            if series.error:
                break
        return []

    def _dispatch_rests(self, series: Series) -> bool:
        """Returns whether all have been handed out. The next job to be read goes out even where there is no room."""
        while series.rests:
            index, rest = next((index, job.rest) for index, job in enumerate(series.jobs) if job.rest)
            if not (free := self._free() or (self._workers if not index and series is self._series[0] else [])):
                return False
            if job := next(rest, None):
                job.deaths = series.jobs[index].deaths.copy()  # the row that caused them may be in it
                self._hand_out(job, series, index, free)
            else:
                del series.jobs[index]
                series.rests -= 1
        return True

    def _hand_out(self, job: Job, series: Series, index: int, free: list[W]) -> None:
        job.number = self._submitted = self._submitted + 1
        job.series = series
        series.jobs.insert(index, job)
        self._submit(min(free, key=_load), job)

    def _record(self, worker: Worker, message: list[Any], size: int) -> None:
        job = worker.jobs[0]
        if message[0] == RESULT:
            job.checkpoint = message[1]
            del job.deaths[:-1]  # it has got further
        elif message[0] in (END, ERROR):
            worker.jobs.popleft()
            finished, series, job.request, job.finished, job.series = job.finished, job.series, None, None, None
            if message[0] == END and finished and series and not job.cancelled:
                job.seconds = message[1]
                if rest := finished(job):
                    series.jobs.insert(series.jobs.index(job) + 1, Job(None, rest=rest, deaths=job.deaths))
                    series.rests += 1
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
            series.jobs.popleft()
            yield job, None
        elif kind == ERROR:
            raise body[0] if isinstance(body[0], WorkerError) else wire.unpack_error(body[0])
        else:
            self._options.notify(body[0])

    def _describe_death(self, ending: str, doing: str) -> str:
        return f"A worker of {self._name} {ending}" + (f" at {doing}" if doing not in ("", serve.WAITING) else "")

    def _retry(self, worker: Worker, ending: str, doing: str) -> None:
        """Give a dead worker's unfinished jobs to the one that has taken its place."""
        job, death = worker.jobs[0], self._describe_death(ending, doing)
        job.deaths.append(doing)
        # Deaths with the same note are the row's doing. Deaths all over a long job may be anyone's.
        same_row = len(job.deaths) >= TRIES and doing == job.deaths[-2] and doing not in ("", serve.WAITING)
        if same_row or len(job.deaths) >= MOST_TRIES:
            self._record(worker, [ERROR, WorkerError(f"{death}. It was tried {len(job.deaths)} times.")], 0)
        else:
            self._options.notify(f"{death}. It was replaced, and its work is being done again.")
        jobs, worker.jobs = worker.jobs, deque()
        for job in jobs:
            if not job.cancelled:
                self._submit(worker, job)


def _load(worker: Worker) -> tuple[int, int]:
    return len(worker.jobs), worker.frames
