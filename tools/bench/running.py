"""Runs one measurement in a process of its own."""

import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

TOOLS = Path(__file__).parents[1]


def compile_kernels(python: Path | str) -> None:
    """Or the first rounds after an install would time the plain paths, beside the compiler."""
    subprocess.run([python, "-c", "import streamlib; streamlib.compile_kernels()"], cwd=TOOLS, check=True)


def run(command: list, *, sample: bool = False, may_fail: bool = False, **variables: str) -> dict | None:
    """The figures that a command prints last. Sampling its memory slows it down, so that gets a run of its own."""
    variables["HF_HUB_OFFLINE"] = "1"
    with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as log:
        child = subprocess.Popen(list(map(str, command)), cwd=TOOLS, env=os.environ | variables, stdout=out, stderr=log)
        peak = 0
        while sample and child.poll() is None:
            with suppress(psutil.Error):
                root = psutil.Process(child.pid)
                peak = max(peak, sum(each.memory_full_info().pss for each in [root, *root.children(recursive=True)]))
            time.sleep(0.1)
        failed = child.wait()
        out.seek(0)
        log.seek(0)
        if failed and may_fail:
            return None
        if failed:
            sys.exit(f"{command} failed:\n{log.read().decode(errors='replace')[-3000:]}")
        return json.loads(out.readlines()[-1]) | ({"MB": peak / 1e6} if sample else {})
