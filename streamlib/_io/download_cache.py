"""The download cache: blocks of remote files on a local disk, which any number of processes share.

This is a stored format, and `tests/io/fixtures/` pins it. A change needs a new `FOLDER`.

    <the user's folder>/streamlib-downloads-1/
        <key>-<n>   block n of one version of a file, then the CRC-32C of those bytes, in 4 bytes, little-endian
        used        the bytes that the blocks take or more, in decimal. A writer holds `flock` on it
        partial     the block that is being written

A block gets its name once it is whole, and is read in one go. So readers need no lock, and eviction cannot hurt them. A
killed writer leaves `used` too high, which the next eviction corrects. Each use of a block sets its time of change.

The blocks that were used longest ago make room, but never one that has been used since the dataset was made. Evicting
those would leave nothing to find in the next epoch of data that is larger than the cache.
"""

import fcntl
import hashlib
import os
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import google_crc32c

from streamlib._base.errors import PipelineWarning

from .urls import Url

FOLDER = "streamlib-downloads-1"
BLOCK_BYTES = 1 << 20

_MOST_AHEAD = 64  # blocks, in one request
_LOCK_SECONDS = 10.0  # a writer that holds the lock for longer has been stopped
_REST_SECONDS = 60.0  # for which a process stores nothing, once it has found no room

_resting: dict[tuple[Path, int, float], float] = {}  # until when, by folder, bound, and the time of a dataset


class CachedFile:
    """One remote file. `download` gives some bytes from a range's start on, and none only at the end of the file."""

    def __init__(self, url: Url, folder: str, max_bytes: int, download: Callable[[int, int], bytes]) -> None:
        self._url, self._folder, self._max_bytes, self._download = url, Path(folder, FOLDER), max_bytes, download
        # Without a tag, nothing shows that the file is still what an earlier dataset read.
        named = f"{url.identity}\n{url.version.size}\n{url.version.tag or url.found}"
        self._key = hashlib.sha256(named.encode(errors="surrogatepass")).hexdigest()[:40]
        self._spare, self._spare_start = bytearray(), 0  # what came with the last block that was downloaded

    def fetch(self, start: int, stop: int) -> bytes:
        """As `download`."""
        number, skipped = divmod(start, BLOCK_BYTES)
        if (block := self._load(number)) is None:
            self._keep(number, block := self._downloaded(number, stop))
        return block[skipped:]

    def _path(self, number: int) -> Path:
        return self._folder / f"{self._key}-{number}"

    def _load(self, number: int) -> bytes | None:
        with suppress(OSError):
            stored = self._path(number).read_bytes()
            # Zeros are what a crash may leave, and four of them would be an empty block with its checksum.
            if _checksum(block := stored[:-4]) == stored[-4:] and (block or self._url.length is None):
                with suppress(OSError):
                    _mark_used(self._path(number))
                return block
        return None

    def _downloaded(self, number: int, stop: int) -> bytes:
        """The request also covers the missing blocks that follow, up to `stop`."""
        start, after = number * BLOCK_BYTES, number + 1
        while after * BLOCK_BYTES < stop and after < number + _MOST_AHEAD and not os.path.exists(self._path(after)):
            after += 1
        stop = min(after * BLOCK_BYTES, self._url.length or after * BLOCK_BYTES)
        held = self._spare if self._spare_start == start else bytearray()
        while len(held) < min(BLOCK_BYTES, stop - start) and (more := self._download(start + len(held), stop)):
            held += more
        block = bytes(held[:BLOCK_BYTES])
        del held[:BLOCK_BYTES]
        self._spare, self._spare_start = held, start + BLOCK_BYTES
        return block

    def _keep(self, number: int, block: bytes) -> None:
        user = self._folder, self._max_bytes, self._url.found
        if time.monotonic() < _resting.get(user, 0):
            return
        try:
            if self._store(self._path(number), block):
                return
        except OSError as error:
            if user not in _resting:
                message = f"Cannot write to the download cache in {str(self._folder.parent)!r}: {error.strerror}."
                warnings.warn(f"{message} What it lacks is downloaded each time.", PipelineWarning, stacklevel=1)
        _resting[user] = time.monotonic() + _REST_SECONDS

    def _store(self, path: Path, block: bytes) -> bool:
        """False if there is no room."""
        self._folder.mkdir(parents=True, exist_ok=True)
        partial, size = self._folder / "partial", _on_disk(len(block) + 4)
        with _locked(self._folder / "used") as ledger:
            noted = os.pread(ledger, 20, 0)
            used = int(noted) if noted.isdigit() else self._max_bytes
            if used + size > self._max_bytes:
                used = self._evict(self._max_bytes - size)
            fits = used + size <= self._max_bytes
            os.pwrite(ledger, b"%020d" % (used + size * fits), 0)
            if fits:
                try:
                    with open(partial, "wb") as file:
                        file.writelines([block, _checksum(block)])
                    _mark_used(partial)
                    partial.replace(path)
                finally:
                    partial.unlink(missing_ok=True)
        return fits

    def _evict(self, most: int) -> int:
        """Returns the bytes that are left. It frees a tenth more than it must, as it has to look at every block."""
        (self._folder / "partial").unlink(missing_ok=True)
        blocks = sorted((each.stat().st_mtime, each.stat().st_size, each.path) for each in _blocks(self._folder))
        used = sum(_on_disk(size) for _, size, _ in blocks)
        for last_use, size, path in blocks if used > most else ():
            if used <= (most * 0.9 if last_use < self._url.found else self._max_bytes):
                break
            os.unlink(path)
            used -= _on_disk(size)
        return used


def _blocks(folder: Path) -> list[os.DirEntry[str]]:
    return [entry for entry in os.scandir(folder) if entry.name[40:41] == "-"]


def _checksum(block: bytes) -> bytes:
    return google_crc32c.value(block).to_bytes(4, "little")


def _on_disk(size: int) -> int:
    return -(-size // 4096) * 4096


def _mark_used(path: Path) -> None:
    """By the clock that dates the datasets, as the kernel's own for files lags behind it."""
    os.utime(path, (time.time(),) * 2)


@contextmanager
def _locked(path: Path) -> Iterator[int]:
    with open(os.open(path, os.O_RDWR | os.O_CREAT, 0o666), "r+b", buffering=0) as file:
        deadline = time.monotonic() + _LOCK_SECONDS
        while True:
            with suppress(BlockingIOError):
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            if time.monotonic() > deadline:
                raise OSError(0, "another process does not give up its lock")
            time.sleep(0.002)
        try:
            yield file.fileno()
        finally:
            fcntl.flock(file, fcntl.LOCK_UN)  # closing would not do it, if another thread has forked meanwhile
