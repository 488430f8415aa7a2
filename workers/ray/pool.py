"""A pool on a Ray cluster. Each of its workers is a lane: one Ray task after another, wherever Ray puts them.

    calling thread                the pool's thread                   any node
    order of jobs ── job ──────▶  lane ── task ─────────────────────▶ task.run
                  ◀─ inbox ─────       ◀─ bundles, by the object store ──

The thread starts a lane's next task while the trainer is away, and copies results out of the object store. It writes to
a socket, so that one `wait` serves this pool and local ones together.
"""

from __future__ import annotations

import asyncio
import atexit
import os
import secrets
import socket
import threading
from collections import deque
from collections.abc import Callable, Coroutine, Iterator
from contextlib import suppress
from functools import cache
from itertools import count
from typing import Any

import ray

from ..ordered import FULL, OrderedPool, Worker, WorkerError
from ..serve import CANCEL, END, ERROR, RESULT, Service
from ..waiting import Options, Watch, Watched
from . import connection, internals, task
from .connection import CPU_WAIT_SECONDS, cpu_availability
from .pickling import pickle_code

POOL_BYTES = 1 << 30  # shared out as the lanes' room, where there are many
GRACE_SECONDS = 1  # how long an unwanted task may go on. Stopping it costs a worker, and the next one's imports

_DIED = -2
_DEATHS = (
    ray.exceptions.WorkerCrashedError,
    ray.exceptions.NodeDiedError,
    ray.exceptions.LocalRayletDiedError,
    ray.exceptions.OutOfMemoryError,
    ray.exceptions.ObjectLostError,
    ray.exceptions.TaskCancelledError,
)

_owner = secrets.token_hex(8)
_numbers = count()
_pools: dict[int, RayPool] = {}


@cache
def _remote_function(cpus: float, throttled: bool) -> Any:
    module, error_kind = task.__name__, ERROR

    def streamlib_task(*arguments: Any) -> Iterator[Any]:
        """It travels by value, so that it runs on a node without streamlib too."""
        yield socket.gethostname(), os.getpid()
        try:
            run = __import__(module, fromlist=["run"]).run
        except ImportError as error:
            yield [error_kind, str(error)]
        else:
            yield from run(*arguments)

    # A strategy that is named keeps the task out of the trainer's placement group.
    options = {"num_cpus": cpus, "scheduling_strategy": "DEFAULT" if cpus else "SPREAD", "max_retries": 0}
    return ray.remote(**options, **(internals.BACKPRESSURE if throttled else {}))(streamlib_task)


