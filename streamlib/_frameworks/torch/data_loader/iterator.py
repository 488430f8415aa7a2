"""What `iter(loader)` returns. It draws from the generators just when torch's does, or the orders would differ."""

import multiprocessing
import os
import warnings
import weakref
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from time import perf_counter
from typing import Any, Self

import torch
import torch.distributed
from torch.utils.data import DataLoader, IterDataPipe, MapDataPipe, dataloader
from torch.utils.data.graph_settings import apply_sharding

from streamlib._base import settings
from streamlib._base.errors import PipelineError
from streamlib._frameworks.torch.pinning import Pinner, can_pin
from streamlib._runtime.notices import Notices
from streamlib.workers import MOST_JOBS, AddressedPool, Options, WorkerError

from .collation import faster
from .feeds import RUNS_AHEAD, Arrival, InlineFeed, PooledFeed
from .progress import History, Progress, Setting, State, goes_on, rank, then_again
from .replica import Loop, Place, Source
from .sampling import Keys, Sampling
from .worker import BATCH, ERROR, LoaderService

PINNED_AHEAD = 2  # batches


def source_of(loader: Any) -> Source:
    batched = loader.batch_sampler is not None
    collate_fn = loader.collate_fn if loader.num_workers else faster(loader.collate_fn)
    return Source(
        loader.dataset, collate_fn, batched, loader.batch_size, loader.drop_last, loader.snapshot_every_n_steps
    )


@dataclass
class _Taken:
    """A batch on its way to the user. It stays here until nothing can fail or be interrupted any more."""

    arrival: Arrival
    pinned: Callable[[], Any] | None = None
    refilled: bool = False


