"""A forked worker shares each open file's offset with its parent. Reading needs one of its own, and a log the shared.

    open only for writing, or as stdout or stderr     stays shared
    open only for reading, or not at its end          its own, from the start
    open for update, and at its end                   shared, until the worker seeks or reads through a file object

The last may be a log or a `TemporaryFile` that has just been filled, and only its use can tell. This needs `/proc`.
"""

import fcntl
import gc
import io
import os
import stat
import tempfile
import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from .descriptors import owned

_READING = ("seek", "read", "readinto", "readall")
_NAMED_TEMPORARY = tempfile._TemporaryFileWrapper  # noqa: SLF001
_FILE_TYPES = {io.FileIO, io.BufferedRandom, io.TextIOWrapper, _NAMED_TEMPORARY}
_KEPT_FLAGS = os.O_ACCMODE | os.O_APPEND | os.O_SYNC | getattr(os, "O_DIRECT", 0)

_found: dict[tuple[int, int], list[weakref.ref[Any]]] = {}  # the file objects of each (descriptor, inode)
_inherited: dict[tuple[int, int], list[Any]] = {}  # those that a worker was forked with, which `gc` no longer lists


class OpenFile(NamedTuple):
    descriptor: int
    inode: int
    offset: int
    flags: int
    objects: list[Any] | None  # if it may be a log, those whose use decides


def before_fork() -> list[OpenFile]:
    """The user's files in which a worker may need an offset of its own."""
    files, left = _readable_files(), {1, 2, *owned()}
    inodes = {file.inode for file in files if file.descriptor in left and file.flags & os.O_ACCMODE == os.O_RDWR}
    files = [file for file in files if file.inode not in inodes]
    objects = _file_objects([file[:2] for file in files if file.objects is not None])
    for index, file in enumerate(files):
        if file.objects is not None:
            for each in objects[file[:2]]:
                with suppress(OSError, ValueError, RuntimeError):
                    each.flush()  # or else every worker would write what is in the buffer
            if flushed := _described(file.descriptor):
                files[index] = flushed
                if flushed.objects is not None:
                    flushed.objects.extend(objects[file[:2]] + _inherited.get(file[:2], []))
    return files


def unshare(files: list[OpenFile]) -> None:
    """In the worker."""
    _found.clear()
    for file in files:
        if file.objects is None:
            _reopen(file)
            continue
        _inherited[file[:2]] = list(file.objects)
        _unwatch(file.objects)
        for raw in file.objects:
            if isinstance(raw, io.FileIO):
                vars(raw).update({name: partial(_first_use, file, name, getattr(raw, name)) for name in _READING})


def _first_use(file: OpenFile, name: str, method: Callable[..., Any], *arguments: Any) -> Any:
    writers_too = name == "seek" and arguments in ((0, os.SEEK_CUR), (0, os.SEEK_END))
    if file.objects and not writers_too:
        _unwatch(file.objects)
        file.objects.clear()
        _reopen(file)
    return method(*arguments)


def _unwatch(objects: list[Any]) -> None:
    """A `NamedTemporaryFile` keeps the methods that it has once looked up, so it must forget them too."""
    for each in objects:
        if isinstance(each, io.FileIO | _NAMED_TEMPORARY):
            for name in _READING:
                vars(each).pop(name, None)


def _reopen(file: OpenFile) -> None:
    with suppress(OSError):
        if os.fstat(file.descriptor).st_ino == file.inode:
            own = os.open(f"/proc/self/fd/{file.descriptor}", file.flags & _KEPT_FLAGS)
            try:
                os.lseek(own, file.offset, os.SEEK_SET)
                os.dup2(own, file.descriptor, os.get_inheritable(file.descriptor))
            finally:
                os.close(own)


def _readable_files() -> list[OpenFile]:
    with suppress(FileNotFoundError):
        return [file for name in os.listdir("/proc/self/fd") if (file := _described(int(name)))]
    return []


def _described(descriptor: int) -> OpenFile | None:
    with suppress(OSError):
        status, flags = os.fstat(descriptor), fcntl.fcntl(descriptor, fcntl.F_GETFL)
        if stat.S_ISREG(status.st_mode) and flags & os.O_ACCMODE != os.O_WRONLY:
            offset = os.lseek(descriptor, 0, os.SEEK_CUR)  # after the size, as a log may be growing
            may_be_log = flags & os.O_ACCMODE == os.O_RDWR and offset >= status.st_size
            return OpenFile(descriptor, status.st_ino, offset, flags, [] if may_be_log else None)
    return None


def _file_objects(files: list[tuple[int, int]]) -> dict[tuple[int, int], list[Any]]:
    """Going through all objects takes tens of milliseconds, so it is done only for a file that is new."""
    if any(file not in _found or any(_descriptor_of(each()) is None for each in _found[file]) for file in files):
        objects = [(_descriptor_of(each), each) for each in gc.get_objects() if type(each) in _FILE_TYPES]
        _found.clear()
        _found.update({file: [weakref.ref(each) for at, each in objects if at == file[0]] for file in files})
    return {file: [each for reference in _found[file] if (each := reference()) is not None] for file in files}


def _descriptor_of(file: Any) -> int | None:
    try:
        return file.fileno()
    except (AttributeError, OSError, ValueError):
        return None
