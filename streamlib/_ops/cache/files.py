"""Where a cache's file lies, and how it becomes whole. No writer ever waits for another, or shares its file."""

import fcntl
import os
import secrets
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from streamlib._base.errors import PipelineError
from streamlib.workers import OwnedFile, temporary_fault, temporary_file

from .format import CacheReader, DamagedCache


class Named:
    """`<key>.arrow` in the user's folder. It is written under another name, which its writer keeps locked."""

    travels = True

    def __init__(self, folder: str, key: str) -> None:
        self.key = key
        self._path = Path(folder, f"{key}.arrow")

    def __str__(self) -> str:
        return f"the cache file {str(self._path)!r}"

    def adopt(self, old_key: str) -> None:
        """Take the file that has this key, unless there is one already. In a folder that is read-only, it stays."""
        old = self._path.with_name(f"{old_key}.arrow")
        if not os.path.exists(self._path) and os.path.exists(old):
            try:
                old.rename(self._path)
            except FileNotFoundError:  # another rank was quicker
                pass
            except OSError:
                self._path = old

    def reader(self) -> CacheReader | None:
        """None unless the file is whole."""
        with suppress(FileNotFoundError, DamagedCache), open(self._path, "rb") as file:
            return CacheReader(file.fileno(), self.key)
        return None

    @contextmanager
    def writing(self) -> Iterator[BinaryIO]:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        sweep(self._path.parent)
        partial = self._path.with_name(f"streamlib-{secrets.token_hex(8)}.partial")
        file, process = OwnedFile(partial, "x"), os.getpid()
        try:
            with suppress(OSError):  # a file system without locks, where nobody sweeps either
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            yield file
            os.fsync(file)
            with suppress(FileNotFoundError):  # swept before it was locked, so the next pass fills it again
                partial.replace(self._path)
        finally:
            with suppress(OSError):  # it has been synced, or is abandoned
                file.close()
            if os.getpid() == process:  # not a forked child's to remove
                partial.unlink(missing_ok=True)

    def discard(self) -> None:
        with suppress(OSError):
            self._path.unlink()


def sweep(folder: Path) -> None:
    """Remove what writers that were killed have left."""
    for partial in folder.glob(f"streamlib-{'[0-9a-f]' * 16}.partial"):
        with suppress(OSError), open(partial, "r+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            partial.unlink()


class Nameless:
    """An unlinked file, which lasts as long as some process holds or maps it."""

    travels = os.path.isdir("/proc/self/fd")  # whether a worker that is not forked can open it

    def __init__(self, key: str, file: OwnedFile | None = None) -> None:
        self.key = key
        try:
            self._file = file or temporary_file()
        except OSError as error:
            raise PipelineError(temporary_fault("a temporary cache", error)) from error
        self._writer: OwnedFile | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        descriptor = self._file.fileno()
        return _reopened, (self.key, f"/proc/{os.getpid()}/fd/{descriptor}", os.fstat(descriptor))

    def __str__(self) -> str:
        return f"the temporary cache in {tempfile.gettempdir()!r}"

    def reader(self) -> CacheReader | None:
        with suppress(DamagedCache):
            return CacheReader(self._file.fileno(), self.key)
        return None

    @contextmanager
    def writing(self) -> Iterator[BinaryIO]:
        if self._writer:  # of a pass that was abandoned, and has not been collected yet
            self._writer.close()
        self._file.truncate(0)
        self._file.seek(0)
        self._writer, process = OwnedFile(os.dup(self._file.fileno())), os.getpid()
        with self._writer as file:
            try:
                yield file
            except BaseException:
                if not file.closed and os.getpid() == process:
                    file.truncate(0)
                raise

    def discard(self) -> None:
        """Spoil its footer. Cutting it short would crash whoever has it mapped."""
        os.pwrite(self._file.fileno(), b"\0", os.fstat(self._file.fileno()).st_size - 1)


def _reopened(key: str, path: str, status: os.stat_result) -> Nameless:
    if not os.path.samestat(os.stat(path), status):
        raise FileNotFoundError("The temporary cache is gone, or on another machine. Give cache() a path.")
    return Nameless(key, OwnedFile(path))


class Scratch:
    """A dataset's temporary cache. Each iterator fills a file of its own, and the first that is whole is kept."""

    def __init__(self) -> None:
        self._files: list[tuple[Nameless, weakref.ref[Any]]] = []  # each with the operator that may be filling it

    def __reduce__(self) -> tuple[Any, ...]:
        return Scratch, ()

    def whole(self, key: str) -> Nameless | None:
        for file, user in self._files:
            if file.key == key and file.reader() is not None:
                self._files = [(file, user)]
                return file
        return None

    def fresh(self, key: str, user: Any) -> Nameless:
        self._files = [each for each in self._files if each[1]() is not None]
        self._files.append((Nameless(key), weakref.ref(user)))
        return self._files[-1][0]
