"""What a loader's worker does: it sets itself up as torch's would, and makes the batches that it is sent keys for.

request   [the loop, a place to go to or None, [position, digest, packed keys] of each batch]
result    [their seconds, their bytes, [position, outcome, packed value, packed changes to its place] of each]
"""

import multiprocessing.process
import os
import random
import traceback
from collections.abc import Callable, Generator
from time import perf_counter
from typing import Any

import numpy as np
import torch
from torch.utils.data import default_collate
from torch.utils.data._utils import worker as torch_worker

from streamlib._base import settings
from streamlib._base.errors import USER_FAULTS
from streamlib.workers import Last, note, pack_error, report, worker_index

from .collation import collate_into_ring
from .replica import EndOfReplica, Loop, Source
from .transport import pack, unpack

BATCH, ERROR, END = range(3)
RUN_SECONDS = 0.01  # batches that take less than this together travel together
RUN_BYTES = 8 << 20


class LoaderService:
    def __init__(self, source: Source, workers: int, seed: int, init: Callable[[int], Any] | None) -> None:
        self._source, self._workers, self._seed, self._init = source, workers, seed, init
        self._settings = settings.current  # for a pipeline or a transform inside the dataset
        self._loop: Loop | None = None
        self._broken: list[Any] | None = None  # the error of its set-up, which every batch then gets

    def start(self) -> None:
        settings.adopt(self._settings)
        index = worker_index()
        seed = self._seed + index
        torch.set_num_threads(1)
        random.seed(seed)
        torch.manual_seed(seed)
        np.random.seed(torch_worker._generate_state(self._seed, index))  # noqa: SLF001
        torch_worker._worker_info = torch_worker.WorkerInfo(  # noqa: SLF001
            id=index, num_workers=self._workers, seed=seed, dataset=self._source.dataset
        )
        _as_a_child_process(index)
        collate_into_ring()
        try:
            if self._init:
                note("worker_init_fn")
                self._init(index)
            self._replica = self._source.replica(report, in_worker=True)
        except USER_FAULTS as error:
            self._broken = _packed_error(error)

    def close(self) -> None:
        self._replica = None  # type: ignore[assignment]  # which runs an iterable's `finally`

    def serve(self, request: Any, checkpoint: Any, tries: int) -> Generator[tuple[Any, Any], None, None]:
        """The checkpoint is how many of the batches have been sent."""
        loop, place, orders = Loop(*request[0]), request[1], request[2]
        made: list[Any] = []
        began, size = perf_counter(), 0
        for count, order in enumerate(orders[checkpoint or 0 :], (checkpoint or 0) + 1):
            made.append(entry := self._make(loop, place, *order))
            if entry[1] == BATCH:
                data, buffers = entry[2]
                size += len(data) + sum([buffer.nbytes for buffer in buffers])
            seconds = perf_counter() - began
            if count == len(orders) or seconds > 2 * RUN_SECONDS or size >= RUN_BYTES or tries:
                del entry
                yield Last(count, [seconds, size, made]) if count == len(orders) else (count, [seconds, size, made])
                made, began, size = [], perf_counter(), 0
            elif entry[1] == BATCH and self._source.collate_fn is not default_collate:
                buffers[:] = [buffer.copy() for buffer in buffers]  # the user's code may fill the same memory again

    def _make(self, loop: Loop, place: Any, position: int, digest: int, keys: Any) -> list[Any]:
        note("its next batch" if keys is None else f"batch {position}")
        if loop != self._loop and not self._broken:
            try:
                self._loop = loop
                self._replica.begin(loop, place and unpack(place))
            except USER_FAULTS as error:
                self._broken = _packed_error(error)
        if self._broken:
            return [position, ERROR, self._broken, None]
        try:
            outcome, value = BATCH, pack(self._replica.fetch(position, digest, keys and unpack(keys)))
        except EndOfReplica:
            outcome, value = END, None
        except USER_FAULTS as error:
            outcome, value = ERROR, _packed_error(error)
        changes = self._replica.changes()
        return [position, outcome, value, pack(changes) if changes else None]


def _as_a_child_process(index: int) -> None:
    """Libraries ask `multiprocessing` whether they are in a worker, and some seed themselves by its answer."""
    current: Any = multiprocessing.current_process()
    parent = multiprocessing.process._ParentProcess(current.name, os.getppid(), None)  # type: ignore[attr-defined]  # noqa: SLF001
    vars(multiprocessing.process).update(_parent_process=parent)
    vars(current).update(_name=f"Process-{index + 1}", _identity=(index + 1,))


def _packed_error(error: BaseException) -> list[Any]:
    """With its traceback in torch's words. `sys.exit()` in a worker must not end the trainer."""
    where = f"Caught {type(error).__name__} in DataLoader worker process {worker_index()}."
    original = f"{where}\nOriginal {''.join(traceback.format_exception(error))}"
    if isinstance(error, SystemExit):
        error = RuntimeError(f"The dataset called sys.exit({error.code!r}).")
    return [pack_error(error), original]
