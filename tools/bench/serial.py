"""The parts of a pipeline that more cores do not speed up: the calling thread, and a producer that scans files.

This reaches into the engine, to clock the producer and to put workers in place that use no core.
"""

import mmap
import os
import resource
import time
from functools import cache
from unittest import mock

import numpy as np

import streamlib as ds
from streamlib._data.block import BLOCK_BYTES, Block
from streamlib._data.columns import Cells
from streamlib._data.trees import map_leaves
from streamlib._plan import planner
from streamlib._runtime.producer import _Production
from streamlib._runtime.work import Work
from streamlib.workers import empty, ring

# Its CPU seconds on the first epoch, and on those that it has begun ahead. The processes that are forked share them.
_producer = np.ndarray(2, np.float64, mmap.mmap(-1, 16))


@cache
def _clock_the_producer() -> None:
    serve = _Production.serve

    def clocked(self, request, *job):
        began, epoch = time.process_time(), request[0][0]
        for result in serve(self, request, *job):
            yield result
            _producer[min(epoch, 1)] += (now := time.process_time()) - began
            began = now

    _Production.serve = clocked


def _children_seconds() -> float:
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


@mock.patch("streamlib._runtime.stage.MANY_WORKERS", 1)  # for runs as long as many workers have
def costs(batches) -> dict:
    """CPU microseconds a batch. The caller's are from the first batch to the last, and it does nothing with them."""
    _clock_the_producer()
    _producer[:], before = 0, _children_seconds()
    count, first, last = 0, None, None
    for count, _ in enumerate(batches(), 1):  # noqa: B007
        last = time.thread_time()
        first = first or last
    return {
        "caller us": (last - first) / (count - 1) * 1e6,
        "producer us": float(_producer[0]) / count * 1e6,
        "workers us": (_children_seconds() - before - float(_producer.sum())) / count * 1e6,
    }


def sleep_instead_of_working(batches, batch_size: int, seconds: float) -> None:
    """From now on, a worker sleeps `seconds` for each batch and resends a ready one. Large arrays are not even filled.

    So any number of workers behave as if each had a core, and the caller is given one to itself. The pipeline must be
    one pool that ends in its batch. It is made endless, as so many workers would end an epoch before all have started.
    """
    results, made = Work.results, []

    def noted(self, *run, **how):
        for block in results(self, *run, **how):
            made.append(block)
            yield block

    @cache
    def ready(count: int) -> Block:
        return made[-1][np.zeros(count, int)]

    def resent(self, path, run, **how):
        first, stop = run.blocks[0].start // batch_size, -(-run.blocks[-1].stop // batch_size)
        most = -(-BLOCK_BYTES // ready(1).nbytes)
        for start in range(first, stop, most):
            count = min(most, stop - start)
            time.sleep(seconds * count)
            yield Block(list(map(_unfilled, ready(most)[:count].columns)), np.zeros(count, np.int64), start)

    Work.results = noted
    ds.config.set_debug_mode(True)
    next(iter(batches()))
    ds.config.set_debug_mode(False)
    if len(cores := sorted(os.sched_getaffinity(0))) > 1:
        os.sched_setaffinity(0, cores[:1])
        os.register_at_fork(after_in_child=lambda: os.sched_setaffinity(0, cores[1:]))
    Work.results, planner.cpu_count = resent, lambda: 1024
    # Or the one core that they share would spend seconds on zeroing their slots.
    ring.use_huge_pages = ring.Segment.populate = lambda *_: None
    ds.Dataset.map, ds.Dataset.batch = _after_endless_source(ds.Dataset.map), _after_endless_source(ds.Dataset.batch)


def _unfilled(column):
    if isinstance(column, Cells):
        return Cells([map_leaves(_unfilled, cell) for cell in column.items])
    return empty(column.shape, column.dtype) if isinstance(column, np.ndarray) and column.nbytes > 1 << 20 else column


def _after_endless_source(method):
    return lambda rows, *given, **named: method(rows if type(rows) is ds.Dataset else rows.repeat(), *given, **named)
