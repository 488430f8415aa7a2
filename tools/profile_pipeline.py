"""Profiles the dataset that a function returns: `python tools/profile_pipeline.py script.py:function`."""

import argparse
import runpy
import sys
from pathlib import Path

import streamlib as ds


def counts(text: str) -> list[int]:
    return [int(count) for count in text.split(",")]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pipeline", help="script.py:function. The function takes no arguments and returns a dataset")
    parser.add_argument("--seconds", type=float, default=10, help="stop after this long, or at the end of an epoch")
    parser.add_argument("--step-seconds", type=float, default=0, help="how long the trainer takes for a batch")
    parser.add_argument("--workers", type=counts, help="such as 1,2,4: try each where num_parallel_workers is None")
    parser.add_argument("--timeline", help="write the fastest run's timeline to this file, for Perfetto")
    arguments = parser.parse_args()
    script, _, name = arguments.pipeline.rpartition(":")
    if not Path(script).is_file():
        parser.error(f"{arguments.pipeline!r} must be a file, a colon and the name of a function in it")
    sys.path.insert(0, str(Path(script).parent))
    sys.argv = [script]  # it may parse arguments of its own
    if not callable(function := runpy.run_path(script).get(name)):
        parser.error(f"{script} has no function {name!r}")

    reports = {}
    for workers in arguments.workers or [None]:
        if workers is not None:
            ds.config.set_num_parallel_workers(workers)
        options = {"seconds": arguments.seconds, "step_seconds": arguments.step_seconds, "progress": True}
        reports[workers] = report = ds.profile(function(), **options)
        if workers is not None:
            print(f"{workers:3} workers: {report.rows_per_second:12,.0f} rows/s; bottleneck: {report.bottleneck}")
    best = max(reports.values(), key=lambda report: report.rows_per_second)
    print(f"\n{best}")
    if arguments.timeline:
        best.write_timeline(arguments.timeline)


if __name__ == "__main__":
    main()
