"""References: where records lie in plain local files, so that only the worker that parses a record has to read it."""

import os
import struct
import weakref
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from streamlib.workers import OwnedFile
from streamlib.workers.memory import nameless_file

from .watch import Seen, Watch, changed, confirmed

LARGE_RECORD_BYTES = 2048  # a shuffle's buffer of smaller ones is small, and they are quicker to read than to hop over
LARGE_FILE_BYTES = 1 << 20  # smaller ones may be on their way in greater numbers than can be held open
MOST_HELD = 256  # files that one process keeps open for its references, and at most an eighth of `ulimit -n`

_AHEAD_BYTES = 2 << 20
_FETCHED_BYTES = 128 << 10  # at a time, as Linux may pass over more
_NOTE = struct.Struct("8q")  # a `KnownFile`, and a hash of it
_held_here: "weakref.WeakValueDictionary[int, OwnedFile]" = weakref.WeakValueDictionary()  # the latest last
_notes_here: "weakref.WeakValueDictionary[int, OwnedFile]" = weakref.WeakValueDictionary()  # by process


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


class KnownFile(NamedTuple):
    """What a worker needs to find the file of a reference, and to know it again."""

    seen: Seen
    held: Held
    first_size: int  # as it may have grown since, a line that ends beyond this may have had no line end


class ReferredFiles:
    """The files that a scan makes references to, for one run. It holds them open, and leaves a note of each.

    The notes lie in memory that the run's processes share, so that a reference needs only an offset and a size. All
    the runs of a process have their parts of one nameless file, as a mix of many sources would use up the descriptors.
    """

    def __init__(self, paths: list[str]) -> None:
        self._paths = paths
        self._notes = _notes_here.get(os.getpid()) or _notes_here.setdefault(os.getpid(), nameless_file())
        self._first = self._notes.seek(len(paths) * _NOTE.size, os.SEEK_CUR) - len(paths) * _NOTE.size
        self._name = f"/proc/{os.getpid()}/fd/{self._notes.fileno()}"
        self._files: dict[str, OwnedFile] = {}  # they close with this, or once there are too many later ones

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_notes": None, "_files": {}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._notes = _notes_here.get(key := hash(self._name)) or _notes_here.setdefault(key, OwnedFile(self._name))

    @staticmethod
    def can_be_pickled() -> bool:
        """Whether a worker that is not forked can open the notes. It cannot on macOS, or after a change of user."""
        with suppress(OSError):
            return os.stat(f"/proc/{os.getpid()}/fd").st_uid == os.geteuid()
        return False

    def refer(self, file: int, watch: Watch) -> Held | None:
        """Call it before references are handed on. None if no worker could find the file and know it again."""
        path, before = self._paths[file], self.known(file)
        if not (seen := watch.seen()) or not (held := self._hold(path)):
            return None
        if before and before.held.process != held.process and not confirmed(path, before.seen):
            raise changed(path, "other content")  # the references of a scan that was killed may still be on their way
        if before != (seen, held, watch.first_size):
            words = (*seen, *held, watch.first_size)
            os.pwrite(self._notes.fileno(), _NOTE.pack(*words, hash(words)), self._first + file * _NOTE.size)
        return held

    def known(self, file: int) -> KnownFile | None:
        """As of the latest reference to it."""
        while (note := os.pread(self._notes.fileno(), _NOTE.size, self._first + file * _NOTE.size)).strip(b"\0"):
            words = _NOTE.unpack(note.ljust(_NOTE.size, b"\0"))
            if hash(words[:-1]) == words[-1]:  # or else it is being written
                return KnownFile(Seen(*words[:3]), Held(*words[3:6]), words[6])
        return None

    def _hold(self, path: str) -> Held | None:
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


def is_cheap_to_reread(path: str) -> bool:
    """Not so under FUSE, where each opening may fetch the file again from a server."""
    with suppress(OSError):
        return not _is_fuse(os.stat(path).st_dev)
    return True


@cache
def _is_fuse(device: int) -> bool:
    number = f"{os.major(device)}:{os.minor(device)}".encode()
    mounts = Path("/proc/self/mountinfo").read_bytes().splitlines()
    return any(mount.split()[2] == number and b" - fuse" in mount for mount in mounts)


class FileBytes:
    """An open file that is sliced like `bytes`. It reads no more than is asked for.

    With `read_ahead`, the system fetches what follows into its cache, as it would for a reading of the whole file.
    """

    def __init__(self, descriptor: int, read_ahead: bool = False) -> None:
        self._descriptor = descriptor
        self._size = os.fstat(descriptor).st_size
        self._fetched = 0 if read_ahead and hasattr(os, "posix_fadvise") else self._size

    def __len__(self) -> int:
        return self._size

    def __getitem__(self, part: slice) -> bytes:
        if self._fetched < min(part.start + _AHEAD_BYTES, self._size):
            for start in range(max(self._fetched, part.start), part.start + _AHEAD_BYTES, _FETCHED_BYTES):
                os.posix_fadvise(self._descriptor, start, _FETCHED_BYTES, os.POSIX_FADV_WILLNEED)
            self._fetched = start + _FETCHED_BYTES
        return os.pread(self._descriptor, part.stop - part.start, part.start)


def by_file(files: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Each file's number, and the rows that have it."""
    order = np.argsort(files, kind="stable")
    ranked = files[order]
    edges = np.flatnonzero(np.diff(ranked, prepend=-1, append=-1))
    return zip(ranked[edges[:-1]].tolist(), (order[a:b] for a, b in pairwise(edges.tolist())), strict=True)
