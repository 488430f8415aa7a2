"""The life of a worker process: how it starts, what it must not inherit, and how it ends.

Each worker leads a process group of its own. Ctrl-C and SIGTERM to the trainer's group therefore pass it by, and one
SIGKILL ends it together with whatever its user code has started. To a terminal that group is a background job, so it
ignores the signals with which a terminal stops those.
"""

import faulthandler
import fcntl
import gc
import io
import os
import select
import signal
import socket
import sys
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, NoReturn

import multiprocess
import multiprocess.process
import multiprocess.reduction

from . import offsets, threads
from .descriptors import OwnedFile
from .memory import keep_heap, nameless_file
from .ring import RingReader, RingWriter

NOTE_BYTES = 1024  # the status file holds the worker's note, then its stack when that is asked for
_STACK_SIGNAL = signal.SIGURG  # ignored by default, so harmless to a worker that is still starting
_STOP_SIGNALS = {signal.SIGINT, signal.SIGTERM}
_TERMINAL_SIGNALS = (signal.SIGTTIN, signal.SIGTTOU)


class Channel:
    """One side's descriptors. A forked child closes every channel that it inherits, but the one made for it."""

    def __init__(
        self, outgoing: socket.socket, incoming: socket.socket, lifeline: OwnedFile, status: OwnedFile
    ) -> None:
        for each in (outgoing, incoming):
            each.settimeout(None)  # whatever socket.setdefaulttimeout says
        for part in (outgoing, incoming, lifeline, status):
            os.set_inheritable(part.fileno(), False)
        self.writer, self.reader = RingWriter(outgoing), RingReader(incoming)
        self.lifeline, self.status = lifeline, status
        self.open = True
        _channels.add(self)

    def close(self) -> None:
        self.open = False
        for part in (self.writer, self.reader, self.lifeline, self.status):
            part.close()

    def __reduce__(self) -> tuple[Any, ...]:
        files = [multiprocess.reduction.DupFd(file.fileno()) for file in (self.lifeline, self.status)]
        return _rebuild_channel, (self.writer.socket, self.reader.socket, *files)


def _rebuild_channel(outgoing: socket.socket, incoming: socket.socket, lifeline: Any, status: Any) -> Channel:
    return Channel(outgoing, incoming, OwnedFile(lifeline.detach(), "r"), OwnedFile(status.detach()))


def _channel_pair(spare: int) -> tuple[Channel, Channel]:
    """The parent's and the worker's, if there is room for that many more descriptors. If not, none stays open."""
    with ExitStack() as stack:
        requests = list(map(stack.enter_context, socket.socketpair()))
        results = list(map(stack.enter_context, socket.socketpair()))
        far_end, near_end = map(stack.enter_context, map(OwnedFile, os.pipe(), "rw"))
        status = stack.enter_context(nameless_file(NOTE_BYTES))
        their_status = stack.enter_context(OwnedFile(os.dup(status.fileno())))
        with ExitStack() as room:
            for _ in range(spare):
                room.callback(os.close, os.dup(status.fileno()))
        stack.pop_all()
    return Channel(requests[0], results[0], near_end, status), Channel(results[1], requests[1], far_end, their_status)


_channels: weakref.WeakSet[Channel] = weakref.WeakSet()
_starting = threading.RLock()
_fork = threading.local()  # .keep: the channel for the child that this thread is forking; .mask: its blocked signals
_depth = 0  # how many workers stand between the user's process and this one
_collector_paused = False


class Process:
    """The parent's handle on a worker that runs `main(channel, *arguments)`."""

    def __init__(self, method: str, main: Callable[..., None], *arguments: Any) -> None:
        self._parent = os.getpid()
        self._closing = threading.RLock()  # another thread may end it while its status is read
        with _starting:
            files = offsets.before_fork() if method == "fork" else []
            setup = (files, threads.loaded(method), _depth + 1)
            # multiprocess leaks the first of its pipes if it cannot have the others.
            self.channel, theirs = _channel_pair(spare=4 if method == "fork" else 8)
            try:
                self._process = multiprocess.get_context(method).Process(
                    target=_bootstrap, args=(theirs, *setup, main, arguments), name="streamlib worker"
                )
                _fork.keep = theirs
                with _not_daemonic(), _no_collection():
                    self._process.start()
            except BaseException:
                self.channel.close()
                raise
            finally:
                _fork.keep = None
                theirs.close()
        # multiprocess would wait for it at exit, before the iterator that ends it is finalised.
        multiprocess.process._children.discard(self._process)  # noqa: SLF001
        self.pid: int = self._process.pid

    @property
    def held(self) -> bool:
        """Whether it is this process's to command: not once it has been ended, nor in a forked child."""
        return self.channel.open and os.getpid() == self._parent

    def note(self) -> str:
        """What the worker last said it was doing. It can be read after its death."""
        return self._status(0, NOTE_BYTES).partition("\0")[0]

    def stack(self) -> str:
        with self._closing:
            if not self.held:
                return ""
            self.channel.status.truncate(NOTE_BYTES)
            self.channel.status.seek(NOTE_BYTES)
            with suppress(ProcessLookupError):
                os.kill(self.pid, _STACK_SIGNAL)
        time.sleep(0.2)
        return self._status(NOTE_BYTES, 1 << 16).rstrip()

    def _status(self, offset: int, size: int) -> str:
        with self._closing:
            return os.pread(self.channel.status.fileno(), size, offset).decode(errors="replace") if self.held else ""

    def kill(self) -> None:
        if self.held:
            for kill in (os.kill, os.killpg):
                with suppress(ProcessLookupError, PermissionError):
                    kill(self.pid, signal.SIGKILL)

    def end(self) -> int | None:
        """Kill and reap it. Returns its exit code, which is minus the signal if one ended it."""
        if not self.held:
            return None
        with self._closing:
            self.kill()
            self.channel.close()
        self._process.join()
        code = self._process.exitcode
        # Process.close() refuses if the user's SIGCHLD handler has reaped it.
        self._process._popen.close()  # noqa: SLF001
        return code