class DataLoaderIterator:
    """It holds no reference to its loader. Its workers end when it is dropped, if not with their loop."""

    def __init__(
        self, loader: Any, history: History, source: Source, notify: Callable[[Any], None] | None = None
    ) -> None:
        self._history, self._source, self._notify = history, source, notify or Notices(0)
        self._num_workers, self._persistent = loader.num_workers, loader.persistent_workers
        self._generator, self._init = loader.generator, loader.worker_init_fn
        self._prefetch, self._timeout, self._in_order = loader.prefetch_factor, loader.timeout, loader.in_order
        if self._timeout and not self._num_workers:
            raise AssertionError(f"timeout is {self._timeout}, which needs workers. Pass num_workers, or timeout=0.")
        if self._num_workers and not self._prefetch:
            raise AssertionError(f"prefetch_factor must be greater than 0 with workers, got {self._prefetch}.")
        context = loader.multiprocessing_context or multiprocessing
        self._start_method = context.get_start_method(allow_none=True) or settings.current.start_method
        self._pins = _pins(loader)
        self._owner = os.getpid()
        self._pool: AddressedPool | None = None
        self._pinner: Pinner | None = None
        self._progress: Progress | None = None
        self._reset(loader)

    def _reset(self, loader: DataLoader[Any]) -> None:
        """Start a loop. torch's `DataLoader.__iter__` calls this on an iterator whose workers persist."""
        self._setting = Setting(loader)
        self._feed: InlineFeed | PooledFeed | None = None
        self._ready: deque[_Taken] = deque()
        self._fault: BaseException | None = None
        self._waits_to_order = True
        # A trainer may yet set the epoch, or start another loop, and a loaded state must last until then.
        if not self._history.loaded:
            self._history.before = (self._history.latest or Progress(self._setting)).state(self._setting)
            self._begin(None)
            if not self._setting.samplers.takes_epoch:
                self._order()

    def __iter__(self) -> Self:
        return self

    def __len__(self) -> int:
        return len(self._setting.samplers.outermost)

    def __reduce__(self) -> Any:
        raise NotImplementedError("A DataLoader's iterator cannot be pickled. Save loader.state_dict() instead.")

    def __next__(self) -> Any:
        if self._fault:
            raise self._fault
        began = perf_counter()
        try:
            if not torch.autograd._profiler_enabled():  # noqa: SLF001
                return self._next()
            with torch.profiler.record_function("enumerate(DataLoader)#streamlib.__next__"):
                return self._next()
        except WorkerError as error:
            self._shutdown_workers()
            self._fault = PipelineError(str(error))
            raise self._fault from None
        finally:
            self._history.wait_seconds += perf_counter() - began

    def _shutdown_workers(self) -> None:
        """Under torch's name, as programs call it."""
        if self._pool:
            self._close_pool()
        if self._pinner:
            self._pinner.close()
        self._pool = self._pinner = None
        self._fault = RuntimeError("This loop's workers have been ended. Start another loop.")

    def _next(self) -> Any:
        if self._num_workers and os.getpid() != self._owner:
            raise RuntimeError("This iterator belongs to the process that created it. Create another in this one.")
        history = self._history
        if self._feed is None or (history.loaded and self._progress and not self._progress.finished):
            self._take_up(history.loaded)
        if self._waits_to_order:
            self._order()
        feed, progress = self._feed, self._progress
        assert feed and progress
        while not progress.finished:
            if not self._ready and (arrival := feed.take()):
                self._ready.append(_Taken(arrival))
            if not self._ready:
                history.latest, history.before = progress, None
                self._finish(progress)
                break
            value = self._prepared(self._ready[0], feed)
            arrival = self._ready.popleft().arrival
            history.latest, history.before = progress, None
            progress.receive(arrival.worker, arrival.position, arrival.changes)
            if arrival.outcome == BATCH:
                return value
            if arrival.outcome == ERROR:
                try:
                    raise value
                finally:
                    del arrival, value  # or the traceback would keep this frame, and so the workers, until a collection
        raise StopIteration

    def _take_up(self, saved: State | None) -> None:
        """A loop that has begun starts anew, as some subclasses begin their only one in `__init__`."""
        self._shutdown_workers()
        self._ready.clear()
        self._fault, self._feed, self._progress, self._waits_to_order = None, None, None, True
        self._begin(saved)
        self._history.loaded = None

    def _finish(self, progress: Progress) -> None:
        progress.finished = True
        if not self._persistent:
            self._shutdown_workers()
            self._fault = None

    def _prepared(self, taken: _Taken, feed: InlineFeed | PooledFeed) -> Any:
        """The batches after it that are there already are pinned while the trainer works."""
        if not taken.refilled:
            taken.refilled = True
            feed.refill(taken.arrival)
        if not self._pins or taken.arrival.outcome != BATCH:
            return taken.arrival.value
        pinner = self._pinner = self._pinner or Pinner()
        try:
            batch = (taken.pinned or pinner.submit(taken.arrival.value))()
        except Exception as error:
            taken.arrival = taken.arrival._replace(outcome=ERROR, value=error)
            return error
        while isinstance(feed, PooledFeed) and len(self._ready) <= PINNED_AHEAD and (later := feed.poll()):
            self._ready.append(_Taken(later, pinner.submit(later.value) if later.outcome == BATCH else None))
        return batch

    def _order(self) -> None:
        assert self._feed is not None
        self._waits_to_order = False
        self._feed.refill()

    def _begin(self, saved: State | None) -> None:
        setting, ahead, every = self._setting, list[Keys](), self._source.snapshot_every
        sampling = None if setting.iterable else Sampling(setting.samplers, setting.generators, every)
        if saved and goes_on(saved, setting):
            places = _spread(saved["places"], self._num_workers)
            progress = Progress(
                setting, Loop(*saved["loop"]), sampling, places, saved["position"], set(saved["beyond"])
            )
            progress.turn = saved["turn"]
            if sampling:
                ahead, same = sampling.replay(saved["sampling"], progress.position)
                if not same and saved["rank"][0] == rank():
                    self._notify(_OTHER_ORDER)
        else:
            loop, places = self._inheritance(saved)
            progress = Progress(setting, self._draw_loop(loop, sampling), sampling, _spread(places, self._num_workers))
        self._progress = progress
        if not self._num_workers:
            if isinstance(self._source.dataset, IterDataPipe | MapDataPipe):
                apply_sharding(self._source.dataset, *dataloader._get_distributed_settings())  # noqa: SLF001
            self._feed = InlineFeed(progress, ahead, self._source.replica(self._notify, in_worker=False))
            return
        if started := self._pool is None:
            self._pool = self._start(progress)
        self._pool.discard()
        prefetch = min(self._prefetch, MOST_JOBS)
        self._feed = PooledFeed(progress, ahead, self._pool, prefetch, self._in_order, self._timeout)
        if started:
            self._feed.send_places()

    def _inheritance(self, saved: State | None) -> tuple[Loop | None, list[Place | None]]:
        """What workers that persist bring along from their last loop, in this process or in the one that was saved."""
        if self._progress:
            loop, places = self._progress.loop, self._progress.places
        elif self._persistent and saved and saved["loop"]:
            loop, places = Loop(*saved["loop"]), saved["places"]
        else:
            return None, [None]
        return loop, [None] if self._setting.iterable and len(places) != self._num_workers else then_again(places)

    def _draw_loop(self, last: Loop | None, sampling: Sampling | None) -> Loop:
        samplers, pipe_seed = self._setting.samplers, self._draw_pipe_seed()
        if last:
            return Loop(last.seed, last.number + 1, pipe_seed, samplers.seeding())
        if self._num_workers:
            iter(samplers.outermost)  # torch opens the sampler twice, and it may draw each time
        elif sampling and not samplers.takes_epoch:
            sampling.open()
        seed = self._draw_seed()
        if self._num_workers:
            self._draw_pipe_seed()  # and it draws this twice
        return Loop(seed, 0, pipe_seed, samplers.seeding())

    def _draw_seed(self) -> int:
        return int(torch.empty((), dtype=torch.int64).random_(generator=self._generator))

    def _draw_pipe_seed(self) -> int | None:
        if not isinstance(self._source.dataset, IterDataPipe):
            return None
        seed = [self._draw_seed()]
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            torch.distributed.broadcast_object_list(seed)
        return seed[0]

    def _start(self, progress: Progress) -> AddressedPool:
        assert progress.loop is not None
        init, iterable = self._init, self._source.iterable
        if isinstance(self._source.dataset, IterDataPipe | MapDataPipe):
            init = partial(dataloader._sharding_worker_init_fn, init, *dataloader._get_distributed_settings())  # noqa: SLF001
        service = LoaderService(self._source, self._num_workers, progress.loop.seed, init)
        messages = 2 * min(max(self._prefetch, RUNS_AHEAD), MOST_JOBS) + 2  # a result and an end for each job
        options = Options(self._start_method, messages, settings.current.stall_seconds, self._notify)
        try:
            pool = AddressedPool("DataLoader", service, self._num_workers, options, keeps_state=iterable)
        except WorkerError as error:
            raise PipelineError(str(error)) from None
        self._close_pool = weakref.finalize(self, pool.close, gently=True)
        return pool


_OTHER_ORDER = (
    "The sampler gives another order than it did when this state was saved, so this epoch repeats some rows and lacks "
    "others. Build it with the same arguments and seed, or give it state_dict and load_state_dict methods."
)


def _spread(places: list[Place | None], workers: int) -> list[Place | None]:
    return [places[each % len(places)] for each in range(workers or 1)]


def _pins(loader: Any) -> bool:
    if loader.pin_memory and loader.pin_memory_device:
        warnings.warn("pin_memory_device is deprecated: the current accelerator is used.", stacklevel=5)
    if loader.pin_memory and not can_pin():
        warnings.warn("'pin_memory' argument is set as true but no accelerator is found that can use it.", stacklevel=5)
        return False
    return bool(loader.pin_memory)