class _Lane(Worker):
    """`send`, `receive`, `begin` and `stalled` are for the calling thread. The rest runs on the pool's."""

    def __init__(self, pool: RayPool) -> None:
        super().__init__()
        self._pool = pool
        self.descriptor = pool.wakeup[0].fileno()
        self._inbox: deque[tuple[list[Any], int]] = deque()
        self._received = self._taken = 0  # bytes. Each has one writer
        self._drained = asyncio.Event()
        self._unwanted: set[int] = set()
        self._running: tuple[int, asyncio.Task[list[Any]]] | None = None
        self._large = False  # its last job had more results than a task may send unasked
        self._note_key = ""
        self._location: tuple[str, int] | None = None  # the host and process of its task, once that has started
        self.begin()

    def begin(self) -> None:
        """Start afresh, without the jobs that were sent so far."""
        self._queue: asyncio.Queue[list[Any]] = asyncio.Queue()
        self._pool.call_soon(lambda queue: self._pool.spawn(self._serve(queue)), self._queue)

    def send(self, message: list[Any]) -> None:
        if message[0] == CANCEL:
            self._pool.call_soon(self._cancel, message[1])
        else:
            _, number, request, *rest = message
            header, arrays = task.pack(request)
            arrays = [array.copy() for array in arrays]  # a view would keep its slot of a ring
            self._pool.call_soon(self._queue.put_nowait, [number, (header, arrays), *rest])

    def receive(self) -> tuple[list[Any], int] | None:
        if not self._inbox:
            return None
        frame = self._inbox.popleft()
        self._taken += frame[1]
        if self._received - self._taken + frame[1] >= self._pool.room:
            self._pool.call_soon(self._drained.set)
        return frame

    def stalled(self) -> tuple[str, str] | None:
        if not self._pool.connected():
            return None
        if not (location := self._location):
            return f"Ray has yet to start a task of {self._pool.spec.name}", "`ray status` shows what it waits for."
        doing, stack = task.read_note(self._note_key)
        return f"worker {location[1]} on Ray node {location[0]} is still at {doing or self._pool.spec.name}", stack

    def _put(self, message: list[Any], size: int = 0) -> None:
        self._received += size
        self._inbox.append((message, size))
        self._pool.wake()

    def _cancel(self, number: int) -> None:
        self._unwanted.add(number)
        if self._running and self._running[0] == number:
            self._running[1].cancel()

    async def _serve(self, queue: asyncio.Queue[list[Any]]) -> None:
        """Gives each job its ending, until a worker dies."""
        ending: list[Any] = [END]
        while ending[0] != _DIED:
            number, *job = await queue.get()
            ending = [END, 0]
            if number not in self._unwanted:
                self._running = number, (running := self._pool.spawn(self._job(*job)))
                await asyncio.wait([running])
                ending = ending if running.cancelled() else running.result()
            self._unwanted = {later for later in self._unwanted if later > number}
            self._running = running = job = None  # type: ignore[assignment]
            self._put(ending)

    async def _job(self, request: task.Packed, checkpoint: Any, tries: int) -> list[Any]:
        """Returns its last message."""
        before, throttled = self._received, self._large or tries > 0
        try:
            while True:
                stream = await self._start(request, checkpoint, tries, throttled)
                ending, checkpoint = await self._read(stream, checkpoint)
                if ending[0] != task.MORE:
                    self._large = self._received - before > task.LANE_BYTES
                    return ending
                throttled = True
        except _DEATHS as error:
            doing = task.read_note(self._note_key)[0] if self._pool.connected() else ""
            node = f" on Ray node {self._location[0]}" if self._location else ""
            return [_DIED, type(error).__name__ + node, doing]
        except WorkerError as error:
            return [ERROR, error]
        except Exception as error:
            return [ERROR, WorkerError(f"Ray could not run a task of {self._pool.spec.name}: {error}")]

    async def _start(self, request: task.Packed, checkpoint: Any, tries: int, throttled: bool) -> Any:
        """The stream of a task that has begun to run."""
        pool = self._pool
        while True:
            pool.check_connection()
            self._note_key, self._location = pool.new_note_key(), None
            cpus = 0 if throttled or cpu_availability.exhausted(pool.cpus) else pool.cpus
            arguments = tuple(pool.spec), list(_pools), self._note_key, request, checkpoint, tries, throttled
            stream = _remote_function(cpus, throttled).remote(*arguments)
            first = pool.spawn(_next(stream))
            try:
                while not (await asyncio.wait([first], timeout=CPU_WAIT_SECONDS))[0]:
                    pool.check_connection()
                    if cpus and cpu_availability.exhausted(cpus):
                        break
                else:
                    self._location = first.result()
                    if cpus:
                        cpu_availability.update(False)
                    return stream
            finally:
                if not self._location:
                    first.cancel()
                    pool.stop(stream)

    async def _read(self, stream: Any, checkpoint: Any) -> tuple[list[Any], Any]:
        """Puts a task's results in the inbox. Returns its last message, and the checkpoint before that."""
        try:
            while True:
                while self._received - self._taken >= self._pool.room:
                    self._drained.clear()
                    await self._drained.wait()
                self._pool.check_connection()
                frames = self._frames_of(await _next(stream))
                for message, size in frames:
                    if message[0] != RESULT:
                        return message, checkpoint
                    checkpoint = message[1]
                    self._put(message, size)
                del frames, message
        except BaseException:
            self._pool.stop(stream)
            raise

    def _frames_of(self, bundle: list[Any]) -> list[tuple[list[Any], int]]:
        if bundle[0] == ERROR:
            raise WorkerError(
                f"Ray node {self._location and self._location[0]} cannot import streamlib with its Ray back end "
                f"({bundle[1]}). Install the same version on every node."
            )
        return [(task.unpack(packed), task.size(packed)) for packed in bundle]


async def _next(stream: Any) -> Any:
    return await (await anext(stream))


async def _ended(stream: Any, seconds: float) -> bool:
    try:
        await asyncio.wait_for(stream.completed(), seconds)
    except Exception as error:
        return isinstance(error, ray.exceptions.RayError)
    return True


class _SharedWatch(Watch):
    """All lanes have one descriptor."""

    def remove(self, worker: Watched) -> None:
        del self.workers[worker]


