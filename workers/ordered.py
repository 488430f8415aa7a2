"""The order of a pool: jobs go to the least-loaded worker, and results come back in the order of the jobs.

A job may end early. Its `finished` then gives the jobs for its rest, which take their turn right after it.

A pool moves when its results are asked for, and no step of it goes through all its workers. Subclasses carry the
messages of `serve.py` to their workers and back.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from . import serve, wire
from .serve import CANCEL, END, ERROR, JOB, NOTICE, RESULT
from .waiting import Options, Pending, Watch

JOBS_PER_WORKER = 2  # one running and one ready; more would queue behind a slow row while other workers idle
FULL = -1  # the rank of a worker that has no room for more results
WAITING_FRAMES = 8192  # bounds a worker's tiny results behind a slow job, which their bytes would not
TRIES = 3  # of a job whose workers die at the same row
MOST_TRIES = 20  # of a job whose workers die anywhere


class WorkerError(RuntimeError):
    """A worker could not start, or died and its work could not be done again."""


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
    seconds: float = 0  # those of the jobs that have been read...
    nbytes: int = 0  # ...and their bytes


class Worker:
    descriptor: int  # readable when it has something to say

    def __init__(self) -> None:
        self.jobs: deque[Job] = deque()  # unfinished, oldest first
        self.frames = 0  # the results that wait their turn...
        self.nbytes = 0  # ...and their size
        self.rank: int | None = None  # where its pool has filed it: under its number of jobs, or as `FULL`

    def send(self, message: list[Any]) -> None:
        raise NotImplementedError

    def stalled(self) -> tuple[str, str] | None:
        """After a long silence: where it is, and its stack. None if it only waits for others."""
        raise NotImplementedError


W = TypeVar("W", bound=Worker)


class JobQueue:
    """What the reader of a pool sees: it queues series of jobs, and reads the results of each in order."""

    def __init__(self, options: Options) -> None:
        self._options = options
        self._series: deque[Series] = deque()

    def queue(self, source: Iterator[Job | Pending]) -> Series:
        self._series.append(series := Series(source))
        return series

    def results(self, series: Series) -> Generator[tuple[Job, Any] | Pending, None, None]:
        """Each result of a series, with its job. Closing cancels the rest."""
        try:
            while True:
                result = self.next_result(series)
                upstream = self.dispatch()
                if result:
                    yield result
                    del result
                elif series.jobs or series.source:
                    if pending := self.awaited(series, upstream):
                        yield pending
                elif error := self.broken() or series.error:
                    raise error
                else:
                    return
        finally:
            self.cancel(series)

    def dispatch(self) -> list[Watch]:
        """Hand out jobs while there is room. Returns what the next job waits for upstream."""
        for series in self._series:
            if series.rests and not self._dispatch_rests(series):
                return []
            while series.source:
                if not self._has_place(series):
                    return []
                try:
                    job = next(series.source, None)
                except Exception as error:
                    series.error, job = error, None
                if isinstance(job, Pending):
                    return job.watches
                if job is None:
                    series.source = None
                else:
                    self._place(job, series)
            if series.error:
                break
        return []

    def cancel(self, series: Series) -> None:
        if series in self._series:
            self._series.remove(series)
        series.source = None
        while series.jobs:
            self._cancel_job(series.jobs.popleft())
        series.rests = 0

    def next_result(self, series: Series) -> tuple[Job, Any] | None:
        """The next result, if it is there. It never waits."""
        raise NotImplementedError

    def awaited(self, series: Series, upstream: list[Watch]) -> Pending | None:
        """What to wait for after `next_result` has found nothing, or None if it is worth trying again at once."""
        raise NotImplementedError

    def broken(self) -> WorkerError | None:
        """Why no more results will come."""
        raise NotImplementedError

    def close(self, *, gently: bool = False) -> None:
        raise NotImplementedError

    def _has_place(self, series: Series) -> bool:
        raise NotImplementedError

    def _place(self, job: Job, series: Series) -> None:
        raise NotImplementedError

    def _dispatch_rests(self, series: Series) -> bool:
        raise NotImplementedError

    def _cancel_job(self, job: Job) -> None:
        raise NotImplementedError


class OrderedPool(JobQueue, Generic[W]):
    def __init__(self, name: str, options: Options, room: int) -> None:
        super().__init__(options)
        self._name = name
        self._room = room
        self._submitted = 0
        self._starved = False  # whether the reader waits for the oldest job, so that the others may go far ahead
        self._broken: WorkerError | None = None
        self._workers: list[W] = []
        self._ranks: list[dict[Worker, None]] = [{} for _ in range(JOBS_PER_WORKER + 2)]  # each is a set in order
        self._watch = Watch()  # those that have both jobs and room
        self._held_back: set[Worker] = set()  # those that lack room only until the reader is starved

    def queue_job(self, job: Job) -> Series:
        """A series of one job, to be read in any order. Like a rest, it goes out once it is read, if not before."""
        self._series.append(series := Series(None, deque([Job(None, rest=iter([job]))]), rests=1))
        return series

    def free_worker(self) -> Worker | None:
        """The least loaded, if any has room for a job."""
        for workers in self._ranks[:JOBS_PER_WORKER]:
            for worker in workers:
                return worker
        return None

    def next_result(self, series: Series) -> tuple[Job, Any] | None:
        self._collect()
        if series.jobs and self._series[0] is not series:
            self._put_first(series)
        return self._take(series)

    def awaited(self, series: Series, upstream: list[Watch]) -> Pending | None:
        if series.jobs and self._series[0] is not series:
            self._put_first(series)
            self.dispatch()
            if not series.jobs:
                return None
        if series.jobs and series.jobs[0].frames:
            return None
        if self._broken:
            raise self._broken
        if series.jobs:
            self._starved = True
            oldest = series.jobs[0].worker
            if self._held_back or (oldest and oldest.rank == FULL):
                for worker in filter(None, [oldest, *self._held_back]):
                    self._file(worker)
                return None
        return Pending([self._watch, *upstream], self._options)

    def broken(self) -> WorkerError | None:
        return self._broken

    def _collect(self) -> None:
        """`_record` what the awaited workers have sent, while they have room. It never waits."""
        raise NotImplementedError

    def _put_first(self, series: Series) -> None:
        """The series that is read has the first claim to room."""
        self._series.remove(series)
        self._series.appendleft(series)

    def _cancel_job(self, job: Job) -> None:
        job.cancelled = True
        job.request = job.finished = job.series = None  # if it never ends, these would keep the data in a cycle
        if worker := job.worker:
            while job.frames:
                self._pop(job, worker)
            self._file(worker)
            if job in worker.jobs:
                worker.send([CANCEL, job.number])

    def _enlist(self, worker: W) -> None:
        self._workers.append(worker)
        worker.rank = 0
        self._ranks[0][worker] = None

    def _dismiss(self, worker: W) -> None:
        self._workers.remove(worker)
        self._held_back.discard(worker)
        self._move(worker, None)

    def _dismiss_all(self) -> None:
        """The watch stays as it is, so that a thread which is about to wait on it is woken by their end."""
        for worker in self._workers:
            worker.rank = None
        self._workers, self._held_back, self._ranks = [], set(), [{} for _ in self._ranks]

    def _file(self, worker: Worker) -> None:
        """Call it whenever a worker's jobs or waiting results have changed."""
        if worker.rank is None:
            return
        rank = min(len(worker.jobs), JOBS_PER_WORKER)
        self._held_back.discard(worker)
        frames = WAITING_FRAMES if self._starved else 2 * self._options.prefetch  # a result and an end each
        if (worker.nbytes >= self._room or worker.frames >= frames) and not self._has_oldest(worker):
            rank = FULL
            if worker.nbytes < self._room and worker.frames < WAITING_FRAMES:
                self._held_back.add(worker)
        if rank != worker.rank:
            self._move(worker, rank)

    def _move(self, worker: Worker, rank: int | None) -> None:
        if worker.rank is not None:
            self._ranks[worker.rank].pop(worker, None)
        if rank is not None:
            self._ranks[rank][worker] = None
        if rank and rank != FULL:
            if worker not in self._watch.workers:
                self._watch.add(worker)
        elif worker in self._watch.workers:
            self._watch.remove(worker)
        worker.rank = rank

    def _has_oldest(self, worker: Worker) -> bool:
        """The rest of a job may lie behind later jobs in a worker's queue, and those must then be read first."""
        oldest = self._series[0].jobs[0] if self._series and self._series[0].jobs else None
        return oldest is not None and oldest.worker is worker and not oldest.frames

    def _has_place(self, series: Series) -> bool:
        return any(self._ranks[:JOBS_PER_WORKER])

    def _place(self, job: Job, series: Series) -> None:
        self._hand_out(job, series, len(series.jobs))

    def _dispatch_rests(self, series: Series) -> bool:
        """Returns whether all have been handed out. The next job to be read goes out even where there is no room."""
        while series.rests:
            index, rest = next((index, job.rest) for index, job in enumerate(series.jobs) if job.rest)
            if not self._has_place(series) and (index or series is not self._series[0] or not self._workers):
                return False
            if job := next(rest, None):
                job.deaths = series.jobs[index].deaths.copy()  # the row that caused them may be in it
                self._hand_out(job, series, index)
            else:
                del series.jobs[index]
                series.rests -= 1
        return True

    def _hand_out(self, job: Job, series: Series, index: int, worker: Worker | None = None) -> None:
        """Making the job may have read from this pool, and used up the room that there was."""
        worker = worker or self.free_worker() or min(self._workers, key=_load, default=None)
        job.number = self._submitted = self._submitted + 1
        job.series = series
        series.jobs.insert(index, job)
        if worker:
            self._submit(worker, job)

    def _submit(self, worker: Worker, job: Job) -> None:
        job.worker = worker
        worker.jobs.append(job)
        self._file(worker)
        worker.send([JOB, job.number, job.request, job.checkpoint, len(job.deaths)])

    def _record(self, worker: Worker, message: list[Any], size: int) -> None:
        job, kind = worker.jobs[0], message[0]
        if kind == RESULT:
            job.checkpoint = message[1]
            del job.deaths[:-1]  # it has got further
        if not job.cancelled:
            job.frames.append((message, size))
            job.nbytes += size
            worker.frames += 1
            worker.nbytes += size
        if kind in (END, ERROR):
            worker.jobs.popleft()
            finished, series, job.request, job.finished, job.series = job.finished, job.series, None, None, None
            if kind == END and finished and series:
                job.seconds = message[1]
                if rest := finished(job):
                    series.jobs.insert(series.jobs.index(job) + 1, Job(None, rest=rest, deaths=job.deaths))
                    series.rests += 1

    @staticmethod
    def _pop(job: Job, worker: Worker) -> list[Any]:
        message, size = job.frames.popleft()
        worker.frames -= 1
        worker.nbytes -= size
        return message

    def _take(self, series: Series) -> tuple[Job, Any] | None:
        """The next result among the frames that have been recorded. The end of its job goes with it, if it is there."""
        result = None
        while not result and series.jobs and (job := series.jobs[0]).frames:
            self._starved, worker = False, job.worker
            assert worker is not None
            message = self._pop(job, worker)
            if message[0] == RESULT:
                result = job, message[2]
                if job.frames and job.frames[0][0][0] == END:
                    message = self._pop(job, worker)
            if message[0] == END:
                series.jobs.popleft()
                series.seconds += job.seconds
                series.nbytes += job.nbytes
            self._file(worker)
            if message[0] == NOTICE:
                self._options.notify(message[1])
            elif message[0] == ERROR:
                raise message[1] if isinstance(message[1], WorkerError) else wire.unpack_error(message[1])
        return result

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
        self._file(worker)


def _load(worker: Worker) -> tuple[int, int]:
    return len(worker.jobs), worker.frames
