"""References: where records lie in plain local files, so that only the worker that parses a record has to read it."""

import os
import weakref
from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from streamlib._base.errors import PipelineError
from streamlib._data.columns import Bytes, offsets_of
from streamlib.workers import OwnedFile

from .lines import CR, LF
from .watch import Seen, changed, confirmed

# Smaller records are quicker to hand on than to read one by one, and a buffer of them is small.
LARGE_RECORD_BYTES = 2048
MOST_HELD = 256  # files that one process keeps open for its references, and at most an eighth of `ulimit -n`

_NO_LINE_END = ~np.isin(np.arange(256), (CR, LF))
_held_here: "weakref.WeakValueDictionary[int, OwnedFile]" = weakref.WeakValueDictionary()  # the latest last


class Held(NamedTuple):
    """Where a file is open. On Linux, other processes can read it there once it has been moved or removed."""

    process: int
    descriptor: int
    inode: int  # its low 63 bits

    def open(self, path: str) -> int:
        """A descriptor of this very file or, failing that, of whatever has its path. Names may change at any moment."""
        for name in (path, f"/proc/{self.process}/fd/{self.descriptor}") if self.process else ():
            with suppress(OSError):
                if _inode(name) == self.inode:
                    if _inode(descriptor := os.open(name, os.O_RDONLY | os.O_NONBLOCK)) == self.inode:
                        return descriptor
                    os.close(descriptor)
        return os.open(path, os.O_RDONLY)


NOT_HELD = Held(0, 0, 0)


def _inode(file: str | int) -> int:
    return os.stat(file).st_ino % 2**63


class HeldFiles:
    """The files that a scan has made references to. They close with this, or once there are too many later ones."""

    def __init__(self) -> None:
        self._files: dict[str, OwnedFile] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return HeldFiles, ()

    def hold(self, path: str) -> Held | None:
        """None if the file has gone before it was held, so that no worker could read it."""
        file = self._files.get(path)
        with suppress(OSError):
            if not file or file.closed or not os.path.samestat(os.stat(path), os.fstat(file.fileno())):
                file = self._files[path] = OwnedFile(path, "r")
        if not file or file.closed:
            return None
        _held_here.pop(id(file), None)
        if len(_held_here) >= min(MOST_HELD, max(os.sysconf("SC_OPEN_MAX") // 8, 1)):
            _held_here.pop(next(iter(_held_here))).close()
        _held_here[id(file)] = file
        return Held(os.getpid(), file.fileno(), _inode(file.fileno()))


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
        self.records = Bytes(np.empty(offsets[-1], np.uint8), offsets)
        self._table = np.stack([starts.astype(np.int64), offsets[:-1], offsets[1:]])
        self._lines = lines  # whether a file's last record was given the line end that it lacked

    def read(self, path: str, seen: Seen, rows: np.ndarray, held: Held = NOT_HELD) -> None:
        """Raises `OSError`, or `PipelineError` if the file is no longer what was `seen`."""
        view, whole = self.records.values.data, True
        starts, firsts, stops = table = self._table.take(rows, 1)
        descriptor = held.open(path)
        try:
            for start, first, stop in zip(*table.tolist(), strict=True):
                if missing := stop - first - os.preadv(descriptor, (view[first:stop],), start):
                    view[stop - 1], whole = LF, whole and self._lines and missing == 1
            opened = f"/proc/self/fd/{descriptor}"  # by now, the path may be another file's
            same = confirmed(path, seen) or (os.path.exists(opened) and confirmed(opened, seen))
        finally:
            os.close(descriptor)
        if not same or not whole:
            raise changed(path, "other content")
        if self._lines and (unended := _NO_LINE_END[self.records.values[stops - 1]]).any():
            if ((starts + stops - firsts)[unended] <= seen.size).any():  # by an edit that `confirmed` has missed
                raise PipelineError(
                    f"File {path!r} has changed: its lines no longer end where they did. Create a new iterator to "
                    "read it as it is now. If the change has kept the file's size and time, touch it first."
                )
            self.records.values[stops[unended] - 1] = LF  # the file has grown, so this is a byte of the next line

    def put(self, row: int, record: bytes) -> None:
        self.records.values.data[self._table[1, row] : self._table[2, row]] = record
