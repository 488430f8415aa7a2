"""The least that any loader with processes must do: forked workers fill shared slots, which are reused.

It has no headers and no recovery, and a batch is overwritten once the next is asked for.
"""

import mmap
import os

import numpy as np

from .inputs import Ready

SLOTS = 2  # of a worker


def fill(source, slots, firsts, free, filled):
    for number, first in enumerate(firsts):
        if number >= SLOTS and not os.read(free, 1):
            return
        images, labels = slots[number % SLOTS]
        for row in range(len(labels)):
            images[row], labels[row] = source[first + row]
        os.write(filled, b".")


def shared(shape, dtype):
    return np.ndarray(shape, dtype, mmap.mmap(-1, int(np.prod(shape)) * np.dtype(dtype).itemsize))


def big(job):
    source, firsts, workers = Ready(job.rows, (3, 224, 224)), range(0, job.rows, job.batch), []
    for number in range(job.workers):
        slots = [(shared((job.batch, 3, 224, 224), np.float32), shared((job.batch,), np.int64)) for _ in range(SLOTS)]
        free, filled = os.pipe(), os.pipe()
        if not (child := os.fork()):
            fill(source, slots, firsts[number :: job.workers], free[0], filled[1])
            os._exit(0)
        workers.append((child, slots, free, filled))
    try:
        for number in range(len(firsts)):
            _, slots, free, filled = workers[number % job.workers]
            os.read(filled[0], 1)
            yield slots[number // job.workers % SLOTS]
            os.write(free[1], b".")
    finally:
        for child, _, free, filled in workers:
            os.kill(child, 9)
            os.waitpid(child, 0)
            for descriptor in (*free, *filled):
                os.close(descriptor)
