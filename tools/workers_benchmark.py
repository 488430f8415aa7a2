"""Measures how the rate grows with the workers: `make bench-scaling`, or `python tools/workers_benchmark.py`.

First it sweeps the workers from 1 to this machine's cores, beside torch. Then it goes on to 64 with workers that sleep
for as long as the work takes and resend a ready batch. Those need no core, so they show where the serial parts end the
growth. That part is an estimate: it leaves out what real workers share, such as the memory's bandwidth.
"""

import argparse
import json
import statistics
import sys
from pathlib import Path

from bench.inputs import CPUS
from bench.running import TOOLS, compile_kernels, run
from bench.workloads import WORKLOADS

NAMES = ["big", "tiny", "cpu", "cifar", "jpeg", "dicts", "nested", "memmap", "pil"]  # those that torch runs too
SLEEPING = [1, 4, 16, 32, 64]


def sweep(name: str, arguments: argparse.Namespace) -> dict:
    """Rows/s by loader and number of workers."""

    def rate(action: str, loader: str, workers: int, scale: int = 1) -> float:
        command = [sys.executable, "-m", "bench.measure", action, loader, name, workers, scale, arguments.scratch]
        return statistics.median(run(command)["rows/s"] for _ in range(arguments.rounds))

    if files := WORKLOADS[name].files:
        files(arguments.scratch, 1)
    rates = {"streamlib": {}, "PyTorch": {}}
    for workers in sorted({CPUS, *(2**power for power in range(CPUS.bit_length()))}):
        for loader, own in rates.items():
            own[workers] = rate("epoch", loader, workers)
    command = [sys.executable, "-m", "bench.measure", "sleeping", "streamlib", name, json.dumps(SLEEPING), 1]
    work, slept = run([*command, arguments.scratch]).values()
    caller = slept["32"]["caller us"]
    print(f"\n{name}: a batch takes a worker {work:,.0f} us, and the caller of 32 workers {caller:,.0f} us")
    print(f"  So the caller can keep {work / caller:,.0f} workers busy")
    return rates | {"streamlib, sleeping workers": {int(workers): each["rows/s"] for workers, each in slept.items()}}


def draw(workloads: dict, path: str) -> None:
    import matplotlib

    matplotlib.use("Agg")
    from matplotlib import pyplot

    across = min(len(workloads), 3)
    down = -(-len(workloads) // across)
    figure, _ = pyplot.subplots(down, across, figsize=(3 * across, 2.3 * down + 0.5), layout="constrained")
    for axes, (name, rates) in zip(figure.axes, workloads.items(), strict=False):
        for (loader, own), style in zip(rates.items(), ["C0o-", "C1s-", "C0.:"], strict=True):
            axes.loglog(list(own), list(own.values()), style, label=loader)
        axes.set_xticks(SLEEPING, map(str, SLEEPING))
        axes.set_xticks([], minor=True)
        axes.tick_params(which="minor", labelleft=False)
        axes.set_title(name)
    for axes in figure.axes[len(workloads) :]:
        axes.remove()
    figure.supxlabel(f"Workers, on {CPUS} cores")
    figure.supylabel("Rows/s")
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=3)
    figure.savefig(path, dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("workloads", nargs="*", help=f"any of {', '.join(NAMES)}; by default all")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--scratch", type=Path, default=TOOLS.parent / "build" / "bench", help="for the inputs")
    parser.add_argument("--chart", help="draw the curves to this image file")
    arguments = parser.parse_args()
    if unknown := set(arguments.workloads) - set(NAMES):
        parser.error(f"unknown workload {unknown.pop()!r}")
    arguments.scratch = arguments.scratch.absolute()
    compile_kernels(sys.executable)
    workloads = {}
    for name in arguments.workloads or NAMES:
        workloads[name] = sweep(name, arguments)
        print("  Rows/s by workers, and how many times those of one:")
        for loader, own in workloads[name].items():
            cells = (f"{workers}: {each:,.0f} ({each / own[1]:.1f})" for workers, each in own.items())
            print(f"  {loader:30}{'   '.join(cells)}", flush=True)
    if arguments.chart:
        draw(workloads, arguments.chart)


if __name__ == "__main__":
    main()
