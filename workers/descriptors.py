"""Every descriptor that outlives a call has one owner, an `OwnedFile` or a socket, and is used only through it.

A bare number can outlive its file, and then reaches whichever file of the user's has been opened next.
"""

import errno
import io
import os
import resource
import tempfile
import weakref
from typing import Any

_owned: "weakref.WeakSet[OwnedFile]" = weakref.WeakSet()


class OwnedFile(io.FileIO):
    """It closes with its last reference. It has no buffer, which a forked child would write a second time."""

    def __init__(self, file: Any, mode: str = "r+") -> None:
        super().__init__(file, mode)
        _owned.add(self)

    def write(self, data: Any) -> int:
        """All of it, or else an error."""
        rest = whole = memoryview(data).cast("B")
        while rest:
            rest = rest[super().write(rest) :]
        return len(whole)

    def __del__(self) -> None:
        self.close()


def owned() -> set[int]:
    return {file.fileno() for file in list(_owned) if not file.closed}


def temporary_file() -> OwnedFile:
    """An unlinked file in the temporary folder."""
    with tempfile.TemporaryFile(buffering=0) as file:
        return OwnedFile(os.dup(file.fileno()))


def way_out(error: OSError, otherwise: str = "") -> str:
    """Advice for an error that a limit on open files has caused, or else the other advice."""
    if error.errno == errno.EMFILE:
        limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        return f"This process may open {limit} files, and each worker takes 6: raise `ulimit -n`, or use fewer workers."
    return "The machine is at its limit of open files: raise fs.file-max." if error.errno == errno.ENFILE else otherwise


def temporary_fault(what: str, error: OSError) -> str:
    """The message for a temporary file that cannot be made or written."""
    folder = f" in {tempfile.tempdir!r}" if tempfile.tempdir else ""
    return f"Cannot keep {what}{folder}: {error}. {way_out(error, 'Make room there, or set TMPDIR to a larger disk.')}"
