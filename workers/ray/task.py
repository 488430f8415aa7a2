"""What a Ray task does: it serves one job, and yields the messages of `serve.py` in bundles.

A task that holds a CPU never waits for its reader, as the reader may be waiting for a task that needs that CPU. So
one whose results pass `LANE_BYTES` ends with `[MORE]`, and the rest comes from a throttled task: one that waits for
its reader, and holds no CPU.
"""

import os
import socket
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from importlib import metadata
from typing import Any, NamedTuple

import numpy as np
import ray

from .. import serve, threads, wire
from ..ordered import WorkerError
from ..process import flush
from ..serve import END, ERROR, RESULT, WAITING
from . import internals
from .pickling import PACKAGE, UnpickledCode

MORE = -1
LANE_BYTES = 32 << 20  # of results, that one worker of a pool may be ahead
BUNDLE_BYTES = 4 << 20
IDLE_SECONDS = 60  # a worker forgets a service that it has not been asked for in this long

Packed = tuple[bytes, list[np.ndarray]]


class PoolSpec(NamedTuple):
    """What every task of a pool is told. It travels as a plain tuple, which a node without streamlib can read."""

    name: str
    owner: str  # the process that has the pool
    number: int  # among that process's pools
    service: Any  # a reference to its pickled code
    advice: str  # in case that cannot be loaded
    version: str | None
    folder: str | None  # to work in
    stall_seconds: float


def pack(message: Any) -> Packed:
    arrays: list[np.ndarray] = []

    def locate(array: np.ndarray) -> tuple[int, int]:
        arrays.append(array)
        return len(arrays) - 1, 0

    return wire.encode(message, locate), arrays


def unpack(packed: Packed) -> Any:
    """The arrays are copied: Ray's own are read-only, and keep their memory in the object store."""
    header, arrays = packed
    return wire.decode(header, lambda dtype, shape, slot, offset: np.array(arrays[slot], dtype, order="C"))


def size(packed: Packed) -> int:
    return len(packed[0]) + sum([array.nbytes for array in packed[1]])


def version() -> str | None:
    try:
        return metadata.version(PACKAGE)
    except metadata.PackageNotFoundError:  # a checkout that is only on the path
        return None


# A task's note lies in Ray's key-value store, where it can be read after the worker's death.


def read_note(note_key: str) -> tuple[str, str]:
    """What a task last said it was doing, and its stack."""
    doing, _, stack = (internals.kv_get(note_key) or b"").decode().partition("\0")
    return doing, stack


class _NotePoster:
    """Posting takes time, so only a job that has lost a worker posts each note. Others do once they are slow."""

    def __init__(self, note_key: str, stall_seconds: float, retried: bool) -> None:
        self._note_key, self._retried = note_key, retried
        self._slow_at = time.monotonic() + stall_seconds / 4
        self._thread = threading.get_ident()
        self.doing = ""

    def __call__(self, doing: str) -> None:
        self.doing = doing
        if self._retried:
            self._post("")

    def post_if_slow(self) -> None:
        if time.monotonic() > self._slow_at and self.doing != WAITING:
            frame = sys._current_frames()[self._thread]  # noqa: SLF001
            self._post("".join(traceback.format_stack(frame, 20)).rstrip())

    def _post(self, stack: str) -> None:
        internals.kv_put(self._note_key, f"{self.doing}\0{stack}".encode(errors="replace"))


_services: dict[tuple[str, int], tuple[UnpickledCode, float]] = {}  # with when each was last used
_watcher: threading.Thread | None = None
# On a full node Ray ends a worker after one idle second, unless it owns an object. Two lanes would then take turns to
# wait for a new worker's imports.
_keepalive: list[Any] = []


def _watch() -> None:
    while True:
        time.sleep(0.25)
        if isinstance(notes := serve.listener, _NotePoster):
            notes.post_if_slow()
            continue
        for key, (_, used) in _services.copy().items():
            if time.monotonic() > used + IDLE_SECONDS:
                _services.pop(key, None)
        if not _services:
            _keepalive.clear()


def _load(spec: PoolSpec) -> UnpickledCode:
    global _watcher
    node = f"Ray node {socket.gethostname()}"
    if spec.version and (here := version()) not in (None, spec.version):
        raise WorkerError(
            f"{node} has streamlib {here}, and this program has {spec.version}. Install the same one on every node."
        )
    if _watcher is None:
        (_watcher := threading.Thread(target=_watch, name="streamlib watcher", daemon=True)).start()
    data = ray.get(spec.service)
    try:
        service = UnpickledCode(data)
    except Exception as error:
        raise WorkerError(f"{node} cannot load the code of {spec.name}: {error}. {spec.advice}") from None
    if os.environ.get("OMP_NUM_THREADS") == "1":
        del os.environ["OMP_NUM_THREADS"]  # Ray's own setting, which comes too late for libraries that are loaded
    threads.limit(None)
    service.value.start()
    _keepalive[:] = [ray.put(None)]
    return service


@contextmanager
def _working_directory(folder: str | None) -> Iterator[None]:
    with ExitStack() as stack:
        if folder and os.path.isdir(folder):
            with suppress(FileNotFoundError):  # the folder in which Ray was started has been deleted
                stack.callback(os.chdir, os.getcwd())
            os.chdir(folder)
        yield


def run(
    fields: tuple[Any, ...],
    live: list[int],
    note_key: str,
    request: Packed,
    checkpoint: Any,
    tries: int,
    throttled: bool,
) -> Iterator[list[Packed]]:
    """`live` has the numbers of the owner's open pools."""
    spec = PoolSpec(*fields)
    for key in list(_services):
        if key[0] == spec.owner and key[1] not in live:
            _services.pop(key, None)
    key = spec.owner, spec.number
    serve.listener = notes = _NotePoster(note_key, spec.stall_seconds, tries > 0)
    try:
        with _working_directory(spec.folder):
            service = known[0] if (known := _services.get(key)) else _load(spec)
            _services[key] = service, time.monotonic()
            with service.importable():
                yield from _bundles(service.value.serve(unpack(request), checkpoint, tries), notes, throttled)
            _services[key] = service, time.monotonic()
    except WorkerError as error:
        yield [pack([ERROR, wire.pack_error(error)])]
    finally:
        serve.listener = None


def _bundles(results: Any, notes: _NotePoster, throttled: bool) -> Iterator[list[Packed]]:
    bundle: list[Packed] = []
    sent = held = 0
    seconds, began = 0.0, time.perf_counter()
    try:
        with closing(results):
            for result in results:
                if sent >= LANE_BYTES and not throttled:
                    ending: list[Any] = [MORE]
                    break
                bundle.append(pack([RESULT, *result]))
                held += size(bundle[-1])
                del result
                if throttled or held >= BUNDLE_BYTES:
                    seconds += time.perf_counter() - began
                    doing = notes.doing
                    notes(WAITING)  # a death from here on is not the row's doing
                    yield bundle
                    notes(doing)
                    bundle, sent, held, began = [], sent + held, 0, time.perf_counter()
            else:
                ending = [END, seconds + time.perf_counter() - began]
    except GeneratorExit:
        raise
    except BaseException as error:
        ending = [ERROR, wire.pack_error(error)]
    notes(WAITING)
    flush()
    yield [*bundle, pack(ending)]
