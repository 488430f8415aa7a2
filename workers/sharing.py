"""One pool for several readers, which ask for their results in any order."""

from typing import Any

from .ordered import JOBS_PER_WORKER, Job, JobQueue, OrderedPool, Series, WorkerError
from .waiting import Options, Pending, Watch


class PoolShare(JobQueue):
    """What one reader has of a pool.

    It is one job ahead, and goes further only where its reader has had to wait while a worker was free. So the readers
    that are busy get the workers, and those that are seldom read hold little.
    """

    def __init__(self, pool: OrderedPool[Any], workers: int, options: Options) -> None:
        super().__init__(options)
        self._pool = pool
        self._queued: dict[Job, Series] = {}  # each job that has not been read to its end, and what the pool made of it
        self._depth, self._most = 2, 2 * JOBS_PER_WORKER * workers

    def dispatch(self) -> list[Watch]:
        upstream = super().dispatch()
        self._pool.dispatch()
        return upstream

    def next_result(self, series: Series) -> tuple[Job, Any] | None:
        if not series.jobs:
            return None
        result = self._pool.next_result(own := self._queued[series.jobs[0]])
        if not own.jobs:
            self._cancel_job(series.jobs.popleft())
            series.seconds += own.seconds
            series.nbytes += own.nbytes
        return result

    def awaited(self, series: Series, upstream: list[Watch]) -> Pending | None:
        if not series.jobs:
            return Pending(upstream, self._options)
        if not (own := self._queued[series.jobs[0]]).jobs or not (pending := self._pool.awaited(own, upstream)):
            return None
        if not self._may_queue() and self._depth < self._most and self._pool.free_worker():
            self._depth += 1
            return None
        return pending

    def broken(self) -> WorkerError | None:
        return self._pool.broken()

    def close(self, *, gently: bool = False) -> None:
        """Ends the whole pool."""
        self._pool.close(gently=gently)
        while self._series:
            self.cancel(self._series[0])

    def _may_queue(self) -> bool:
        """Each series after the next may have one more job, as only short ones are queued that early."""
        return len(self._queued) < self._depth + max(len(self._series) - 2, 0)

    def _has_place(self, series: Series) -> bool:
        """The oldest series must be asked even where there is none, to learn that it has ended."""
        return self._may_queue() or (series is self._series[0] and not series.jobs)

    def _place(self, job: Job, series: Series) -> None:
        series.jobs.append(job)
        self._queued[job] = self._pool.queue_job(job)

    def _cancel_job(self, job: Job) -> None:
        self._pool.cancel(self._queued.pop(job))
