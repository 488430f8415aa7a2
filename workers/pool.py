"""A pool of processes on this machine, each at the end of two rings. It has no thread.

A producer is a pool of one, with one long job at a time.
"""

from __future__ import annotations

import signal
from collections import deque
from functools import partial
from time import perf_counter
from typing import Any

import numpy as np

from . import serve
from .descriptors import way_out
from .handles import PickledAtStart
from .ordered import FULL, OrderedPool, Worker, WorkerError
from .pickles import dumps_code
from .process import Process, ask_to_end
from .ring import Closed
from .serve import END, JOB, RESULT, Service
from .waiting import Options

RING_BYTES = 16 << 20  # a worker stops at this many unread bytes, and is given no work while as many wait their turn
LOOK_SECONDS = 0.001  # while results are at hand, the workers are looked at no more often


class _ProcessWorker(Worker):
    def __init__(self, index: int) -> None:
        super().__init__()
        self.index = index

    def run_in(self, process: Process) -> None:
        self.process = process
        self.reader = process.channel.reader
        self.descriptor = self.reader.socket.fileno()

    def send(self, message: list[Any]) -> None:
        if self.process.held:
            try:
                self.process.channel.writer.send(message)
            except Closed:
                pass  # a death is dealt with when its last results have been read

    def stalled(self) -> tuple[str, str] | None:
        if (doing := self.process.note()) == serve.WAITING:
            return None
        return f"worker {self.process.pid} is still at {doing or 'its start'}", self.process.stack()


class Pool(OrderedPool[_ProcessWorker]):
    _passes_handles = False  # whether the service is pickled anew for each worker, as `handles.py` explains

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
        super().__init__(name, options, room)
        self._keeps_state = keeps_state
        self._service, self._peers = service, size
        self._forks = options.start_method == "fork"
        self._pickled = None if self._forks or self._passes_handles else dumps_code(service)
        self._by_descriptor: dict[int, _ProcessWorker] = {}
        self._unleased: deque[int] = deque()  # the descriptor of each ring that has a slot to give back
        self._next_look = 0.0
        try:
            for index in range(size):
                self._start(worker := _ProcessWorker(index))
                self._enlist(worker)
        except BaseException:
            self.close()
            raise

    def close(self, *, gently: bool = False) -> None:
        processes = [worker.process for worker in self._workers]
        self._broken = self._broken or WorkerError(f"The workers of {self._name} have been ended.")
        try:
            self._by_descriptor.clear()
            self._dismiss_all()
            if gently:
                ask_to_end(processes)
        finally:
            for process in processes:
                process.kill()  # all first, so that they die side by side
            for process in processes:
                process.end()
            while self._series:
                self.cancel(self._series[0])

    def _start(self, worker: _ProcessWorker) -> None:
        late = PickledAtStart(self._service)
        inherited = self._service if self._forks else None if self._pickled else late
        try:
            arguments = inherited, worker.index, self._peers, self._options.prefetch, self._room
            process = Process(self._options.start_method, serve.main, *arguments)
        except (EOFError, ConnectionError) as error:  # the fork server, too, runs the main script
            raise self._failed_start(f"The server that forks the workers of {self._name} ended") from error
        except OSError as error:
            advice = way_out(error, "Use fewer workers, or raise the limit on processes (`ulimit -u`) or on memory.")
            raise WorkerError(f"Cannot start a worker of {self._name}: {error}. {advice}") from error
        worker.run_in(process)
        self._by_descriptor[worker.descriptor] = worker
        worker.reader.when_unleased(partial(self._unleased.append, worker.descriptor))
        if not self._forks:
            worker.send([JOB, np.frombuffer(self._pickled or late.data, np.uint8)])

    def _failed_start(self, death: str) -> WorkerError:
        return WorkerError(
            f"{death} while it was starting. The {self._options.start_method!r} start method runs the main script "
            'again in each worker: put the script\'s work under `if __name__ == "__main__":`.'
        )

    def _collect(self) -> None:
        self._release()
        events, self._watch.events = self._watch.events, []
        if not (woken := bool(events)) and (self._next_look < perf_counter() or self._starved):
            events = self._watch.poll.poll(0)
        if events:
            self._next_look = perf_counter() + LOOK_SECONDS
        for descriptor, _ in events:
            if worker := self._by_descriptor.get(descriptor):
                # A worker that has just woken the reader has seldom ended two jobs, so it is not asked for a second.
                least = max(len(worker.jobs) - 1, 0) if woken else 0
                while len(worker.jobs) > least and worker.rank != FULL and self._receive(worker):
                    pass

    def _release(self) -> None:
        while self._unleased:
            if worker := self._by_descriptor.get(self._unleased.popleft()):
                worker.reader.release()

    def _receive(self, worker: _ProcessWorker) -> bool:
        """Record the worker's next frame. Returns whether there was one."""
        try:
            if not (frame := worker.reader.receive(reply=False)):
                return False
        except Closed:
            self._replace(worker)
            return False
        message, size = frame
        ends = message[0] == END
        worker.reader.release(lazily=ends)
        if ends and message[2]:
            self._record(worker, [RESULT, *message.pop()], size)
            size = 0
        self._record(worker, message, size)
        self._file(worker)
        return True

    def _replace(self, worker: _ProcessWorker) -> None:
        """Start another worker in a dead one's place, and give it the unfinished jobs."""
        self._by_descriptor.pop(worker.descriptor, None)
        if worker.rank is not None:
            self._move(worker, FULL)  # its descriptor is about to change
        doing = worker.process.note()
        code = worker.process.end()
        death = self._describe_death(_describe_exit(code), doing)
        if not doing and code and code > 0 and not self._forks:
            self._broken = self._failed_start(death)
        elif self._keeps_state:
            self._broken = WorkerError(f"{death}. It may have kept state, so no other worker can take over.")
        if self._broken:
            if worker in self._workers:
                self._dismiss(worker)
            return
        self._start(worker)
        self._retry(worker, _describe_exit(code), doing)


def _describe_exit(code: int | None) -> str:
    if code is None or code >= 0:
        return f"exited with status {code}"
    hint = " (the kernel sends it when memory runs out)" if code == -signal.SIGKILL else ""
    return (
        f"was killed by {signal.Signals(-code).name if -code in signal.Signals.__members__.values() else -code}{hint}"
    )
