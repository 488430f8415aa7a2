"""Where one loop's batches come from: the calling thread, or the workers in torch's rotation."""

from collections import deque
from collections.abc import Iterable
from contextlib import nullcontext
from math import inf
from time import monotonic
from typing import Any, NamedTuple

from streamlib.workers import AddressedPool, unpack_error, wait

from .progress import Progress
from .replica import EndOfReplica, IterableReplica, Place, Replica
from .sampling import Keys
from .transport import pack, unpack
from .worker import BATCH, END, ERROR, RUN_BYTES, RUN_SECONDS

LONGEST_RUN = 128  # batches
RUNS_AHEAD = 4  # for each worker, so that none idles while the one whose turn it is waits for a CPU


class Arrival(NamedTuple):
    worker: int
    position: int
    outcome: int
    value: Any  # the batch, or the exception
    changes: Place | None


class _Feed:
    def __init__(self, progress: Progress, ahead: Iterable[Keys]) -> None:
        """`ahead` are the keys that a resumed loop has read already."""
        self._progress = progress
        self._ahead = deque(keys for keys in ahead if keys.position not in progress.beyond)

    def _next_keys(self) -> Keys | None:
        assert self._progress.sampling is not None
        return self._ahead.popleft() if self._ahead else self._progress.sampling.next()

    def refill(self, after: Arrival | None = None) -> None:
        """Order more batches, at the start and whenever the user has received one."""


class InlineFeed(_Feed):
    def __init__(self, progress: Progress, ahead: Iterable[Keys], replica: Replica) -> None:
        super().__init__(progress, ahead)
        assert progress.loop is not None
        self._replica, self._ended = replica, False
        # A replay must leave the trainer's generators where the state has put them.
        replays = isinstance(replica, IterableReplica) and progress.places[0]
        with progress.setting.generators.kept() if replays else nullcontext():
            replica.begin(progress.loop, progress.places[0])

    def take(self) -> Arrival | None:
        keys = Keys(0, None, None, 0) if self._progress.setting.iterable else self._next_keys()
        if keys is None or self._ended:
            return None
        try:
            outcome, value = BATCH, self._replica.fetch(keys.position, keys.digest, keys.value)
        except EndOfReplica:
            outcome, value, self._ended = END, None, True
        except Exception as error:
            outcome, value = ERROR, error
        return Arrival(0, keys.position, outcome, value, self._replica.changes())


class PooledFeed(_Feed):
    """It reads the sampler as far ahead as torch does: `prefetch` batches for each worker.

    Where nobody can tell, quick batches are ordered in runs instead, and several runs are under way.
    """

    def __init__(
        self,
        progress: Progress,
        ahead: Iterable[Keys],
        pool: AddressedPool,
        prefetch: int,
        in_order: bool,
        timeout: float,
    ) -> None:
        super().__init__(progress, ahead)
        self._pool, self._prefetch, self._in_order, self._timeout = pool, prefetch, in_order, timeout
        self._workers = len(progress.places)
        self._due: deque[int] = deque()  # the worker of each batch that has been ordered and not taken
        self._arrived: list[deque[Any]] = [deque() for _ in progress.places]
        self._places: list[Place | None] = [None] * self._workers  # to send with each worker's first order
        self._open = 0  # the batches that have been ordered, and that the user has not received
        self._run = 1
        # The last batch is read when torch would, as a sampler may draw at its end. A timeout is each batch's own.
        settled = progress.setting.samplers.settled and in_order and not timeout
        self._settled = (progress.setting.shape.get("batches") or 0) - 1 if settled else 0

    def send_places(self) -> None:
        self._places = list(self._progress.places)

    def refill(self, after: Arrival | None = None) -> None:
        if sampling := self._progress.sampling:
            self._open -= after is not None
            self._order(self._wanted(sampling.read))
        elif after is None:
            for turn in range(self._progress.turn, self._progress.turn + self._workers * self._prefetch):
                self._order_next_of(turn % self._workers)
        elif after.outcome != END:
            self._order_next_of(after.worker)

    def _wanted(self, read: int) -> int:
        """How many batches to order now. Runs wait until there is room for one at every worker."""
        least = self._prefetch * self._workers - self._open
        room = max(self._prefetch, RUNS_AHEAD) * self._workers * self._run - self._open
        left = self._settled - read
        in_runs = self._run > 1 and room >= min(self._workers * self._run, left)
        return max(least, min(room, left)) if in_runs else least

    def _order_next_of(self, worker: int) -> None:
        self._due.append(worker)
        self._submit(worker, [[0, 0, None]])

    def _order(self, count: int) -> None:
        orders: dict[int, list[Any]] = {}
        try:
            while count > 0 and (keys := self._next_keys()):
                packed = keys.packed or pack(keys.value)  # which raises why it cannot be pickled
                worker = keys.position % self._workers if self._in_order else self._least_busy()
                orders.setdefault(worker, []).append([keys.position, keys.digest, packed])
                self._due.append(worker)
                self._open, count = self._open + 1, count - 1
        finally:
            for worker, own in orders.items():
                self._submit(worker, own)

    def _least_busy(self) -> int:
        return min(range(self._workers), key=self._due.count)

    def _submit(self, worker: int, orders: list[Any]) -> None:
        place, self._places[worker] = self._places[worker], None
        self._pool.submit(worker, [list(self._progress.loop or ()), place and pack(place), orders])

    def take(self) -> Arrival | None:
        """None at the end."""
        deadline = monotonic() + self._timeout if self._timeout else inf
        while self._due:
            if arrival := self.poll():
                return arrival
            if (left := deadline - monotonic()) <= 0:
                raise RuntimeError(f"DataLoader timed out after {self._timeout} seconds")
            wait(self._pool.pending(self._awaited()), left)
        return None

    def poll(self) -> Arrival | None:
        """The next batch, if it is there."""
        for worker in self._awaited():
            if self._arrived[worker] or self._collect(worker):
                self._due.remove(worker)
                return self._opened(worker, *self._arrived[worker].popleft())
        return None

    def _awaited(self) -> Iterable[int]:
        return [self._due[0]] if self._in_order and self._due else dict.fromkeys(self._due)

    def _collect(self, worker: int) -> bool:
        if result := self._pool.take(worker):
            seconds, size, entries = result
            self._arrived[worker] += entries
            if self._settled > 0:
                share = max(seconds / RUN_SECONDS, size / RUN_BYTES) / len(entries)
                self._run = max(int(1 / max(share, 1 / LONGEST_RUN)), 1)
        return bool(result)

    def _opened(self, worker: int, position: int, outcome: int, value: Any, changes: Any) -> Arrival:
        if outcome == END:
            self._due = deque(each for each in self._due if each != worker)
        elif outcome == ERROR:
            packed, original = value
            (value := unpack_error(packed)).add_note(original)
        else:
            try:
                value = unpack(value)
            except Exception as error:
                outcome, value = ERROR, error
        return Arrival(worker, position, outcome, value, changes and unpack(changes))
