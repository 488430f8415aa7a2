"""What many tests need."""

import contextlib
import os
import pty
import signal
import subprocess
import sys
import termios
import textwrap
import threading
import time

import numpy as np
import psutil

import streamlib as ds
from streamlib.workers.memory import Lease


def held():
    """This process's descriptors and threads. Compare by what is new, as an earlier test's may end at any time."""
    found = set(threading.enumerate())
    for name in os.listdir("/proc/self/fd"):
        with contextlib.suppress(FileNotFoundError):  # that of the listing itself
            found.add((name, os.readlink(f"/proc/self/fd/{name}")))
    return found


def children():
    """This process's descendants, but for the helpers that spawn and forkserver keep until exit."""
    found = []
    for child in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess):
            helper = any(word in " ".join(child.cmdline()) for word in ("resource_tracker", "forkserver"))
            if not (helper and child.ppid() == os.getpid()):
                found.append(child)
    return found


def rows(dataset, **arguments):
    """One epoch, as lists of arrays."""
    return list(dataset.create_tuple_iterator(num_epochs=1, output_numpy=True, **arguments))


def values(dataset):
    """One epoch of the first column, as plain Python."""
    return [row[0].tolist() for row in rows(dataset)]


def numbers(count, **arguments):
    """0 to count - 1 in a column `x`, in order."""
    return ds.NumpySlicesDataset({"x": np.arange(count)}, **{"shuffle": False} | arguments)


def exact(value):
    """A value in a form that is equal only if its type, dtype, shape and bytes are."""
    if isinstance(value, np.ndarray):
        content = [exact(item) for item in value.flat] if value.dtype == object else value.tobytes()
        return str(value.dtype), value.shape, content
    if isinstance(value, dict):
        return {key: exact(item) for key, item in value.items()}
    return [exact(item) for item in value] if isinstance(value, list) else (type(value).__name__, value)


@contextlib.contextmanager
def debug_mode():
    ds.config.set_debug_mode(True)
    try:
        yield
    finally:
        ds.config.set_debug_mode(False)


def until_fault(iterator):
    """The first column of the rows before a `PipelineError`, and the error."""
    got = []
    try:
        for row in iterator:
            got.append(row[0].tolist())
    except ds.PipelineError as error:
        return got, error
    raise AssertionError(f"no error after {len(got)} rows")


def eventually(condition, seconds=30):
    """A watchdog, not a measure of speed."""
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)


def gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def ring_bytes():
    """The pages of shared memory that this process and its workers have mapped, each counted once."""
    total = 0
    for process in [psutil.Process(), *children()]:
        total += sum(part.pss for part in process.memory_maps() if "memfd:streamlib" in part.path)
    return total


@contextlib.contextmanager
def started(folder, program, *arguments):
    """A script, running in a process group of its own."""
    path = folder / "program.py"
    path.write_text(
        "import os, signal, sys, time\nimport numpy as np\nimport streamlib as ds\n" + textwrap.dedent(program)
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    command = [sys.executable, "-u", str(path), *arguments]
    with subprocess.Popen(command, cwd=folder, text=True, start_new_session=True, **pipes) as process:
        try:
            yield process
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)


def output_of(folder, program, *arguments):
    """What a script prints. It must succeed, in silence on stderr."""
    with started(folder, program, *arguments) as process:
        out, err = process.communicate(timeout=100)
    assert (process.returncode, err) == (0, ""), err
    return out.strip()


def on_a_terminal(command):
    """What a command shows when its stderr is a terminal."""
    terminal, its_end = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 100))
    subprocess.run(command, stderr=its_end, check=True)
    os.close(its_end)
    shown = b""
    with contextlib.suppress(OSError), open(terminal, "rb", 0) as screen:
        while piece := screen.read(4096):
            shown += piece
    return shown


def lease_of(array):
    """What keeps the ring's slot that it is a view of, or None."""
    base = array.base
    while isinstance(base, np.ndarray):
        base = base.base
    return base if isinstance(base, Lease) else None
