"""A pool whose reader chooses the worker for each job, for code whose results depend on which worker runs it."""

from collections.abc import Iterable
from sys import maxsize
from typing import Any

from .ordered import Job, Series
from .pool import Pool
from .serve import Service
from .waiting import Options, Pending, Watch

MOST_JOBS = 64  # for one worker at a time. With many more, the sockets could fill up in both directions at once


class AddressedPool(Pool):
    """Each worker's results come in the order of its jobs. It may be `options.prefetch` messages ahead, of any size."""

    _passes_handles = True

    def __init__(self, name: str, service: Service, size: int, options: Options, *, keeps_state: bool) -> None:
        super().__init__(name, service, size, options, keeps_state=keeps_state, room=maxsize)
        self._lanes = [(worker, Series(None)) for worker in self._workers]

    def submit(self, index: int, request: Any) -> None:
        worker, series = self._lanes[index]
        self._hand_out(Job(request), series, len(series.jobs), worker)

    def take(self, index: int) -> Any:
        """The worker's next result, or None if there is none yet. It never waits."""
        worker, series = self._lanes[index]
        self._release()
        while not (result := self._take(series)):
            received = series.jobs and worker.rank is not None and self._receive(worker)
            if not received and not (series.jobs and series.jobs[0].frames):
                if series.jobs and self._broken and worker.rank is None:
                    raise self._broken
                return None
        return result[1]

    def pending(self, indices: Iterable[int]) -> Pending:
        return Pending([Watch([self._lanes[index][0] for index in indices])], self._options)

    def discard(self) -> None:
        """Drop the results of every job so far. The jobs still run, so that what they leave behind is no accident."""
        for _, series in self._lanes:
            for job in series.jobs:
                job.cancelled = True
                job.frames.clear()
            series.jobs.clear()
