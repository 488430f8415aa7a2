"""Measures streamlib beside its peers: `make bench`, or `python tools/benchmark.py [workload ...]`.

Every loader runs in a process of its own and draws one batch untimed. Then building the pipeline, starting its workers
and one whole epoch are timed, while the consumer counts the rows and reads from every page. The loaders take turns,
and the medians are compared. streamlib's rows are checked against debug mode outside the timing.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from functools import cache
from pathlib import Path

import psutil
from bench import report
from bench.inputs import CPUS
from bench.workloads import LOADERS, WORKLOADS

TOOLS = Path(__file__).parent
FAR = 2  # a peer that the best one beats by this factor in the first round is not run again


def run(command: list, *, sample: bool = False, **variables: str) -> dict:
    """The figures that a command prints last. Sampling its memory slows it down, so that gets a run of its own."""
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
        if failed:
            sys.exit(f"{command} failed:\n{log.read().decode(errors='replace')[-3000:]}")
        return json.loads(out.readlines()[-1]) | ({"MB": peak / 1e6} if sample else {})


@cache
def interpreter(environments: Path, loader: str) -> Path | None:
    """That of the loader's own environment, or else this one, if the loader is installed there."""
    own = environments.absolute() / LOADERS[loader].environment / "bin" / "python"
    python = own if own.exists() else Path(sys.executable)
    probe = f"import importlib.util, sys; sys.exit(not importlib.util.find_spec('{LOADERS[loader].package}'))"
    return None if subprocess.run([python, "-c", probe], cwd=TOOLS).returncode else python


def compare(name: str, arguments: argparse.Namespace) -> dict:
    def command(loader: str, workers: int | None, action: str = "epoch", scale: int = 1) -> list:
        python = interpreter(arguments.environments, loader)
        return [python, "-m", "bench.measure", action, loader, name, json.dumps(workers), scale, arguments.scratch]

    if files := WORKLOADS[name].files:
        files(arguments.scratch, 1)
    figures, entrants = {}, {}
    for loader in ("streamlib", *(peer for peer in WORKLOADS[name].peers if peer not in arguments.without)):
        if not interpreter(arguments.environments, loader):
            figures[loader] = None
            continue
        for workers in LOADERS[loader].workers:
            entrants[f"{loader}, {workers} workers" if len(LOADERS[loader].workers) > 1 else loader] = loader, workers
    turns = {label: [run(command(*how))] for label, how in entrants.items()}
    first = {label: each[0] for label, each in turns.items()}
    best = report.best_peer(name, first)
    close = [each for each in entrants if each == "streamlib" or first[each]["rows/s"] > first[best]["rows/s"] / FAR]
    for label in close * (arguments.rounds - 1):
        turns[label].append(run(command(*entrants[label])))
    for label, own in turns.items():
        speeds = [turn["rows/s"] for turn in own]
        figures[label] = {key: statistics.median(turn[key] for turn in own) for key in own[0]}
        figures[label]["spread"] = max(speeds) / min(speeds) - 1 if len(own) > 1 else None
    figures["streamlib"] |= run(command("streamlib", None, "check"))
    if not arguments.quick and WORKLOADS[name].target:
        for label in filter(None, ["streamlib", report.best_peer(name, figures)]):
            figures[label]["MB"] = run(command(*entrants[label]), sample=True)["MB"]
        with tempfile.TemporaryDirectory() as no_kernels:
            figures["streamlib"]["cold ms"] = run(command("streamlib", None, "start"), NUMBA_CACHE_DIR=no_kernels)[
                "start ms"
            ]
        if files:
            files(arguments.scratch, 10)
        figures["streamlib"]["tenfold"] = run(command("streamlib", None, scale=10), sample=True)
    return figures


def main() -> None:
    names = [*WORKLOADS, "ring"]
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("workloads", nargs="*", help=f"any of {', '.join(names)}; by default all")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--quick", action="store_true", help="leave out memory, the cold start and ten times the input")
    parser.add_argument("--without", action="append", default=[], choices=list(LOADERS)[1:], help="leave out a peer")
    parser.add_argument("--environments", type=Path, default=TOOLS.parent / ".venv-bench", help="as `make bench` makes")
    parser.add_argument(
        "--scratch", type=Path, default=TOOLS.parent / "build" / "bench", help="for about 1 GB of inputs"
    )
    parser.add_argument("--json", help="write the figures to this file")
    parser.add_argument("--chart", help="draw the ratios to this image file")
    arguments = parser.parse_args()
    if unknown := set(arguments.workloads) - set(names):
        parser.error(f"unknown workload {unknown.pop()!r}")
    arguments.scratch = arguments.scratch.absolute()
    sys.stdout.reconfigure(line_buffering=True)
    print(f"{CPUS} CPUs, median of {arguments.rounds} rounds. The ratio is streamlib's rate over that row's.")
    workloads, ring = {}, {}
    for name in arguments.workloads or names:
        if name == "ring":
            report.show_ring(ring := run([interpreter(arguments.environments, "streamlib"), "-m", "bench.ring"]))
        else:
            workloads[name] = compare(name, arguments)
            report.show_workload(name, workloads[name])
    if arguments.json:
        Path(arguments.json).write_text(json.dumps({"cpus": CPUS, "workloads": workloads, "ring": ring}, indent=1))
    if arguments.chart:
        report.draw(workloads, arguments.chart)


if __name__ == "__main__":
    main()
