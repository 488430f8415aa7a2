"""Noticing that a local file changes under a run. A remote file has its `Version` for that.

A file whose status is as before is the same. One whose status differs may only have been touched, copied over with the
same bytes or appended to, so a sample of its bytes decides.
"""

import hashlib
import mmap
import os
import stat
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple, TypeVar

from streamlib._base.errors import PipelineError

from .urls import Url

_SPOTS, _SPOT_BYTES = 16, 4096  # of a sample, from the file's first bytes to its last
_SAMPLED_AT_ONCE = 64  # of a run's files. The others wait until they are read, so that a long list starts quickly
_TICK_NS = 20_000_000  # two writes that are closer may leave the same times

T = TypeVar("T")


class _Status(NamedTuple):
    size: int
    inode: int
    modified: int
    changed: int


def _status(path: str) -> _Status | None:
    """None unless it is a plain local file. One that has been removed can still be read where it is open."""
    with suppress(OSError):
        if not isinstance(path, Url) and stat.S_ISREG((found := os.stat(path)).st_mode):
            return _Status(found.st_size, found.st_ino, found.st_mtime_ns, found.st_ctime_ns)
    return None


def _sample(path: str, size: int) -> int | None:
    """A digest of spots in the file's first `size` bytes. A CRC would be blind to a gzip file, which holds its own."""
    last, digest = max(size - _SPOT_BYTES, 0), hashlib.sha256()
    with suppress(OSError), open(path, "rb", buffering=0) as file:
        for offset in sorted({last * spot // (_SPOTS - 1) for spot in range(_SPOTS)}):
            digest.update(os.pread(file.fileno(), min(size, _SPOT_BYTES), offset))
        return int.from_bytes(digest.digest()[:8], "little", signed=True)
    return None


@lru_cache(1 << 14)
def _settled_sample(path: str, status: _Status) -> int | None:
    return _sample(path, status.size)


class Seen(NamedTuple):
    """A file as one process has read it, for another to know it again. An index stores it, so it never changes."""

    size: int
    changed: int  # the time of its status, or 0 if a later write may have left the same
    sample: int

    def alike(self, other: "Seen") -> bool:
        return (self.size, self.sample) == (other.size, other.sample)


def confirmed(path: str, seen: Seen) -> Seen | None:
    """None unless the file still begins with what was seen. If it is as long too, this is how it looks now."""
    if not (now := _status(path)) or (now.size, now.changed) == seen[:2]:
        return seen
    sample = _settled_sample(path, now._replace(size=seen.size)) if _is_settled(now) else _sample(path, seen.size)
    if now.size < seen.size or sample not in (seen.sample, None):
        return None
    return seen._replace(changed=now.changed) if now.size == seen.size and _is_settled(now) else seen


def _is_settled(status: _Status) -> bool:
    return abs(time.time_ns() - status.changed) > _TICK_NS


class Watch:
    """One file, from now on or from when it was `seen`. With `grows`, bytes may be appended to it."""

    _status: _Status | None
    _sample: int | None

    def __init__(self, path: str, *, sampled: bool = True, grows: bool = True, seen: Seen | None = None) -> None:
        self._path, self._grows = path, grows
        self._note(_status(path), sampled and not seen)
        if seen and self._status:
            self._status, self._sample = self._status._replace(size=seen.size, changed=seen.changed), seen.sample
        self.first_size = self._status.size if self._status else 0

    def seen(self) -> Seen | None:
        """As of the last check, if it is a local file."""
        if not self._status or self._sample is None:
            return None
        return Seen(self._status.size, self._status.changed * self._settled, self._sample)

    def _note(self, status: _Status | None, sampled: bool = True) -> None:
        self._status, self._sample = status, None
        self._settled = status is None or _is_settled(status)
        if status and sampled:
            self._sample = _settled_sample(self._path, status) if self._settled else _sample(self._path, status.size)

    def check(self) -> None:
        """Raise if it has changed. If not, what was read before this call can be trusted."""
        if not (before := self._status) or not (now := _status(self._path)):
            return
        if now == before and self._settled and self._sample is not None:
            return
        if now.size < before.size or (now.size > before.size and not self._grows):
            same = False
        elif self._sample is None:  # none of it has been read here, so it can be read as it is now
            same = now.size == before.size or now.inode == before.inode
        else:
            same = _sample(self._path, before.size) in (self._sample, None)
        if not same:
            how = "other content" if now.size == before.size else f"{now.size:,} bytes, and had {before.size:,}"
            raise changed(self._path, how)
        self._note(now)

    def checked(self, parts: Iterable[T]) -> Iterator[T]:
        """What is read from the file, each part once it can be trusted. A change also explains a failure."""
        self.check()
        try:
            for part in parts:
                self.check()
                yield part
                del part
        except Exception:
            self.check()
            raise
        self.check()


def watches(
    files: list[str], *, counted: bool = False, grows: bool = True, seen: Sequence[Seen | None] = ()
) -> list[Watch]:
    """For one run. `counted` says that it relies on what has been read of them. None is read that has been `seen`."""
    return [
        Watch(path, sampled=counted or at < _SAMPLED_AT_ONCE, grows=grows, seen=seen[at] if seen else None)
        for at, path in enumerate(files)
    ]


def changed(path: str, how: str) -> PipelineError:
    return PipelineError(
        f"File {path!r} has changed since the iterator was created: it has {how}. "
        "Create a new iterator to read it as it is now."
    )


class FirstReads:
    """For images, which are too many to look at beforehand: a checksum of each one's first reading in a run.

    Forked workers share the checksums. Any other has its own.
    """

    def __init__(self, count: int, began: float) -> None:
        self._began = began
        self._checksums = memoryview(mmap.mmap(-1, 4 * max(count, 1))).cast("I")

    def __reduce__(self) -> tuple[Any, ...]:
        return FirstReads, (len(self._checksums), self._began)

    def check(self, number: int, path: str, content: bytes) -> None:
        middle = len(content) // 2
        checksum = hash((len(content), content[middle : middle + 256], content[-256:])) & 0xFFFFFFFF | 1
        if self._checksums[number] not in (0, checksum):
            raise changed(path, "other content")
        if not self._checksums[number] and _is_cut(content) and self._began < os.path.getmtime(path) <= time.time():
            raise changed(path, "lost its end")
        self._checksums[number] = checksum


def _is_cut(image: bytes) -> bool:
    """Whether it is empty, or a PNG or JPEG without its end mark."""
    if image.startswith(b"\x89PNG"):
        return image.rfind(b"IEND") < 0
    if not image.startswith(b"\xff\xd8") or image.endswith(b"\xff\xd9"):
        return not image
    at = 2
    while image[at : at + 1] == b"\xff" and image[at + 1 : at + 2] != b"\xda":  # past any thumbnail, to the pixels
        at += 2 + int.from_bytes(image[at + 2 : at + 4])
    return image.find(b"\xff\xd9", at) < 0
