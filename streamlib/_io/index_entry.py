"""An entry of an `index=` folder: what one reading of one file has found.

This is a stored format, and `tests/io/fixtures/` pins it. A change needs a new `VERSION`.

    <the user's folder>/
        <key>.index    an entry. The key is a digest of the version, the file's name and how the file is split
        <key>.partial  an entry that is being written
        lock           empty. A writer holds `lockf` on the byte whose number is the first 7 digits of its key

    an entry:     | a reference for each record, or none | details | head | footer |
    a reference:  | start: 8 | line or offset, for messages: 8 | size: 4 | check of those and its row number: 4 |
    the head:     [the file's stamp, its `Seen`, the reader's summary, the number of references]
    the footer:   | size and CRC-32C of the details: 8, 4 | of the head: 8, 4 | version: 4 | "streamlib-index\\n" |

Numbers are little-endian, and the head and the details are msgpack. Each part has a check of its own, so that a reader
touches only what it uses. An entry gets its name once it is whole, and is never changed, so readers need no lock.
"""

import errno
import fcntl
import hashlib
import io
import json
import os
import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

import google_crc32c
import msgpack
import numpy as np

from streamlib._base.errors import PipelineError
from streamlib._base.randomness import bits
from streamlib.workers import OwnedFile, way_out
from streamlib.workers.memory import Segment

from . import filesystem
from .urls import Url
from .watch import Seen, Watch, confirmed

VERSION = 1
REFERENCE = np.dtype([("start", "<i8"), ("location", "<i8"), ("size", "<u4"), ("check", "<u4")])

_MAGIC = b"streamlib-index\n"
_FOOTER = struct.Struct("<QIQII16s")
_CHECKED_AT_ONCE = 1 << 16


class DamagedEntry(Exception):
    pass


def checks_of(references: np.ndarray, rows: np.ndarray) -> np.ndarray:
    mixed = bits(1, rows)
    for field in ("start", "location", "size"):
        mixed = bits(1, mixed ^ references[field].astype(np.uint64))
    return mixed.astype(np.uint32)


class Entry:
    """Over its bytes, which are mapped or in memory. Raises `DamagedEntry`."""

    def __init__(self, data: np.ndarray) -> None:
        if len(data) < _FOOTER.size:
            raise DamagedEntry
        details, self._checksum, head, checksum, *format = _FOOTER.unpack(data[-_FOOTER.size :].tobytes())
        start = len(data) - _FOOTER.size - head - details
        if format != [VERSION, _MAGIC] or start < 0 or start % REFERENCE.itemsize:
            raise DamagedEntry
        stamp, seen, self.summary, count = _unpacked(data[start + details : -_FOOTER.size], checksum)
        self.stamp, self.seen = tuple(stamp), seen and Seen(*seen)
        self.references, self._details = data[:start].view(REFERENCE), data[start : start + details]
        if count != len(self.references):
            raise DamagedEntry

    def details(self) -> Any:
        return _unpacked(self._details, self._checksum)

    def is_whole(self) -> bool:
        """This reads all of it."""
        for first in range(0, len(self.references), _CHECKED_AT_ONCE):
            part = self.references[first : first + _CHECKED_AT_ONCE]
            if (part["check"] != checks_of(part, np.arange(first, first + len(part)))).any():
                return False
        return google_crc32c.value(self._details.tobytes()) == self._checksum


def _unpacked(data: np.ndarray, checksum: int) -> Any:
    if not len(data) or google_crc32c.value(packed := data.tobytes()) != checksum:
        raise DamagedEntry
    return msgpack.unpackb(packed, unicode_errors="surrogatepass")


class EntryWriter:
    """Whoever reads the file for it does so through `watch`, and sets `summary` and `details`."""

    def __init__(self, path: str, file: BinaryIO) -> None:
        self._stamp, self.watch = _stamp(path), Watch(path)
        self._file, self._count = file, 0
        self.summary: Any = None
        self.details: Any = None

    def add(self, starts: np.ndarray, sizes: np.ndarray, locations: np.ndarray) -> None:
        references = np.empty(len(starts), REFERENCE)
        references["start"], references["size"], references["location"] = starts, sizes, locations
        references["check"] = checks_of(references, np.arange(self._count, self._count + len(starts)))
        self._file.write(references.tobytes())
        self._count += len(starts)

    def finish(self) -> None:
        self.watch.check()
        head = [self._stamp, self.watch.seen(), self.summary, self._count]
        parts = [msgpack.packb(part, unicode_errors="surrogatepass") for part in (self.details, head)]
        sums = [number for part in parts for number in (len(part), google_crc32c.value(part))]
        self._file.write(b"".join([*parts, _FOOTER.pack(*sums, VERSION, _MAGIC)]))


