"""The life of a worker process: how it starts, what it must not inherit, and how it ends.

Each worker leads a process group of its own. Ctrl-C and SIGTERM to the trainer's group therefore pass it by, and one
SIGKILL ends it together with whatever its user code has started.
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
from contextlib import contextmanager, suppress
from typing import Any, NoReturn

import multiprocess
import multiprocess.process
import multiprocess.reduction

from . import offsets, threads
from .memory import keep_heap, nameless_file
from .ring import RingReader, RingWriter

NOTE_BYTES = 1024  # the status file holds the worker's note, then its stack when that is asked for
_STACK_SIGNAL = signal.SIGURG  # ignored by default, so harmless to a worker that is still starting
_STOP_SIGNALS = {signal.SIGINT, signal.SIGTERM}


class Channel:
    """One side's descriptors. A forked child closes every channel that it inherits, but the one made for it."""

    def __init__(self, outgoing: socket.socket, incoming: socket.socket, lifeline: int, status: int) -> None:
        for each in (outgoing, incoming):
            each.settimeout(None)  # whatever socket.setdefaulttimeout says
            each.set_inheritable(False)
        for descriptor in (lifeline, status):
            os.set_inheritable(descriptor, False)
        self.writer, self.reader = RingWriter(outgoing), RingReader(incoming)
        self.lifeline, self.status = lifeline, status
        self.open = True
        _channels.add(self)

    def close(self) -> None:
        if self.open:
            self.open = False
            self.writer.close()
            self.reader.close()
            os.close(self.lifeline)
            os.close(self.status)

    def __reduce__(self) -> tuple[Any, ...]:
        files = [multiprocess.reduction.DupFd(descriptor) for descriptor in (self.lifeline, self.status)]
        return _rebuild_channel, (self.writer.socket, self.reader.socket, *files)


def _rebuild_channel(outgoing: socket.socket, incoming: socket.socket, lifeline: Any, status: Any) -> Channel:
    return Channel(outgoing, incoming, lifeline.detach(), status.detach())


_channels: weakref.WeakSet[Channel] = weakref.WeakSet()
_starting = threading.RLock()
_fork = threading.local()  # .keep: the channel for the child that this thread is forking; .mask: its blocked signals
_depth = 0  # how many workers stand between the user's process and this one


class Process:
    """The parent's handle on a worker that runs `main(channel, *arguments)`."""

    def __init__(self, method: str, main: Callable[..., None], *arguments: Any) -> None:
        with _starting:
            requests, results, (far_end, near_end) = socket.socketpair(), socket.socketpair(), os.pipe()
            status = nameless_file(NOTE_BYTES)
            self.channel = Channel(requests[0], results[0], near_end, status)
            theirs = Channel(results[1], requests[1], far_end, os.dup(status))
            files = offsets.before_fork(status) if method == "fork" else []
            setup = (theirs, files, threads.loaded(method), _depth + 1)
            self._process = multiprocess.get_context(method).Process(
                target=_bootstrap, args=(*setup, main, arguments), name="streamlib worker"
            )
            _fork.keep = theirs
            try:
                with _not_daemonic():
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

    def note(self) -> str:
        """What the worker last said it was doing. It can be read after its death."""
        return os.pread(self.channel.status, NOTE_BYTES, 0).partition(b"\0")[0].decode(errors="replace")

    def stack(self) -> str:
        os.ftruncate(self.channel.status, NOTE_BYTES)
        os.lseek(self.channel.status, NOTE_BYTES, os.SEEK_SET)
        with suppress(ProcessLookupError):
            os.kill(self.pid, _STACK_SIGNAL)
        time.sleep(0.2)
        return os.pread(self.channel.status, 1 << 16, NOTE_BYTES).decode(errors="replace").rstrip()

    def ask_to_end(self) -> None:
        """Give the worker a moment to leave its `finally` blocks, and to reap workers of its own."""
        if self.channel.open:
            self.channel.writer.close()
            with suppress(OSError):
                self.channel.reader.socket.shutdown(socket.SHUT_WR)
            hangup = select.poll()
            hangup.register(self.channel.reader.socket, select.POLLHUP)
            hangup.poll(400 / 2**_depth)  # less than the time that this process is given by its own parent

    def kill(self) -> None:
        if self.channel.open:  # in a forked child it is not, and the worker is not that child's to end
            for kill in (os.kill, os.killpg):
                with suppress(ProcessLookupError, PermissionError):
                    kill(self.pid, signal.SIGKILL)

    def end(self) -> int | None:
        """Kill and reap it. Returns its exit code, which is minus the signal if one ended it."""
        if not self.channel.open:
            return None
        self.kill()
        self.channel.close()
        self._process.join()
        code = self._process.exitcode
        # Process.close() refuses if the user's SIGCHLD handler has reaped it.
        self._process._popen.close()  # noqa: SLF001
        return code


@contextmanager
def _not_daemonic() -> Iterator[None]:
    """Daemonic processes may have no children, lest those be orphaned. Ours cannot be."""
    settings = multiprocess.current_process()._config  # noqa: SLF001
    daemonic = settings.pop("daemon", False)
    try:
        yield
    finally:
        settings["daemon"] = daemonic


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
    gc.freeze()  # the collector would copy the parent's pages, and finalise its garbage
    os.setpgid(0, 0)
    _unlock_output()
    _ignore_signals()
    _die_with_parent(channel.lifeline)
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
