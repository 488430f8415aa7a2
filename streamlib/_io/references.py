"""References: where records lie in plain local files, so that only the worker that parses a record has to read it."""

import os
from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from streamlib._data.columns import Bytes, offsets_of

from .lines import CR, LF
from .watch import Seen, changed, confirmed

# Smaller records are quicker to hand on than to read one by one, and a buffer of them is small.
LARGE_RECORD_BYTES = 2048


class FileBytes:
    """An open file that is sliced like `bytes`. It reads no more than is asked for."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._size = os.fstat(descriptor).st_size

    def __len__(self) -> int:
        return self._size

    def __getitem__(self, part: slice) -> bytes:
        return os.pread(self._descriptor, part.stop - part.start, part.start)


def by_file(files: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Each file's number, and the rows that have it."""
    order = np.argsort(files, kind="stable")
    ranked = files[order]
    edges = np.flatnonzero(np.diff(ranked, prepend=-1, append=-1))
    return zip(ranked[edges[:-1]].tolist(), (order[a:b] for a, b in pairwise(edges.tolist())), strict=True)


class RecordBuffer:
    """Room for records of these sizes, which are read into it from their files."""

    def __init__(self, starts: np.ndarray, sizes: np.ndarray, *, lines: bool) -> None:
        offsets = offsets_of(sizes)
        self._records = Bytes(np.empty(offsets[-1], np.uint8), offsets)
        self._table = np.stack([starts.astype(np.int64), offsets[:-1], offsets[1:]])
        self._lines = lines  # whether a file's last record was given the line end that it lacked

    def read(self, path: str, seen: Seen, rows: np.ndarray) -> None:
        """Raises `OSError`, or `PipelineError` if the file is no longer what was `seen`."""
        view, whole = self._records.values.data, True
        descriptor = os.open(path, os.O_RDONLY)
        try:
            for start, first, stop in zip(*self._table.take(rows, 1).tolist(), strict=True):
                if missing := stop - first - os.preadv(descriptor, (view[first:stop],), start):
                    view[stop - 1], whole = LF, whole and self._lines and missing == 1
        finally:
            os.close(descriptor)
        if not confirmed(path, seen) or not whole:
            raise changed(path, "other content")

    def put(self, row: int, record: bytes) -> None:
        self._records.values.data[self._table[1, row] : self._table[2, row]] = record

    def records(self) -> Bytes:
        if self._lines:  # where the file has grown since, a byte of the next line has been read in its place
            values, last = self._records.values, self._records.offsets[1:] - 1
            values[last[values[last] != CR]] = LF
        return self._records