Build = Callable[[EntryWriter], Iterator[int]]  # yields as it goes how many more bytes of the file it has read


def _stamp(path: str) -> tuple[int, int]:
    """Of a server that tells neither size nor version, nothing shows that a file is what an earlier dataset read."""
    unknown = isinstance(path, Url) and path.version.size is None and not path.version.tag
    return (0, int(path.found * 1e6)) if isinstance(path, Url) and unknown else filesystem.stamp(path)


class EntryPlace:
    """Where the entry for a file is kept: in the folder or, without one, in memory."""

    entry: Entry | None = None  # what `load` or `obtain` has found

    def __init__(self, folder: str | None, path: str, settings: Any) -> None:
        self._folder, self._path = folder, path
        named = json.dumps([VERSION, getattr(path, "identity", path), settings], sort_keys=True, default=str)
        self.key = hashlib.sha256(named.encode()).hexdigest()[:32]

    def load(self) -> Entry | None:
        """The stored entry, even if the file has changed since."""
        self.entry = None
        if self._folder:
            with suppress(OSError, DamagedEntry), open(Path(self._folder, f"{self.key}.index"), "rb", 0) as file:
                self.entry = _mapped(file)
        return self.entry

    def is_current(self, *, whole: bool = False) -> bool:
        """Whether the stored entry is for the file as it is now. With `whole`, all of it is checked for damage."""
        if not (entry := self.load()) or entry.stamp != _stamp(self._path):
            return False
        if entry.seen and not (seen := confirmed(self._path, entry.seen)):
            return False
        entry.seen = entry.seen and seen
        return not whole or entry.is_whole()

    def obtain(self, build: Build, *, wait: bool = True, whole: bool = False) -> Iterator[int]:
        """Load the entry, or else build it. Without `wait`, it leaves one alone that another process is building."""
        if not self._folder:
            yield from build(writer := EntryWriter(self._path, memory := io.BytesIO()))
            writer.finish()
            self.entry = Entry(np.frombuffer(memory.getbuffer(), np.uint8))
        elif not self.is_current(whole=whole):
            try:
                with self._locked(Path(self._folder), wait) as locked:
                    if locked and not self.is_current(whole=whole):
                        yield from self._write(Path(self._folder), build)
            except OSError as error:
                advice = way_out(error, "Pass as index a folder that can be written to, and has room.")
                raise PipelineError(
                    f"Cannot write the index of file {self._path!r} in {self._folder!r}: {error.strerror}. {advice}"
                ) from error

    def _write(self, folder: Path, build: Build) -> Iterator[int]:
        """It never cuts a file short, so where locks do not reach other machines, only work is wasted."""
        partial, process = folder / f"{self.key}.partial", os.getpid()
        partial.unlink(missing_ok=True)  # of a writer that was killed
        try:
            with OwnedFile(os.open(partial, os.O_RDWR | os.O_CREAT, 0o666)) as file:
                yield from build(writer := EntryWriter(self._path, file))
                writer.finish()
                self.entry = _mapped(file)
            with suppress(FileNotFoundError):
                partial.replace(partial.with_suffix(".index"))
        except BaseException:
            if os.getpid() == process:  # not a forked child's to remove
                partial.unlink(missing_ok=True)
            raise

    @contextmanager
    def _locked(self, folder: Path, wait: bool) -> Iterator[bool]:
        folder.mkdir(parents=True, exist_ok=True)
        with OwnedFile(os.open(folder / "lock", os.O_RDWR | os.O_CREAT, 0o666)) as file:
            with suppress(OSError):  # whatever the umask, so that all who may write to the folder can lock
                os.fchmod(file.fileno(), 0o666)
            try:
                fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB * (not wait), 1, int(self.key[:7], 16))
                locked = True
            except OSError as error:  # any other means that the file system has no locks
                locked = wait or error.errno not in (errno.EACCES, errno.EAGAIN)
            yield locked


def _mapped(file: Any) -> Entry:
    if not (size := os.fstat(file.fileno()).st_size):
        raise DamagedEntry
    return Entry(np.asarray(Segment(file.fileno(), size, writable=False)))
