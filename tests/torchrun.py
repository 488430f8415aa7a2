"""Runs a program on several ranks."""

import contextlib
import os
import signal
import socket
import sys
import time
from pathlib import Path

import psutil
from support import eventually, gone

RANK = Path(__file__).parent / "with_torch/rank.py"
QUIET = {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1", "HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}


@contextlib.contextmanager
def launched(*arguments, **options):
    """A Python program that starts ranks.

    On leaving, all that still runs gets SIGKILL, but for the ranks' workers, which must end by themselves.
    """
    with psutil.Popen([sys.executable, *arguments], env=os.environ | QUIET, text=True, **options) as job:
        try:
            yield job
        finally:
            if job.poll() is None:
                family = job.children(recursive=True)
                _signal([*job.children(), job], signal.SIGKILL)
                eventually(lambda: all(map(gone, family)))


@contextlib.contextmanager
def torchrun(ranks, program, *arguments, **options):
    """After a failure, such as the watchdog's, the ranks write their stacks to stderr."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    flags = [f"--nproc-per-node={ranks}", "--master-addr=127.0.0.1", f"--master-port={port}"]
    with launched("-m", "torch.distributed.run", *flags, RANK, program, *arguments, **options) as job:
        try:
            yield job
        except BaseException:
            for rank in job.children() if job.poll() is None else ():
                _signal([rank], signal.SIGUSR2)
                time.sleep(0.5)  # so that their stacks are not mixed
            raise


def _signal(processes, number):
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.send_signal(number)
