"""This process's connection to Ray: joining a cluster or starting one, and whether that has CPUs to spare."""

import logging
import os
import random
import signal
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager

import ray

from .. import serve
from ..ordered import WorkerError
from . import internals

CPU_WAIT_SECONDS = 5  # how long a task waits for a CPU, when none is free, before it runs without one

_connecting = threading.Lock()
_started: tuple[str, str] | None = None  # its identity, if the cluster is our own
_inherited = False


def reachable() -> bool:
    """A process that was forked cannot use its parent's connection, and a local worker must not start a cluster."""
    return not _inherited and serve.parent() is None


def connect(cpus: int) -> tuple[int, bool]:
    """Join a cluster, or start one with that many CPUs. Returns its CPUs, and whether others may share it."""
    global _started
    with _connecting:
        if not ray.is_initialized():
            with _keeping_sigterm_and_random():
                if os.environ.get("RAY_ADDRESS"):
                    ray.init(logging_level=logging.WARNING)
                else:
                    start = _start if threading.current_thread() is threading.main_thread() else _start_on_own_thread
                    start(cpus)
                    _started = identity()
    if internals.is_client():
        raise WorkerError(
            "Ray Client (a ray:// address) cannot stream results. Run this program on a node of the cluster, "
            "as `ray job submit` does."
        )
    return int(ray.cluster_resources().get("CPU", 0)), identity() != _started


@contextmanager
def _keeping_sigterm_and_random() -> Iterator[None]:
    """Ray replaces the trainer's SIGTERM handler, and draws its ports from the trainer's `random`."""
    handler, state = signal.getsignal(signal.SIGTERM), random.getstate()
    random.seed()  # ranks with one seed would ask for the same ports
    try:
        yield
    finally:
        random.setstate(state)
        if callable(handler) and signal.getsignal(signal.SIGTERM) is not handler:
            signal.signal(signal.SIGTERM, handler)


def _start(cpus: int) -> None:
    """On loopback, as a cluster runs code for whoever reaches its ports."""
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    with internals.loopback_only():
        ray.init("local", num_cpus=cpus, include_dashboard=False, logging_level=logging.WARNING)


def _start_on_own_thread(cpus: int) -> None:
    """Linux kills Ray's processes when the thread that started them ends, so this one never does."""
    outcome: Future[None] = Future()

    def start_and_stay() -> None:
        try:
            _start(cpus)
        except BaseException as error:
            outcome.set_exception(error)
        else:
            outcome.set_result(None)
            threading.Event().wait()

    threading.Thread(target=start_and_stay, name="streamlib cluster", daemon=True).start()
    outcome.result()


def identity() -> tuple[str, str] | None:
    """It changes when Ray is shut down or joined anew."""
    if not ray.is_initialized():
        return None
    context = ray.get_runtime_context()
    return context.get_node_id(), context.get_job_id()


class _CpuAvailability:
    """Whether others hold all the CPUs. They may be trainers that wait for us, so our tasks then ask for none."""

    _full, _until = False, 0.0

    def exhausted(self, cpus: float) -> bool:
        if time.monotonic() >= self._until:
            self.update(ray.available_resources().get("CPU", 0) < cpus)
        return self._full

    def update(self, full: bool) -> None:
        self._full, self._until = full, time.monotonic() + CPU_WAIT_SECONDS


cpu_availability = _CpuAvailability()


def _in_child() -> None:
    global _inherited, _connecting
    _inherited, _connecting = ray.is_initialized(), threading.Lock()


os.register_at_fork(after_in_child=_in_child)
