"""Measures streamlib beside its peers: `python tools/benchmark.py [workload ...]`, or `make bench`.

Every loader runs in a process of its own and draws one batch untimed. Then building the pipeline, starting its workers
and one whole epoch are timed, while the consumer counts the rows and reads from every page. The loaders take turns,
and the medians are compared. streamlib's rows are checked against debug mode outside the timing.
"""

import argparse
import hashlib
import importlib.util
import json
import os
import resource
import statistics
import subprocess
import sys
import time
from contextlib import suppress

import numpy as np
import psutil
from workloads import WORKLOADS


def consume(batches) -> tuple[int, float]:
    """Returns the number of rows, and when the first batch came."""
    rows, first = 0, 0.0
    for batch in batches:
        first = first or time.perf_counter()
        for column in batch:
            np.asarray(column).reshape(-1).view(np.uint8)[::4096].sum()
        rows += len(batch[0])
    return rows, first


def cpu_seconds() -> float:
    return sum(sum(resource.getrusage(who)[:2]) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))


def measure(workload: str, loader: str) -> dict:
    make = WORKLOADS[workload].loaders[loader]
    next(iter(make()))
    cpu, began = cpu_seconds(), time.perf_counter()
    rows, first = consume(make())
    seconds = time.perf_counter() - began
    if rows != WORKLOADS[workload].rows:
        sys.exit(f"{loader} gave {rows} rows of {workload}.")
    return {"rows/s": rows / seconds, "cpu s": cpu_seconds() - cpu, "first ms": (first - began) * 1000}


def check(workload: str, loader: str) -> dict:
    import streamlib as ds

    digests = []
    for debug in (False, True):
        ds.config.set_debug_mode(debug)
        digest = hashlib.sha1()
        for batch in WORKLOADS[workload].loaders[loader]():
            for column in batch:
                digest.update(np.ascontiguousarray(column).data)
        digests.append(digest.digest())
    if digests[0] != digests[1]:
        sys.exit(f"{workload}: the rows differ from debug mode's.")
    return {}


def start(action: str, workload: str, loader: str) -> subprocess.Popen:
    command = [sys.executable, __file__, workload, "--child", action, loader]
    return subprocess.Popen(command, stdout=subprocess.PIPE)


def result(child: subprocess.Popen) -> dict:
    output = child.communicate()[0]
    if child.returncode:
        sys.exit(child.returncode)
    return json.loads(output)


def peak_megabytes(workload: str, loader: str) -> float:
    """Summed PSS, from a run of its own, because sampling it slows the loader down."""
    child, peak = start("measure", workload, loader), 0
    while child.poll() is None:
        with suppress(psutil.Error):
            root = psutil.Process(child.pid)
            peak = max(peak, sum(each.memory_full_info().pss for each in [root, *root.children(recursive=True)]))
        time.sleep(0.02)
    result(child)
    return peak / 1e6


def compare(workload: str, rounds: int) -> dict:
    loaders = list(WORKLOADS[workload].loaders)
    if not importlib.util.find_spec("torch"):
        print("PyTorch is not installed, so it is left out.")
        loaders = [name for name in loaders if not name.startswith("PyTorch")]
    turns = [{name: result(start("measure", workload, name)) for name in loaders} for _ in range(rounds)]
    figures = {}
    for name in loaders:
        if name.startswith("streamlib"):
            result(start("check", workload, name))
        speeds = [turn[name]["rows/s"] for turn in turns]
        figures[name] = {key: statistics.median(turn[name][key] for turn in turns) for key in turns[0][name]}
        figures[name] |= {"spread": (max(speeds) - min(speeds)) / min(speeds), "MB": peak_megabytes(workload, name)}
    return figures


def show(workload: str, figures: dict) -> None:
    print(f"\n{workload:34} {'rows/s':>10} {'spread':>7} {'streamlib is':>13} {'cpu s':>7} {'first ms':>9} {'MB':>6}")
    for name, each in figures.items():
        ratio = figures["streamlib"]["rows/s"] / each["rows/s"]
        print(
            f"  {name:32} {each['rows/s']:10,.0f} {each['spread']:7.0%} {ratio:12.2f}x {each['cpu s']:7.2f} "
            f"{each['first ms']:9.0f} {each['MB']:6.0f}",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("workloads", nargs="*", help=f"any of {', '.join(WORKLOADS)}; by default all")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--json", help="also write the figures to this file")
    parser.add_argument("--child", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if unknown := set(arguments.workloads) - set(WORKLOADS):
        parser.error(f"unknown workload {unknown.pop()!r}")
    if arguments.child:
        action, loader = arguments.child
        print(json.dumps({"measure": measure, "check": check}[action](arguments.workloads[0], loader)))
        return
    print(f"{os.cpu_count()} CPUs, median of {arguments.rounds} rounds")
    figures = {}
    for workload in arguments.workloads or WORKLOADS:
        figures[workload] = compare(workload, arguments.rounds)
        show(workload, figures[workload])
    if arguments.json:
        with open(arguments.json, "w") as file:
            json.dump(figures, file, indent=1)


if __name__ == "__main__":
    main()