def ask_to_end(processes: list[Process]) -> None:
    """Give the workers a moment to leave their `finally` blocks, and to reap workers of their own."""
    channels = [process.channel for process in processes if process.held]
    for channel in channels:
        channel.writer.close()
        with suppress(OSError):
            channel.reader.socket.shutdown(socket.SHUT_WR)
    deadline = time.monotonic() + 0.4 / 2**_depth  # less than the time that this process is given by its own parent
    for channel in channels:
        hangup = select.poll()
        hangup.register(channel.reader.socket, select.POLLHUP)
        hangup.poll(max(deadline - time.monotonic(), 0) * 1000)


@contextmanager
def _not_daemonic() -> Iterator[None]:
    """Daemonic processes may have no children, lest those be orphaned. Ours cannot be."""
    settings = multiprocess.current_process()._config  # noqa: SLF001
    daemonic = settings.pop("daemon", False)
    try:
        yield
    finally:
        settings["daemon"] = daemonic


@contextmanager
def _no_collection() -> Iterator[None]:
    """Until a forked worker has frozen what it inherits, the collector would finalise its parent's garbage there."""
    global _collector_paused
    _collector_paused = gc.isenabled()
    try:
        gc.disable()
        yield
    finally:
        _resume_collection()


def _resume_collection() -> None:
    global _collector_paused
    if _collector_paused:
        gc.enable()
    _collector_paused = False


def _bootstrap(
    channel: Channel,
    files: list[offsets.OpenFile],
    pools: Any,
    depth: int,
    main: Callable[..., None],
    arguments: tuple[Any, ...],
) -> NoReturn:
    global _depth
    _depth = depth
    gc.freeze()  # what it has imported need never be gone through
    os.setpgid(0, 0)
    _unlock_output()
    _ignore_signals()
    for number in _TERMINAL_SIGNALS:
        signal.signal(number, signal.SIG_IGN)  # which the programs that user code runs inherit, as they must
    _die_with_parent(channel.lifeline.fileno())
    faulthandler.register(_STACK_SIGNAL, channel.status, all_threads=False)
    if standard := sys.modules.get("multiprocessing"):  # user code may start a pool
        standard.current_process()._config["daemon"] = False  # noqa: SLF001
    offsets.unshare(files)
    threads.limit(pools)
    keep_heap()
    main(channel, *arguments)
    flush()
    os._exit(0)  # without waiting for threads that user code has left


def flush() -> None:
    """What user code has printed must not be lost when the worker is killed."""
    for stream in (sys.stdout, sys.stderr):
        with suppress(AttributeError, ValueError, OSError):
            stream.flush()


def _unlock_output() -> None:
    """A thread that was printing at the fork, as Ray's may, has left its lock held. Initialising makes another."""
    for stream in (sys.__stdout__, sys.__stderr__):
        if isinstance(buffer := getattr(stream, "buffer", None), io.BufferedWriter):
            with suppress(ValueError, OSError):  # it is closed
                io.BufferedWriter.__init__(buffer, buffer.raw)


def _ignored(number: int, frame: Any) -> None:
    """A handler rather than SIG_IGN, which the programs that user code runs would inherit."""


def _ignore_signals() -> None:
    """A scheduler signals every process of a job. The trainer decides what follows, and its handlers are its own."""
    signal.set_wakeup_fd(-1)
    for number in signal.valid_signals():
        if number in _STOP_SIGNALS or callable(signal.getsignal(number)):
            signal.signal(number, _ignored)
            signal.siginterrupt(number, False)


def _die_with_parent(lifeline: int) -> None:
    """Only the parent holds the pipe's other end. On Linux the kernel kills us when it closes, GIL or no GIL."""

    def die_at_end() -> None:
        os.read(lifeline, 1)
        os.killpg(0, signal.SIGKILL)

    if not hasattr(fcntl, "F_SETSIG"):
        threading.Thread(target=die_at_end, daemon=True).start()
        return
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpid())
    fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC | os.O_NONBLOCK)
    with suppress(BlockingIOError):
        die_at_end()  # it may have closed already


def _before_fork() -> None:
    # A signal that came before the child has set its handlers would be met by the parent's.
    ours = _depth or getattr(_fork, "keep", None)
    _fork.mask = signal.pthread_sigmask(signal.SIG_BLOCK, _STOP_SIGNALS) if ours else None


def _after_fork() -> None:
    if _fork.mask is not None:
        signal.pthread_sigmask(signal.SIG_SETMASK, _fork.mask)


def _in_child() -> None:
    global _starting
    _starting = threading.RLock()
    keep, _fork.keep = getattr(_fork, "keep", None), None
    if keep:
        gc.freeze()  # the collector would copy the parent's pages, and finalise its garbage
    _resume_collection()
    if _depth:
        faulthandler.unregister(_STACK_SIGNAL)  # its file is about to be closed
    for channel in list(_channels):
        if channel is not keep:
            channel.close()
    if keep:
        _ignore_signals()
    elif _depth:
        for number in _STOP_SIGNALS:
            signal.signal(number, signal.SIG_DFL)
    _after_fork()


os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_in_child)