class RayPool(OrderedPool[_Lane]):
    """Call `connection.connect` first. The service must keep no state, as any Ray worker may get any job."""

    def __init__(self, name: str, service: Service, size: int, options: Options) -> None:
        self.room = min(max(POOL_BYTES // size, task.BUNDLE_BYTES), task.LANE_BYTES)
        super().__init__(name, options, self.room)
        data, advice = _pickle_service(service)
        self.spec = task.PoolSpec(
            name, _owner, next(_numbers), ray.put(data), advice, task.version(), _folder(), options.stall_seconds
        )
        self._session, self._process = connection.identity(), os.getpid()
        self._prefix, self._key_numbers = f"streamlib/{_owner}/{self.spec.number}/", count()
        # Where the user asks for more workers than there are CPUs, they share them.
        self.cpus = min(max(ray.cluster_resources().get("CPU", 0) * 100 // size, 1) / 100, 1)

        self.wakeup = socket.socketpair()
        for end in self.wakeup:
            end.setblocking(False)
        self._loop, self._closing = asyncio.SelectorEventLoop(), asyncio.Event()
        self._busy: set[asyncio.Task[Any]] = set()
        self._stopping: set[asyncio.Task[None]] = set()
        self._watch = _SharedWatch()
        for _ in range(size):
            self._enlist(_Lane(self))
        self._thread = threading.Thread(target=self._run, name="streamlib pool", daemon=True)
        _pools[self.spec.number] = self
        self._thread.start()

    def close(self, *, gently: bool = False) -> None:
        if os.getpid() != self._process or _pools.pop(self.spec.number, None) is None:
            return
        self._dismiss_all()
        try:
            while self._series:
                self.cancel(self._series[0])
        finally:
            self.call_soon(self._closing.set)
        if threading.current_thread() is not self._thread:  # the collector may call this on any thread
            self._thread.join(GRACE_SECONDS + CPU_WAIT_SECONDS)

    def _collect(self) -> None:
        if self._workers and not self.connected():
            self._broken = self._disconnected()
            return
        with suppress(OSError):
            self.wakeup[0].recv(1 << 16)
        for lane in self._workers:
            while lane.jobs and lane.rank != FULL and (frame := lane.receive()):
                if frame[0][0] == _DIED:
                    _, cause, doing = frame[0]
                    lane.begin()
                    self._retry(lane, f"died ({cause})", doing)
                else:
                    self._record(lane, *frame)
                    self._file(lane)

    # What the lanes ask of it.

    def call_soon(self, function: Callable[..., Any], *arguments: Any) -> None:
        """Call it on the pool's thread."""
        if os.getpid() == self._process:
            with suppress(RuntimeError):  # closed
                self._loop.call_soon_threadsafe(function, *arguments)

    def wake(self) -> None:
        with suppress(BlockingIOError):
            self.wakeup[1].send(b"\0")

    def spawn(self, coroutine: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        self._busy.add(running := self._loop.create_task(coroutine))
        running.add_done_callback(self._busy.discard)
        return running

    def stop(self, stream: Any) -> None:
        """End a task. An interrupt could leave a half-imported library in the worker, so it is killed instead."""

        async def stop() -> None:
            if self.connected() and not await _ended(stream, GRACE_SECONDS) and self.connected():
                ray.cancel(stream, force=True)
                await _ended(stream, CPU_WAIT_SECONDS)

        self._stopping.add(stopping := self._loop.create_task(stop()))
        stopping.add_done_callback(self._stopping.discard)

    def new_note_key(self) -> str:
        return f"{self._prefix}{next(self._key_numbers)}"

    def connected(self) -> bool:
        return connection.identity() == self._session

    def check_connection(self) -> None:
        """Any call of Ray's would otherwise start another cluster."""
        if not self.connected():
            raise self._disconnected()

    def _disconnected(self) -> WorkerError:
        return WorkerError(f"Ray was shut down while {self._name} was running on it. Create another iterator.")

    def _run(self) -> None:
        with self.wakeup[0], self.wakeup[1], asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._serve_until_closed())
        self.spec = self.spec._replace(service=None)

    async def _serve_until_closed(self) -> None:
        await self._closing.wait()
        self.wake()  # another thread may be waiting for a result
        for running in self._busy:
            running.cancel()
        await asyncio.gather(*self._busy, return_exceptions=True)
        await asyncio.gather(*self._stopping, return_exceptions=True)
        if self.connected():
            internals.kv_delete(self._prefix)


def _folder() -> str | None:
    """Where tasks should work, unless the job has a folder of its own or this one was deleted."""
    try:
        return None if "working_dir" in ray.get_runtime_context().runtime_env else os.getcwd()
    except FileNotFoundError:
        return None


def _pickle_service(service: Service) -> tuple[bytes, str]:
    """The pickled service, and advice for a node that cannot load it."""
    advice = "Install what it imports on every node, or name that in the runtime_env of ray.init."
    try:
        return pickle_code(service), advice
    except Exception as error:  # a module may hold a lock, say, and yet be importable there
        return pickle_code(service, by_value=False), f"{advice} Your own modules could not be sent along: {error}."


@atexit.register  # after Ray's own, and so run before it
def _close_all() -> None:
    for pool in list(_pools.values()):
        pool.close()


def _in_child() -> None:
    global _owner
    _owner = secrets.token_hex(8)


os.register_at_fork(after_in_child=_in_child)
