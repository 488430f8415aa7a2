"""The ring's own figures, beside one memory copy and a `multiprocess` queue: `python -m bench.ring`."""

import json
import socket
import time
from contextlib import suppress

import multiprocess
import numpy as np

from streamlib.workers.pool import RING_BYTES
from streamlib.workers.ring import Closed, RingReader, RingWriter, readable

SIZES = [1 << 10, 64 << 10, 1 << 20, 16 << 20]
SECONDS = 0.5
FORK = multiprocess.get_context("fork")


class Ring:
    """With a queue's methods."""

    def __init__(self) -> None:
        left, right = socket.socketpair()
        self.writer, self.reader = RingWriter(left), RingReader(right)

    def put(self, row) -> None:
        self.writer.wait_for_room(16, RING_BYTES)
        self.writer.send(row)

    def get(self):
        while not (frame := self.reader.receive()):
            readable([self.reader.socket], None)
        return frame[0]


def seconds_each(action) -> float:
    for _ in range(8):
        action()
    began, count = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - began) < SECONDS:
        action()
        count += 1
    return elapsed / count


def beside(forever, action) -> float:
    """The time of an action, while another process repeats its part."""

    def child() -> None:
        with suppress(Closed):
            while True:
                forever()

    process = FORK.Process(target=child, daemon=True)
    process.start()
    try:
        return seconds_each(action)
    finally:
        process.kill()
        process.join()


def transport(make, row: np.ndarray) -> dict:
    stream, there, back = make(), make(), make()
    one_way = beside(lambda: stream.put(row), lambda: stream.get()[::4096].sum())
    round_trip = beside(lambda: back.put(there.get()), lambda: (there.put(row), back.get()))
    return {"GB/s": row.nbytes / one_way / 1e9, "round trip us": round_trip * 1e6}


def figures(size: int) -> dict:
    row, target = np.ones(size, np.uint8), np.empty(size, np.uint8)
    copy = {"GB/s": size / seconds_each(lambda: np.copyto(target, row)) / 1e9}
    return {"ring": transport(Ring, row), "queue": transport(FORK.SimpleQueue, row), "copy": copy}


if __name__ == "__main__":
    print(json.dumps({size: figures(size) for size in SIZES}))
