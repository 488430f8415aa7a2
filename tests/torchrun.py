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
def torchrun(ranks, program, *arguments, **options):
    """On leaving, all that still runs gets SIGKILL, but for the loaders' workers, which must end by themselves.

    After a failure, such as the watchdog's, the ranks first write their stacks to stderr.
    """
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    flags = [f"--nproc-per-node={ranks}", "--master-addr=127.0.0.1", f"--master-port={port}"]
    command = [sys.executable, "-m", "torch.distributed.run", *flags, RANK, program, *arguments]
    with psutil.Popen(command, env=os.environ | QUIET, text=True, **options) as job:
        try:
            yield job
        except BaseException:
            for rank in job.children() if job.poll() is None else ():
                _signal([rank], signal.SIGUSR2)
                time.sleep(0.5)  # so that their stacks are not mixed
            raise
        finally:
            if job.poll() is None:
                family = job.children(recursive=True)
                _signal([*job.children(), job], signal.SIGKILL)
                eventually(lambda: all(map(gone, family)))


def _signal(processes, number):
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.send_signal(number)
