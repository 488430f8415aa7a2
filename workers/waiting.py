"""Waiting for workers. Where a pool would have to wait it yields `Pending`, so that a pool fed by another pool can wait
for both at once.
"""

import select
from collections.abc import Callable, Iterable
from contextlib import suppress
from math import inf
from typing import Any, NamedTuple, Protocol

from . import serve


class Options(NamedTuple):
    start_method: str
    prefetch: int  # how many results each worker may be ahead
    stall_seconds: float
    notify: Callable[[Any], None]  # gets warnings, as text, and whatever workers `report`


class Watched(Protocol):
    descriptor: int  # readable when it has something to say

    def stalled(self) -> tuple[str, str] | None:
        """After a long silence: where it is, and its stack. None if it only waits for others."""


class Watch:
    """The workers that are awaited. It lasts from one wait to the next, so that none has to go through them all."""

    def __init__(self, workers: Iterable[Watched] = ()) -> None:
        self.workers: dict[Watched, int] = {}  # and the descriptor of each
        self.poll = select.poll()
        self.events: list[tuple[int, int]] = []  # that ended the last wait. Some may be another watch's
        for worker in workers:
            self.add(worker)

    def add(self, worker: Watched) -> None:
        self.workers[worker] = worker.descriptor
        self.poll.register(worker.descriptor, select.POLLIN)

    def remove(self, worker: Watched) -> None:
        self.poll.unregister(self.workers.pop(worker))


class Pending(NamedTuple):
    """Nothing is ready until a worker of one of these speaks."""

    watches: list[Watch]
    options: Options


def wait(pending: Pending, most: float = inf) -> None:
    """Sleep until it is worth asking again, or for `most` seconds. A long silence gets a warning with the stacks."""
    watches, options = pending
    first, parent = watches[0], serve.parent()
    guests: set[int] = set()
    if parent:
        guests.add(parent.fileno())
        serve.note(serve.WAITING)
    for watch in watches:
        if watch is not first:
            guests.update(watch.workers.values())
    try:
        for descriptor in guests:
            first.poll.register(descriptor, select.POLLIN)
        events = first.events = first.poll.poll(min(options.stall_seconds, most, 2e6) * 1000)
    finally:
        for descriptor in guests:
            with suppress(KeyError):  # an interrupt came first
                first.poll.unregister(descriptor)
    if parent and any(descriptor == parent.fileno() for descriptor, _ in events):
        serve.check_cancelled()
    if not events and most >= options.stall_seconds:
        for worker in {worker: None for watch in watches for worker in watch.workers}:
            if found := worker.stalled():
                options.notify(
                    f"No data for {options.stall_seconds:g} s: {found[0]}. "
                    f"config.set_multiprocessing_timeout_interval sets this interval.\n{found[1]}"
                )
