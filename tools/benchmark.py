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
from functools import cache
from pathlib import Path

from bench import report
from bench.inputs import CPUS
from bench.running import TOOLS, compile_kernels, run
from bench.workloads import LOADERS, VARIANTS, WORKLOADS

FAR = 2  # a peer that the best one beats by this factor in the first round is not run again
CLOSE = 1.15  # a ratio within this factor of its target, on either side, is too close to call from a few rounds


@cache
def interpreter(environments: Path, loader: str) -> Path | None:
    """That of the loader's own environment, or else this one, if the loader is installed there."""
    own = environments.absolute() / LOADERS[loader].environment / "bin" / "python"
    python = own if own.exists() else Path(sys.executable)
    probe = f"import importlib.util, sys; sys.exit(not importlib.util.find_spec('{LOADERS[loader].package}'))"
    return None if subprocess.run([python, "-c", probe], cwd=TOOLS).returncode else python


def unpacked(commit: str, scratch: Path) -> Path:
    if not (folder := scratch / f"streamlib-{commit}").exists():
        archive = subprocess.run(["git", "archive", commit], cwd=TOOLS.parent, stdout=subprocess.PIPE, check=True)
        folder.mkdir(parents=True)
        subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return folder


def close_calls(name: str, turns: dict) -> list[str]:
    """streamlib and those that it is nearly level with: the release, or the best peer times the target."""
    rates = {label: {"rows/s": statistics.median(turn["rows/s"] for turn in own)} for label, own in turns.items()}
    targets = {"release": 1, report.best_peer(name, rates): WORKLOADS[name].target or 1}
    close = [
        each for each in rates if each in targets and 1 / CLOSE < report.ratio(rates, each) / targets[each] < CLOSE
    ]
    return ["streamlib", *close] if close else []


def compare(name: str, arguments: argparse.Namespace) -> dict:
    def measure(loader: str, workers: int | None = None, action: str = "epoch", scale: int = 1, **how) -> dict | None:
        if loader == "release":  # it fails on what it does not have yet
            how |= {"PYTHONPATH": str(unpacked(arguments.release, arguments.scratch)), "may_fail": True}
        python, words = interpreter(arguments.environments, loader), [action, loader, name, json.dumps(workers), scale]
        return run([python, "-m", "bench.measure", *words, arguments.scratch], **how)

    workload = WORKLOADS[name]
    if workload.files:
        workload.files(arguments.scratch, 1)
        os.sync()  # or new inputs would be written to the disk during the first rounds
    figures, entrants = {}, {}
    for loader in ("streamlib", *["release"] * bool(arguments.release), *workload.peers, *workload.beside):
        if not interpreter(arguments.environments, loader):
            figures[loader] = None
        elif loader not in arguments.without:
            for workers in (counts := LOADERS[loader].workers):
                entrants[f"{loader}, {workers} workers" if len(counts) > 1 else loader] = loader, workers
    turns = {label: [turn] for label, how in entrants.items() if (turn := measure(*how))}
    first = {label: each[0] for label, each in turns.items()}
    best = report.best_peer(name, first)
    close = [each for each in report.peers(name, first) if first[each]["rows/s"] > first[best]["rows/s"] / FAR]
    for label in [each for each in turns if each in ("streamlib", "release", *close)] * (arguments.rounds - 1):
        turns[label].append(measure(*entrants[label]))
    for label in close_calls(name, turns) * (arguments.close_rounds - arguments.rounds):
        turns[label].append(measure(*entrants[label]))
    for label, own in turns.items():
        speeds = [turn["rows/s"] for turn in own]
        figures[label] = {key: statistics.median(turn[key] for turn in own) for key in own[0]}
        figures[label]["rounds"] = len(own)
        figures[label]["spread"] = max(speeds) / min(speeds) - 1 if len(own) > 1 else None
    ours = figures["streamlib"] = figures["streamlib"] | measure("streamlib", action="check")
    if not arguments.quick and name not in VARIANTS:
        for label in filter(None, ["streamlib", report.best_peer(name, figures)]):
            figures[label]["MB"] = measure(*entrants[label], "memory", sample=True)["MB"]
        with tempfile.TemporaryDirectory() as no_kernels:
            ours["cold ms"] = measure("streamlib", action="start", NUMBA_CACHE_DIR=no_kernels)["start ms"]
    if arguments.tenfold:
        ours["tenfold"] = measure("streamlib", scale=10) | measure("streamlib", None, "memory", 10, sample=True)
    return figures


def main() -> None:
    names = [*WORKLOADS, "ring"]
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("workloads", nargs="*", help=f"any of {', '.join(names)}; by default all")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--close-rounds", type=int, default=9, help="the rounds that a close call gets in all")
    parser.add_argument("--quick", action="store_true", help="leave out memory and the cold start")
    parser.add_argument("--tenfold", action="store_true", help="also run streamlib on ten times the input")
    parser.add_argument("--release", metavar="COMMIT", help="also run streamlib as it was at this commit")
    parser.add_argument("--without", action="append", default=[], choices=list(LOADERS)[2:], help="leave out a peer")
    parser.add_argument("--environments", type=Path, default=TOOLS.parent / ".venv-bench", help="as `make bench` makes")
    parser.add_argument(
        "--scratch", type=Path, default=TOOLS.parent / "build" / "bench", help="for about 3 GB of inputs"
    )
    parser.add_argument("--json", help="write the figures to this file")
    parser.add_argument("--chart", help="draw the ratios to this image file")
    arguments = parser.parse_args()
    if unknown := set(arguments.workloads) - set(names):
        parser.error(f"unknown workload {unknown.pop()!r}")
    arguments.scratch = arguments.scratch.absolute()
    sys.stdout.reconfigure(line_buffering=True)
    print(f"{CPUS} CPUs, median of {arguments.rounds} rounds or more. The ratio is streamlib's rate over that row's.")
    compile_kernels(interpreter(arguments.environments, "streamlib"))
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
