"""Loaded instances: their records lie end to end in shared memory, which every worker maps and none copies."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import Any

import google_crc32c
import numpy as np

from streamlib._data.columns import Bytes
from streamlib.workers import OwnedFile
from streamlib.workers.memory import HUGE_PAGE, Segment, nameless_file, use_huge_pages

from .layout import Layout

_GROWTH = 16 << 20  # each request for huge pages waits for every CPU, so several are asked for at once


class Store:
    """It never changes. Its file holds the records, and then the word at which each begins and the last ends."""

    def __init__(self, layout: Layout, file: OwnedFile, rows: int, checksum: int) -> None:
        self.layout, self.checksum, self._file = layout, checksum, file
        self._memory = np.asarray(Segment(file.fileno(), os.fstat(file.fileno()).st_size, writable=False))
        self.edges = self._memory[-8 * (rows + 1) :].view(np.int64)
        self.words = self._memory[: 4 * self.edges[-1]].view(np.uint32)

    @classmethod
    def of(cls, layout: Layout, parts: Iterable[Any]) -> Store:
        """From columns of records."""
        edges, checksum, room = [np.zeros(1, np.int64)], 0, 0
        with nameless_file() as file:
            for records in filter(len, parts):
                edges.append((records.offsets[1:] + file.tell()) // 4)
                checksum = google_crc32c.extend(checksum, records.values)
                if (end := file.tell() + len(records.values)) > max(room, HUGE_PAGE):
                    end += min(end // 2, _GROWTH)
                    file.truncate(room := end + -end % HUGE_PAGE)
                    use_huge_pages(file.fileno(), file.tell(), room)
                file.write(records.values)
            file.write(bytes(-file.tell() % 8))
            file.writelines(each.data for each in edges)
            file.truncate()
            return cls(layout, OwnedFile(os.dup(file.fileno())), sum(map(len, edges)) - 1, checksum)

    def __len__(self) -> int:
        return len(self.edges) - 1

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker that is not forked opens the same memory, where the system has a path for it."""
        path = f"/proc/{os.getpid()}/fd/{self._file.fileno()}"
        if os.path.exists(path):
            return _opened, (path, os.stat(path).st_ino, self.layout, len(self), self.checksum)
        return Store.of, (self.layout, [Bytes(self.words.view(np.uint8), self.edges * 4)])


def _opened(path: str, inode: int, layout: Layout, rows: int, checksum: int) -> Store:
    if not os.path.exists(path) or os.stat(path).st_ino != inode:
        raise RuntimeError("Loaded slot data can be unpickled only while the process that loaded it still holds it.")
    return Store(layout, OwnedFile(path, "r"), rows, checksum)
