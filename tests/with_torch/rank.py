"""Runs a program as one rank of `torchrun`, and writes its stacks on SIGUSR2.

A process group that outlives `destroy_process_group` can hang or abort its rank, but seldom does. Here it always fails.
"""

import faulthandler
import os
import runpy
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path

from torch import distributed


def gloo_threads():
    names = []
    for path in Path("/proc/self/task").glob("*/comm"):
        with suppress(OSError):  # it has just ended
            names.append(path.read_text().strip())
    return [name for name in names if "gloo" in name]


def destroy_and_check(group=None, *, destroy=distributed.destroy_process_group):
    assert gloo_threads(), "This check needs a torch that names gloo's threads."
    destroy(group)
    deadline = time.monotonic() + 10  # a thread that was joined is listed a moment longer
    while group is None and gloo_threads():
        assert time.monotonic() < deadline, "Something still holds the process group."
        time.sleep(0.01)


if __name__ == "__main__":
    distributed.destroy_process_group = destroy_and_check
    faulthandler.register(signal.SIGUSR2)
    del sys.argv[0]
    sys.path[0] = os.path.dirname(sys.argv[0])
    runpy.run_path(sys.argv[0], run_name="__main__")
