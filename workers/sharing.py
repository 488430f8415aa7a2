"""One pool for several readers, which ask for their results in any order."""

from collections import deque
from collections.abc import Generator, Iterator
from contextlib import closing
from typing import Any

from .ordered import JOBS_PER_WORKER, Job, Options, OrderedPool, Pending, Series, Worker


class PoolShare:
    """What one reader has of a pool. It is used as the pool itself would be.

    It is one job ahead, and goes further only where its reader has had to wait while a worker was free. So the readers
    that are busy get the workers, and those that are seldom read hold little.
    """

    def __init__(self, pool: OrderedPool[Any], workers: int, options: Options) -> None:
        self._pool, self._options = pool, options
        self._series: deque[Series] = deque()
        self._queued: dict[Job, Series] = {}  # each job that has not been read to its end, and what the pool made of it
        self._depth, self._most = 2, 2 * JOBS_PER_WORKER * workers

    def queue(self, source: Iterator[Job | Pending]) -> Series:
        self._series.append(series := Series(source))
        return series

    def results(self, series: Series) -> Generator[tuple[Job, Any] | Pending, None, None]:
        try:
            while True:
                upstream = self._fill()
                if series.jobs:
                    yield from self._results_of(series.jobs[0], upstream)
                    del self._queued[series.jobs.popleft()]
                elif series.source:
                    yield Pending(upstream, self._options)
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
        while series.jobs:
            self._pool.cancel(self._queued.pop(series.jobs.pop()))

    def close(self, *, gently: bool = False) -> None:
        """Ends the whole pool."""
        self._pool.close(gently=gently)
        while self._series:
            self.cancel(self._series[0])

    def _results_of(self, job: Job, upstream: list[Worker]) -> Iterator[tuple[Job, Any] | Pending]:
        with closing(self._pool.results(self._queued[job])) as results:
            for item in results:
                if not isinstance(item, Pending):
                    yield item
                    del item
                    continue
                if not self._may_queue() and self._depth < self._most and self._pool.has_free_worker():
                    self._depth += 1
                else:
                    yield Pending([*item.workers, *upstream], self._options)
                upstream = self._fill()

    def _may_queue(self) -> bool:
        """Each series after the next may have one more job, as only short ones are queued that early."""
        return len(self._queued) < self._depth + max(len(self._series) - 2, 0)

    def _fill(self) -> list[Worker]:
        """Queue the jobs that it may. Returns the workers upstream that the next one waits for."""
        for series in self._series:
            # The oldest must be asked even so, to learn that it has ended.
            while series.source and (self._may_queue() or (series is self._series[0] and not series.jobs)):
                try:
                    job = next(series.source, None)
                except Exception as error:
                    series.error, job = error, None
                if isinstance(job, Pending):
                    return job.workers
                if job is None:
                    series.source = None
                else:
                    series.jobs.append(job)
                    self._queued[job] = self._pool.queue_job(job)
            if series.source or series.error:
                break
        return []
